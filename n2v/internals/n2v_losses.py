"""Keras losses for the batches of ``N2V_DataWrapper``, whose targets hold the blind spots' values, then their mask."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from n2v.network.backend import keras

Loss = Callable[[Any, Any], Any]


def loss_mse() -> Loss:
    """A Keras loss that is the mean squared error at the blind spots."""
    return _at_blind_spots("n2v_mse", keras.ops.square)


def loss_mae() -> Loss:
    """A Keras loss that is the mean absolute error at the blind spots."""
    return _at_blind_spots("n2v_abs", keras.ops.abs)


def _at_blind_spots(name: str, penalty: Callable[[Any], Any]) -> Loss:
    """The mean ``penalty`` of the errors at the blind spots. Keras logs it under ``name``."""

    def loss(y_true: Any, y_pred: Any) -> Any:
        target, mask = keras.ops.split(y_true, 2, axis=-1)
        total = keras.ops.sum(penalty(y_pred - target) * mask)
        spots = keras.ops.sum(mask)
        return total / keras.ops.maximum(spots, 1)

    loss.__name__ = name
    return loss
