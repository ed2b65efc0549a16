"""Runs and squares in boolean planes. Doubling the shift makes these many times as fast as SciPy's morphology."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np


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


def widened(mask: np.ndarray, by: int) -> np.ndarray:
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
