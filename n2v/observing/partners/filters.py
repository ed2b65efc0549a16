"""What partners are compared by, and their shift. Arrays end in (Z, Y, X), and NaN marks what was not measured.

Errors come from the spread between blocks, so they hold for noise that neighbours share, or that grows with the light.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage, special

from n2v.observing.noise.blocks import TINY
from n2v.observing.noise.spectrum import near_mean

BLOCK = (8, 16, 16)  # far wider than noise is correlated
FINE_SIGMA = 1.5  # pixels. What is finer is mostly noise, or a camera's pattern, which does not move with the specimen
COARSE_SIDE = 21  # nor does uneven light
STANDARD_ERRORS = 4  # a difference that chance gives once in 16,000 times is taken as real


def block_sums(values: np.ndarray, block: Sequence[int] = BLOCK) -> np.ndarray:
    """Of the measured values. The blocks at the far edges may be smaller."""
    sums = np.nan_to_num(values)
    for axis in (-1, -2, -3):
        sums = np.add.reduceat(sums, np.arange(0, sums.shape[axis], block[axis]), axis, dtype=np.float64)
    return sums


def ratio_of(above: np.ndarray, below: np.ndarray) -> tuple[float, float]:
    """The ratio of two totals of blocks, and its standard error."""
    total = float(below.sum())
    if total <= 0:
        return 0.0, np.inf
    ratio = float(above.sum()) / total
    return ratio, error_of(above - ratio * below) / total


def error_of(deviations: np.ndarray) -> float:
    """The standard error of the blocks' total. It is raised where they are few, since their spread is then a guess."""
    count = np.count_nonzero(deviations)
    if count < 2:
        return np.inf
    raised = special.stdtrit(count - 1, special.ndtr(STANDARD_ERRORS)) / STANDARD_ERRORS
    return float(np.linalg.norm(deviations) * raised)


def correlation_of(first: np.ndarray, second: np.ndarray) -> float:
    """Of values that have no mean."""
    products = [np.nansum(a * b, dtype=np.float64) for a, b in ((first, second), (first, first), (second, second))]
    return float(products[0] / (np.sqrt(products[1] * products[2]) + TINY))


def detail(pixels: np.ndarray) -> np.ndarray:
    """Each pixel less the mean of its 3 x 3: most of the noise, and little of the specimen."""
    missing = np.isnan(pixels)
    if not missing.any():
        return pixels - near_mean(pixels)
    known = np.nan_to_num(pixels)
    return np.where(ndimage.maximum_filter(missing, 3, axes=(-2, -1)), np.nan, known - near_mean(known))


def shapes(pixels: np.ndarray) -> np.ndarray:
    """Things of a few pixels, against their surroundings: most of the specimen, and little of the noise."""

    def means(values: np.ndarray) -> np.ndarray:
        fine = ndimage.gaussian_filter(values, FINE_SIGMA, truncate=3, axes=(-2, -1))
        return np.stack([fine, ndimage.uniform_filter(values, COARSE_SIDE, axes=(-2, -1))])

    missing = np.isnan(pixels)
    found = means(np.nan_to_num(pixels))
    if missing.any():
        found /= np.where(missing, np.nan, means((~missing).astype(np.float32)))
    return np.asarray(found[0] - found[1])


def share_terms(first: np.ndarray, second: np.ndarray, block: Sequence[int] = BLOCK) -> tuple[np.ndarray, np.ndarray]:
    """For each block, two sums whose ratio is the first image's share of the noise in the images' difference.

    The specimen is not in the difference, so it cancels on average. Where it is sharp, a block counts less.
    """
    first, second = detail(first), detail(second)
    difference = first - second
    own, whole, total = (block_sums(x, block) for x in (first * difference, difference**2, (first + second) ** 2))
    weights = whole / (whole + total + TINY)
    return weights * own, weights * whole


FARTHEST_SHARE = 0.25  # of a box's side, in a search
FEWEST_SLICES = 8  # a shift along an axis that is shorter is not looked for
LEAST_SHIFT = 0.03  # pixels. Less leaves nothing of the specimen in the difference
WARP_ERRORS = 2.5  # standard errors. Fewer than elsewhere, since a warp widens the spread between blocks itself

# Certainties are in standard errors. benchmarks/pairs.py checks them.
CERTAINTY_AT_A_SHIFT = 6  # the best of some thousand shifts reaches 4 by chance
ALIKE = 0.7  # a correlation that needs no such certainty, which a lattice or a tiny field cannot give
NEAR_THE_PEAK = 0.8  # of its height. From there, steps along the slope find it


class Search(NamedTuple):
    """What whole shifts show."""

    shift: np.ndarray
    """Along Z, Y and X: how much further on the partner has what the image shows."""
    correlation: float
    chance: float
    """The standard error of that."""


def searched(first: np.ndarray, second: np.ndarray) -> Search:
    """The whole shift at which the boxes agree best, unless they may as well be in place."""
    first, second = np.nan_to_num(first), np.nan_to_num(second)
    shape = first.shape[1:]
    shared = np.sum(fft.rfftn(first, shape).conj() * fft.rfftn(second, shape), axis=0)
    correlations = fft.irfftn(shared, shape) / (float(np.linalg.norm(first)) * float(np.linalg.norm(second)) + TINY)
    reaches = [int(FARTHEST_SHARE * side) * (side >= FEWEST_SLICES) for side in shape]
    near = correlations[np.ix_(*(np.arange(-reach, reach + 1) for reach in reaches))]
    best, in_place, chance = float(near.max()), float(correlations[0, 0, 0]), float(np.sqrt(np.mean(correlations**2)))
    if in_place < NEAR_THE_PEAK * best and best > min(CERTAINTY_AT_A_SHIFT * chance, ALIKE):
        return Search(np.subtract(np.unravel_index(near.argmax(), near.shape), reaches, dtype=float), best, chance)
    return Search(np.zeros(3), in_place, chance)


class Slopes(NamedTuple):
    """Sums for each axis and block. Their ratio is the shift that is left, as long as that is about a pixel."""

    pull: np.ndarray
    stiffness: np.ndarray

    @classmethod
    def of(cls, first: np.ndarray, second: np.ndarray) -> Slopes:
        """From boxes of equal contrast. The slopes of one are multiplied by the other's, so that noise cancels."""
        pulls, stiffnesses = [], []
        for axis in (1, 2, 3):
            is_long = first.shape[axis] >= FEWEST_SLICES
            a, b = (np.gradient(own, axis=axis) if is_long else np.zeros_like(own) for own in (first, second))
            pulls.append(block_sums((first - second) * (a + b) / 2))
            stiffnesses.append(block_sums(a * b))
        return cls(np.stack(pulls), np.stack(stiffnesses))

    def step(self, blocks: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The shift along each axis in these blocks, and its standard error. That is infinite if nothing tells it."""
        shifts, errors = np.zeros(3), np.full(3, np.inf)
        for axis, sums in enumerate(zip(self.pull, self.stiffness, strict=True)):
            pull, stiffness = (own if blocks is None else own[blocks] for own in sums)
            shifts[axis], errors[axis] = ratio_of(pull, stiffness)
        return shifts, errors

    def warp(self) -> float:
        """By how much, at least, the shift differs between two halves of the field."""
        blocks = self.pull.shape[1:]
        changes, errors = [], []
        for axis in (-2, -1):
            is_early = np.indices(blocks)[axis] < blocks[axis] // 2
            (one, error), (other, other_error) = self.step(is_early), self.step(~is_early)
            changes += [*(one - other)]
            errors += [*np.hypot(error, other_error)]
        # A rotation and a magnification each show along both axes, which together are surer.
        _, yy, xy, _, yx, xx = changes
        changes += [(xy - yx) / 2, (yy + xx) / 2]
        errors += [np.hypot(errors[2], errors[4]) / 2, np.hypot(errors[1], errors[5]) / 2]
        return float(np.max(np.abs(changes) - WARP_ERRORS * np.array(errors), initial=0))


def simplest(shift: np.ndarray, error: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Along each axis the expected shift, or else a whole one, unless the measurement rules that out."""
    allowed = np.maximum(STANDARD_ERRORS * error, LEAST_SHIFT)
    whole = np.where(np.abs(shift - shift.round()) < allowed, shift.round(), shift)
    return np.where(np.abs(shift - expected) < allowed, expected, whole)


REACH = 12  # pixels on each side of the filter that moves by a part of a pixel
STEEPNESS = 8  # of the fall of its shift towards the highest frequency. At 0.3 cycles a pixel it lacks 2%


def moved(block: np.ndarray, fraction: float, axis: int) -> np.ndarray:
    """The values that lie a part of a pixel further on. Every frequency keeps its power, so the noise stays as it is.

    Interpolation would smooth it, and white noise would no longer be white.
    """
    frequencies = fft.rfftfreq(2 * REACH + 1)
    phases = 2 * np.pi * frequencies * fraction * (1 - (2 * frequencies) ** STEEPNESS)
    taps = fft.fftshift(fft.irfft(np.exp(1j * phases), 2 * REACH + 1))
    return np.asarray(ndimage.convolve1d(block, taps, axis, mode="mirror"))
