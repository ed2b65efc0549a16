"""MRC, the format of electron microscopy. The mrcfile package reads the header."""

from __future__ import annotations

import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from n2v.errors import InputError, require
from n2v.images.axes import UNKNOWN
from n2v.images.formats.base import Format, Series, Steps
from n2v.images.lazy import MappedArray
from n2v.images.units import MICROMETRES_PER_ANGSTROM

_IMAGE_STACK = 0  # the space group of a file whose sections do not form a volume
_CELL_AXES = {1: "X", 2: "Y", 3: "Z"}  # as the header numbers them


def _open(path: Path, closing: ExitStack) -> list[Series]:
    mrcfile = require("mrcfile", f"{path}: reading MRC")
    # The warnings are about harmless header fields, which many programs leave unset.
    with warnings.catch_warnings(action="ignore"), mrcfile.mmap(path, permissive=True) as file:
        if file.data is None:
            raise InputError(f"{path}: truncated, or not an MRC file: the header does not match the data")
        data = MappedArray(path, file.data.offset, file.data.shape, file.data.dtype)
        steps = _steps(file)
        is_volume = int(file.header.ispg) != _IMAGE_STACK and (steps["Z"] or 0) > 0
    sections = "Z" if is_volume else UNKNOWN
    axes_by_ndim = {2: "YX", 3: sections + "YX", 4: "SZYX"}
    return [Series(data, axes_by_ndim[len(data.shape)], scale=steps)]


def _steps(file: Any) -> Steps:
    """Sections, rows and columns may each run along any axis of the cell. They are our Z, Y and X regardless."""
    along_cell = {axis: float(file.voxel_size[axis.lower()]) * MICROMETRES_PER_ANGSTROM for axis in "XYZ"}
    header = file.header
    runs_along = {"Z": int(header.maps), "Y": int(header.mapr), "X": int(header.mapc)}
    if set(runs_along.values()) != set(_CELL_AXES):  # left unset
        return dict(along_cell)
    return {axis: along_cell[_CELL_AXES[number]] for axis, number in runs_along.items()}


FORMAT = Format(suffixes=(".mrc", ".mrcs", ".map", ".rec", ".st"), open=_open)
