"""Reading the pixels around many places of a plane at once."""

from __future__ import annotations

import numpy as np

EIGHT_WAYS = np.ones((3, 3), bool)  # pixels that touch at a corner are connected


def values_at(plane: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The pixels at these places, as float64. Those beyond the plane, and those that are not finite, are NaN."""
    height, width = plane.shape
    inside = (rows >= 0) & (rows < height) & ((columns >= 0) & (columns < width))
    values = plane[rows.clip(0, height - 1), columns.clip(0, width - 1)].astype(np.float64)
    values[~(inside & np.isfinite(values))] = np.nan
    return values


def windows_at(plane: np.ndarray, places: np.ndarray, radius: int) -> np.ndarray:
    """The square around each (row, column) of ``places``, as (place, Y, X)."""
    steps = np.arange(-radius, radius + 1)
    return values_at(plane, places[:, 0, None, None] + steps[:, None], places[:, 1, None, None] + steps)


def distances_from_centre(radius: int) -> np.ndarray:
    """For each pixel of a window, the number of the square ring that it lies on."""
    steps = np.abs(np.arange(-radius, radius + 1))
    return np.maximum.outer(steps, steps)


def places_of(mask: np.ndarray) -> np.ndarray:
    """What ``np.argwhere`` gives for a plane, several times as fast."""
    return np.stack(np.divmod(np.flatnonzero(mask), mask.shape[1]), axis=1)


def thinned(places: np.ndarray, most: int) -> np.ndarray:
    """At most so many of the places, evenly spread."""
    return places[:: len(places) // most + 1]


def quantiles(samples: np.ndarray, share: float) -> np.ndarray:
    """A quantile of each row that leaves out NaN, and is NaN for an empty row. ``np.nanquantile`` is far slower."""
    ordered = np.sort(samples, axis=1)
    counts = np.full(len(ordered), ordered.shape[1])
    incomplete = np.isnan(ordered[:, -1])
    counts[incomplete] -= np.isnan(ordered[incomplete]).sum(axis=1)
    return ordered[np.arange(len(ordered)), (share * counts).astype(int)]
