"""Short filters as sums of shifted arrays, which on patches is several times as fast as SciPy's line by line."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np


def filtered(x: np.ndarray, taps: Sequence[float], axis: int, *, mirror: bool = False) -> np.ndarray:
    """A symmetric filter, given from its centre outwards. Beyond the edges lie zeros, or the mirror image."""
    x = np.ascontiguousarray(x)
    weighted = {tap: x if tap == 1 else x * np.float32(tap) for tap in set(taps[1:])}
    result = x * np.float32(taps[0])
    # Shifting the flat array is quickest. What that carries into the next line is taken back.
    flat = result.reshape(-1)
    lines = result.swapaxes(0, axis)
    for lag, tap in enumerate(taps[1 : len(lines) + 1], start=1):
        shift = lag * math.prod(x.shape[axis:][1:])
        source = weighted[tap]
        for target, origin, edge in (
            (np.s_[shift:], np.s_[:-shift], np.s_[:lag]),
            (np.s_[:-shift], np.s_[shift:], np.s_[-lag:]),
        ):
            kept = lines[edge] + source.swapaxes(0, axis)[edge][::-1] if mirror else lines[edge].copy()
            flat[target] += source.reshape(-1)[origin]
            lines[edge] = kept
    return result


def box_mean(x: np.ndarray, side: int, axes: Sequence[int]) -> np.ndarray:
    """The mean over a window with an odd side."""
    for axis in axes:
        x = filtered(x, [1] * (side // 2 + 1), axis, mirror=True)
    return x * np.float32(side ** -len(axes))
