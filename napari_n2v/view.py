"""Parts of an image: the one on screen, which is previewed, and the one that is marked to learn from."""

from __future__ import annotations

from typing import Any

import numpy as np
from napari.layers import Shapes
from scipy import ndimage

import n2v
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


def region_of(marks: Any, picture: Picture) -> n2v.Image:
    """Labels on the image's own grid count plane by plane. Anything else counts in every plane."""
    image = picture.layers[0]
    shape = tuple(pixels(image).shape[: image.ndim])
    matrix, offset = _to_image(marks, image)
    if isinstance(marks, Shapes):
        outlines = [vertices[:, -2:] @ matrix.T + offset for vertices in marks.data]
        inside = Shapes(outlines, shape_type=marks.shape_type, ndim=2).to_labels(shape[-2:]) > 0
    else:
        inside = np.asarray(pixels(marks)) != 0
        if inside.shape != shape or not (np.allclose(matrix, np.eye(2)) and np.allclose(offset, 0)):
            plane = inside.reshape(-1, *inside.shape[-2:]).any(axis=0)
            back = np.linalg.inv(matrix)
            inside = ndimage.affine_transform(plane, back, -back @ offset, shape[-2:], order=0, mode="grid-constant")
    if not inside.any():
        raise n2v.InputError(f"{marks.name}: nothing is marked on {picture.name}, so there is nothing to learn from")
    return n2v.Image(inside, f"{picture.leading}YX"[-inside.ndim :], name=marks.name)


def _to_image(marks: Any, image: Any) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and the offset that take the last two coordinates of one layer to those of the other."""

    def moved(y: float, x: float) -> np.ndarray:
        world = marks.data_to_world([0] * (marks.ndim - 2) + [y, x])[-2:]
        return np.asarray(image.world_to_data([0] * (image.ndim - 2) + list(world))[-2:])

    offset = moved(0, 0)
    return np.column_stack([moved(1, 0) - offset, moved(0, 1) - offset]), offset
