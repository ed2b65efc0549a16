"""Offsets that a detector adds to whole rows and columns, measured on one plane.

``stripe_segments`` condenses the plane, ``stripe_evidence`` decides whether its rows have offsets, and ``stripe_fit``
measures them. All three speak of rows; columns are the rows of the transposed plane.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from n2v.corrections.stripe_evidence import FEWEST_ROWS, may_have_offsets, offset_variance
from n2v.corrections.stripe_fit import fit_offsets
from n2v.corrections.stripe_segments import LENGTH, clipped_segments, segment_means


class Stripes(NamedTuple):
    """What to subtract from each row and from each column, as float32. A direction without stripes has zeros."""

    rows: np.ndarray
    columns: np.ndarray


def find_stripes(plane: np.ndarray) -> Stripes | None:
    """The stripes of a 2D plane in which NaN is not measured, or None unless they are clear.

    ``plane - rows[:, None] - columns`` is free of them, and its measured pixels have the same mean.
    """
    rows = _row_offsets(plane)
    columns = _row_offsets(plane.T)
    return Stripes(rows, columns) if rows.any() or columns.any() else None


def _row_offsets(plane: np.ndarray) -> np.ndarray:
    no_offsets = np.zeros(len(plane), np.float32)
    if len(plane) < FEWEST_ROWS or plane.shape[1] < 2 * LENGTH:  # each half of a row needs a segment
        return no_offsets
    segments = segment_means(plane)
    if not may_have_offsets(segments):
        return no_offsets
    segments = np.where(clipped_segments(plane), np.nan, segments.astype(np.float64))
    variance = offset_variance(segments)
    if not variance:
        return no_offsets
    offsets = fit_offsets(segments, variance)
    known = np.isfinite(offsets)
    if not known.any():
        return no_offsets
    mean = np.average(offsets[known], weights=np.isfinite(plane).sum(axis=1)[known])
    return np.where(known, offsets - mean, 0).astype(np.float32)
