"""A site's private sum as whole numbers: rounded, with its share of the noise, and masked.

The noise is the distributed discrete Gaussian of Kairouz, Liu and Steinke (2021).

Each pair of sites agrees on a mask, which one adds and the other subtracts, so the server can read only the sum over
all of them (Bonawitz et al. 2017). The keys are exchanged after the slow work, so a site seldom drops out in between.
That round is then given up, and no mask is ever taken off. Flower's SecAgg+ is not used, since it cuts each mask's key
to 32 bits.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from scipy.fft import dct, idct

from n2v.errors import require
from n2v.privacy.mechanism import CLIP_NORM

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


class Masker:
    """One site's key for one round."""

    def __init__(self) -> None:
        self._secret = X25519PrivateKey.generate()
        self.key = self._secret.public_key().public_bytes_raw()

    def masked(self, words: np.ndarray, keys: Sequence[bytes]) -> np.ndarray:
        """Raises a ValueError for a key that would give no secret."""
        words = words.astype(WORD)
        roster = b"".join(sorted(keys))  # in the masks, so that sites which were told of different ones reveal nothing
        for other in set(keys) - {self.key}:
            shared = self._secret.exchange(X25519PublicKey.from_public_bytes(other))
            mask = np.frombuffer(hashlib.shake_256(shared + roster).digest(words.nbytes), WORD)
            words = words + mask if self.key < other else words - mask
        return words


def unmasked_sum(all_masked: Iterable[np.ndarray]) -> np.ndarray:
    """The masks cancel."""
    return np.asarray(np.sum(list(all_masked), axis=0, dtype=WORD))
