"""The faults that a result is searched for. Each has its numbers, a function, and a ``Measure`` with its limits.

Each number says so if it is derived or a convention. The others, the limits too, were chosen by trial and not fitted:
tests/test_trust.py holds the cases that they must get right.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from n2v.noise.blocks import (
    SIDE,
    TINY,
    block_means,
    centred,
    coarse_energy,
    detrend,
    energy,
    finest,
    intensity_groups,
    lowest,
)
from n2v.noise.correlation import BLOCK_AXES, along
from n2v.trust.evidence import Evidence

STANDARD_ERRORS = 3  # a convention: a mean within this many of zero may be chance


@dataclass(frozen=True, kw_only=True)
class Measure:
    """One fault: how it is measured, how much of it is too much, and the words for it."""

    name: str
    """Its key in ``Check.measures``."""
    compute: Callable[[Evidence], float | None]
    """Gives a number that grows with the fault, or None if it cannot be told."""
    doubtful_above: float
    bad_above: float
    reason: str
    """A format string, which is given the number."""


def noise_left(evidence: Evidence) -> float:
    """The share of the noise's amplitude that remains: the residual is weak, or flat places are still rough."""
    flat = evidence.flat
    not_removed = 1 - np.sqrt(evidence.removed_share)
    still_rough = np.sqrt(np.median(_roughness(evidence.result[flat]) / _roughness(evidence.noisy[flat])))
    return float(min(1.0, max(not_removed, still_rough)))


def _roughness(blocks: np.ndarray) -> np.ndarray:
    return np.asarray(energy(np.diff(blocks, axis=1)) + energy(np.diff(blocks, axis=2)))


NOISE_LEFT = Measure(
    name="noise_left",
    compute=noise_left,
    doubtful_above=0.5,
    bad_above=0.8,
    reason="too little noise was removed: about {:.0%} of it is still there",
)


EMPTY_RESIDUAL = 0.01  # a residual with no more than this share of the noise's variance has nothing to show
BUSY_SHARE = 1 / 8  # of the blocks: those with the most structure
FEWEST_BUSY_BLOCKS = 8
DETRENDING_LOSS = 0.02  # a generous allowance for what the removal of a plane takes from a block's correlation
CHANCE_IN_ONE_BLOCK = 0.2  # a correlation that may be chance: about three times the standard error, 1 / 16


def structure(evidence: Evidence) -> float | None:
    """How much more neighbours agree in the residual than in the noise, where there is most structure to lose."""
    if evidence.removed_share <= EMPTY_RESIDUAL:
        return None
    busyness = coarse_energy(evidence.noisy) / energy(finest(evidence.noisy))
    busy = lowest(-busyness, BUSY_SHARE, FEWEST_BUSY_BLOCKS)
    residual = centred(evidence.residual)[busy]
    excesses = [
        along(residual, axis, lags=1)[0] - _noise_correlation(evidence, name) for name, axis in BLOCK_AXES.items()
    ]
    chance = CHANCE_IN_ONE_BLOCK / np.sqrt(len(busy))
    return float(np.mean(excesses) - chance)


def _noise_correlation(evidence: Evidence, axis: str) -> float:
    """The noise's own correlation between neighbours. One estimate runs low, and the other includes fine texture."""
    flat = detrend(evidence.noisy[evidence.flat])
    low = evidence.noise.correlation[axis][0]
    high = along(flat, BLOCK_AXES[axis], lags=1)[0] + DETRENDING_LOSS
    is_correlated = evidence.noise.footprint["YX".index(axis)] > 1
    return float(max(low, high) if is_correlated else (low + high) / 2)


STRUCTURE = Measure(
    name="structure",
    compute=structure,
    doubtful_above=0.08,
    bad_above=0.2,
    reason="structure was removed along with the noise (it shows in the residual): the result is blurred",
)


INTENSITY_RANGES = 6  # at most; a bias in one could cancel that in another
HARMLESS_BIAS = 0.005  # as a share of the intensity above the background


def bias(evidence: Evidence) -> float:
    """The largest mean residual in any range of intensities, in standard deviations of the noise."""
    noise = evidence.noise
    worst = 0.0
    for group in intensity_groups((evidence.noisy + evidence.result) / 2, INTENSITY_RANGES):
        intensity = evidence.noisy[group].mean()
        offsets = block_means(evidence.residual[group])
        chance = STANDARD_ERRORS * offsets.std() / np.sqrt(len(group))
        harmless = HARMLESS_BIAS * (intensity - noise.low)
        sigma = max(float(np.interp(intensity, noise.intensities, noise.sigmas)), noise.sigma)
        worst = max(worst, (abs(offsets.mean()) - chance - harmless) / sigma)
    return float(worst)


BIAS = Measure(
    name="bias",
    compute=bias,
    doubtful_above=0.2,
    bad_above=0.5,
    reason="intensities are biased, by {:.2g} times the noise's standard deviation",
)


PEAK_QUANTILES = (0.99, 0.999)  # the brightest 1% and 0.1% of the result's pixels
FEWEST_PEAK_PIXELS = 30  # a convention for a mean that can be trusted
FOLLOWED_NOISE = 0.5  # standard deviations of the residual, by which a sound result may lie below the image there


def peaks(evidence: Evidence) -> float:
    """The change in the brightest pixels, as a share of their height.

    Small bright structures vanish in the mean of a block, and they are what people measure.
    """
    result = evidence.result
    background = np.median(result)
    worst = 0.0
    for threshold in np.quantile(result, PEAK_QUANTILES):
        brightest = result >= threshold
        removed = evidence.residual[brightest]
        height = result[brightest].mean() - background
        if len(removed) < FEWEST_PEAK_PIXELS or height <= removed.std():
            continue
        gained = -removed.mean()
        # A result follows the noise a little, so where it is brightest the noise tends to be positive.
        lost = removed.mean() - FOLLOWED_NOISE * removed.std()
        chance = STANDARD_ERRORS * removed.std() / np.sqrt(len(removed))
        worst = max(worst, (max(gained, lost) - chance) / height)
    return float(worst)


PEAKS = Measure(
    name="peaks",
    compute=peaks,
    doubtful_above=0.1,
    bad_above=0.25,
    reason="the intensity of the brightest structures changed, by {:.0%} or more",
)


NYQUIST = SIDE // 2  # the index of the frequency that alternates every pixel
ALTERNATING = ((NYQUIST, NYQUIST), (0, NYQUIST), (NYQUIST, 0))  # a checkerboard, and stripes in each direction
PATTERN_FACTOR = 3  # a pattern has more than this many times the power of the frequencies next to it
POWER_CHANCE_IN_ONE_BLOCK = 2  # how far a relative power may be off by chance


def checkerboard(evidence: Evidence) -> float:
    """The power of the patterns that alternate every pixel, relative to the noisy image's at the same frequency."""
    power = _power_spectrum(evidence.result)
    noisy_power = _power_spectrum(evidence.noisy)
    excesses = []
    for y, x in ALTERNATING:
        nearby = max(power[y - 1, x - 1], power[y + 1, x + 1])
        excesses.append((power[y, x] - PATTERN_FACTOR * nearby) / (noisy_power[y, x] + TINY))
    chance = POWER_CHANCE_IN_ONE_BLOCK / np.sqrt(len(evidence.noisy))
    return float(max(0, max(excesses) - chance))


def _power_spectrum(blocks: np.ndarray) -> np.ndarray:
    power = np.abs(np.fft.fft2(detrend(blocks))) ** 2
    return np.asarray(power.mean(axis=0))


CHECKERBOARD = Measure(
    name="checkerboard",
    compute=checkerboard,
    doubtful_above=0.3,
    bad_above=2.0,
    reason="the result has a checkerboard or stripe pattern that is one pixel wide",
)


MEASURES = (NOISE_LEFT, STRUCTURE, BIAS, PEAKS, CHECKERBOARD)
"""In the order in which their reasons are given."""
