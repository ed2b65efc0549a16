"""The flips and YX transposition under which an image's noise stays the same."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Symmetry(NamedTuple):
    """Acts on arrays that end in the spatial axes and then channels."""

    flips: tuple[int, ...] = ()
    transpose: bool = False

    def apply(self, x: np.ndarray) -> np.ndarray:
        x = np.flip(x, self.flips)
        return x.swapaxes(-3, -2) if self.transpose else x

    def undo(self, x: np.ndarray) -> np.ndarray:
        return np.flip(x.swapaxes(-3, -2) if self.transpose else x, self.flips)


def symmetries(footprints: Sequence[np.ndarray], *, transpose: bool = True) -> list[Symmetry]:
    """Those that leave every footprint as it is. Z is never turned into Y or X."""
    axes = range(-1 - footprints[0].ndim, -1)
    flips = [tuple(itertools.compress(axes, on)) for on in itertools.product((False, True), repeat=len(axes))]
    candidates = [Symmetry(flip, turn) for turn in (False, True)[: 1 + transpose] for flip in flips]
    return [s for s in candidates if all(np.array_equal(s.apply(f[..., None])[..., 0], f) for f in footprints)]
