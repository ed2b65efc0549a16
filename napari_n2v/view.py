"""Where a layer's pixels lie in the viewer and in other layers, which are on screen, and how to go to one.

Napari draws layers that differ in their units to one scale, but a layer's own conversions know nothing of that.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

import n2v
from napari_n2v.axes import pixels
from napari_n2v.from_layers import Picture
from napari_n2v.messages import Region

MOVES = ("scale", "translate", "units", "rotate", "shear", "affine")
"""The attributes that say where a layer lies."""
SAME_PLACE = 0.01  # pixels, which is far above rounding and changes no trace


def _converted(place: Any, units: Sequence[Any] | None, wanted: Sequence[Any] | None) -> np.ndarray:
    """The last axes belong together, as in napari. If any two units are of different kinds, all are ignored."""
    converted = np.array(place, float)
    pairs = list(zip(reversed(units or ()), reversed(wanted or ()), strict=False))
    if all(own.is_compatible_with(other) for own, other in pairs):
        for axis, (own, other) in enumerate(pairs[: len(converted)], 1):
            converted[-axis] *= 1 if own == other else (1 * own).m_as(other)
    return converted


def to_world(viewer: Any, layer: Any, place: Any) -> np.ndarray:
    """Where the viewer shows a pixel. It has the layer's axes."""
    return _converted(layer.data_to_world(place), layer.units, viewer.layers.units)


def to_data(viewer: Any, layer: Any, world: Any) -> np.ndarray:
    """The pixel that the viewer shows there."""
    return np.asarray(layer.world_to_data(_converted(world, viewer.layers.units, layer.units)))


def to_layer(one: Any, other: Any, place: Any) -> np.ndarray:
    """The pixel of the other layer that lies on this one's."""
    return np.asarray(other.world_to_data(_converted(one.data_to_world(place), one.units, other.units)))


def lies_at(layer: Any, image: Any, corner: Sequence[int], shape: Sequence[int]) -> bool:
    """Whether a layer's pixels are on those of a part of an image."""
    ends = (np.zeros(layer.ndim), *np.diag(shape))
    return all(np.allclose(to_layer(layer, image, end), end + corner, rtol=0, atol=SAME_PLACE) for end in ends)


class Extent(NamedTuple):
    """The most that a part has, in pixels."""

    side_of_a_plane: int
    side_of_a_stack: int
    slices: int
    frames: int
    frames_of_volumes: int


# Choices that keep each quick on a CPU.
PREVIEW = Extent(side_of_a_plane=512, side_of_a_stack=192, slices=11, frames=11, frames_of_volumes=1)
TRIAL = Extent(side_of_a_plane=1024, side_of_a_stack=192, slices=16, frames=100, frames_of_volumes=8)
LEAST_SIDE = 32
CLOSE_UP = 96  # pixels around a place that is gone to


def position(viewer: Any, picture: Picture) -> dict[str, int]:
    """Where the sliders are in the picture. They may be beyond its ends."""
    sliders = np.round(to_data(viewer, picture.layers[0], viewer.dims.point)).astype(int)
    return dict(zip(picture.leading, sliders.tolist(), strict=False))


def in_view(viewer: Any, picture: Picture, most: Extent = PREVIEW) -> Region:
    """It has all channels."""
    layer = picture.layers[0]
    sliders = np.round(to_data(viewer, layer, viewer.dims.point)).astype(int)
    displayed = [axis - (viewer.dims.ndim - layer.ndim) for axis in viewer.dims.displayed]
    side = most.side_of_a_stack if {"Z", "T"} & set(picture.leading) else most.side_of_a_plane
    frames = most.frames_of_volumes if "Z" in picture.leading else most.frames
    longest = {"S": 1, "T": frames, "Z": most.slices, "Y": side, "X": side}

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


def cropped(image: n2v.Image, parts: Mapping[str, slice]) -> n2v.Image:
    """A part of an image, or of a mask that has only some of its axes. A lazy one stays lazy."""
    data: Any = image.data
    return replace(image, data=data[tuple(parts[axis] for axis in image.axes)])


def placed(picture: Picture, parts: Mapping[str, slice]) -> Any:
    """The ``translate`` that puts a crop where it lies in the layers."""
    layer = picture.layers[0]
    corner = [parts[axis].start for axis in picture.layer_axes[: layer.ndim]]
    return layer.affine.inverse(layer.data_to_world(corner))


def extent(layer: Any) -> np.ndarray:
    """Its height and width in the world."""
    return np.asarray(np.ptp(layer.extent.world[:, -2:], axis=0) + np.abs(layer.scale[-2:]))


def fit(viewer: Any, layer: Any) -> None:
    """Fill the canvas with one layer. Napari 0.9.0 can do so only for all."""
    camera = viewer.scene.camera
    camera.center = tuple(layer.extent.world.mean(axis=0)[-viewer.dims.ndisplay :])
    camera.zoom = min(viewer.canvas.viewbox_size(viewer.layers) / extent(layer))


def go_to(viewer: Any, picture: Picture, place: Mapping[str, int]) -> np.ndarray:
    """Move the sliders to a place, and the camera and the pointer if it has a row. Gives its world coordinates."""
    layer = picture.layers[0]
    dims = viewer.dims
    now = to_data(viewer, layer, dims.point)
    wanted = [place.get(axis, index) for axis, index in zip(picture.layer_axes, now, strict=False)]
    world = np.append(dims.point[: dims.ndim - layer.ndim], to_world(viewer, layer, wanted))
    dims.set_point(dims.not_displayed, world[list(dims.not_displayed)])
    if picture.rows not in place:
        return world
    viewer.cursor.position = tuple(world)
    camera = viewer.scene.camera
    centre = zip(dims.displayed, camera.center[-dims.ndisplay :], strict=True)
    camera.center = tuple(world[axis] if "X" in place or axis == dims.ndim - 2 else at for axis, at in centre)
    if "X" in place:
        step = np.linalg.norm(to_world(viewer, layer, [*wanted[:-1], wanted[-1] + 1]) - world[-layer.ndim :])
        side = min(CLOSE_UP, max(picture.whole[axis].stop for axis in (picture.rows, "X"))) * step
        camera.zoom = max(camera.zoom, min(viewer.canvas.viewbox_size(viewer.layers)) / side)
    return world
