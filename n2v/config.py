"""The settings. Each field holds its type, its bounds and its help."""

import difflib
import functools
import inspect
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Annotated, Any, Literal, Self, get_type_hints

import numpy as np
from pydantic import AfterValidator, Field, TypeAdapter, ValidationError
from pydantic_core import PydanticCustomError

from n2v.errors import InputError

Pooling = Literal["average", "max", "blur"]
Loss = Literal["mse", "mae"]
Replacement = Literal["gaussian", "neighbour", "mean", "median"]


def _odd(side: int) -> int:
    if side % 2 == 0:
        raise PydanticCustomError("odd", "Input should be odd")
    return side


OddSide = Annotated[int, Field(ge=1), AfterValidator(_odd)]
_PatchSide = Annotated[int, Field(ge=1, le=4096)]


def _setting(description: str, **bounds: Any) -> Any:
    return Field(description=description, **bounds)


@dataclass(frozen=True, kw_only=True)
class Config:
    """Every setting beyond the arguments of ``train``.

    A setting that is left out follows from the method and the data. ``Denoiser.config`` shows what was used.

    Parameters
    ----------
    {settings}

    Raises
    ------
    InputError
        If a setting is unknown, or its value is out of range.

    Examples
    --------
    >>> import n2v
    >>> config = n2v.Config(depth=3, patch=(96, 96))
    >>> config.depth
    3
    """

    depth: Annotated[int | None, _setting("How many times the U-Net pools.", ge=0, le=7)] = None
    width: Annotated[int | None, _setting("Filters at full resolution.", ge=1, le=512)] = None
    kernel: Annotated[OddSide | None, _setting("The side of the convolution kernels: an odd number.", le=11)] = None
    batch_norm: Annotated[bool | None, _setting("Whether batch norm follows each convolution.")] = None
    pooling: Annotated[Pooling | None, _setting("How the U-Net pools: ``average``, ``max`` or ``blur``.")] = None
    top_skip: Annotated[bool | None, _setting("Whether there is a skip connection at full resolution.")] = None
    residual: Annotated[bool | None, _setting("Whether the network's output is added to its input.")] = None
    channels: Annotated[
        Literal["joint", "independent"] | None,
        _setting("``joint`` for one network that sees all channels, ``independent`` for one network each."),
    ] = None
    time_context: Annotated[
        int | None,
        _setting("How many single frames on each side the network sees. By default it sees means of many.", ge=0, le=8),
    ] = None
    causal: Annotated[bool | None, _setting("Whether no later frame of a movie may affect a result.")] = None
    patch: Annotated[
        tuple[_PatchSide, ...] | None,
        _setting("The size of a training patch along each spatial axis, such as (64, 64).", min_length=2, max_length=3),
    ] = None
    batch_size: Annotated[int | None, _setting("Patches in a training step.", ge=1, le=4096)] = None
    learning_rate: Annotated[float | None, _setting("The learning rate at its peak.", gt=0, le=1)] = None
    loss: Annotated[Loss | None, _setting("``mse``, which keeps the mean, or ``mae``.")] = None
    mask_fraction: Annotated[float | None, _setting("The share of pixels that are blind spots.", gt=0, le=0.5)] = None
    replacement: Annotated[
        Replacement | None,
        _setting("What a hidden pixel becomes: ``gaussian``, ``neighbour``, ``mean`` or ``median``."),
    ] = None
    radius: Annotated[int | None, _setting("How far ``neighbour``, ``mean`` and ``median`` look.", ge=1, le=15)] = None
    augment: Annotated[bool | None, _setting("Whether patches are flipped and transposed at random.")] = None
    mixed_precision: Annotated[bool | None, _setting("Whether to train in bfloat16 on NVIDIA GPUs.")] = None
    hot_pixels: Annotated[
        bool | None,
        _setting("Whether hot and dead pixels and cosmic rays are found and filled in. By default they are."),
    ] = None
    stripes: Annotated[
        bool | None, _setting("Whether offsets of whole rows and columns are removed. By default they are.")
    ] = None
    starting_weights: Annotated[
        bool | None,
        _setting("Whether ``auto`` starts from the weights that come with n2v, as it does where they fit its network."),
    ] = None
    tensorboard: Annotated[str | None, _setting("A folder for TensorBoard logs.")] = None

    def __new__(cls, /, *args: Any, **settings: Any) -> Self:
        """Refuse an unknown setting with a suggestion, where a dataclass would raise a TypeError."""
        for name in settings:
            if name not in _HINTS:
                raise InputError(f"there is no setting {name!r}; did you mean {nearest(name, _HINTS)!r}?")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not field.default:
                object.__setattr__(self, field.name, _validated(field.name, value))


_HINTS = get_type_hints(Config, include_extras=True)


def stated(config: Config) -> dict[str, Any]:
    """The settings that make a choice, by name."""
    return {name: value for name, value in vars(config).items() if value is not None}


def as_config(config: Config | Mapping[str, Any] | None, **overriding: Any) -> Config:
    """What ``config=`` takes, as a ``Config``. Each further setting overrides it, unless it is None."""
    if config is None or isinstance(config, Mapping):
        config = Config(**(config or {}))
    if not isinstance(config, Config):
        raise InputError(f"config must be an n2v.Config, got {config!r}")
    return replace(config, **stated(Config(**overriding)))


def nearest(word: object, known: Iterable[str]) -> str:
    """The known word that a misspelt one is most like."""
    return difflib.get_close_matches(str(word), list(known), n=1, cutoff=0)[0]


def is_integer(value: object, low: int, high: float = math.inf) -> bool:
    """Whether ``value`` is a whole number from ``low`` to ``high``, and not a boolean."""
    return isinstance(value, Integral) and not isinstance(value, bool) and low <= int(value) <= high


@functools.cache
def _validator(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(_HINTS[name])


def _validated(name: str, value: object) -> object:
    try:
        return _validator(name).validate_python(_built_in(value), strict=True)
    except ValidationError as error:
        problem = error.errors()[0]["msg"].replace("Input should", "it must")
        raise InputError(f"{name} cannot be {value!r}: {problem}. {_description(name).replace('``', '')}") from None


def _built_in(value: object) -> object:
    """NumPy's numbers, lists and paths, as the types that the fields name."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple):
        return tuple(map(_built_in, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value


def _help() -> str:
    """The fields' descriptions as a numpydoc list."""
    return "\n".join(f"{name}\n    {_description(name)}{_bounds(name)}" for name in _HINTS)


def _description(name: str) -> str:
    return str(_HINTS[name].__metadata__[0].description)


def _bounds(name: str) -> str:
    words = {"ge": "at least", "gt": "above", "le": "at most"}
    limits = _HINTS[name].__metadata__[0].metadata
    found = [f"{word} {getattr(limit, key)}" for limit in limits for key, word in words.items() if hasattr(limit, key)]
    return f" It must be {' and '.join(found)}." if found else ""


Config.__doc__ = inspect.cleandoc(Config.__doc__ or "").format(settings=_help())
