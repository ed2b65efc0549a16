"""Rows cut into short segments, whose means hold all that is needed to measure stripes.

An array of segments has one row for each row of the plane, and NaN where a segment is of no use.
"""

from __future__ import annotations

import numpy as np
from scipy import ndimage

LENGTH = 16  # pixels in a segment: short enough to fit between cells, and long enough to make the rest cheap
LEAST_MEASURED = 12  # of these pixels; the mean of fewer stands for another place than the means above and below it
NEARBY_ROWS = 15  # over which noise and clipping are judged: about the size of a cell
MOST_CLIPPED = 0.1  # of the pixels nearby. Clipping hides this share of an offset
QUIET_QUANTILE = 0.3  # variances below this quantile are low by chance, and would get too much weight
MEDIAN_SQUARE = 0.455  # derived: of a normal distribution with a variance of 1


def segment_means(plane: np.ndarray, least_measured: int = LEAST_MEASURED) -> np.ndarray:
    """The mean of each segment's measured pixels."""
    pixels = _cut(plane)
    means = np.einsum("rsp->rs", pixels) / LENGTH  # several times as fast as mean()
    gappy = np.nonzero(~np.isfinite(means))
    measured = np.isfinite(pixels[gappy])
    counts = measured.sum(axis=1)
    sums = np.where(measured, pixels[gappy], 0).sum(axis=1, dtype=np.float64)
    means[gappy] = sums / np.where(counts >= least_measured, counts, np.nan)
    return np.asarray(means)


def clipped_segments(plane: np.ndarray) -> np.ndarray:
    """Which segments lie where pixels pile up at the plane's lowest or highest value."""
    extreme = (plane == np.fmin.reduce(plane, axis=None)) | (plane == np.fmax.reduce(plane, axis=None))
    counts = np.einsum("rsp->rs", _cut(extreme.view(np.uint8)))
    return nearby_mean(counts / LENGTH) > MOST_CLIPPED


def clipped_pixels(plane: np.ndarray) -> np.ndarray:
    """The same for each pixel. Those that fill no segment go by the last one."""
    segments = clipped_segments(plane)
    return np.asarray(segments.take(np.arange(plane.shape[1]) // LENGTH, axis=1, mode="clip"))


def _cut(plane: np.ndarray) -> np.ndarray:
    """A view as (row, segment, pixel), without the pixels that fill no segment."""
    return plane[:, : plane.shape[1] // LENGTH * LENGTH].reshape(len(plane), -1, LENGTH)


def nearby_mean(values: np.ndarray, rows: int = NEARBY_ROWS) -> np.ndarray:
    """The running mean over so many rows."""
    return np.asarray(ndimage.uniform_filter1d(values, rows, axis=0))


def precision(deviations: np.ndarray) -> np.ndarray:
    """One over the mean square nearby. It is 0 where a deviation is unknown, and in areas that hardly have any."""
    known = np.isfinite(deviations)
    squares = np.where(known, deviations, 0) ** 2
    variance = nearby_mean(squares) / np.maximum(nearby_mean(1.0 * known), 1 / NEARBY_ROWS)
    usable = known & (nearby_mean(1.0 * (squares > 0)) > 0.5) & (variance > 0)
    if not usable.any():
        return np.zeros_like(squares)
    return np.asarray(usable / np.maximum(variance, np.quantile(variance[usable], QUIET_QUANTILE)))


def row_means(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean of each row, or 0 where it has no weight."""
    totals = weights.sum(axis=1)
    sums = np.where(weights > 0, values * weights, 0).sum(axis=1)
    return np.asarray(sums / np.where(totals > 0, totals, 1))


def robust_variance(values: np.ndarray) -> float:
    """About zero, and unmoved by a minority of outliers."""
    return float(np.median(values**2)) / MEDIAN_SQUARE
