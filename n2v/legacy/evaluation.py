"""Peak signal-to-noise ratio, as n2v 0.3.x offers it."""

from __future__ import annotations

import numpy as np
from csbdeep.utils import normalize_minmse


def PSNR(gt: np.ndarray, img: np.ndarray, range: float) -> float:
    """In dB, for a peak of ``range``."""
    error = np.subtract(gt, img, dtype=np.float64)  # unsigned pixels must not wrap
    return float(10 * np.log10(float(range) ** 2 / np.mean(error**2)))


def best_PSNR(gt: np.ndarray, img: np.ndarray, range: float) -> float:
    """After the offset and gain that fit ``img`` best to ``gt``."""
    return PSNR(gt, normalize_minmse(img, gt), range)
