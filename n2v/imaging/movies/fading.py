"""A slow change in the whole field's brightness, as bleaching makes it, and its removal from the means of frames."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from n2v.imaging.movies.sums import Sum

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
    counts = [np.float32(part.frames) if part.counts is None else part.counts for part in sums]
    frames = np.maximum(sum(counts, np.float32(0)), 1)
    mean = sum(part.total for part in sums) / frames
    mean_level = sum(map(np.multiply, counts, levels)) / frames
    deviations = [level - mean_level for level in levels]
    spread = sum(count * deviation**2 for count, deviation in zip(counts, deviations, strict=True))
    shared = sum(
        deviation * (part.total - count * mean) for part, count, deviation in zip(sums, counts, deviations, strict=True)
    )
    is_known = spread > LEAST_SPREAD * per_channel(np.nanvar(course.levels, axis=0))
    slope = per_channel(course.trust) * np.divide(shared, spread, out=np.zeros_like(mean), where=is_known)
    return [
        part._replace(total=part.total - count * level * slope)
        for part, count, level in zip(sums, counts, levels, strict=True)
    ]
