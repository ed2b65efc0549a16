"""Keras losses for the batches of ``N2V_DataWrapper``."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from n2v.network.backend import keras

Loss = Callable[[Any, Any], Any]


def loss_mse() -> Loss:
    """Make a Keras loss that is the mean squared error at the blind spots.

    Returns
    -------
    callable
        ``loss(y_true, y_pred)``, which gives a scalar tensor. ``y_true`` has twice the channels of ``y_pred``: the
        target values, then a mask that is 1 at the blind spots, as `N2V_DataWrapper` makes it.

    Examples
    --------
    Two pixels, of which the first is a blind spot with the value 5:

    >>> import numpy as np
    >>> from n2v.internals.n2v_losses import loss_mse
    >>> y_true = np.float32([[5, 1], [0, 0]])
    >>> y_pred = np.float32([[2], [9]])
    >>> float(loss_mse()(y_true, y_pred))
    9.0
    """
    return _at_blind_spots("n2v_mse", keras.ops.square)


def loss_mae() -> Loss:
    """Make a Keras loss that is the mean absolute error at the blind spots.

    Returns
    -------
    callable
        ``loss(y_true, y_pred)``, which gives a scalar tensor. ``y_true`` has twice the channels of ``y_pred``: the
        target values, then a mask that is 1 at the blind spots, as `N2V_DataWrapper` makes it.

    Examples
    --------
    Two pixels, of which the first is a blind spot with the value 5:

    >>> import numpy as np
    >>> from n2v.internals.n2v_losses import loss_mae
    >>> y_true = np.float32([[5, 1], [0, 0]])
    >>> y_pred = np.float32([[2], [9]])
    >>> float(loss_mae()(y_true, y_pred))
    3.0
    """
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
