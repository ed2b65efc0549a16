"""Secure aggregation: each pair of sites agrees on a mask, which one adds and the other subtracts.

The server can read only the sum over all of them (Bonawitz et al. 2017). The keys are exchanged after the slow
work, so a site seldom drops out in between. That round is then given up, and no mask is ever taken off.
Flower's SecAgg+ is not used, since it cuts each mask's key to 32 bits.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from n2v.federated.integers import WORD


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
