"""The noise of one channel: its level, its correlation, and the footprint that follows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from n2v.observing.noise.blocks import cut_blocks, detrend, flattest, holds_noise
from n2v.observing.noise.correlation import correlation_map, z_correlation
from n2v.observing.noise.footprints import Choice, choose_in_plane, extend_along_z
from n2v.observing.noise.level import noise_level
from n2v.observing.noise.pairs import flat_block_pairs
from n2v.observing.noise.record import Noise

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
    level = noise_level(blocks, flat, choice)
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
    kind = Choice(noise.footprint, {}, ambiguous=noise.ambiguous, smooth=noise.smooth)
    level = noise_level(blocks, detrend(blocks[flattest(blocks)]), kind)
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
