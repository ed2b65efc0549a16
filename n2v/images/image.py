"""An array together with what its axes mean."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from n2v.errors import InputError
from n2v.images.axes import check_axes

MAX_PIXELS = 10**13
MAX_AXIS = 2**24


@dataclass(frozen=True, eq=False)
class Image:
    """Pixels, which may still be on disk, with their axes and calibration.

    ``data`` is anything with ``shape``, ``dtype`` and slicing: NumPy, Zarr, Dask, a memmap.
    ``numpy.asarray(image)`` loads it all; ``image[...]`` loads a part.
    """

    data: Any = field(repr=False)
    axes: str
    scale: Mapping[str, float] = field(default_factory=dict, kw_only=True)
    """The step along each calibrated axis: micrometres for space, seconds for T."""
    channel_names: tuple[str, ...] = field(default=(), kw_only=True)
    name: str = field(default="image", kw_only=True)
    alpha: bool = field(default=False, kw_only=True)
    """Whether the last channel is transparency, which denoising passes through."""
    metadata: Mapping[str, Any] = field(default_factory=dict, kw_only=True, repr=False)
    """What the reader learnt. The entry ``n2v`` records how a result was made, and is saved with it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "axes", check_axes(self.axes, self.shape, self.name))
        if self.dtype.kind not in "biuf":
            raise InputError(f"{self.name}: pixels must be real numbers, but their type is {self.dtype}")
        if 0 in self.shape:
            raise InputError(f"{self.name}: the image is empty (shape {self.shape})")
        if max(self.shape) > MAX_AXIS or math.prod(self.shape) > MAX_PIXELS:
            raise InputError(
                f"{self.name}: a size of {self.shape} is above the limit of {MAX_AXIS:,} pixels "
                f"per axis and {MAX_PIXELS:.0e} in all"
            )
        steps = {a: float(s) for a, s in self.scale.items() if a in set(self.axes) - {"S", "C"} and s is not None}
        object.__setattr__(self, "scale", {a: step for a, step in steps.items() if 0 < step < math.inf})
        named = len(self.channel_names) == self.sizes.get("C", 1)
        object.__setattr__(self, "channel_names", tuple(map(str, self.channel_names)) if named else ())

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(n) for n in self.data.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.data.dtype)

    @property
    def sizes(self) -> dict[str, int]:
        """Axis letter to length."""
        return dict(zip(self.axes, self.shape, strict=True))

    def __getitem__(self, key: Any) -> np.ndarray:
        return np.asarray(self.data[key])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.data[...], dtype=dtype, copy=copy or None)


def relabel(image: Image, axes: str) -> Image:
    """Apply the user's axes. Calibration and names survive on the axes that keep their letter."""
    axes = check_axes(axes, image.shape, image.name)
    kept = {new for new, old in zip(axes, image.axes, strict=True) if new == old}
    return replace(
        image,
        axes=axes,
        scale={a: step for a, step in image.scale.items() if a in kept},
        channel_names=image.channel_names if "C" in kept or "C" not in axes + image.axes else (),
        alpha=image.alpha and "C" in kept,
        metadata={**image.metadata, "axes_guessed": False},
    )
