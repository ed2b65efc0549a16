"""Telling correlated noise from a finely textured specimen.

Both make neighbours agree along Y and along X. But noise is as strong in one block as in any other of the same
brightness, and it ends within a few pixels.
"""

from __future__ import annotations

import numpy as np

from n2v.noise.blocks import TINY, binned, detrend, energy, finest, intensity_groups
from n2v.noise.correlation import Correlation

MAD_TO_SIGMA = 1.48  # derived: a normal distribution's standard deviation over its median absolute deviation

# Indices into a correlation, which starts at a distance of one pixel.
AT_1_PIXEL = 0
AT_2_PIXELS = 1
AT_4_PIXELS = 3

CLEAR_CORRELATION = 0.18
"""From here on, a correlation that both axes share is either the noise's or a texture's, and is never ignored."""
PATCHY = 0.5  # an unevenness above this is a texture's
FAR_REACHING = 0.3  # so is a correlation above this at four pixels, which is further than a detector's reaches

VERY_EVEN = 0.25  # an unevenness below this is not a texture's, even if the correlation is faint,
ENDED = 0.05  # provided that the correlation at two pixels is below this

# Smooth noise beneath white noise.
MIXED_FEWEST_BLOCKS = 60  # to see how evenly it is spread
MIXED_CORRELATION = 0.22  # the plain correlation between neighbours is at least this,
MIXED_ENDED = 0.02  # and at four pixels at most this
MIXED_QUANTILES = (0.1, 0.9)  # the blocks that count as having least and most of it
MIXED_LEAST_STRENGTH = 1.4  # middle over finest detail in the former. Derived for white noise alone: 1
MIXED_STRENGTH_RANGE = 3.2  # the latter have less than this many times as much
MIXED_UNEVENNESS = 0.37  # its unevenness is below this


def unevenness(blocks: np.ndarray, detail: np.ndarray | None = None) -> float:
    """How much the strength of detail varies between blocks of equal brightness: the spread of its log energy.

    The detail is by default the steps between neighbours along X.
    """
    if detail is None:
        detail = np.diff(detrend(blocks), axis=2)
    strength = np.log(energy(detail) + TINY)
    deviations = [np.abs(strength[group] - np.median(strength[group])) for group in intensity_groups(blocks)]
    spreads = [np.median(deviation) for deviation in deviations]
    return float(MAD_TO_SIGMA * np.median(spreads))


def is_texture(correlation: Correlation, uneven: float) -> bool:
    """Whether a clear correlation along both axes is the specimen's: it is patchy, or it reaches far."""
    shared = _shared(correlation)
    is_clear = shared[AT_1_PIXEL] > CLEAR_CORRELATION
    return bool(is_clear and (uneven > PATCHY or shared[AT_4_PIXELS] > FAR_REACHING))


def is_even_and_short(correlation: Correlation, uneven: float) -> bool:
    """Whether even a faint correlation along both axes can be trusted not to be the specimen's."""
    return bool(uneven < VERY_EVEN and _shared(correlation)[AT_2_PIXELS] < ENDED)


def is_mixed_noise(plain: Correlation, blocks: np.ndarray) -> bool:
    """Whether the plain correlation is that of smooth noise beneath white noise, which is all that a high-pass leaves.

    Such noise is in every block, the emptiest too, as strongly as in any other, and it does not reach far.
    """
    if len(blocks) < MIXED_FEWEST_BLOCKS:
        return False
    for values in plain.values():
        if values[AT_1_PIXEL] < MIXED_CORRELATION or values[AT_4_PIXELS] > MIXED_ENDED:
            return False
    middle = np.diff(np.diff(binned(blocks, 2), axis=1), axis=2)  # detail that is about two pixels wide
    least, most = np.quantile(energy(middle) / energy(finest(blocks)), MIXED_QUANTILES)
    is_everywhere = least > MIXED_LEAST_STRENGTH and most < MIXED_STRENGTH_RANGE * least
    return bool(is_everywhere and unevenness(blocks, middle) < MIXED_UNEVENNESS)


def _shared(correlation: Correlation) -> np.ndarray:
    """The part of the correlation that Y and X have in common."""
    return np.minimum(correlation["Y"], correlation["X"])
