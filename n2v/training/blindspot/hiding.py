"""Choosing blind spots, and hiding them from the network. Arrays here are one channel of a batch of patches."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from n2v.config import Replacement
from n2v.training.blindspot.filters import filtered

Replacer = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Given one channel's patches, the blind spots and all hidden pixels, returns the network's input."""

GAUSSIAN_SIGMA = 1  # pixels: the nearest visible neighbours decide
GAUSSIAN_MARGIN = 2  # how far the Gaussian reaches beyond the footprint: two sigmas
_WINDOW_VALUES = 2**22  # gathered at once, which bounds the memory at a few tens of megabytes


def choose_spots(allowed: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """In each patch, ``fraction`` of the allowed pixels, and never fewer than one."""
    spots = np.zeros(allowed.shape, bool)
    for patch, free in zip(spots, allowed, strict=True):
        places = np.flatnonzero(free) if free.any() else np.arange(free.size)
        count = int(fraction * len(places) + rng.random())  # rounded at random, so that the mean is exact
        count = min(max(count, 1), len(places))
        patch.flat[places[rng.choice(len(places), count, replace=False, shuffle=False)]] = True
    return spots


def cover(spots: np.ndarray, footprint: np.ndarray) -> np.ndarray:
    """The footprint, laid over every blind spot of a batch."""
    if footprint.size == 1:
        return spots
    sides = spots.shape[1:]
    padded = np.zeros((len(spots), *np.add(sides, footprint.shape) - 1), bool)
    corners = np.ravel_multi_index(np.nonzero(spots), padded.shape)
    offsets = np.ravel_multi_index(np.nonzero(footprint[None]), padded.shape)
    padded.reshape(-1)[corners[:, None] + offsets] = True
    inside = (slice(width // 2, width // 2 + side) for width, side in zip(footprint.shape, sides, strict=True))
    return padded[:, *inside]


def hide(
    patches: np.ndarray,
    spots: np.ndarray,
    footprint: np.ndarray,
    replacement: Replacement | Replacer,
    rng: np.random.Generator,
    radius: int,
) -> np.ndarray:
    """The patches, with every pixel under a footprint replaced.

    A named replacement never sees a hidden value, since those are erased first. NaN, which was not measured, stays.
    A hidden pixel becomes NaN if it has no visible one around it.
    """
    hidden = cover(spots, footprint)
    if callable(replacement):
        return replacement(patches, spots, hidden)
    is_missing = np.isnan(patches)
    if replacement == "gaussian":
        return _with_gaussian_means(patches, hidden, is_missing, footprint)
    visible = np.where(hidden, np.float32(np.nan), patches)
    hidden = hidden & ~is_missing
    visible[hidden] = _from_windows(visible, hidden, replacement, rng, radius)
    return visible


def _with_gaussian_means(
    patches: np.ndarray, hidden: np.ndarray, is_missing: np.ndarray, footprint: np.ndarray
) -> np.ndarray:
    """Each hidden pixel becomes the weighted mean of the visible pixels around it."""
    shown = (~(hidden | is_missing)).astype(np.float32)
    result = np.nan_to_num(patches) * shown if is_missing.any() else patches * shown
    total = result
    weight = shown
    for axis, width in enumerate(footprint.shape, start=1):
        taps = [math.exp(-((lag / GAUSSIAN_SIGMA) ** 2) / 2) for lag in range(width // 2 + GAUSSIAN_MARGIN + 1)]
        total = filtered(total, taps, axis)
        weight = filtered(weight, taps, axis)
    with np.errstate(invalid="ignore"):
        result += (1 - shown) * total / weight
    result[is_missing] = np.nan
    return result


def _from_windows(
    visible: np.ndarray, hidden: np.ndarray, replacement: Replacement, rng: np.random.Generator, radius: int
) -> np.ndarray:
    """For each hidden pixel, a value from the visible pixels around it."""
    reach = [min(radius, side - 1) for side in visible.shape[1:]]
    margins = [(0, 0), *((distance, distance) for distance in reach)]
    padded = np.pad(visible, margins, constant_values=np.nan)
    window = np.ones((1, *(2 * distance + 1 for distance in reach)))
    corners = np.ravel_multi_index(np.nonzero(hidden), padded.shape)
    offsets = np.ravel_multi_index(np.nonzero(window), padded.shape)
    parts = np.array_split(corners, 1 + len(corners) * len(offsets) // _WINDOW_VALUES)
    return np.concatenate([_reduced(padded.reshape(-1)[part[:, None] + offsets], replacement, rng) for part in parts])


def _reduced(windows: np.ndarray, replacement: Replacement, rng: np.random.Generator) -> np.ndarray:
    """The mean, the median or a random one of each row's values that are not NaN."""
    present = ~np.isnan(windows)
    count = np.maximum(present.sum(axis=1), 1)
    rows = np.arange(len(windows))
    if replacement == "mean":
        return np.where(present.any(axis=1), np.nansum(windows, axis=1) / count, np.nan)
    if replacement == "median":
        windows.sort(axis=1)  # NaN goes last
        return (windows[rows, (count - 1) // 2] + windows[rows, count // 2]) / 2
    chosen = rng.integers(count)
    is_past_chosen = present.cumsum(axis=1, dtype=np.int32) > chosen[:, None]
    return windows[rows, is_past_chosen.argmax(axis=1)]
