"""The pieces of images on which the noise is measured."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from n2v.imaging.stack import Region, Stack
from n2v.observing.flaws.filling import with_stand_ins
from n2v.observing.noise.blocks import evenly_spaced

EXCERPT_PIXELS = 2**21  # enough for correlations to 0.01, in about a second
EXCERPT_SIDE = 128  # eight blocks; an excerpt of a volume is half as wide
EXCERPT_DEPTH = 8  # twice the longest distance at which the correlation along Z is measured

Place = tuple[int, Region]
"""A sample, and a region of it."""


def excerpts(stacks: Sequence[Stack], pixels: int = EXCERPT_PIXELS, side: int = EXCERPT_SIDE) -> list[np.ndarray]:
    """About ``pixels`` pixels from all over the images, as (Z, Y, X, C) arrays. Always the same ones.

    NaN marks the areas that were not measured. Small holes hold a stand-in.
    """
    parts = [part for stack, places in excerpt_places(stacks, pixels, side) for part in read_excerpts(stack, places)]
    return [with_stand_ins([part])[0] for part in parts]


def excerpt_places(
    stacks: Sequence[Stack], pixels: int = EXCERPT_PIXELS, side: int = EXCERPT_SIDE
) -> list[tuple[Stack, list[Place]]]:
    """Where the excerpts lie, for each of the images that gives any."""
    shape = excerpt_shape(stacks[0].rank, side)
    mean_size = np.mean([_region_size(stack, shape) for stack in stacks])
    count = max(1, round(pixels / mean_size))
    chosen = [stacks[index] for index in evenly_spaced(len(stacks), count)]
    per_stack = max(1, count // len(chosen))
    return [(stack, stack.spread(shape, per_stack)) for stack in chosen]


def excerpt_shape(rank: int, side: int) -> tuple[int, ...]:
    """About how large one is."""
    return (EXCERPT_DEPTH, side // 2, side // 2) if rank == 3 else (side, side)


def read_excerpts(stack: Stack, places: Sequence[Place]) -> list[np.ndarray]:
    """The pixels at these places, as (Z, Y, X, C) arrays."""
    frames = stack.without_context()
    parts = [frames.read(sample, region) for sample, region in places]
    return parts if stack.rank == 3 else [part[np.newaxis] for part in parts]


def _region_size(stack: Stack, shape: Sequence[int]) -> int:
    """The pixels in one region, when the stack is cut evenly into regions of about ``shape``."""
    counts = [max(1, length // wanted) for length, wanted in zip(stack.shape, shape, strict=True)]
    return math.prod(length // count for length, count in zip(stack.shape, counts, strict=True))
