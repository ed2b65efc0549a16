"""The flips and YX transposition under which an image's noise stays the same."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_Y = -3
_X = -2


class Symmetry(NamedTuple):
    """Acts on arrays that end in the spatial axes and then channels."""

    flips: tuple[int, ...] = ()
    transpose: bool = False

    def apply(self, x: np.ndarray) -> np.ndarray:
        """Turn an array."""
        x = np.flip(x, self.flips)
        return x.swapaxes(_Y, _X) if self.transpose else x

    def apply_to_mask(self, mask: np.ndarray) -> np.ndarray:
        """Turn an array that has no channel axis."""
        return self.apply(mask[..., None])[..., 0]

    def undo(self, x: np.ndarray) -> np.ndarray:
        """Turn an array back."""
        if self.transpose:
            x = x.swapaxes(_Y, _X)
        return np.flip(x, self.flips)


def symmetries(footprints: Sequence[np.ndarray], *, transpose: bool = True) -> list[Symmetry]:
    """Those that leave every footprint as it is, with the identity first. Z is never turned into Y or X."""
    axes = range(-1 - footprints[0].ndim, -1)
    choices = itertools.product((False, True), repeat=len(axes))
    flips = [tuple(itertools.compress(axes, chosen)) for chosen in choices]
    turns = (False, True) if transpose else (False,)
    candidates = [Symmetry(flip, turn) for turn in turns for flip in flips]
    return [
        symmetry
        for symmetry in candidates
        if all(np.array_equal(symmetry.apply_to_mask(footprint), footprint) for footprint in footprints)
    ]
