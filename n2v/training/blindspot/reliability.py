"""How much the error at each pixel counts."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from n2v.training.blindspot.filters import box_mean, filtered

SECOND_DIFFERENCE = (-2, 1)  # removes slopes,
SECOND_DIFFERENCE_GAIN = 6  # and multiplies the variance of white noise by this
NOISE_WINDOW = 7  # pixels on a side: 49 values give the variance to about a third
VARIANCE_FLOOR = np.float32(0.1)  # of the typical variance: no pixel counts more than about three typical ones
LEAST_PATCH_VARIANCE = np.float32(1e-6)  # of the typical one: the noise of a well that is a million times dimmer

_PLANE = (-3, -2)


def reliability(inputs: np.ndarray, target: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """A weight for each pixel: 1 / the noise around it, in units of its channel's noise ``levels``.

    Noisy bright pixels would otherwise drown what the others teach. It is taken from the masked inputs, so it knows
    nothing of a target's own noise, and biases no estimate. Each patch's errors are counted in units of its own noise,
    so a dim one teaches as much as a bright one.
    """
    variance = box_mean(_fine_energy(inputs, levels), NOISE_WINDOW, _PLANE)
    within_patch = tuple(range(1, target.ndim - 1))
    # From the targets, since the hidden pixels may be a patch's only photons.
    typical = _fine_energy(target, levels).mean(axis=within_patch, keepdims=True) + LEAST_PATCH_VARIANCE
    return 1 / (typical * np.sqrt(variance / typical + VARIANCE_FLOOR))


def _fine_energy(pixels: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    fine = pixels[..., : len(levels)] / (SECOND_DIFFERENCE_GAIN * np.array(levels, np.float32))
    for axis in _PLANE:
        fine = filtered(fine, SECOND_DIFFERENCE, axis, mirror=True)
    return np.square(fine)
