"""Settings, and the parsing of durations, sizes and footprints."""

from __future__ import annotations

import difflib
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from n2v.errors import InputError

_CHOICES = {
    "pooling": ("average", "max", "blur"),
    "channels": ("joint", "independent"),
    "replacement": ("gaussian", "neighbour", "mean", "median"),
    "loss": ("mse", "mae"),
}
_INTEGERS = {
    "depth": (0, 7), "width": (1, 512), "kernel": (1, 11), "batch_size": (1, 4096), "radius": (1, 15),
    "time_context": (0, 8),
}  # fmt: skip
_FRACTIONS = {"learning_rate": 1.0, "mask_fraction": 0.5}


@dataclass(frozen=True, kw_only=True)
class Config:
    """Every setting beyond the arguments of ``train``. None leaves the choice to the method and the data."""

    depth: int | None = None
    """How many times the U-Net pools."""
    width: int | None = None
    """Filters at full resolution."""
    kernel: int | None = None
    batch_norm: bool | None = None
    pooling: str | None = None
    """``average``, ``max`` or ``blur``."""
    top_skip: bool | None = None
    residual: bool | None = None
    channels: str | None = None
    """``joint`` (one network sees all) or ``independent`` (one network each)."""
    time_context: int = 0
    """How many frames on each side the network also sees."""
    patch: tuple[int, ...] | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    loss: str | None = None
    """``mse``, which preserves the mean, or ``mae``."""
    mask_fraction: float | None = None
    """The share of pixels that are blind spots."""
    replacement: str | None = None
    """What a hidden pixel becomes: ``gaussian``, ``neighbour``, ``mean`` or ``median``."""
    radius: int | None = None
    """How far ``neighbour``, ``mean`` and ``median`` look."""
    augment: bool | None = None
    mixed_precision: bool | None = None
    """For training on NVIDIA GPUs."""
    tensorboard: str | None = None
    """A folder for TensorBoard logs."""

    def __new__(cls, *args: Any, **settings: Any) -> Config:
        known = [field.name for field in fields(cls)]
        for name in settings:
            if name not in known:
                raise InputError(f"there is no setting {name!r}; did you mean {nearest(name, known)!r}?")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            if value is not None or name == "time_context":
                object.__setattr__(self, name, _checked(name, value))

    def over(self, defaults: Config) -> Config:
        """These settings, with ``defaults`` where they make no choice."""
        return replace(defaults, **{name: value for name, value in vars(self).items() if value is not None})


def nearest(word: str, known: Any) -> str:
    return difflib.get_close_matches(str(word), list(known), n=1, cutoff=0)[0]


def is_integer(value: Any, low: int, high: float = math.inf) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and low <= int(value) <= high


def _checked(name: str, value: Any) -> Any:
    if name in _CHOICES:
        if isinstance(value, str) and value in _CHOICES[name]:
            return value
        expected = "one of " + ", ".join(_CHOICES[name])
    elif name in _INTEGERS:
        if is_integer(value, *_INTEGERS[name]) and (name != "kernel" or value % 2):
            return int(value)
        expected = "{} whole number from {} to {}".format("an odd" if name == "kernel" else "a", *_INTEGERS[name])
    elif name in _FRACTIONS:
        if isinstance(value, Real) and 0 < float(value) <= _FRACTIONS[name]:
            return float(value)
        expected = f"a number above 0 and at most {_FRACTIONS[name]}"
    elif name == "patch":
        if isinstance(value, list | tuple) and len(value) in (2, 3) and all(is_integer(n, 1, 4096) for n in value):
            return tuple(map(int, value))
        expected = "one size per spatial axis, such as (64, 64)"
    elif name == "tensorboard":
        if isinstance(value, str | os.PathLike):
            return os.fspath(value)
        expected = "a folder"
    else:
        if isinstance(value, bool | np.bool_):
            return bool(value)
        expected = "True or False"
    raise InputError(f"{name} must be {expected}, got {value!r}")


def as_config(config: Config | Mapping[str, Any] | None) -> Config:
    if isinstance(config, Config):
        return config
    if config is None or isinstance(config, Mapping):
        return Config(**(config or {}))
    raise InputError(f"config must be an n2v.Config, got {config!r}")
