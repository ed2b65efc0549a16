"""The sum of gradients that no unit can move by more than a known amount."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

CLIP_NORM = 1.0  # every gradient is scaled to it, so no bound needs tuning


def sensitivity(microbatches: int | None) -> float:
    """By how much adding or removing a unit moves the sum at most. It may turn its microbatch right round."""
    return CLIP_NORM if microbatches is None else 2 * CLIP_NORM


def clipped_sum(groups: Iterable[Iterable[np.ndarray]], size: int) -> np.ndarray:
    """Add up the gradients of each group, scale that to the norm, and add up the groups.

    A gradient that is not finite counts as zero. Skipping the step would tell that its unit is there.
    """
    total = np.zeros(size)
    for gradients in groups:
        own = sum((gradient for gradient in gradients if np.isfinite(gradient).all()), np.zeros(size))
        if norm := np.linalg.norm(own):
            total += own * (CLIP_NORM / norm)
    return total


def grouped(units: np.ndarray, lots: np.ndarray, microbatches: int | None) -> list[np.ndarray]:
    """Each unit's own lot, from 0 to 1, names its microbatch. Dealing them out in turn would let one shift all."""
    if microbatches is None:
        return list(units[:, None])
    numbers = np.floor(lots * microbatches)
    return [units[numbers == number] for number in np.unique(numbers)]
