"""A slow change in the whole field's brightness, as bleaching makes it, and its removal from the means of frames."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from n2v.movies.sums import Sum

# Saved models rely on these numbers.
FEWEST_FRAMES = 6  # twice the numbers that are fitted
RATES = np.geomspace(0.1, 10, 12)  # e-folds in a scene: from a straight line to a fall in its first tenth
SEARCHES = 3  # each between the neighbours of the best rate so far, which gives it to a per cent
NOISE_SHARE = 0.1  # of the variance of a pixel's mean over the scene. A change below it shows in no pixel
CLEAR = (1, 3)  # a course with so many times the variance of the rest is not followed, and is followed wholly
LEAST_SPREAD = 1  # of the course's variance. A pixel whose frames span less, as at a moving edge, gives no slope
_TINY = 1e-100


def fitted_course(levels: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """The exponential that the field's mean follows, about its own mean. Zeros where it is not clear.

    All three are (frames, channels). ``sigmas`` is a pixel's noise, and NaN marks a frame that says nothing.
    """
    return np.stack([_course(*channel) for channel in zip(levels.T, sigmas.T, strict=True)], axis=1)


def _course(levels: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    known = np.isfinite(levels + sigmas)
    count = np.count_nonzero(known)
    if count < FEWEST_FRAMES:
        return np.zeros(len(levels))
    changes = levels[known] - levels[known].mean()
    chance = NOISE_SHARE * np.mean(sigmas[known] ** 2) / count
    if np.mean(changes**2) <= chance:
        return np.zeros(len(levels))
    rates = RATES
    for _ in range(SEARCHES):
        shapes = np.exp(-np.outer(rates, np.linspace(0, 1, len(levels))))
        shapes -= shapes[:, known].mean(axis=1, keepdims=True)
        shapes /= shapes[:, known].std(axis=1, keepdims=True)
        heights = shapes[:, known] @ changes / count
        best = np.abs(heights).argmax()
        rates = np.linspace(*rates.take([best - 1, best + 1], mode="clip"), len(rates))
    course = heights[best] * shapes[best]
    clearness = heights[best] ** 2 / (np.mean((changes - course[known]) ** 2) + chance + _TINY)
    return np.asarray(course * np.interp(clearness, CLEAR, (0, 1)))


def at_own_level(sums: Sequence[Sum], bands: Sequence[range], course: np.ndarray, own: int) -> list[Sum]:
    """The sums of bands of a scene's frames, as they would be at the brightness of frame ``own``.

    A pixel's change with the field's mean is the slope of a line through its bands, so no offset need be known.
    """
    by_channel = (len(bands), -1, *[1] * len(sums[0].box))
    levels = np.array([course[list(band)].sum(axis=0) / max(len(band), 1) for band in bands])
    levels = (levels - course[own]).astype(np.float32).reshape(by_channel)
    counts = [np.float32(part.frames) if part.counts is None else part.counts for part in sums]
    with np.errstate(invalid="ignore"):
        mean = sum(part.total for part in sums) / sum(counts, np.float32(0))
        mean_level = sum(map(np.multiply, counts, levels)) / sum(counts, np.float32(0))
        deviations = [level - mean_level for level in levels]
        spread = sum(count * deviation**2 for count, deviation in zip(counts, deviations, strict=True))
        shared = sum(d * (part.total - n * mean) for part, n, d in zip(sums, counts, deviations, strict=True))
    is_known = spread > LEAST_SPREAD * np.mean(course**2, axis=0).reshape(by_channel[1:])
    slope = np.divide(shared, spread, out=np.zeros_like(mean), where=is_known)
    return [
        part._replace(total=part.total - count * level * slope)
        for part, count, level in zip(sums, counts, levels, strict=True)
    ]
