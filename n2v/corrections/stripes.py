"""Offsets that a detector adds to whole rows and columns, measured on one plane."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from n2v.corrections.stripe_evidence import offset_variance
from n2v.corrections.stripe_fit import fit_offsets
from n2v.corrections.stripe_segments import Pixels

FEWEST_LINES = 32  # along each axis; a smaller plane cannot tell offsets from a specimen


class Stripes(NamedTuple):
    """What to subtract from each row and from each column. A direction without stripes has zeros."""

    rows: np.ndarray
    columns: np.ndarray


def find_stripes(plane: np.ndarray) -> Stripes | None:
    """The stripes of a 2D plane in which NaN is not measured, or None unless they are clear.

    ``plane - rows[:, None] - columns`` is free of them, and its measured pixels have the same mean.
    """
    if min(plane.shape) < FEWEST_LINES:
        return None
    pixels = Pixels.of(plane)
    rows = _row_offsets(pixels)
    columns = _row_offsets(pixels.transposed())
    return Stripes(rows, columns) if rows.any() or columns.any() else None


def _row_offsets(pixels: Pixels) -> np.ndarray:
    segments = pixels.segments()
    variance = offset_variance(segments)
    if not variance:
        return np.zeros(len(segments), np.float32)
    offsets = fit_offsets(segments, variance)
    counts = pixels.measured.sum(axis=1)
    centred = offsets - np.average(offsets, weights=counts)
    return np.where(counts > 0, centred * pixels.span, 0).astype(np.float32)
