"""The noise's variance against intensity, measured in the calmest blocks at each intensity."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from n2v.observing.noise.blocks import (
    SIDE,
    TINY,
    coarse_energy,
    cosine_powers,
    cut_blocks,
    holds_noise,
    intensity_groups,
    lowest,
    power_in,
)
from n2v.observing.noise.spectrum import Colour

CALM_SHARE = 1 / 3  # of the blocks at each intensity: those with the least structure
FEWEST_CALM_BLOCKS = 4
MEASURED_SHARE = 0.25  # of coloured noise. More lets the specimen in, and less relies too much on the spectrum
LEEWAY = 1.5  # by which the two measurements of a level differ by chance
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
    return float(np.median(_coarser_level(blocks, colour) / (finest_level(blocks).variances + TINY)))


def noise_level(blocks: np.ndarray, colour: Colour, factor: float) -> NoiseCurve:
    """``factor`` is that of ``over_finest``. Under smooth noise, a sharp spot has far more of the finest detail."""
    intensities, variances = finest_level(blocks)
    most = np.inf if colour.is_white else LEEWAY * _coarser_level(blocks, colour)
    return NoiseCurve(intensities, np.minimum(variances * factor, most))


def _coarser_level(blocks: np.ndarray, colour: Colour) -> np.ndarray:
    spectrum = cosine_powers(colour.correlation(SIDE - 1))
    high = _measured_part(spectrum)
    return np.array([power_in(blocks[group], high).mean() for group in calm_groups(blocks)]) / spectrum[high].mean()


def noise_share(pairs: Sequence[np.ndarray], colour: Colour) -> float:
    """How much of what ``over_finest`` measures is noise, at most: as much as changes between pairs of frames."""
    if colour.is_white or colour.carried or not pairs:
        return 1.0
    first, second = (cut_blocks([pair[index, None] for pair in pairs]) for index in (0, 1))
    is_usable = holds_noise(first) & holds_noise(second)
    if not is_usable.any():
        return 1.0
    first, second = first[is_usable], second[is_usable]
    high = _measured_part(cosine_powers(colour.correlation(SIDE - 1)))
    changing, present = power_in(first - second, high), power_in(first, high) + power_in(second, high)
    shares = [changing[group].mean() / (present[group].mean() + TINY) for group in calm_groups(first)]
    return min(float(np.median(shares)), 1.0)


def _measured_part(spectrum: np.ndarray) -> np.ndarray:
    heights = np.indices((SIDE, SIDE)).max(axis=0)
    lowest_height = max(
        height for height in range(SIDE) if spectrum[heights >= height].sum() > MEASURED_SHARE * spectrum.sum()
    )
    return np.asarray(heights >= max(lowest_height, 1))
