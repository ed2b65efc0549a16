"""Keras losses for the batches of ``N2V_DataWrapper``."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from n2v.network.runtime import keras

Loss = Callable[[Any, Any], Any]


def _masked(name: str, penalty: Callable[[Any], Any]) -> Loss:
    def loss(y_true: Any, y_pred: Any) -> Any:
        target, mask = keras.ops.split(y_true, 2, axis=-1)
        return keras.ops.sum(penalty(y_pred - target) * mask) / keras.ops.maximum(keras.ops.sum(mask), 1)

    loss.__name__ = name
    return loss


def loss_mse() -> Loss:
    return _masked("n2v_mse", keras.ops.square)


def loss_mae() -> Loss:
    return _masked("n2v_abs", keras.ops.abs)
