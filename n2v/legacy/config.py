"""The settings object of n2v 0.3.x."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np

from n2v.config import is_integer, nearest
from n2v.errors import InputError, warn
from n2v.legacy.utils import MANIPULATORS


def _defaults(rank: int, channels: int) -> dict[str, Any]:
    return {
        "means": [],
        "stds": [],
        "n_dim": rank,
        "axes": "ZYXC"[-rank - 1 :],
        "n_channel_in": channels,
        "n_channel_out": channels,
        "unet_residual": False,
        "unet_n_depth": 2,
        "unet_kern_size": 5 if rank == 2 else 3,
        "unet_n_first": 32,
        "unet_last_activation": "linear",
        "unet_input_shape": (*[None] * rank, channels),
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
        "n2v_neighborhood_radius": 5,
        "single_net_per_channel": True,
        "blurpool": False,
        "skip_skipone": False,
        "structN2Vmask": None,
        "probabilistic": False,
    }


class N2VConfig(argparse.Namespace):
    """Settings for ``N2V``. ``X`` is the training data as SYXC or SZYXC, which gives the normalisation.

    With an empty ``X`` the keywords are a stored configuration; what they lack gets its default.
    """

    def __init__(self, X: np.ndarray, **kwargs: Any) -> None:
        if X.size == 0:
            settings = _defaults(kwargs.get("n_dim", 2), kwargs.get("n_channel_in", 1))
            settings |= {
                key + "s": [kwargs[key]] * settings["n_channel_in"] for key in ("mean", "std") if key in kwargs
            }
        else:
            if X.ndim not in (4, 5):
                raise InputError(f"X must have the axes SYXC or SZYXC, but its shape is {X.shape}")
            settings = _defaults(X.ndim - 2, X.shape[-1])
            channels = np.moveaxis(X, -1, 0)
            settings |= {"means": [str(c.mean()) for c in channels], "stds": [str(c.std()) for c in channels]}
            kwargs.pop("n_dim", None)
            for key in kwargs.keys() - settings.keys():
                warn(f"N2VConfig has no setting {key!r}, so it has no effect; did you mean {nearest(key, settings)!r}?")
        super().__init__(**{**settings, **kwargs})

    def _rules(self) -> dict[str, Callable[[Any], Any]]:
        def mask_is_valid(mask: Any) -> bool:
            mask = np.array(mask)
            return mask.ndim == self.n_dim and all(n % 2 for n in mask.shape) and bool(np.isin(mask, (0, 1)).all())

        def input_is_valid(shape: Any) -> bool:
            sides_fit = all(n is None or n % 2**self.unet_n_depth == 0 for n in shape[:-1])
            return len(shape) == self.n_dim + 1 and shape[-1] == self.n_channel_in and sides_fit

        counts = ("n_channel_in", "n_channel_out", "unet_n_depth", "unet_n_first")
        counts += ("train_epochs", "train_steps_per_epoch", "train_batch_size")  # type: ignore[assignment]
        flags = (
            "unet_residual",
            "train_tensorboard",
            "batch_norm",
            "single_net_per_channel",
            "blurpool",
            "skip_skipone",
        )
        return {
            **dict.fromkeys(counts, lambda n: is_integer(n, 1)),
            **dict.fromkeys(flags, lambda flag: isinstance(flag, bool)),
            "means": lambda values: np.isfinite([float(value) for value in values]).all(),
            "stds": lambda values: all(0 < float(value) < np.inf for value in values),
            "n_dim": lambda n: n in (2, 3),
            "axes": lambda axes: len(set(axes.upper()) & set("TCZYX")) == len(axes) == self.n_dim + 1,
            "unet_kern_size": lambda n: is_integer(n, 1) and n % 2,
            "unet_last_activation": lambda name: name in ("linear", "relu"),
            "unet_input_shape": input_is_valid,
            "train_loss": lambda name: name in ("mse", "mae"),
            "train_learning_rate": lambda rate: np.isscalar(rate) and rate > 0,  # type: ignore[operator]
            "train_checkpoint": lambda name: name is None or isinstance(name, str),
            "train_reduce_lr": lambda options: options is None or isinstance(options, dict),
            "n2v_perc_pix": lambda percent: 0 < percent <= 100,
            "n2v_patch_shape": lambda shape: len(shape) == self.n_dim and min(shape) > 0,
            "n2v_manipulator": lambda name: name in MANIPULATORS,
            "n2v_neighborhood_radius": lambda n: is_integer(n, 0),
            "structN2Vmask": lambda mask: mask is None or mask_is_valid(mask),
        }

    def is_valid(self, return_invalid: bool = False) -> Any:
        """Whether all settings are valid; with ``return_invalid``, also the names of those that are not."""
        rules = self._rules()

        def holds(key: str) -> bool:
            try:
                return bool(rules[key](getattr(self, key)))
            except (TypeError, ValueError, AttributeError):
                return False

        invalid = tuple(key for key in vars(self) if key in rules and not holds(key))
        return (not invalid, invalid) if return_invalid else not invalid

    def update_parameters(self, allow_new: bool = True, **kwargs: Any) -> None:
        if not allow_new and (new := [key for key in kwargs if not hasattr(self, key)]):
            raise AttributeError(f"these are not settings, and allow_new is off: {', '.join(new)}")
        vars(self).update(kwargs)
