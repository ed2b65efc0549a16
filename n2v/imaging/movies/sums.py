"""Sums of frames that have moved, and in which some pixels were not measured."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from n2v.imaging.movies.matching import FARTHEST_SHIFT
from n2v.imaging.movies.track import SUBPIXELS

Box = tuple[slice, ...]
"""A region of a frame."""
Offset = tuple[int, int]
"""Along Y and X, in ``SUBPIXELS``."""


class Sum(NamedTuple):
    """Channels are first here, so that a plane lies in one piece."""

    total: np.ndarray
    counts: np.ndarray | None
    """How many frames have measured each pixel. None if all have."""
    frames: int
    box: Box
    offset: Offset = (0, 0)
    """Where the field is in the sum, from where it is in the frame that the sum was aligned to."""

    @classmethod
    def of(cls, pixels: np.ndarray, box: Box) -> Sum:
        """One channels-last frame."""
        total = np.ascontiguousarray(np.moveaxis(pixels, -1, 0))
        is_missing = np.isnan(total)
        if is_missing.any():
            return cls(np.where(is_missing, np.float32(0), total), ~is_missing, 1, box)
        return cls(total, None, 1, box)

    @property
    def has_gaps(self) -> bool:
        """Whether there may be pixels that no frame has measured."""
        return self.counts is not None or not self.frames

    def mean(self, box: Box) -> np.ndarray:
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


def within(box: Box, outer: Box) -> Box:
    """The same region, counted from the corner of another."""
    return tuple(slice(part.start - own.start, part.stop - own.start) for part, own in zip(box, outer, strict=True))


def widened(box: Box, margins: Sequence[int], outer: Box) -> Box:
    """A region with its surroundings, as far as they lie in another."""
    return tuple(
        slice(max(part.start - margin, limit.start), min(part.stop + margin, limit.stop))
        for part, margin, limit in zip(box, margins, outer, strict=True)
    )


def holds(outer: Box, box: Box) -> bool:
    """Whether a region lies wholly in another."""
    return all(own.start <= part.start and part.stop <= own.stop for part, own in zip(box, outer, strict=True))


def added(parts: Sequence[tuple[Sum, Offset]], box: Box, channels: int) -> Sum:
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


def _overlap(source: Box, target: Box, shifts: Sequence[int]) -> tuple[Box, Box]:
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
