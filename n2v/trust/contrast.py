"""How much of the specimen went with the noise, at one size of detail or one speed of change."""

from __future__ import annotations

import numpy as np

# Fitted together on the verdict's benchmark.
LEAST_SIGNAL = 0.3  # of the noise's power. No denoiser keeps what is fainter
STANDARD_ERRORS = 3
NOISE_DOUBT = 0.02  # the share by which the noise's power may be off


def share_lost(seen: np.ndarray, removed: np.ndarray, noise: np.ndarray) -> list[float]:
    """Of the specimen's power in some coefficients, the share that was removed for sure. Empty if it has too little.

    Each row is a place, and ``noise`` has the noise's power there. The residual shares all the noise with the noisy
    image, and what it shares beyond that is the specimen's.
    """
    noise = np.broadcast_to(noise, seen.shape)
    signal = np.mean(seen**2 - noise)
    if signal <= LEAST_SIGNAL * noise.mean():
        return []
    excess = np.mean(seen * removed - noise)
    chance = STANDARD_ERRORS * np.sqrt(np.mean(noise * (seen**2 + 2 * noise)) / seen.size)
    return [float((excess - chance - NOISE_DOUBT * noise.mean()) / signal)]
