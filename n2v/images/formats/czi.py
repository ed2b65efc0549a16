"""Zeiss CZI, read through pylibCZIrw. Each scene is one image, with its tiles stitched."""

from __future__ import annotations

import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from n2v.errors import InputError, require
from n2v.images.axes import from_foreign
from n2v.images.formats.base import Format, Series, Steps
from n2v.images.formats.limits import check_decodable
from n2v.images.lazy import PlaneArray, PlaneIndex
from n2v.images.units import convert_step

_SIGNATURE = b"ZISRAWFILE"
_DTYPES = {
    "Gray8": "uint8",
    "Gray16": "uint16",
    "Gray32Float": "float32",
    "Bgr24": "uint8",
    "Bgr48": "uint16",
    "Bgr96Float": "float32",
}


def _open(path: Path, closing: ExitStack) -> list[Series]:
    czi = require("pylibCZIrw.czi", f"{path}: reading CZI", "pylibCZIrw")
    with path.open("rb") as head:
        if head.read(len(_SIGNATURE)) != _SIGNATURE:
            raise InputError(f"{path}: not a CZI file")
    file = closing.enter_context(czi.open_czi(str(path)))
    colour = _is_colour(path, file)
    dtype = np.result_type(*(_DTYPES[pixel_type] for pixel_type in file.pixel_types.values()))
    outer = _outer_axes(file)
    plane_axes = "YXS" if colour else "YX"
    axes = from_foreign("".join(outer) + plane_axes)
    info = _child(file.metadata, "ImageDocument", "Metadata")
    dimensions = _child(info, "Information", "Image", "Dimensions")
    names = () if colour else _channel_names(dimensions)

    def scene_series(scene: int | None, area: Any) -> Series:
        def read_plane(index: PlaneIndex) -> np.ndarray:
            place = {axis: outer[axis][i] for axis, i in zip(outer, index, strict=True)}
            plane = file.read(roi=tuple(area), plane=place, scene=scene)
            return np.asarray(plane)[..., ::-1]  # colours are stored as blue, green, red

        plane_shape = (area.h, area.w, 3) if colour else (area.h, area.w)
        check_decodable(path, math.prod(plane_shape) * dtype.itemsize)
        shape = (*map(len, outer.values()), *plane_shape)
        data = PlaneArray(shape, dtype, len(plane_shape), read_plane)
        return Series(data, axes, name=f"scene {scene or 0}", scale=_steps(info, dimensions), channel_names=names)

    scenes = file.scenes_bounding_rectangle or {None: file.total_bounding_rectangle}
    return [scene_series(scene, area) for scene, area in scenes.items()]


def _is_colour(path: Path, file: Any) -> bool:
    in_colour = [pixel_type.startswith("Bgr") for pixel_type in file.pixel_types.values()]
    if any(in_colour) and not all(in_colour):
        raise InputError(f"{path}: colour and grey channels are mixed. Export them as separate images")
    return any(in_colour)


def _outer_axes(file: Any) -> dict[str, range]:
    """The indices along each axis that has several planes. Unusual axes come first, then T, C and Z."""
    bounds = file.total_bounding_box
    unusual = sorted(set(bounds) - set("TCZYX"))
    indices = {axis: range(*bounds[axis]) for axis in (*unusual, *"TCZ")}
    return {axis: along for axis, along in indices.items() if len(along) > 1}


def _steps(info: Any, dimensions: Any) -> Steps:
    steps: Steps = {}
    for distance in _as_list(_child(info, "Scaling", "Items", "Distance")):
        axis = distance["@Id"]
        steps[axis] = convert_step(axis, distance.get("Value"), "m")
    interval = _child(dimensions, "T", "Positions", "Interval", "Increment")
    steps["T"] = convert_step("T", interval, "s")
    return steps


def _channel_names(dimensions: Any) -> tuple[str, ...]:
    channels = _as_list(_child(dimensions, "Channels", "Channel"))
    return tuple(channel.get("@Name", "") for channel in channels)


def _child(element: Any, *names: str) -> Any:
    """Descend in the XML, which the library gives as nested dictionaries. None if an element is absent."""
    for name in names:
        if not isinstance(element, dict):
            return None
        element = element.get(name)
    return element


def _as_list(elements: Any) -> list[Any]:
    """An element that may repeat comes as a list only if it does."""
    if isinstance(elements, list):
        return elements
    return [elements] if elements else []


FORMAT = Format(suffixes=(".czi",), open=_open)
