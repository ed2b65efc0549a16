"""The settings object of n2v 0.3.x."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from n2v.config import is_integer, nearest
from n2v.errors import InputError, warn
from n2v.utils.n2v_utils import DEFAULT_RADIUS, MANIPULATORS

Rule = Callable[[Any], object]
"""Gives something true for a valid value. It may raise for a value of the wrong type."""


class N2VConfig(argparse.Namespace):
    """The settings of an `N2V` model, as attributes. ``vars(config)`` is what its config.json holds.

    Parameters
    ----------
    X : numpy.ndarray
        The training patches, SYXC or SZYXC. They give ``n_dim``, ``axes``, the channel counts, ``means`` and ``stds``.
        If `X` is empty, the keywords are taken to be a stored configuration, and what they lack gets its default.
    **kwargs
        Settings that differ from the defaults. The main ones follow.

    Other Parameters
    ----------------
    unet_n_depth : int
        How many times the U-Net halves the resolution. By default 2.
    unet_n_first : int
        The number of filters at full resolution. By default 32.
    unet_kern_size : int
        The side of a convolution kernel, which is odd. By default 5 in 2D and 3 in 3D.
    unet_residual : bool
        Whether the input is added to the output. By default false.
    unet_last_activation : str
        "linear", the default, or "relu".
    batch_norm : bool
        Whether convolutions are followed by batch normalisation. By default true.
    blurpool : bool
        Whether pooling is blurred, as in N2V2. By default false.
    skip_skipone : bool
        Whether the top skip connection is left out, as in N2V2. By default false.
    single_net_per_channel : bool
        Whether each channel has a network of its own. By default true.
    train_loss : str
        "mae", the default, or "mse".
    train_epochs : int
        The number of epochs. By default 100.
    train_steps_per_epoch : int
        The number of batches in an epoch. By default 400.
    train_batch_size : int
        The number of crops in a batch. By default 16.
    train_learning_rate : float
        The first learning rate. By default 0.0004.
    train_reduce_lr : dict or None
        How the rate drops when the validation loss stalls, in the keywords of Keras' ``ReduceLROnPlateau``. By default
        ``{"factor": 0.5, "patience": 10}``. None keeps the rate.
    train_checkpoint : str or None
        The file name for the weights with the lowest validation loss. By default "weights_best.h5".
    train_tensorboard : bool
        Whether to write TensorBoard logs into the model's folder. By default true.
    n2v_patch_shape : tuple of int
        The shape of the crops that are trained on. By default 64 along each axis.
    n2v_perc_pix : float
        The percentage of pixels that become blind spots. By default 1.5.
    n2v_manipulator : str
        How blind spots get their values: one of `MANIPULATORS`. By default "uniform_withCP".
    n2v_neighborhood_radius : int
        How many pixels the manipulator's window reaches to each side. By default 5.
    structN2Vmask : array_like or None
        For correlated noise: ones at the pixels around a blind spot that are hidden with it, such as ``[[1, 1, 1]]``.
        It has ``n_dim`` axes of odd length. By default None.

    Raises
    ------
    InputError
        If `X` is neither empty, SYXC nor SZYXC. The settings' values are checked later, by `is_valid` and by `N2V`.

    Warns
    -----
    N2VWarning
        If a keyword is no setting.

    Examples
    --------
    >>> import numpy as np
    >>> from n2v.models import N2VConfig
    >>> patches = np.random.rand(10, 64, 64, 1)
    >>> config = N2VConfig(patches, train_epochs=20, train_loss="mse")
    >>> config.axes, config.train_epochs, config.unet_n_depth
    ('YXC', 20, 2)
    """

    def __init__(self, X: np.ndarray, **kwargs: Any) -> None:
        if X.size == 0:
            settings = _defaults_for_stored(kwargs)
        else:
            settings = _defaults_for_patches(X)
            kwargs.pop("n_dim", None)  # the patches decide
            for key in sorted(kwargs.keys() - settings.keys()):
                warn(f"N2VConfig has no setting {key!r}, so it has no effect; did you mean {nearest(key, settings)!r}?")
        super().__init__(**(settings | kwargs))

    def is_valid(self, return_invalid: bool = False) -> Any:
        """Whether all values are valid. With ``return_invalid``, a pair of that and the names of the others."""
        rules = _rules(self)
        invalid = tuple(key for key, value in vars(self).items() if key in rules and not _obeys(rules[key], value))
        valid = not invalid
        return (valid, invalid) if return_invalid else valid

    def update_parameters(self, allow_new: bool = True, **kwargs: Any) -> None:
        """Change settings in place, unchecked. Without ``allow_new``, an unknown one raises an AttributeError."""
        new = [key for key in kwargs if not hasattr(self, key)]
        if new and not allow_new:
            raise AttributeError(f"these are not settings, and allow_new is off: {', '.join(new)}")
        vars(self).update(kwargs)


def _defaults(rank: int, channels: int) -> dict[str, Any]:
    """Every setting, with the value and in the order that 0.3.3 gives it."""
    return {
        "means": [],
        "stds": [],
        "n_dim": rank,
        "axes": "YXC" if rank == 2 else "ZYXC",
        "n_channel_in": channels,
        "n_channel_out": channels,
        "unet_residual": False,
        "unet_n_depth": 2,
        "unet_kern_size": 5 if rank == 2 else 3,
        "unet_n_first": 32,
        "unet_last_activation": "linear",
        "unet_input_shape": (None,) * rank + (channels,),
        "train_loss": "mae",
        "train_epochs": 100,
        "train_steps_per_epoch": 400,
        "train_learning_rate": 0.0004,
        "train_batch_size": 16,
        "train_tensorboard": True,
        "train_checkpoint": "weights_best.h5",
        "train_reduce_lr": {"factor": 0.5, "patience": 10},
        "batch_norm": True,
        "n2v_perc_pix": 1.5,
        "n2v_patch_shape": (64,) * rank,
        "n2v_manipulator": "uniform_withCP",
        "n2v_neighborhood_radius": DEFAULT_RADIUS,
        "single_net_per_channel": True,
        "blurpool": False,
        "skip_skipone": False,
        "structN2Vmask": None,
        "probabilistic": False,
    }


def _defaults_for_patches(patches: np.ndarray) -> dict[str, Any]:
    if patches.ndim not in (4, 5):
        raise InputError(f"X must have the axes SYXC or SZYXC, but its shape is {patches.shape}")
    settings = _defaults(rank=patches.ndim - 2, channels=patches.shape[-1])
    channels = np.moveaxis(patches, -1, 0)
    # 0.3.x stores these numbers as text.
    settings["means"] = [str(channel.mean()) for channel in channels]
    settings["stds"] = [str(channel.std()) for channel in channels]
    return settings


def _defaults_for_stored(stored: dict[str, Any]) -> dict[str, Any]:
    channels = stored.get("n_channel_in", 1)
    settings = _defaults(rank=stored.get("n_dim", 2), channels=channels)
    # The oldest files have one mean and one standard deviation for all channels.
    if "mean" in stored:
        settings["means"] = [stored["mean"]] * channels
    if "std" in stored:
        settings["stds"] = [stored["std"]] * channels
    return settings


def _rules(config: N2VConfig) -> dict[str, Rule]:
    """The rule for each setting. Some depend on the other settings of ``config``."""
    return {
        "means": lambda means: all(np.isfinite(float(mean)) for mean in means),
        "stds": lambda stds: all(0 < float(std) < np.inf for std in stds),
        "n_dim": lambda rank: rank in (2, 3),
        "axes": lambda axes: _are_axes(axes, config.n_dim),
        "n_channel_in": _is_count,
        "n_channel_out": _is_count,
        "unet_residual": _is_flag,
        "unet_n_depth": _is_count,
        "unet_kern_size": lambda side: _is_count(side) and side % 2 == 1,
        "unet_n_first": _is_count,
        "unet_last_activation": lambda name: name in ("linear", "relu"),
        "unet_input_shape": lambda shape: _is_input_shape(shape, config),
        "train_loss": lambda name: name in ("mse", "mae"),
        "train_epochs": _is_count,
        "train_steps_per_epoch": _is_count,
        "train_learning_rate": _is_positive_number,
        "train_batch_size": _is_count,
        "train_tensorboard": _is_flag,
        "train_checkpoint": lambda name: name is None or isinstance(name, str),
        "train_reduce_lr": lambda options: options is None or isinstance(options, dict),
        "batch_norm": _is_flag,
        "n2v_perc_pix": lambda percent: 0 < percent <= 100,
        "n2v_patch_shape": lambda shape: len(shape) == config.n_dim and min(shape) > 0,
        "n2v_manipulator": lambda name: name in MANIPULATORS,
        "n2v_neighborhood_radius": lambda radius: is_integer(radius, 0),
        "single_net_per_channel": _is_flag,
        "blurpool": _is_flag,
        "skip_skipone": _is_flag,
        "structN2Vmask": lambda mask: mask is None or _is_struct_mask(mask, config.n_dim),
    }


def _obeys(rule: Rule, value: object) -> bool:
    try:
        return bool(rule(value))
    except (TypeError, ValueError, AttributeError):
        return False


def _is_count(value: object) -> bool:
    return is_integer(value, 1)


def _is_flag(value: object) -> bool:
    return isinstance(value, bool)


def _is_positive_number(value: Any) -> bool:
    is_number = bool(np.isscalar(value))
    return is_number and value > 0


def _are_axes(axes: str, rank: int) -> bool:
    """Whether ``axes`` has distinct known letters: one for each spatial axis, and one for the channels."""
    known = set(axes.upper()) & set("TCZYX")
    return len(known) == len(axes) == rank + 1


def _is_input_shape(shape: Sequence[int | None], config: N2VConfig) -> bool:
    *sides, channels = shape
    sides_fit = all(side is None or side % 2**config.unet_n_depth == 0 for side in sides)
    return len(sides) == config.n_dim and channels == config.n_channel_in and sides_fit


def _is_struct_mask(mask: ArrayLike, rank: int) -> bool:
    array = np.array(mask)
    has_centre = all(size % 2 == 1 for size in array.shape)
    is_binary = bool(np.isin(array, (0, 1)).all())
    return array.ndim == rank and has_centre and is_binary
