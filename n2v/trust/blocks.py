"""What small blocks of an image and of its result show: noise that is left, an offset, and a pattern."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import fft

from n2v.observing.noise.blocks import (
    SIDE,
    TINY,
    block_means,
    cut_blocks,
    detrend,
    energy,
    finest,
    flattest,
    holds_noise,
    intensity_groups,
)
from n2v.observing.noise.measure import at_level_of
from n2v.observing.noise.record import Noise


@dataclass(frozen=True)
class Evidence:
    """The same blocks of a noisy image and of its result. All of them hold noise."""

    noisy: np.ndarray
    result: np.ndarray
    noise: Noise
    """That of the noisy image, with its footprint in the plane."""

    @cached_property
    def residual(self) -> np.ndarray:
        """What was removed."""
        return np.asarray(self.noisy - self.result)

    @cached_property
    def flat(self) -> np.ndarray:
        """Indices of the blocks that hold little but noise."""
        return flattest(self.noisy)

    @cached_property
    def removed_share(self) -> float:
        """The share of the noise's variance that is in the residual."""
        removed = energy(detrend(self.residual[self.flat]))
        present = np.minimum(energy(detrend(self.noisy[self.flat])), self.variances[self.flat])
        return float(np.median(removed / present))

    @cached_property
    def variances(self) -> np.ndarray:
        """The noise's in each block, by its intensity."""
        return np.square(np.interp(block_means(self.noisy), self.noise.intensities, self.noise.sigmas))


def gather(
    before: Sequence[np.ndarray], after: Sequence[np.ndarray], noise: Noise, *, own_level: bool
) -> Evidence | None:
    """The evidence in matching (Z, Y, X) excerpts of one channel, unless there is no noise to judge by.

    One image of a plate has its ``own_level`` of the plate's noise, as exposures may differ.
    """
    noisy = cut_blocks(before)
    usable = holds_noise(noisy)
    if not (noise.sigma and usable.any()):
        return None
    noise = replace(noise, footprint=noise.footprint[-2:])
    if own_level:
        noise = at_level_of(before, noise)
    return Evidence(noisy=noisy[usable], result=cut_blocks(after)[usable], noise=noise)


STANDARD_ERRORS = 3  # a convention: a mean within this many of zero may be chance


CROSS_SIDE = 3
MOST_BLENDED = 0.8  # with more, too little was removed to show how strong the noise is


def noise_left(evidence: Evidence) -> float:
    """The share of the noise's amplitude that remains: the residual is weak, or the result is still rough."""
    not_removed = 1 - np.sqrt(evidence.removed_share)
    noise = evidence.noise
    if noise.colour.waves or min(noise.footprint) > CROSS_SIDE:  # a lattice or a fine specimen is as rough as the noise
        return float(np.clip(not_removed, 0, 1))
    return float(np.clip(max(not_removed, _roughness_kept(evidence)), 0, 1))


def noise_blended_in(evidence: Evidence) -> float:
    """The share of each pixel's own noise that remains. Both signs must show, as each can be the specimen's."""
    return float(np.clip(min(1 - np.sqrt(evidence.removed_share), _roughness_kept(evidence)), 0, MOST_BLENDED))


def _roughness_kept(evidence: Evidence) -> float:
    """Of the finest detail's amplitude, by the lower of two means.

    A sharp peak outweighs the noise in a mean of squares, and sparse photons vanish in a mean of square roots.
    """
    kept, present = (np.abs(finest(own[evidence.flat])) for own in (evidence.result, evidence.noisy))
    ratios = (np.median(block_means(kept**power) / block_means(present**power)) ** (1 / power) for power in (0.5, 2))
    return float(min(ratios))


def grain_in_doubt(evidence: Evidence) -> float:
    """The share of what was removed that is beyond the noise, or that is noise only by a guess.

    The other measures are blind to a texture or a lattice that is lost all over, since they take it for the noise.
    """
    colour, share = evidence.noise.colour, evidence.removed_share
    beyond = 0 if colour.ripples else 1 - 1 / max(share, 1)  # the noise's level leaves out a detector's ripples
    return float(max(beyond, colour.doubt * np.sqrt(min(share, 1))))


def grain_left(evidence: Evidence) -> float:
    """The share that remains of a grain that is the specimen's only by a guess. The other measures trust that guess."""
    if not evidence.noise.ambiguous:
        return 0.0
    kept, present = (energy(detrend(own[evidence.flat])) for own in (evidence.result, evidence.noisy))
    return float(np.sqrt(np.median(kept / present).clip(0, 1)))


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
        if not (y and x):  # a straight edge has power all along its axis
            nearby = max(nearby, power[max(y - 1, 0), max(x - 1, 0)])
        excesses.append((power[y, x] - PATTERN_FACTOR * nearby) / (noisy_power[y, x] + TINY))
    chance = POWER_CHANCE_IN_ONE_BLOCK / np.sqrt(len(evidence.noisy))
    return float(max(0, max(excesses) - chance))


def _power_spectrum(blocks: np.ndarray) -> np.ndarray:
    power = np.abs(fft.fft2(detrend(blocks))) ** 2
    return np.asarray(power.mean(axis=0))
