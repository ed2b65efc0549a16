"""Gaussian noise with a measured correlation."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import fft

from n2v.observing.noise.profile import axis_spectrum


def noise_field(
    rng: np.random.Generator, spectrum: np.ndarray, along_z: Sequence[float], least_shape: Sequence[int]
) -> np.ndarray:
    """Noise with a variance of 1, this power spectrum in the plane, and this correlation at 1, 2... slices."""
    plane = np.maximum(least_shape[-2:], spectrum.shape).tolist()
    shape = [*least_shape[:-2], *plane]
    gains = np.abs(fft.rfft2(fft.fftshift(fft.ifft2(np.sqrt(spectrum)).real), plane))
    if along_z:
        gains = gains * np.sqrt(axis_spectrum(along_z, shape[0]))[:, None, None]
    noise = fft.irfftn(fft.rfftn(rng.standard_normal(shape, np.float32)) * gains.astype(np.float32), shape)
    return np.asarray(noise / noise.std(), np.float32)
