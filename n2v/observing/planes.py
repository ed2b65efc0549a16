"""Quick operations on a plane, which the searches for flaws share: windows around many places, runs and squares.

For runs, doubling the shift is many times as fast as SciPy's morphology.
"""

from __future__ import annotations

from collections.abc import Iterator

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


def run_starts(mask: np.ndarray, length: int, axis: int) -> np.ndarray:
    """Where ``length`` true pixels begin along an axis."""
    starts = mask.copy(order="K").swapaxes(0, axis)
    for shift in _shifts(length):
        starts[:-shift] &= starts[shift:]
        starts[-shift:] = False
    return starts.swapaxes(0, axis)


def in_runs(mask: np.ndarray, length: int) -> np.ndarray:
    """The pixels that lie in a run of this length, along a row or a column."""
    down, across = (_runs_from(run_starts(mask, length, axis), length, axis) for axis in (0, 1))
    return down | across


def in_squares(mask: np.ndarray, side: int) -> np.ndarray:
    """The pixels that lie in a true square of this side. A square may jut out of the plane."""
    beyond = side - 1
    roomy = np.pad(mask, beyond, constant_values=True)
    corners = run_starts(run_starts(roomy, side, 0), side, 1)
    return _squares_from(corners, side)[beyond:-beyond, beyond:-beyond]


def dilated(mask: np.ndarray, by: int) -> np.ndarray:
    """The pixels within so many rows and columns of a true one."""
    return _squares_from(np.pad(mask, (0, by)), 2 * by + 1)[by:, by:]


def _squares_from(corners: np.ndarray, side: int) -> np.ndarray:
    return _runs_from(_runs_from(corners, side, 0), side, 1)


def _runs_from(starts: np.ndarray, length: int, axis: int) -> np.ndarray:
    runs = starts.copy().swapaxes(0, axis)
    for shift in _shifts(length):
        runs[shift:] |= runs[:-shift]
    return runs.swapaxes(0, axis)


def _shifts(length: int) -> Iterator[int]:
    """The shifts that, one after the other, stretch a pixel to this length."""
    covered = 1
    while covered < length:
        yield min(covered, length - covered)
        covered *= 2
