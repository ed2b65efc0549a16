"""Offsets that a detector adds to whole rows and columns, measured on one plane.

``stripe_segments`` condenses the plane, ``stripe_evidence`` decides whether its rows have offsets, and ``stripe_fit``
measures them. All three speak of rows; columns are the rows of the transposed plane.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from n2v.observing.flaws.stripe_evidence import FEWEST_ROWS, may_have_offsets, offset_variance
from n2v.observing.flaws.stripe_fit import fit_offsets
from n2v.observing.flaws.stripe_segments import LEAST_MEASURED, LENGTH, clipped_pixels, clipped_segments, segment_means

# Chosen on the scenes of benchmarks/stripes.py, with other seeds than its own.
SLOPE_SIGMA = 1.5  # pixels: about the width of an edge
SLOPE_WINDOW = 5
FLAT_QUANTILE = 0.1  # so much of a row is taken to be flat,
MOST_STEEPNESS = 5  # and noise alone seldom gives this many times the squared slope there
LEAST_PLAIN = 4  # pixels of a segment. Where all is plain, a few stand for the whole


class Stripes(NamedTuple):
    """What to subtract from each row and from each column, as float32. A direction without stripes has zeros."""

    rows: np.ndarray
    columns: np.ndarray


def find_stripes(plane: np.ndarray) -> Stripes | None:
    """The stripes of a 2D plane in which NaN is not measured, or None unless they are clear.

    ``plane - rows[:, None] - columns`` is free of them, and its measured pixels have the same mean.
    """
    with np.errstate(invalid="ignore"):
        plane = plane - np.fmin.reduce(plane, axis=None, initial=np.inf)  # or a camera's offset would round the sums
    rows, columns = _Rows(plane), _Rows(plane.T)
    if not (rows.variance or columns.variance):
        return None
    rows.measure(plane)
    columns.measure(plane.T)
    # Only without the stripes do the specimen's edges show. The offsets are then measured again, away from those.
    clipped = clipped_pixels(plane) if rows.variance else clipped_pixels(plane.T).T
    steepness = _steepness(np.where(clipped, np.nan, plane - rows.offsets[:, None] - columns.offsets))
    rows.measure(_plain_part(plane - columns.offsets, steepness), LEAST_PLAIN)
    columns.measure(_plain_part(plane.T - rows.offsets, steepness.T), LEAST_PLAIN)
    return Stripes(rows.offsets, columns.offsets) if rows.offsets.any() or columns.offsets.any() else None


class _Rows:
    """The rows of a plane, and what is known of their offsets."""

    def __init__(self, plane: np.ndarray) -> None:
        self.plane = plane
        self.offsets = np.zeros(len(plane), np.float32)
        self.variance = 0.0
        """Of the offsets. 0 unless the rows clearly have some."""
        self._known = np.zeros(len(plane), bool)
        is_large_enough = len(plane) >= FEWEST_ROWS and plane.shape[1] >= 2 * LENGTH  # a segment for each half
        if is_large_enough and may_have_offsets(segments := segment_means(plane)):
            self.variance = offset_variance(self._unclipped(segments))

    def _unclipped(self, segments: np.ndarray) -> np.ndarray:
        return np.where(clipped_segments(self.plane), np.nan, segments.astype(np.float64))

    def measure(self, pixels: np.ndarray, least_measured: int = LEAST_MEASURED) -> None:
        """Take the offsets that these pixels of the plane show. A row of which they say nothing keeps its own."""
        if not self.variance:
            return
        found = fit_offsets(self._unclipped(segment_means(pixels, least_measured)), self.variance)
        self._known |= np.isfinite(found)
        if self._known.any():
            offsets = np.where(np.isfinite(found), found, self.offsets)[self._known]
            counts = np.isfinite(self.plane).sum(axis=1)[self._known]
            self.offsets[self._known] = offsets - np.average(offsets, weights=counts)


def _steepness(plane: np.ndarray) -> np.ndarray:
    """The mean squared slope around each pixel, over that which the plane's noise alone gives. NaN stays."""
    measured = np.isfinite(plane)
    weights = ndimage.gaussian_filter(1.0 * measured, SLOPE_SIGMA)
    total = ndimage.gaussian_filter(np.where(measured, plane, np.float64(0)), SLOPE_SIGMA)
    slopes = np.gradient(total / np.where(weights > 0, weights, 1))
    squares = ndimage.uniform_filter(np.sum(np.square(slopes), axis=0), SLOPE_WINDOW)
    finest = np.diff(np.diff(plane.astype(np.float64), axis=0), axis=1) / 2  # which keeps white noise's variance
    variance = np.nansum(finest**2) / max(np.isfinite(finest).sum(), 1)
    of_noise = variance / (4 * np.pi * SLOPE_SIGMA**4)
    return np.where(measured, squares / (of_noise or 1), np.nan)


def _plain_part(plane: np.ndarray, steepness: np.ndarray) -> np.ndarray:
    """NaN where the slope is much steeper than in the flat part of the same row. A row that has none stays whole."""
    ranks = (FLAT_QUANTILE * np.isfinite(steepness).sum(axis=1, keepdims=True)).astype(int)
    flat = np.take_along_axis(np.sort(steepness, axis=1), ranks, axis=1)  # NaN goes last
    return np.where((steepness <= MOST_STEEPNESS * flat) | (flat > 1), plane, np.nan)
