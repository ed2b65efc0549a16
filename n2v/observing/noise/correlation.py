"""How much the noise of one pixel agrees with that of its neighbours."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from n2v.observing.noise.blocks import SIDE, TINY, block_columns, coarse_energy, energy, holds_noise, lowest
from n2v.observing.noise.spectrum import TOP, cosines, top_rows

Correlation = dict[str, np.ndarray]
"""For each axis, by its letter, the correlation at 1, 2, 3... pixels."""

BLOCK_AXES = {"Y": 1, "X": 2}
"""Where the plane's axes lie in an array of blocks."""

PLANE_LAGS = SIDE // 2  # the longest distance at which half of a block's pixels still have a partner
Z_LAGS = 4  # the same for the depth of an excerpt

FLAT_COLUMN_SHARE = 1 / 4  # of the columns of blocks, on which the correlation along Z is measured
FEWEST_FLAT_COLUMNS = 8

MAP_REACH = 5  # pixels from the map's centre to its edge
MAP_BLOCKS = 512  # enough for a picture


def along(blocks: np.ndarray, axis: int, lags: int) -> np.ndarray:
    """The correlation at 1 to ``lags`` pixels along an axis of blocks with no mean. Every block counts equally."""
    blocks = np.moveaxis(blocks, axis, -1)
    within_block = tuple(range(1, blocks.ndim))
    blocks = blocks / np.sqrt((blocks**2).mean(axis=within_block, keepdims=True) + TINY)
    correlation = np.zeros(lags)
    longest = min(lags, blocks.shape[-1] - 1)
    for lag in range(1, longest + 1):
        correlation[lag - 1] = (blocks[..., lag:] * blocks[..., :-lag]).mean()
    return correlation


def plain_correlation(flat: np.ndarray) -> Correlation:
    """The correlation in the plane of all that detrended blocks hold, the specimen's fine texture included."""
    return {name: along(flat, axis, PLANE_LAGS) for name, axis in BLOCK_AXES.items()}


def high_passed_correlation(flat: np.ndarray) -> Correlation:
    """The correlation in the plane of detrended blocks, with most of the specimen's fine texture kept out.

    Optics blur the specimen in every direction, so what survives a high-pass across an axis is mostly noise.
    Its correlation along the axis is untouched by that filter.
    """
    y = BLOCK_AXES["Y"]
    x = BLOCK_AXES["X"]
    return {
        "Y": along(np.diff(flat, 2, axis=x), y, PLANE_LAGS),
        "X": along(np.diff(flat, 2, axis=y), x, PLANE_LAGS),
    }


def top_correlation(flat: np.ndarray) -> Correlation:
    """The same with a far sharper high-pass, which keeps out even a crowded specimen, and smooth noise with it."""
    return {
        "Y": along(top_rows(flat.transpose(0, 2, 1)), -1, PLANE_LAGS),
        "X": along(top_rows(flat), -1, PLANE_LAGS),
    }


def shared(correlation: Correlation) -> np.ndarray:
    """The part of the correlation that Y and X have in common."""
    return np.minimum(correlation["Y"], correlation["X"])


def z_correlation(volumes: Sequence[np.ndarray]) -> np.ndarray:
    """The correlation between slices of their finest detail, where there is least structure."""
    depth = min(len(volume) for volume in volumes)
    columns = np.concatenate([block_columns(volume[:depth]) for volume in volumes])
    fine = cosines(columns)[..., TOP, TOP]
    fine_energy = energy(fine)
    noisy_throughout = holds_noise(columns).all(axis=1)
    if not noisy_throughout.any():
        return np.zeros(Z_LAGS)
    structure = (coarse_energy(columns[noisy_throughout]) / (fine_energy[noisy_throughout] + TINY)).mean(axis=1)
    flat = lowest(structure, FLAT_COLUMN_SHARE, FEWEST_FLAT_COLUMNS)
    return along(fine[noisy_throughout][flat], axis=1, lags=Z_LAGS)


def correlation_map(flat: np.ndarray) -> np.ndarray:
    """The plain correlation of detrended blocks at each offset in Y and X, for display."""
    flat = flat[:MAP_BLOCKS]
    flat = flat / np.sqrt(energy(flat) + TINY)[:, None, None]
    padded = (2 * SIDE, 2 * SIDE)  # so that no offset wraps around
    power = np.abs(np.fft.rfft2(flat, padded)) ** 2
    sums = np.fft.irfft2(power.mean(axis=0))
    lags = np.arange(-MAP_REACH, MAP_REACH + 1)
    overlap = SIDE - np.abs(lags)
    return np.asarray(sums[np.ix_(lags, lags)] / np.outer(overlap, overlap))
