"""How the noise grows with the intensity, from a noisy image and its result."""

from __future__ import annotations

import numpy as np

MOST_PIXELS = 2**18


def photon_gain(residual: np.ndarray, result: np.ndarray) -> float:
    """The variance that one unit of intensity brings, which is the height of a photon.

    It shows in how the variance rises with the result. In an even field it shows only in the residual's skew.
    """
    stride = residual.size // MOST_PIXELS | 1
    noise, level = (np.ravel(pixels)[::stride].astype(np.float64) for pixels in (residual, result))
    measured = ~np.isnan(noise)
    if not np.any(noise[measured]):
        return 0.0
    noise, level = (values[measured] - values[measured].mean() for values in (noise, level))
    variance = np.mean(noise**2)
    # The noise's own variance is added to the level's, so that an even field gives no slope.
    slope = np.mean(noise**2 * level) / (np.mean(level**2) + variance / 10 or 1)
    return float(max(0, slope, np.mean(noise**3) / (variance or 1)))
