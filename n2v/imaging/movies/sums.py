"""Sums of frames that have moved or faded, and in which some pixels were not measured."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from n2v.imaging.movies.spool import Spool, Spooled
from n2v.imaging.movies.track import FARTHEST_SHIFT, SUBPIXELS

Region = tuple[slice, ...]
"""A region of a frame."""
Offset = tuple[int, int]
"""Along Y and X, in ``SUBPIXELS``."""
_ALL = (slice(None),)


class Sum(NamedTuple):
    """Channels are first here, so that a plane lies in one piece."""

    total: np.ndarray | Spooled
    counts: np.ndarray | Spooled | None
    """How many frames have measured each pixel. None if all have."""
    frames: int
    box: Region
    offset: Offset = (0, 0)
    """Where the field is in the sum, from where it is in the frame that the sum was aligned to."""

    @classmethod
    def of(cls, pixels: np.ndarray, box: Region) -> Sum:
        """One channels-last frame."""
        total = np.ascontiguousarray(np.moveaxis(pixels, -1, 0))
        is_missing = np.isnan(total)
        if is_missing.any():
            return cls(np.where(is_missing, np.float32(0), total), ~is_missing, 1, box)
        return cls(total, None, 1, box)

    def kept_in(self, spool: Spool | None) -> Sum:
        """The same on disk, if there is a spool."""
        if spool is None:
            return self
        counts = None if self.counts is None else spool.put(self.counts[_ALL])
        return self._replace(total=spool.put(self.total[_ALL]), counts=counts)

    @property
    def has_gaps(self) -> bool:
        """Whether there may be pixels that no frame has measured."""
        return self.counts is not None or not self.frames

    def mean(self, box: Region) -> np.ndarray:
        """In a part of the box. NaN where nothing was measured."""
        inside = (slice(None), *within(box, self.box))
        if self.counts is None and self.frames == 1:
            return self.total[inside]
        with np.errstate(invalid="ignore"):
            return self.total[inside] / (np.float32(self.frames) if self.counts is None else self.counts[inside])

    def in_place(self, otherwise: np.ndarray | None = None) -> np.ndarray:
        """The mean, moved by the fraction of a pixel that it is still off. ``otherwise`` fills its gaps."""
        mean = _interpolated(self.mean(self.box), self.offset)
        return np.where(np.isnan(mean), otherwise, mean) if self.has_gaps and otherwise is not None else mean


def within(box: Region, outer: Region) -> Region:
    """The same region, counted from the corner of another."""
    return tuple(slice(part.start - own.start, part.stop - own.start) for part, own in zip(box, outer, strict=True))


def widened(box: Region, margins: Sequence[int], outer: Region) -> Region:
    """A region with its surroundings, as far as they lie in another."""
    return tuple(
        slice(max(part.start - margin, limit.start), min(part.stop + margin, limit.stop))
        for part, margin, limit in zip(box, margins, outer, strict=True)
    )


def hull(boxes: Sequence[Region]) -> Region:
    """The smallest region that holds them all."""
    along_axes = zip(*boxes, strict=True)
    return tuple(slice(min(part.start for part in parts), max(part.stop for part in parts)) for parts in along_axes)


def holds(outer: Region, box: Region) -> bool:
    """Whether a region lies wholly in another."""
    return all(own.start <= part.start and part.stop <= own.stop for part, own in zip(box, outer, strict=True))


def added(parts: Sequence[tuple[Sum, Offset]], box: Region, channels: int) -> Sum:
    """The sum of sums, each moved by whole pixels. Each comes with where the field is in the frame it was aligned to.

    One that has moved far is left out, which bounds how far around the box a frame is needed.
    """
    total = np.zeros((channels, *(part.stop - part.start for part in box)), np.float32)
    count = None
    frames = whole_frames = left_y = left_x = 0
    for part, (y, x) in parts:
        shift_y, rest_y = divmod(y + part.offset[0] + SUBPIXELS // 2, SUBPIXELS)
        shift_x, rest_x = divmod(x + part.offset[1] + SUBPIXELS // 2, SUBPIXELS)
        if not part.frames or max(abs(shift_y), abs(shift_x)) > FARTHEST_SHIFT:
            continue
        source, target = _overlap(part.box, box, (0, shift_y, shift_x)[-len(box) :])
        covered = total[target]
        covered += part.total[source]
        if part.counts is None and covered.size == total.size:
            whole_frames += part.frames
        else:
            count = np.zeros(total.shape, np.uint16) if count is None else count
            count[target] += part.frames if part.counts is None else part.counts[source]
        frames += part.frames
        left_y += part.frames * (rest_y - SUBPIXELS // 2)
        left_x += part.frames * (rest_x - SUBPIXELS // 2)
    if count is not None:
        count += whole_frames
    return Sum(total, count, frames, box, (round(left_y / max(frames, 1)), round(left_x / max(frames, 1))))


def _overlap(source: Region, target: Region, shifts: Sequence[int]) -> tuple[Region, Region]:
    """The keys into two arrays of where they meet, when a pixel of the target takes that ``shifts`` further on."""
    in_source = [slice(None)]
    in_target = [slice(None)]
    for own, wanted, shift in zip(source, target, shifts, strict=True):
        start = max(own.start, wanted.start + shift)
        stop = max(start, min(own.stop, wanted.stop + shift))
        in_source.append(slice(start - own.start, stop - own.start))
        in_target.append(slice(start - shift - wanted.start, stop - shift - wanted.start))
    return tuple(in_source), tuple(in_target)


def _interpolated(planes: np.ndarray, offset: Offset) -> np.ndarray:
    """Planes in which the field is less than a pixel off, with the field in its place. An edge stays as it is."""
    for axis, steps in zip((-2, -1), offset, strict=True):
        if steps:
            planes = planes.copy()
            lines = np.moveaxis(planes, axis, 0)[:: 1 if steps > 0 else -1]
            lines[:-1] += np.float32(abs(steps) / SUBPIXELS) * (lines[1:] - lines[:-1])
    return planes


# Saved models rely on these numbers.
FEWEST_FRAMES = 6  # twice the numbers that are fitted
_RATES = np.geomspace(0.1, 10, 10)  # e-folds in a scene: from a straight line to a change in a tenth of it
RATES = np.r_[-_RATES[::-1], _RATES]
SEARCHES = 3  # each between the neighbours of the best rate so far, which gives it to a per cent
NOISE_SHARE = 0.04  # of the variance of a pixel's mean over the scene. A change below it shows in no pixel
CLEAR = (3, 8)  # a course with so many times the variance of the rest is not followed, and wholly. A step has 3
LEAST_SPREAD = 1  # of the course's variance. A pixel whose frames span less, as at a moving edge, gives no slope
_TINY = 1e-100


class Course(NamedTuple):
    """The exponential that the whole field's mean follows."""

    levels: np.ndarray
    """For each frame and channel, about their mean. NaN for a frame that measured nothing."""
    trust: np.ndarray
    """For each channel, how clear it is, from 0 to 1."""


def fitted_course(levels: np.ndarray, sigmas: np.ndarray) -> Course:
    """From the field's mean and a pixel's noise, each as (frames, channels). NaN marks a frame that says nothing."""
    fits, trusts = zip(*map(_fit, levels.T, sigmas.T), strict=True)
    return Course(np.stack(fits, axis=1), np.array(trusts, np.float32))


def _fit(levels: np.ndarray, sigmas: np.ndarray) -> tuple[np.ndarray, float]:
    known = np.isfinite(levels + sigmas)
    count = np.count_nonzero(known)
    if count < FEWEST_FRAMES:
        return np.zeros(len(levels)), 0
    changes = levels[known] - levels[known].mean()
    chance = NOISE_SHARE * np.mean(sigmas[known] ** 2) / count
    if np.mean(changes**2) <= CLEAR[0] * chance:
        return np.zeros(len(levels)), 0
    times = np.flatnonzero(known)
    times = (times - times[0]) / np.ptp(times)
    rates = RATES
    for _ in range(SEARCHES):
        shapes = np.exp(np.outer(rates, times))
        shapes -= shapes.mean(axis=1, keepdims=True)
        shapes /= shapes.std(axis=1, keepdims=True) + _TINY
        heights = shapes @ changes / count
        best = np.abs(heights).argmax()
        lower, higher = rates.take([best - 1, best + 1], mode="clip")
        rates = np.linspace(lower, higher, len(rates))
    fit = np.full(len(levels), np.nan)
    fit[known] = heights[best] * shapes[best]
    clearness = heights[best] ** 2 / (np.mean((changes - fit[known]) ** 2) + chance + _TINY)
    return fit, float(np.interp(clearness, CLEAR, (0, 1)))


def at_own_level(sums: Sequence[Sum], bands: Sequence[range], course: Course, own: int) -> list[Sum]:
    """The sums of bands of a scene's frames, as they would be at the brightness of frame ``own``.

    A pixel's change with the field's mean is the slope of a line through its bands, so no offset need be known.
    """

    def level_of(frames: range) -> np.ndarray:
        held = course.levels[list(frames)]
        return per_channel(np.nansum(held, axis=0) / np.maximum(np.isfinite(held).sum(axis=0), 1))

    def per_channel(values: np.ndarray) -> np.ndarray:
        return values.astype(np.float32).reshape(-1, *[1] * len(sums[0].box))

    levels = [level_of(band) - level_of(range(own, own + 1)) for band in bands]
    counts = [np.float32(part.frames) if part.counts is None else part.counts[_ALL] for part in sums]
    totals = [part.total[_ALL] for part in sums]
    frames = np.maximum(sum(counts, np.float32(0)), 1)
    mean = sum(totals) / frames
    mean_level = sum(map(np.multiply, counts, levels)) / frames
    deviations = [level - mean_level for level in levels]
    spread = sum(count * deviation**2 for count, deviation in zip(counts, deviations, strict=True))
    shared = sum(
        deviation * (total - count * mean) for total, count, deviation in zip(totals, counts, deviations, strict=True)
    )
    is_known = spread > LEAST_SPREAD * per_channel(np.nanvar(course.levels, axis=0))
    slope = per_channel(course.trust) * np.divide(shared, spread, out=np.zeros_like(mean), where=is_known)
    return [
        part._replace(total=part.total[_ALL] - count * level * slope)
        for part, count, level in zip(sums, counts, levels, strict=True)
    ]
