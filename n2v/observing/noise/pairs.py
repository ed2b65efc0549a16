"""Neighbouring frames or slices, in which the specimen repeats and the noise does not."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from n2v.imaging.stack import Stack
from n2v.observing.noise.blocks import SIDE, block_columns, evenly_spaced, flattest, holds_noise

PAIRS = 16  # of regions, from all over the images
PAIR_SIDE = 128  # together they hold about a thousand pairs of blocks,
MOST_BLOCK_PAIRS = 1024  # which give a correlation to 0.01


def plane_pairs(stacks: Sequence[Stack]) -> list[np.ndarray]:
    """Regions of two planes that follow each other, as (2, Y, X, C) arrays. Always the same ones.

    Volumes give none, as their excerpts already hold neighbouring slices.
    """
    series = [stack for stack in stacks if stack.rank == 2 and stack.samples > 1]
    chosen = [series[index].without_context() for index in evenly_spaced(len(series), min(PAIRS, len(series)))]
    return [
        np.stack([frames.read(sample, region), frames.read(_neighbour(frames, sample), region)])
        for frames in chosen
        for sample, region in frames.spread((PAIR_SIDE, PAIR_SIDE), PAIRS // len(chosen))
    ]


def _neighbour(stack: Stack, sample: int) -> int:
    """The next sample in time, or else along the last axis that has several. At the end it is the one before."""
    axes = [axis for axis, length in stack.looped.items() if length > 1]
    axis = "T" if "T" in axes else axes[-1]
    line = stack.samples_along(axis, sample)
    return sample + line.step if sample + line.step in line else sample - line.step


def flat_block_pairs(volumes: Sequence[np.ndarray]) -> np.ndarray:
    """Blocks with little structure, each with the same place in the next plane: (pairs, 2, SIDE, SIDE)."""
    columns = [block_columns(volume[: len(volume) // 2 * 2]) for volume in volumes]
    pairs = np.concatenate([column.reshape(-1, 2, SIDE, SIDE) for column in columns])
    pairs = pairs[evenly_spaced(len(pairs), min(MOST_BLOCK_PAIRS, len(pairs)))]
    pairs = pairs[holds_noise(pairs).all(axis=1)]
    return pairs[flattest(pairs[:, 0])] if len(pairs) else pairs
