"""Changing the type of pixels without wrapping their values."""

from __future__ import annotations

import math

import numpy as np
import numpy.typing as npt

from n2v.errors import InputError
from n2v.images.image import REAL_KINDS


def resolve_dtype(requested: npt.DTypeLike, source: np.dtype) -> np.dtype:
    """The type to store, given the user's choice. The choice ``"same"`` stands for ``source``."""
    problem = f"dtype must be 'same' or a number type such as float32 or uint16, got {requested!r}"
    same = isinstance(requested, str) and requested == "same"
    try:
        dtype = source if same else np.dtype(requested)
    except (TypeError, ValueError, SyntaxError):  # NumPy parses text with commas as Python
        raise InputError(problem) from None
    if dtype.kind not in REAL_KINDS:
        raise InputError(problem)
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    return dtype.newbyteorder("=")


def convert(block: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, int]:
    """Round and clip to ``dtype``, never wrapping. Also returns how many values were clipped.

    An integer type has no NaN, which becomes 0 and counts as clipped.
    """
    if np.can_cast(block.dtype, dtype):
        return block.astype(dtype, copy=False), 0
    values = block.astype(np.float64) if dtype.kind == "f" else np.rint(block, dtype=np.float64)
    low, high = _value_range(dtype)
    is_clipped = ~((low <= values) & (values <= high))
    if dtype.kind == "f":
        is_clipped &= np.isfinite(values)
    values[is_clipped] = np.clip(np.nan_to_num(values[is_clipped]), low, high)
    return values.astype(dtype), int(np.count_nonzero(is_clipped))


def _value_range(dtype: np.dtype) -> tuple[float, float]:
    """The lowest and the highest float that ``dtype`` can take."""
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    high = float(limits.max)
    if high > limits.max:  # the top of a 64-bit integer rounds upwards as a float
        high = math.nextafter(high, 0)
    return float(limits.min), high
