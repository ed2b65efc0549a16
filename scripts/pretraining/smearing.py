"""The ways in which neighbouring pixels come to share their noise."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pretraining.drawing import log_uniform

REACH = 5  # pixels from a kernel's centre to its edge
BLURS = (0.4, 1.35)  # from a correlation of 0.09 between neighbours to one of 0.87
_OFFSETS = np.arange(-REACH, REACH + 1)
_POINT = (_OFFSETS == 0).astype(float)


def _gaussian(sigma: float) -> np.ndarray:
    return np.asarray(np.exp(-0.5 * (_OFFSETS / sigma) ** 2))


def _scanned(rng: np.random.Generator) -> np.ndarray:
    """A detector that is slower than the pixels of its line, and whose amplifier may ring."""
    if rng.random() < 0.35:
        return np.outer(_POINT, _gaussian(log_uniform(rng, *BLURS)))
    trail = (_OFFSETS >= 0) * rng.uniform(0.1, 0.65) ** np.abs(_OFFSETS)
    if rng.random() < 0.4:
        trail *= np.cos(rng.uniform(0, 2.2) * _OFFSETS)
    return np.outer(_POINT, trail)


def _blurred(rng: np.random.Generator) -> np.ndarray:
    """A scintillator, an intensifier, or smoothing in the camera's software."""
    sigma = log_uniform(rng, *BLURS)
    return np.outer(_gaussian(sigma), _gaussian(sigma * log_uniform(rng, 0.85, 1.15)))


def _interpolated(rng: np.random.Generator) -> np.ndarray:
    """A shift by part of a pixel, as in registration."""
    along_y, along_x = (np.maximum(1 - np.abs(_OFFSETS - rng.uniform(0.12, 0.5)), 0) for _ in "YX")
    return np.outer(along_y, along_x)


def _averaged(rng: np.random.Generator) -> np.ndarray:
    """A mean of a few pixels, as a quick filter or an overlapping binning takes it."""
    along_y, along_x = ((_OFFSETS >= 0) & (side > _OFFSETS) for side in rng.integers([1, 2], 5))
    return np.outer(along_y, along_x).astype(float)


def _layered(rng: np.random.Generator) -> np.ndarray:
    """Smooth noise beneath finer noise, as a detector's halo leaves it."""
    fine = _gaussian(log_uniform(rng, 0.25, 0.6))
    smooth = _gaussian(log_uniform(rng, 0.7, 1.6))
    powers = [np.abs(np.fft.fft2(np.outer(taps, taps) / np.sum(taps**2))) ** 2 for taps in (fine, smooth)]
    return _with_power(log_uniform(rng, 0.08, 2) * powers[0] + powers[1])


def _cut_off(rng: np.random.Generator) -> np.ndarray:
    """A spectrum that is level and then drops to a floor, as after demosaicing, resampling or compression."""
    frequencies = np.abs(np.fft.fftfreq(len(_OFFSETS)))
    roundness = rng.uniform(1.5, 4)
    radii = (frequencies[:, None] ** roundness + frequencies**roundness) ** (1 / roundness)
    return _with_power(1 / (1 + (radii / rng.uniform(0.17, 0.4)) ** rng.uniform(3, 10)) + log_uniform(rng, 0.005, 0.15))


def _with_power(spectrum: np.ndarray) -> np.ndarray:
    return np.fft.fftshift(np.fft.ifft2(np.sqrt(spectrum)).real)


KINDS: dict[Callable[[np.random.Generator], np.ndarray], float] = {
    _scanned: 0.25,
    _blurred: 0.27,
    _averaged: 0.06,
    _interpolated: 0.06,
    _layered: 0.14,
    _cut_off: 0.22,
}
"""Each gives a kernel in Y and X, and comes in this share of the cases."""
