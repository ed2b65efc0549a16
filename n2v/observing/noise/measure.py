"""The noise of one channel: its level, its correlation, and the footprint that follows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from n2v.observing.noise.blocks import (
    SIDE,
    coarse_energy,
    cut_blocks,
    detrend,
    flattest,
    holds_noise,
    intensity_groups,
    lowest,
    mean_power,
    power_in,
)
from n2v.observing.noise.footprints import FoundFootprint, choose_in_plane, extend_along_z
from n2v.observing.noise.record import Noise
from n2v.observing.noise.repeats import flat_block_pairs
from n2v.observing.noise.texture import correlation_map, z_correlation

RANGE_PERCENTILES = (0.1, 99.9)  # a convention for an image's range, which leaves out stray pixels
PERCENTILE_PIXELS = 2**18  # about 260 of this many lie beyond each percentile
DECIMALS = 3  # of a stored correlation, which is only good to about 0.01


def measure(volumes: Sequence[np.ndarray], rank: int, pairs: Sequence[np.ndarray] = ()) -> Noise:
    """Describe the noise in (Z, Y, X) excerpts of one channel, for a network with ``rank`` spatial axes.

    ``pairs`` are (2, Y, X) regions of neighbouring planes. Without them, the excerpts' own slices serve.
    """
    pixels_only = _without_noise(volumes, rank)
    blocks = cut_blocks(volumes)
    blocks = blocks[holds_noise(blocks)]
    if len(blocks) == 0:
        return pixels_only

    flat = detrend(blocks[flattest(blocks)])
    choice = choose_in_plane(blocks, flat, flat_block_pairs(pairs or volumes))
    if rank == 3:
        choice = extend_along_z(choice, z_correlation(volumes), flat)
    level = _noise_level(blocks, flat, choice)
    return replace(
        pixels_only,
        footprint=choice.sizes,
        cross=choice.cross,
        textured=choice.textured,
        ambiguous=choice.ambiguous,
        smooth=choice.smooth,
        sigma=level.typical,
        intensities=level.intensities,
        sigmas=level.sigmas,
        correlation={axis: values.round(DECIMALS).tolist() for axis, values in choice.correlation.items()},
        correlation_map=correlation_map(flat).round(DECIMALS).tolist(),
    )


def at_level_of(volumes: Sequence[np.ndarray], noise: Noise) -> Noise:
    """Noise of the same kind, as strong as it is in these excerpts, which hold some."""
    blocks = cut_blocks(volumes)
    blocks = blocks[holds_noise(blocks)]
    kind = FoundFootprint(noise.footprint, {}, ambiguous=noise.ambiguous, smooth=noise.smooth)
    level = _noise_level(blocks, detrend(blocks[flattest(blocks)]), kind)
    pixels = _without_noise(volumes, rank=2)
    return replace(
        noise,
        mean=pixels.mean,
        std=pixels.std,
        low=pixels.low,
        high=pixels.high,
        sigma=level.typical,
        **level._asdict(),
    )


def _without_noise(volumes: Sequence[np.ndarray], rank: int) -> Noise:
    """The statistics of the measured pixels themselves."""
    pixels = np.concatenate([volume.ravel() for volume in volumes])
    pixels = pixels[~np.isnan(pixels)]
    if len(pixels) == 0:
        return Noise(mean=0.0, std=0.0, low=0.0, high=0.0, footprint=[1] * rank)
    stride = len(pixels) // PERCENTILE_PIXELS
    if stride % 2 == 0:
        stride += 1  # an even stride would meet the same columns in every row
    low, high = np.percentile(pixels[::stride], RANGE_PERCENTILES).tolist()
    return Noise(
        mean=float(pixels.mean(dtype=np.float64)),
        std=float(pixels.std(dtype=np.float64)),
        low=low,
        high=high,
        footprint=[1] * rank,
    )


CALM_SHARE = 1 / 3  # of the blocks at each intensity: those with the least structure, on which the noise is measured
FEWEST_CALM_BLOCKS = 4

# Indices into the cosine spectrum, from which on a frequency counts as high.
ABOVE_ANY_SPECIMEN = 9
ABOVE_COARSE_STRUCTURE = 4  # for smooth noise, which has died out further up. Some of the specimen counts with it


class _NoiseLevel(NamedTuple):
    """The noise's standard deviation at each of some intensities, from dark to bright."""

    intensities: list[float]
    sigmas: list[float]

    @property
    def typical(self) -> float:
        """The standard deviation over all intensities."""
        return float(np.sqrt(np.mean(np.square(self.sigmas))))


def _noise_level(blocks: np.ndarray, flat: np.ndarray, choice: FoundFootprint) -> _NoiseLevel:
    """Measure the noise where the specimen does not reach, in the calmest blocks at each intensity."""
    first_high = ABOVE_COARSE_STRUCTURE if choice.smooth else ABOVE_ANY_SPECIMEN
    correlated = [size > 1 or choice.ambiguous for size in choice.sizes[-2:]]
    measured = _measured_frequencies(first_high, *correlated)
    factor = choice.noise_share
    if all(correlated):
        noise = flat if choice.changes is None else choice.changes
        factor *= _whole_spectrum(mean_power(noise, measured), first_high)

    level = _NoiseLevel(intensities=[], sigmas=[])
    for group in intensity_groups(blocks):
        calm = blocks[group[lowest(coarse_energy(blocks[group]), CALM_SHARE, FEWEST_CALM_BLOCKS)]]
        level.intensities.append(float(calm.mean()))
        level.sigmas.append(float(np.sqrt(factor * np.median(power_in(calm, measured)))))
    return level


def _measured_frequencies(first_high: int, along_y: bool, along_x: bool) -> np.ndarray:
    """A high-pass removes the specimen. It keeps the noise's variance only along an axis with no correlation."""
    high_y, high_x = np.indices((SIDE, SIDE)) >= first_high
    if along_y and along_x:
        return np.asarray(high_y | high_x)
    return np.asarray((high_y | along_y) & (high_x | along_x))


def _whole_spectrum(power: np.ndarray, first_high: int) -> float:
    """The mean of the noise's spectrum, whose shape along each axis is read at the high frequencies across it."""
    high = slice(first_high, None)
    return float(power[:, high].mean() * power[high, :].mean() / power[high, high].mean())
