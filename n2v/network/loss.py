"""The training objective."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from n2v.network.runtime import tf

Tensor = Any

# A pixel's own weight is g*q / (1 + g*q), where q is its sensitivity. See docs/method.md.
OWN_GAIN = 2.0
_START = -2.0  # the log sensitivity that an untrained network reports


def _flat(x: Tensor) -> Tensor:
    return tf.reshape(x, [x.shape[0], -1, x.shape[-1]])


def _twin(x: Tensor) -> Tensor:
    """Swap the examples of each pair."""
    first, second = tf.split(tf.reshape(x, [x.shape[0] // 2, -1]), 2, axis=1)
    return tf.reshape(tf.concat([second, first], 1), x.shape)


def reliability(inputs: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """A weight for each pixel: 1 / the noise around it, in units of its channel's noise ``levels``.

    Noisy bright pixels would otherwise drown what the others teach. It is taken from the masked inputs, so it knows
    nothing of a target's own noise, and biases no estimate.
    """
    fine = inputs[..., : len(levels)] / np.array(levels, "f4")
    for axis in (-3, -2):
        fine = ndimage.correlate1d(fine, np.array([1, -2, 1]) / 6**0.5, axis)
    variance = ndimage.uniform_filter(np.square(fine), 7, axes=(-3, -2))
    return np.asarray(1 / np.sqrt(np.maximum(variance, 0) + np.float32(0.1)))


def blind_spot_loss(prediction: Tensor, target: Tensor, weights: Tensor, kind: str = "mse") -> Tensor:
    """The weighted error of each example. ``weights`` is zero except at the blind spots."""
    error = _flat(prediction) - _flat(target)
    return tf.reduce_sum(_flat(weights) * (tf.square(error) if kind == "mse" else tf.abs(error)), axis=[1, 2])


def twin_loss(
    prediction: Tensor, sensitivity: Tensor, target: Tensor, weights: Tensor, fraction: Tensor, spans: Tensor
) -> Tensor:
    """Teach the network what to output at the pixels it can see, which is all of them in prediction.

    Examples come in pairs: one patch under two masks. Where a pixel is hidden in both, the two answers differ
    by how much the estimate leans on single pixels, and the network learns to report that sensitivity. Where it is
    hidden in one, the other is taught that blind estimate, moved towards the pixel's value by as much as one more
    pixel is worth. ``fraction`` is the share of blind spots and ``spans`` the size of the footprint, per channel.
    """
    prediction, sensitivity, target, weights = map(_flat, (prediction, sensitivity + _START, target, weights))
    blind, hidden = tf.stop_gradient(prediction), tf.sign(weights)
    residual = target - blind
    # Poisson regression: the minimum is where exp(sensitivity) = E[disagreement] / E[residual^2].
    disagreement = _twin(hidden) * tf.square(blind - _twin(blind)) / (2 * fraction**2 * (1 - fraction))
    bounded = tf.minimum(sensitivity, 3.0)
    calibration = tf.square(residual) * tf.exp(bounded) * (1 + sensitivity - bounded) - disagreement * bounded
    own = tf.sigmoid(tf.stop_gradient(sensitivity) + np.log(OWN_GAIN / spans))
    lesson = _twin(weights) * (1 - hidden) * tf.square(prediction - _twin(blind + own * residual)) / (1 - fraction)
    return tf.reduce_sum(0.3 * weights * calibration + lesson, axis=[1, 2])
