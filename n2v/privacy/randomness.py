"""Random numbers that nobody can foresee or repeat, straight from the operating system."""

from __future__ import annotations

import os

import numpy as np
from scipy.special import ndtri

_BITS = 52  # so that adding a half is exact in float64


def uniform(count: int) -> np.ndarray:
    """Numbers between 0 and 1, and never either."""
    whole = np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(64 - _BITS)
    return (whole + 0.5) / 2**_BITS


def normal(count: int) -> np.ndarray:
    """Standard Gaussian numbers."""
    return np.asarray(ndtri(uniform(count)))
