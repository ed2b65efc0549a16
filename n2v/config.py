"""Settings, and the parsing of durations, sizes and footprints."""

from __future__ import annotations

import difflib
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from n2v.errors import InputError

CROSS = ((0, 1, 0), (1, 1, 1), (0, 1, 0))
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


def _quantity(name: str, value: Any, units: Mapping[str, float], examples: str) -> float:
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", value.lower()) if isinstance(value, str) else None
    number = float(match[1]) * units.get(match[2], math.nan) if match else value
    if isinstance(number, bool) or not isinstance(number, Real) or not 0 < float(number) < math.inf:
        raise InputError(f"{name} must be a positive amount such as {examples}, got {value!r}")
    return float(number)


def seconds(time: float | str) -> float:
    units = dict.fromkeys(("", "s", "sec", "second", "seconds"), 1.0)
    units |= dict.fromkeys(("m", "min", "minute", "minutes"), 60.0) | dict.fromkeys(("h", "hour", "hours"), 3600.0)
    return _quantity("time", time, units, "90, '90s' or '5min'")


def byte_count(memory: int | str) -> int:
    units = {"": 1.0, "b": 1.0}
    for power, prefix in enumerate("kmgt", 1):
        units |= {prefix: 1000.0**power, f"{prefix}b": 1000.0**power, f"{prefix}ib": 1024.0**power}
    return int(_quantity("memory", memory, units, "'500MB' or '2GB'"))


def footprint_name(footprint: np.ndarray) -> str:
    """As ``parse_footprint`` reads it. Any other shape is named by the box around it."""
    if np.array_equal(footprint.reshape(-1, footprint.shape[-1]), CROSS) and footprint.shape[-2] == 3:
        return "cross"
    return "none" if footprint.size == 1 else "x".join(map(str, footprint.shape))


def parse_footprint(footprint: Any, rank: int) -> np.ndarray | None:
    """The pixels hidden around a blind spot, as booleans with the spot at the centre. None stands for ``auto``."""
    if isinstance(footprint, str) and footprint.lower() == "auto":
        return None
    if footprint is None or (isinstance(footprint, str) and footprint.lower() == "none"):
        return np.ones((1,) * rank, bool)
    if isinstance(footprint, str) and footprint.lower() == "cross":
        footprint = CROSS
    problem = InputError(
        f"footprint must be 'auto', 'none', 'cross', {rank} odd sizes up to 63 such as "
        f"'{'3x5x5' if rank == 3 else '1x5'}' ({' by '.join('ZYX'[-rank:])}), or an array of 0 and 1 with odd sides; "
        f"got {footprint!r}"
    )
    try:
        mask = np.array(
            [int(n) for n in re.split("[x×]", footprint.lower())] if isinstance(footprint, str) else footprint
        )
    except ValueError:
        raise problem from None
    if mask.ndim == 1 and all(is_integer(n, 1, 63) for n in mask):
        mask = np.ones(tuple(mask))
    if mask.ndim == 3 and rank == 2 and len(mask) == 1:
        mask = mask[0]
    if mask.ndim not in (2, rank) or not np.isin(mask, (0, 1)).all() or any(n % 2 == 0 or n > 63 for n in mask.shape):
        raise problem
    mask = mask.reshape((1,) * (rank - mask.ndim) + mask.shape).astype(bool)
    mask[tuple(n // 2 for n in mask.shape)] = True
    return mask
