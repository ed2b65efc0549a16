"""Leica LIF, read through liffile."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from n2v.errors import InputError, require
from n2v.images.axes import UNKNOWN, from_foreign
from n2v.images.formats.base import Format, Series, Steps
from n2v.images.lazy import PlaneArray, PlaneIndex
from n2v.images.units import convert_step

_UNITS = {"T": "s", "Z": "m", "Y": "m", "X": "m"}  # of liffile's coordinates


def _open(path: Path, closing: ExitStack) -> list[Series]:
    liffile = require("liffile", f"{path}: reading LIF")
    file = closing.enter_context(liffile.LifFile(path))
    return [_series(path, image) for image in file.images if not image.is_flim and image.ndim >= 2]


def _series(path: Path, image: Any) -> Series:
    if image.nbytes > path.stat().st_size:
        raise InputError(f"{path}: truncated or damaged: the file is too small for an image of size {image.shape}")
    dims = list(image.dims)
    plane_ndim = 3 if dims[-1] == "S" else 2  # S is colour
    steps = _steps(image)
    letters = "".join(dim if len(dim) == 1 else UNKNOWN for dim in dims)
    for axis in "YX":
        if axis not in letters:  # an XZ or YZ scan is a plane like any other
            letters = letters.replace("Z", axis)
            steps[axis] = steps.pop("Z", None)

    def read_plane(index: PlaneIndex) -> np.ndarray:
        place = dict(zip(dims[:-plane_ndim], index, strict=True))
        return image.frame(**place)

    return Series(
        PlaneArray(image.shape, image.dtype, plane_ndim, read_plane),
        from_foreign(letters, positions="M"),  # M counts the tiles of a mosaic
        name=image.name,
        scale=steps,
        channel_names=tuple(str(name) for name in image.coords.get("C", ())),
    )


def _steps(image: Any) -> Steps:
    steps: Steps = {}
    for axis, coordinates in image.coords.items():
        if axis in _UNITS and len(coordinates) > 1:
            mean_step = (coordinates[-1] - coordinates[0]) / (len(coordinates) - 1)
            steps[axis] = convert_step(axis, mean_step, _UNITS[axis])
    return steps


FORMAT = Format(suffixes=(".lif",), open=_open)
