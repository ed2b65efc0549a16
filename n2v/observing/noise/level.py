"""The noise's variance against intensity, measured in the calmest blocks at each intensity."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from n2v.observing.noise.blocks import SIDE, TINY, coarse_energy, cosine_powers, intensity_groups, lowest, power_in
from n2v.observing.noise.spectrum import Colour

CALM_SHARE = 1 / 3  # of the blocks at each intensity: those with the least structure
FEWEST_CALM_BLOCKS = 4
MEASURED_SHARE = 0.25  # of coloured noise. More lets the specimen in, and less relies too much on the spectrum
ABOVE_ANY_SPECIMEN = np.indices((SIDE, SIDE)).min(axis=0) >= 9  # in the cosine spectrum: 0.28 cycles a pixel


class NoiseCurve(NamedTuple):
    """The variance at each of some intensities, from dark to bright."""

    intensities: np.ndarray
    variances: np.ndarray


def calm_groups(blocks: np.ndarray) -> list[np.ndarray]:
    """For each intensity, the indices of the blocks on which the noise is measured."""
    groups = intensity_groups(blocks)
    return [group[lowest(coarse_energy(blocks[group]), CALM_SHARE, FEWEST_CALM_BLOCKS)] for group in groups]


def finest_level(blocks: np.ndarray) -> NoiseCurve:
    """The power of the finest detail, which for white noise is its variance."""
    calm = [blocks[group] for group in calm_groups(blocks)]
    variances = [np.median(power_in(own, ABOVE_ANY_SPECIMEN)) for own in calm]
    return NoiseCurve(np.array([own.mean() for own in calm]), np.array(variances))


def over_finest(blocks: np.ndarray, colour: Colour) -> float:
    """The variance of noise with this colour, over the power of its finest detail.

    Smooth noise has next to none of that, so it is measured where it has more: as high up as a quarter of it lies.
    """
    if colour.is_white:
        return 1.0
    spectrum = cosine_powers(colour.correlation(SIDE - 1))
    heights = np.indices((SIDE, SIDE)).max(axis=0)
    lowest_height = max(
        height for height in range(SIDE) if spectrum[heights >= height].sum() > MEASURED_SHARE * spectrum.sum()
    )
    high = heights >= max(lowest_height, 1)
    calm = [blocks[group] for group in calm_groups(blocks)]
    ratios = [power_in(own, high).mean() / (np.median(power_in(own, ABOVE_ANY_SPECIMEN)) + TINY) for own in calm]
    return float(np.median(ratios) / spectrum[high].mean())
