"""Choosing blind spots, and hiding them from the network."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import ndimage

Replacer = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Given one channel's patches, the blind spots and all hidden pixels, returns the network's input."""


def choose_spots(allowed: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """In each patch, ``fraction`` of the allowed pixels, and never fewer than one."""
    spots = np.zeros(allowed.shape, bool)
    for patch, free in zip(spots, allowed, strict=True):
        places = np.flatnonzero(free) if free.any() else np.arange(free.size)
        count = max(1, int(fraction * len(places) + rng.random()))
        patch.flat[places[rng.choice(len(places), min(count, len(places)), replace=False, shuffle=False)]] = True
    return spots


def cover(spots: np.ndarray, footprint: np.ndarray) -> np.ndarray:
    """The footprint, laid over every blind spot of a batch."""
    if footprint.size == 1:
        return spots
    reach = [n // 2 for n in footprint.shape]
    padded = np.zeros((len(spots), *np.add(spots.shape[1:], footprint.shape) - 1), bool)
    corners = np.ravel_multi_index(np.nonzero(spots), padded.shape)
    offsets = np.ravel_multi_index(np.nonzero(footprint[None]), padded.shape)
    padded.reshape(-1)[corners[:, None] + offsets] = True
    return padded[(slice(None), *(slice(r, r + n) for r, n in zip(reach, spots.shape[1:], strict=True)))]


def hide(
    patches: np.ndarray,
    spots: np.ndarray,
    footprint: np.ndarray,
    replacement: str | Replacer,
    rng: np.random.Generator,
    radius: int = 5,
) -> np.ndarray:
    """One channel's patches, with every pixel under a footprint replaced.

    A named replacement never sees a hidden value, since those are erased first.
    """
    hidden = cover(spots, footprint)
    if callable(replacement):
        return replacement(patches, spots, hidden)
    visible = np.where(hidden, np.float32(0), patches)
    if replacement == "gaussian":
        reach = (0, *(n // 2 + 2 for n in footprint.shape))
        total, weight = (
            ndimage.gaussian_filter(x, (0, *[1] * footprint.ndim), mode="constant", radius=reach)
            for x in (visible, (~hidden).astype(np.float32))
        )
        return np.where(hidden, total / np.maximum(weight, np.float32(1e-30)), visible)
    visible[hidden] = _from_windows(visible, hidden, replacement, rng, radius)
    return visible


def _from_windows(
    visible: np.ndarray, hidden: np.ndarray, replacement: str, rng: np.random.Generator, radius: int
) -> np.ndarray:
    """For each hidden pixel, the mean, the median or a random one of the visible pixels around it; 0 if none."""
    reach = [min(radius, n - 1) for n in visible.shape[1:]]
    padded = np.pad(np.where(hidden, np.nan, visible), [(0, 0), *((r, r) for r in reach)], constant_values=np.nan)
    corners = np.ravel_multi_index(np.nonzero(hidden), padded.shape)
    offsets = np.ravel_multi_index(np.nonzero(np.ones((1, *(2 * r + 1 for r in reach)))), padded.shape)
    found = []
    for part in np.array_split(corners, 1 + len(corners) * len(offsets) // 2**22):
        windows = padded.reshape(-1)[part[:, None] + offsets]
        present, rows = ~np.isnan(windows), np.arange(len(part))
        count = np.maximum(present.sum(axis=1), 1)
        if replacement == "mean":
            found.append(np.nansum(windows, axis=1) / count)
        elif replacement == "median":
            windows.sort(axis=1)  # NaN goes last
            found.append((windows[rows, (count - 1) // 2] + windows[rows, count // 2]) / 2)
        else:
            found.append(
                windows[rows, (present.cumsum(axis=1, dtype=np.int32) > rng.integers(count)[:, None]).argmax(axis=1)]
            )
    return np.asarray(np.nan_to_num(np.concatenate(found)))
