"""The part of an image that is on screen, cut down to what can be previewed quickly."""

from __future__ import annotations

from typing import Any

import numpy as np

from napari_n2v.axes import pixels
from napari_n2v.from_layers import Picture
from napari_n2v.messages import Region

# The size of a preview, in pixels. These are choices that keep it quick on a CPU.
SIDE_OF_A_PLANE = 512
SIDE_OF_A_STACK = 192
PLANES = 11
LEAST_SIDE = 32


def in_view(viewer: Any, picture: Picture) -> Region:
    """It has all channels."""
    layer = picture.layers[0]
    sliders = np.round(layer.world_to_data(viewer.dims.point)).astype(int)
    displayed = [axis - (viewer.dims.ndim - layer.ndim) for axis in viewer.dims.displayed]
    side = SIDE_OF_A_STACK if {"Z", "T"} & set(picture.leading) else SIDE_OF_A_PLANE
    longest = {"S": 1, "T": 1 if "Z" in picture.leading else PLANES, "Z": PLANES, "Y": side, "X": side}

    parts = {"C": slice(0, None)}
    for index, (axis, size) in enumerate(zip(picture.layer_axes, pixels(layer).shape, strict=True)):
        if axis == "C":
            continue
        if index in displayed:
            start, stop = _visible_range(layer, index)
            parts[axis] = _around((start + stop) // 2, np.clip(stop - start, LEAST_SIDE, side), size)
        else:
            parts[axis] = _around(sliders[index], longest[axis], size)
    return tuple(parts[axis] for axis in picture.axes)


def _visible_range(layer: Any, axis: int) -> tuple[float, float]:
    """Start and stop at full resolution. The whole axis, if the layer has not been drawn yet."""
    corners = np.asarray(layer.corner_pixels)
    if layer.multiscale:
        corners = corners * layer.downsample_factors[layer.data_level]
    first, last = corners[:, axis]
    if last <= first:
        return 0, pixels(layer).shape[axis]
    return first, last + 1


def _around(centre: float, length: float, size: int) -> slice:
    """``length`` pixels around ``centre``, moved or cut to lie within an axis of ``size``."""
    length = int(min(length, size))
    start = int(np.clip(centre - length // 2, 0, size - length))
    return slice(start, start + length)


def placed(picture: Picture, region: Region) -> Any:
    """The ``translate`` that puts a crop where it lies in the layers."""
    layer = picture.layers[0]
    corner = [region[picture.axes.index(axis)].start for axis in picture.layer_axes[: layer.ndim]]
    return layer.affine.inverse(layer.data_to_world(corner))
