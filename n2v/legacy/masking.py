"""Blind spots as n2v 0.3.x makes them, with the engine's masking underneath."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from n2v.training.blindspot.masking import Masking, Patch

# 0.3.x fills a structN2V mask with uniform noise that reaches this far, in the units of normalised pixels.
STRUCT_NOISE_REACH = 2
SEEDS = 2**31  # the most that np.random.randint can draw from on every platform

Manipulator = Callable[..., list[Any]]
"""``(patch, coords, dims, structN2Vmask=None)`` gives one new value per coordinate."""


def seeded_generator() -> np.random.Generator:
    """A generator that follows ``np.random.seed``."""
    return np.random.default_rng(np.random.randint(SEEDS))


def legacy_masking(
    manipulator: Manipulator, perc_pix: float, rank: int, channels: int, mask: ArrayLike | None = None
) -> Masking:
    """The engine's masking, with ``manipulator`` at the blind spots and noise under the rest of the structN2V mask."""
    footprint = np.ones((1,) * rank, bool) if mask is None else np.array(mask, bool)
    centre = tuple(size // 2 for size in footprint.shape)
    footprint[centre] = True

    def new_values(patch: np.ndarray, spots: np.ndarray) -> list[float]:
        if mask is None:  # a script's own manipulator may take no mask
            return manipulator(patch, np.nonzero(spots), rank)
        return manipulator(patch, np.nonzero(spots), rank, footprint)

    def replace(patches: np.ndarray, spots: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        replaced = patches.copy()
        around = hidden & ~spots
        replaced[around] = np.random.uniform(-STRUCT_NOISE_REACH, STRUCT_NOISE_REACH, np.count_nonzero(around))
        for patch, result, patch_spots in zip(patches, replaced, spots, strict=True):
            result[patch_spots] = new_values(patch, patch_spots)
        return replaced

    return Masking(
        footprints=[footprint] * channels,
        fractions=[perc_pix / 100] * channels,
        joint=False,
        replacement=replace,
    )


def masked_batch(masking: Masking, patches: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The input, and 0.3.x's target: the blind spots' values, then their mask, along the channel axis."""
    # Any pixel of a patch may be a blind spot.
    with_allowed = [Patch(np.asarray(patch, np.float32), np.ones(patch.shape[:-1], bool)) for patch in patches]
    batch = masking(with_allowed, seeded_generator())
    spots = batch.weights > 0
    target = np.concatenate([batch.target * spots, spots], axis=-1, dtype=np.float32)
    return batch.inputs, target
