"""The small square blocks on which all noise statistics are taken.

An excerpt is (Z, Y, X, C), and a volume is one channel of it. Blocks are (blocks, SIDE, SIDE), in float64.
A pixel that was not measured is NaN, and its block is left out.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

SIDE = 16
"""A block's side: small enough to fit between structures, and large enough for a variance."""
TINY = 1e-30
"""Added to a divisor that may be zero. It is far below any variance, so it changes no other result."""
SECOND_DIFFERENCE_GAIN = 6
"""A second difference multiplies the variance of white noise by this. Derived: 1² + 2² + 1²."""

CELL_SIDE = 4  # what survives a mean over cells of this size counts as structure

MOST_GROUPS = 12  # of intensity, and so the most points on the curve of noise against intensity
BLOCKS_PER_GROUP = 40  # fewer blocks make fewer groups, so that each has a steady median

FLAT_SHARE = 1 / 4  # of the blocks, which count as free of structure
FEWEST_FLAT_BLOCKS = 24  # a small image gives up some flatness for a steadier estimate


def evenly_spaced(length: int, most: int) -> list[int]:
    """Up to ``most`` indices into a sequence of this length, spread from its start to its end."""
    return np.unique(np.linspace(0, length - 1, most).astype(int)).tolist()


def channel_of(parts: Sequence[np.ndarray], channel: int) -> list[np.ndarray]:
    """One channel of (Z, Y, X, C) excerpts, as (Z, Y, X) volumes."""
    return [part[..., channel] for part in parts]


def block_columns(volume: np.ndarray) -> np.ndarray:
    """Cut a volume into (columns, Z, SIDE, SIDE). What is left over at the edges is dropped."""
    depth, height, width = volume.shape
    down = height // SIDE
    across = width // SIDE
    tiles = volume[:, : down * SIDE, : across * SIDE].reshape(depth, down, SIDE, across, SIDE)
    return tiles.transpose(1, 3, 0, 2, 4).reshape(down * across, depth, SIDE, SIDE).astype(np.float64)


def cut_blocks(volumes: Sequence[np.ndarray]) -> np.ndarray:
    """All blocks of all planes."""
    return np.concatenate([block_columns(volume).reshape(-1, SIDE, SIDE) for volume in volumes])


def block_means(blocks: np.ndarray) -> np.ndarray:
    """The mean of each block."""
    return np.asarray(blocks.mean(axis=(-2, -1)))


def energy(blocks: np.ndarray) -> np.ndarray:
    """The mean square of each block."""
    return block_means(blocks**2)


def centred(blocks: np.ndarray) -> np.ndarray:
    """Each block less its mean."""
    return blocks - block_means(blocks)[..., None, None]


def detrend(blocks: np.ndarray) -> np.ndarray:
    """Each block less its best-fitting plane."""
    ramp = np.arange(SIDE) - (SIDE - 1) / 2
    blocks = centred(blocks)
    for slope in (ramp[None, :], ramp[:, None]):
        blocks = blocks - slope * block_means(blocks * slope)[..., None, None] / ramp.var()
    return blocks


def binned(blocks: np.ndarray, factor: int) -> np.ndarray:
    """Each block's means over cells of ``factor`` x ``factor`` pixels."""
    cells = SIDE // factor
    return np.asarray(blocks.reshape(*blocks.shape[:-2], cells, factor, cells, factor).mean(axis=(-3, -1)))


def finest(blocks: np.ndarray) -> np.ndarray:
    """The top of the spectrum, where optics leave no signal. White noise keeps its variance."""
    return np.diff(np.diff(blocks, 2, axis=-1), 2, axis=-2) / SECOND_DIFFERENCE_GAIN


def holds_noise(blocks: np.ndarray) -> np.ndarray:
    """For each block, whether it has any fine detail. Saturation has none, nor has a block with a NaN in it."""
    return energy(finest(blocks)) > 0


def coarse_energy(blocks: np.ndarray) -> np.ndarray:
    """How much structure each block holds."""
    return energy(binned(detrend(blocks), CELL_SIDE))


def intensity_groups(blocks: np.ndarray, most: int = MOST_GROUPS) -> list[np.ndarray]:
    """Indices of blocks, in equal groups from dark to bright."""
    count = int(np.clip(len(blocks) // BLOCKS_PER_GROUP, 1, most))
    return np.array_split(np.argsort(block_means(blocks)), count)


def lowest(scores: np.ndarray, share: float, at_least: int) -> np.ndarray:
    """Indices of the given share of the scores, from the lowest up."""
    return np.argsort(scores)[: max(int(len(scores) * share), at_least)]


def flattest(blocks: np.ndarray) -> np.ndarray:
    """Indices of the blocks with the least structure, both for their noise and for their brightness."""
    coarse = coarse_energy(blocks)
    score = coarse / (energy(detrend(blocks)) + TINY)
    for group in intensity_groups(blocks):
        score[group] *= coarse[group] / (np.median(coarse[group]) + TINY)
    return lowest(score, FLAT_SHARE, FEWEST_FLAT_BLOCKS)
