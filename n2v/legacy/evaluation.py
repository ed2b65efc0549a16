"""Peak signal-to-noise ratio, as n2v 0.3.x offers it."""

from __future__ import annotations

import numpy as np
from csbdeep.utils import normalize_minmse


def PSNR(gt: np.ndarray, img: np.ndarray, range: float) -> float:
    """Measure the peak signal-to-noise ratio of an image.

    Parameters
    ----------
    gt : numpy.ndarray
        The ground truth.
    img : numpy.ndarray
        The image to judge, in the shape and units of `gt`.
    range : float
        The peak, such as 255 for 8-bit images.

    Returns
    -------
    float
        The ratio in dB. Higher is better.

    Examples
    --------
    >>> import numpy as np
    >>> from n2v.utils.evaluation_utils import PSNR
    >>> truth = np.zeros((8, 8))
    >>> round(PSNR(truth, truth + 1, range=100), 2)
    40.0
    """
    error = np.subtract(gt, img, dtype=np.float64)  # unsigned pixels must not wrap
    mean_squared_error = np.mean(error**2)
    return float(10 * np.log10(float(range) ** 2 / mean_squared_error))


def best_PSNR(gt: np.ndarray, img: np.ndarray, range: float) -> float:
    """Measure the peak signal-to-noise ratio after the gain and offset that fit an image best to the truth.

    Parameters
    ----------
    gt : numpy.ndarray
        The ground truth.
    img : numpy.ndarray
        The image to judge, in the shape of `gt` and in any units.
    range : float
        The peak, in the units of `gt`.

    Returns
    -------
    float
        The ratio in dB. Higher is better.

    Examples
    --------
    >>> import numpy as np
    >>> from n2v.utils.evaluation_utils import PSNR, best_PSNR
    >>> truth = np.arange(100.0)
    >>> brighter = 2 * truth + truth % 2
    >>> round(PSNR(truth, brighter, range=100)), round(best_PSNR(truth, brighter, range=100))
    (5, 52)
    """
    return PSNR(gt, normalize_minmse(img, gt), range)
