"""A site's sum as noisy whole numbers: the distributed discrete Gaussian of Kairouz, Liu and Steinke (2021)."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.fft import dct, idct

from n2v.errors import require
from n2v.privacy.clipping import CLIP_NORM

WORD = "<u4"  # sums are taken modulo 2^32
SIGNED_WORD = "<i4"
# Rounding adds this share to what a unit can change. A word then holds a million units, and the noise of any epsilon.
ROUNDING_SHARE = 0.01


@dataclass(frozen=True)
class Grid:
    """The whole numbers that stand for vectors of ``size`` values in one round."""

    size: int
    round_number: int

    @property
    def spacing(self) -> float:
        """What 1 stands for."""
        return ROUNDING_SHARE * CLIP_NORM / math.sqrt(self.size)

    @property
    def sensitivity(self) -> float:
        """By how much a unit can move the rounded sum. With and without it, each value is off by at most a half."""
        return CLIP_NORM / self.spacing + math.sqrt(self.size)

    def _signs(self) -> np.ndarray:
        """They need not be secret, but must be the same with every version of NumPy."""
        return 1 - 2.0 * (np.random.PCG64(self.round_number).random_raw(self.size) % 2)

    def rounded(self, vector: np.ndarray) -> np.ndarray:
        """A random rotation spreads the vector over all values, so that none overflows."""
        return np.asarray(np.rint(dct(vector * self._signs(), norm="ortho") / self.spacing), np.int64)

    def with_noise(self, rounded: np.ndarray, noise_multiplier: float, least_sites: int) -> np.ndarray:
        """Add one site's share. So many shares make the whole noise.

        A share is thousands of units wide, so a sum of them is a discrete Gaussian to far beyond float64's precision.
        """
        dp = require("opendp.prelude", "A private study", "opendp")
        dp.enable_features("contrib")
        share = noise_multiplier * self.sensitivity / math.sqrt(least_sites)
        add_noise = dp.m.make_gaussian(dp.vector_domain(dp.atom_domain(T="i64")), dp.l2_distance(T="i64"), share)
        return np.array(add_noise(rounded.tolist()), np.int64).astype(WORD)

    def vector(self, words: np.ndarray) -> np.ndarray:
        """What a sum of such words stands for."""
        return np.asarray(idct(words.astype(WORD).view(SIGNED_WORD) * self.spacing, norm="ortho") * self._signs())
