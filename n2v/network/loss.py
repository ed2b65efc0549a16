"""The terms of the training loss. docs/method.md has the reasons."""

from __future__ import annotations

import numpy as np

from n2v.config import Loss
from n2v.network.backend import Tensor, tf
from n2v.network.objective import Twins

# Twin masks. All chosen by trial on the quality benchmark.
OWN_GAIN = 2.0  # a pixel's own weight is g*q / (1 + g*q), where q is its sensitivity and g this, over the span
CALIBRATION_WEIGHT = 0.3  # of learning the sensitivity, beside learning to denoise
INITIAL_LOG_SENSITIVITY = -2.0  # what an untrained network reports: a pixel is worth about a seventh of its estimate
MAX_LOG_SENSITIVITY = 3.0  # above it the exponential goes on as a line, so that its gradient cannot explode


def blind_spot_loss(prediction: Tensor, target: Tensor, weights: Tensor, kind: Loss = "mse") -> Tensor:
    """The weighted error of each example. ``weights`` is zero except at the blind spots."""
    error = _flat(prediction) - _flat(target)
    penalty = tf.square(error) if kind == "mse" else tf.abs(error)
    return tf.reduce_sum(_flat(weights) * penalty, axis=[1, 2])


def twin_loss(prediction: Tensor, sensitivity: Tensor, target: Tensor, weights: Tensor, twins: Twins) -> Tensor:
    """Teach the network what to output at the pixels it can see, which is all of them in prediction.

    Examples come in pairs: one patch under two masks. Where a pixel is hidden in both, the two answers differ
    by how much the estimate leans on single pixels, and the network learns to report that sensitivity. Where it is
    hidden in one, the other is taught that blind estimate, moved towards the pixel's value by as much as one more
    pixel is worth.
    """
    fraction = np.array(twins.fractions, np.float32)
    weights = _flat(weights * np.array(twins.channels, np.float32))
    prediction = _flat(prediction)
    log_sensitivity = _flat(sensitivity + INITIAL_LOG_SENSITIVITY)
    blind = tf.stop_gradient(prediction)
    hidden = tf.sign(weights)
    residual = _flat(target) - blind

    # Poisson regression: the minimum is where the sensitivity is E[disagreement] / E[residual^2].
    chance = 2 * fraction**2 * (1 - fraction)  # that a pixel is hidden in the twin too, and a neighbour in just one
    disagreement = _of_twin(hidden) * tf.square(blind - _of_twin(blind)) / chance
    bounded = tf.minimum(log_sensitivity, MAX_LOG_SENSITIVITY)
    expected = tf.square(residual) * tf.exp(bounded) * (1 + log_sensitivity - bounded)
    calibration = expected - disagreement * bounded

    own_weight = tf.sigmoid(tf.stop_gradient(log_sensitivity) + np.log(OWN_GAIN / np.array(twins.spans, np.float32)))
    seen_estimate = blind + own_weight * residual
    hidden_only_in_twin = _of_twin(weights) * (1 - hidden)
    lesson = hidden_only_in_twin * tf.square(prediction - _of_twin(seen_estimate)) / (1 - fraction)
    return tf.reduce_sum(CALIBRATION_WEIGHT * weights * calibration + lesson, axis=[1, 2])


def _flat(x: Tensor) -> Tensor:
    """As (examples, pixels, channels), a rank that every device has kernels for."""
    return tf.reshape(x, [x.shape[0], -1, x.shape[-1]])


def _of_twin(x: Tensor) -> Tensor:
    """Swap the examples of each pair."""
    first, second = tf.split(tf.reshape(x, [x.shape[0] // 2, -1]), 2, axis=1)
    return tf.reshape(tf.concat([second, first], 1), x.shape)
