"""Peak signal-to-noise ratio, as n2v 0.3.x offers it."""

from __future__ import annotations

import numpy as np
from csbdeep.utils import normalize_minmse


def PSNR(gt: np.ndarray, img: np.ndarray, range: float) -> float:
    """The peak signal-to-noise ratio of ``img`` in dB, against the truth ``gt`` and the peak ``range``, such as 255."""
    error = np.subtract(gt, img, dtype=np.float64)  # unsigned pixels must not wrap
    mean_squared_error = np.mean(error**2)
    return float(10 * np.log10(float(range) ** 2 / mean_squared_error))


def best_PSNR(gt: np.ndarray, img: np.ndarray, range: float) -> float:
    """The `PSNR` after the gain and offset that fit ``img`` best to ``gt``."""
    return PSNR(gt, normalize_minmse(img, gt), range)
