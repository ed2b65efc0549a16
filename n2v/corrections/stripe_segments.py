"""Rows cut into short segments, whose means hold all that is needed to measure stripes.

Segments are (rows, segments in a row), with NaN where one is of no use. Columns are the rows of the transposed plane.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import ndimage

LENGTH = 16  # pixels in a segment: short enough to fit between cells, and long enough to make the rest cheap
LEAST_MEASURED = 12  # of these pixels; the mean of fewer stands for another place than the means above and below it
NEARBY_ROWS = 15  # rows over which noise and clipping are judged: about the size of a cell
MOST_CLIPPED = 0.1  # share of the pixels nearby. Clipping hides this share of an offset
QUIET_QUANTILE = 0.3  # variances below this quantile are low by chance, and would get too much weight


class Pixels(NamedTuple):
    """A plane, scaled to run from 0 to 1, with 0 where it was not measured."""

    values: np.ndarray
    measured: np.ndarray
    extreme: np.ndarray
    """The pixels at the lowest or the highest value, which may be clipped."""
    span: float

    @classmethod
    def of(cls, plane: np.ndarray) -> Pixels:
        """From a plane in which NaN is not measured."""
        measured = np.isfinite(plane)
        complete = measured.all()
        finite = plane if complete else plane[measured]
        low = finite.min() if finite.size else 0
        high = finite.max() if finite.size else 0
        span = float(high) - float(low) or 1.0
        values = plane - low
        values /= span
        if not complete:
            values[~measured] = 0
        return cls(values, measured, (plane == low) | (plane == high), span)

    def transposed(self) -> Pixels:
        """With the columns as rows."""
        return Pixels(self.values.T, self.measured.T, self.extreme.T, self.span)

    def segments(self) -> np.ndarray:
        """The mean of each segment that is measured and lies in no clipped area."""
        counts = _segment_sums(self.measured.view(np.uint8))
        clipped = nearby_mean(_segment_sums(self.extreme.view(np.uint8)).astype(np.float32))
        usable = (counts >= LEAST_MEASURED) & (clipped <= MOST_CLIPPED * LENGTH)
        return np.where(usable, _segment_sums(self.values) / np.maximum(counts, 1), np.nan)


def _segment_sums(values: np.ndarray) -> np.ndarray:
    whole = values[:, : values.shape[1] // LENGTH * LENGTH]
    return np.einsum("rsp->rs", whole.reshape(len(values), -1, LENGTH))


def nearby_mean(values: np.ndarray, rows: int = NEARBY_ROWS) -> np.ndarray:
    """The running mean over so many rows."""
    return ndimage.uniform_filter1d(values, rows, axis=0)


def filtered(segments: np.ndarray, taps: tuple[int, ...]) -> np.ndarray:
    """Filtered across the rows, so that white noise keeps its variance. NaN next to NaN and to the border."""
    reach = len(taps) // 2
    padded = np.pad(segments, ((reach, reach), (0, 0)), constant_values=np.nan)
    norm = float(np.linalg.norm(taps))
    return np.add.reduce([tap / norm * padded[at : at + len(segments)] for at, tap in enumerate(taps) if tap])


def precision(deviations: np.ndarray) -> np.ndarray:
    """One over the mean square nearby. It is 0 where a deviation is unknown, and in areas without any."""
    known = np.isfinite(deviations)
    squares = np.where(known, deviations, 0) ** 2
    usable = known & (nearby_mean((squares > 0).astype(np.float32)) > 0.5)
    if not usable.any():
        return np.zeros_like(squares)
    variance = nearby_mean(squares) / np.maximum(nearby_mean(known.astype(np.float32)), 1 / NEARBY_ROWS)
    floor = max(float(np.quantile(variance[usable], QUIET_QUANTILE)), 1e-18)
    return usable / np.maximum(variance, floor)


def row_means(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean of each row, or 0 where it has no weight."""
    totals = weights.sum(axis=1)
    return np.where(weights > 0, values * weights, 0).sum(axis=1) / np.where(totals > 0, totals, 1)
