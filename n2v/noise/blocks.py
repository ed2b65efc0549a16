"""Small square blocks, on which all noise statistics are taken."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from n2v.images.stack import Stack

SIDE = 16
PIXELS = 2**21  # enough for correlations to 0.01, in about a second


def excerpts(stacks: Sequence[Stack], pixels: int = PIXELS, side: int = 128) -> list[np.ndarray]:
    """About ``pixels`` pixels from all over the images, as (Z, Y, X, C) arrays. Always the same ones."""
    rank = len(stacks[0].spatial)
    block = (8, side // 2, side // 2) if rank == 3 else (side, side)
    sizes = [math.prod(n // max(1, n // b) for n, b in zip(s.shape, block, strict=True)) for s in stacks]
    count = max(1, round(pixels / np.mean(sizes)))
    chosen = [stacks[i] for i in np.unique(np.linspace(0, len(stacks) - 1, count).astype(int))]
    parts = [
        stack.read(sample, region)[..., : stack.channels]
        for stack in chosen
        for sample, region in stack.spread(block, max(1, count // len(chosen)))
    ]
    return [part if rank == 3 else part[None] for part in parts]


def cut(volume: np.ndarray) -> np.ndarray:
    """(Z, Y, X) to (blocks, Z, SIDE, SIDE)."""
    depth, rows, columns = len(volume), volume.shape[1] // SIDE, volume.shape[2] // SIDE
    tiles = volume[:, : rows * SIDE, : columns * SIDE].reshape(depth, rows, SIDE, columns, SIDE)
    return tiles.transpose(1, 3, 0, 2, 4).reshape(rows * columns, depth, SIDE, SIDE).astype(np.float64)


def planar(volumes: Sequence[np.ndarray]) -> np.ndarray:
    """All blocks of all planes: (blocks, SIDE, SIDE)."""
    return np.concatenate([cut(volume).reshape(-1, SIDE, SIDE) for volume in volumes])


def average(blocks: np.ndarray) -> np.ndarray:
    return np.asarray(blocks.mean(axis=(-2, -1)))


def detrend(blocks: np.ndarray) -> np.ndarray:
    """Remove the best-fitting plane from each block."""
    ramp = np.arange(SIDE) - (SIDE - 1) / 2
    blocks = blocks - average(blocks)[..., None, None]
    for slope in (ramp[None, :], ramp[:, None]):
        blocks = blocks - slope * average(blocks * slope)[..., None, None] / ramp.var()
    return blocks


def finest(blocks: np.ndarray) -> np.ndarray:
    """The top of the spectrum, where optics leave no signal. White noise keeps its variance."""
    return np.diff(np.diff(blocks, 2, axis=-1), 2, axis=-2) / 6


def coarse_energy(blocks: np.ndarray) -> np.ndarray:
    cells = detrend(blocks).reshape(*blocks.shape[:-2], 4, SIDE // 4, 4, SIDE // 4).mean(axis=(-3, -1))
    return average(cells**2)


def intensity_groups(blocks: np.ndarray, most: int = 12) -> list[np.ndarray]:
    """Indices of blocks, in equal groups from dark to bright."""
    return np.array_split(np.argsort(average(blocks)), int(np.clip(len(blocks) // 40, 1, most)))


def flattest(blocks: np.ndarray) -> np.ndarray:
    """Indices of the quarter of the blocks with the least structure, for their noise and for their brightness."""
    coarse = coarse_energy(blocks)
    score = coarse / (average(detrend(blocks) ** 2) + 1e-30)
    for group in intensity_groups(blocks):
        score[group] *= coarse[group] / (np.median(coarse[group]) + 1e-30)
    return np.argsort(score)[: max(len(blocks) // 4, 24)]


def along(blocks: np.ndarray, axis: int, lags: int) -> np.ndarray:
    """Correlation at 1 to ``lags`` pixels along an axis, with every block counting equally."""
    blocks = np.moveaxis(blocks, axis, -1)
    rest = tuple(range(1, blocks.ndim))
    blocks = blocks / np.sqrt((blocks**2).mean(axis=rest, keepdims=True) + 1e-30)
    length = blocks.shape[-1]
    return np.array([(blocks[..., n:] * blocks[..., :-n]).mean() if n < length else 0.0 for n in range(1, lags + 1)])
