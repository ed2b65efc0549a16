"""The cosine spectrum of blocks, in which index ``k`` stands for ``k / 32`` cycles per pixel.

Optics pass almost nothing above 0.3 cycles per pixel, so the top shows the noise even in a crowded field.
"""

from __future__ import annotations

import numpy as np
from scipy import fft

from n2v.observing.noise.blocks import SIDE, TINY

_INDICES = np.indices((SIDE, SIDE))
_FREQUENCY = np.hypot(*_INDICES) / (2 * SIDE)

_BASIS = fft.dct(np.eye(SIDE), axis=0, norm="ortho")  # on blocks this small, a product is quicker than the transform

TOP = slice(12, SIDE)
"""The highest quarter of the frequencies along one axis."""
UPPER = slice(8, 12)
"""The quarter below it."""

GRAIN = (_FREQUENCY > 0.06) & (_FREQUENCY < 0.3)
"""Detail that is a few pixels wide, which may be the specimen's or the noise's."""
CORNER = _INDICES.min(axis=0) >= UPPER.start
"""Detail that is fine along both axes."""
RIM = _INDICES.max(axis=0) >= UPPER.start
"""Detail that is fine along either."""


def cosines(blocks: np.ndarray) -> np.ndarray:
    """The cosine coefficients of blocks. Those of white noise all have its variance."""
    return np.asarray(_BASIS @ blocks @ _BASIS.T)


def top_rows(blocks: np.ndarray) -> np.ndarray:
    """The coefficients of the highest frequencies along Y, at each X."""
    return np.asarray(_BASIS[TOP] @ blocks)


def band(blocks: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """What each block holds at these frequencies, scaled to a mean square of 1."""
    kept = cosines(blocks) * frequencies
    kept /= np.sqrt(np.mean(kept**2, axis=(-2, -1), keepdims=True) + TINY)
    return np.asarray(_BASIS.T @ kept @ _BASIS)


def power_in(blocks: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """The mean square of each block's coefficients at these frequencies."""
    return np.asarray(np.mean(cosines(blocks)[..., frequencies] ** 2, axis=-1))


def mean_power(blocks: np.ndarray, reference: np.ndarray = CORNER) -> np.ndarray:
    """The mean square at each frequency, relative to that at the ``reference`` ones. Every block counts equally."""
    power = cosines(blocks) ** 2
    unit = power[:, reference].mean(axis=1)
    return np.asarray(np.mean(power / (unit[:, None, None] + TINY), axis=0) + TINY)


def final_slope(power: np.ndarray) -> float:
    """By how much the log of the power still changes at the very end, along both axes. White noise is level."""
    along_axes = np.log([power[UPPER, TOP].mean(), power[TOP, UPPER].mean()] / power[TOP, TOP].mean())
    return float(np.abs(along_axes).min())


def bulge(power: np.ndarray) -> float:
    """By how much the log of the power exceeds that of one noise, smeared along each axis, with nothing on top."""
    lower = slice(4, UPPER.start)
    expected = power[lower, TOP].mean() * power[TOP, lower].mean() / power[TOP, TOP].mean()
    return float(np.log(power[lower, lower].mean() / expected))
