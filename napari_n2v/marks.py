"""From Shapes and Labels layers to the pixels of an image that they mark."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from matplotlib.path import Path as Polygon
from napari.layers import Shapes
from scipy import ndimage

import n2v
from napari_n2v.axes import pixels
from napari_n2v.from_layers import Picture
from napari_n2v.objects import Outline
from napari_n2v.to_layers import lazy
from napari_n2v.view import to_layer

LINES = ("line", "path")
ON_THE_EDGE = 1e-6  # pixels: a centre that lies on a shape's edge is inside it


def flags_of(marks: Any, picture: Picture) -> n2v.Image:
    """Where a layer marks anything. Labels on the image's own grid count plane by plane, all else in every plane."""
    image = picture.layers[0]
    shape = tuple(pixels(image).shape[: image.ndim])
    matrix, offset = _to_image(marks, image)
    if isinstance(marks, Shapes):
        inside = np.zeros(shape[-2:], bool)
        for outline in _drawn(marks, picture, None):
            inside[outline.pixels[picture.rows], outline.pixels["X"]] = True
    else:
        inside = np.asarray(pixels(marks)) != 0
        inside = inside.any(axis=-1) if getattr(marks, "rgb", False) else inside
        if inside.shape != shape[-inside.ndim :] or not (np.allclose(matrix, np.eye(2)) and np.allclose(offset, 0)):
            plane = inside.reshape(-1, *inside.shape[-2:]).any(axis=0)
            back = np.linalg.inv(matrix)
            inside = ndimage.affine_transform(plane, back, -back @ offset, shape[-2:], order=0, mode="grid-constant")
    if not inside.any():
        raise n2v.InputError(f"{marks.name}: nothing is marked on {picture.name}")
    return n2v.Image(inside, picture.grid_axes[-inside.ndim :], name=marks.name)


def mask_of(marks: Any, picture: Picture, *, is_inside: bool) -> n2v.Image:
    """Which pixels count as measured. What was painted in one frame of a movie holds for all."""
    flags = flags_of(marks, picture)
    inside, axes = np.asarray(flags), flags.axes
    if (
        "T" in axes[:-2]
        and np.count_nonzero(np.moveaxis(inside, axes.index("T"), 0).any(tuple(range(1, len(axes))))) == 1
    ):
        inside, axes = np.asarray(inside.any(axis=axes.index("T"))), axes.replace("T", "")
    rows: Any = {"bottom_up": picture.image().metadata.get("bottom_up")}
    return n2v.Image(inside if is_inside else ~inside, axes, name=marks.name, metadata=rows)


def _to_image(marks: Any, image: Any) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and the offset that take the last two coordinates of one layer to those of the other."""

    def moved(y: float, x: float) -> np.ndarray:
        return to_layer(marks, image, [0] * (marks.ndim - 2) + [y, x])[-2:]

    offset = moved(0, 0)
    return np.column_stack([moved(1, 0) - offset, moved(0, 1) - offset]), offset


# Shapes


def shapes_on(marks: Any, picture: Picture, numbers: Sequence[int] | None = None) -> list[Outline]:
    """Numbered from 1. A shape holds for all frames and channels, but only in the slice or image that it is in."""
    outlines = _drawn(marks, picture, numbers)
    if picture.rows != "T":
        return outlines
    # The frames of a line scan are its rows.
    lines = (own.only(np.unique(own.pixels["X"], return_index=True)[1]) for own in outlines)
    return [Outline(own.number, {axis: at for axis, at in own.pixels.items() if axis != "T"}) for own in lines]


def _drawn(marks: Any, picture: Picture, numbers: Sequence[int] | None) -> list[Outline]:
    image = picture.layers[0]
    matrix, offset = _to_image(marks, image)
    steps = picture.image().scale
    shapes = list(zip(marks.data, marks.shape_type, strict=True))
    outlines = []
    for number in range(1, len(shapes) + 1) if numbers is None else numbers:
        vertices, kind = shapes[number - 1]
        if not np.allclose(vertices[:, :-2], vertices[0, :-2]):
            raise n2v.InputError(
                f"Shape {number} of {marks.name} goes through several planes. Draw it in one, or paint labels"
            )
        corners = vertices[:, -2:] @ matrix.T + offset
        distances = None
        if kind in LINES:
            points, distances = _along(corners, np.array([steps.get(axis, 1) for axis in (picture.rows, "X")]))
        else:
            points = _inside(corners, kind, pixels(image).shape[image.ndim - 2 : image.ndim])
        place = to_layer(marks, image, vertices[0])
        own = zip(reversed(picture.leading), reversed(place[:-2]), range(marks.ndim - 2), strict=False)
        leading = {axis: np.full(len(points), round(index)) for axis, index, _ in own if axis in "SZ"}
        indices = leading | {picture.rows: points[:, 0], "X": points[:, 1]}
        outlines.append(Outline(number, indices, None if "T" in picture.leading else distances).within(picture.whole))
    return outlines


def _along(corners: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pixels that a path leads through, each once, and how far along it they are."""
    legs = [
        np.linspace(*ends, int(np.abs(ends[1] - ends[0]).max().round()) + 1) for ends in itertools.pairwise(corners)
    ]
    points = np.concatenate(legs)
    distances = np.append(0, np.cumsum(np.linalg.norm(np.diff(points, axis=0) * steps, axis=1)))
    nearest = np.floor(points + 0.5).astype(int)
    first_visits = np.sort(np.unique(nearest, axis=0, return_index=True)[1])
    return nearest[first_visits], distances[first_visits]


def _inside(corners: np.ndarray, kind: str, shape: Sequence[int]) -> np.ndarray:
    """The pixels whose centres lie in a shape. The corners of an ellipse are those of its box."""
    first = np.maximum(np.floor(corners.min(axis=0)), 0).astype(int)
    stop = np.minimum(np.ceil(corners.max(axis=0)) + 1, shape).astype(int)
    points = first + np.argwhere(np.ones(np.maximum(stop - first, 0), bool))
    if kind == "ellipse":
        radii = np.array([corners[1] - corners[0], corners[3] - corners[0]]) / 2
        in_radii = (points - corners.mean(axis=0)) @ np.linalg.pinv(radii)
        return np.asarray(points[np.linalg.norm(in_radii, axis=1) <= 1 + ON_THE_EDGE])
    # Which sign widens the outline depends on the direction in which it was drawn.
    within = [Polygon(corners).contains_points(points, radius=sign * ON_THE_EDGE) for sign in (-1, 1)]
    return np.asarray(points[within[0] | within[1]])


# Labels


def labels_on(marks: Any, picture: Picture) -> n2v.Image:
    """A Labels layer on the image's grid, without channels. Nothing is read."""
    image = picture.layers[0]
    count = marks.ndim
    if count > image.ndim:
        raise n2v.InputError(f"{marks.name} has more axes than {picture.name}")
    axes = picture.grid_axes[-count:]
    corner, *ends = (
        to_layer(image, marks, np.append(np.zeros(image.ndim - count), place))
        for place in (np.zeros(count), *np.eye(count))
    )
    matrix = np.subtract(ends, corner)
    if not np.allclose(matrix, np.diag(np.diag(matrix)), atol=ON_THE_EDGE):
        raise n2v.InputError(f"{marks.name} is turned against {picture.name}, so their pixels do not match")
    data = pixels(marks)
    for number, axis in enumerate(axes):
        places = corner[number] + matrix[number, number] * np.arange(picture.whole[axis].stop)
        nearest = np.floor(places + 0.5).astype(int)
        if not np.array_equal(nearest, np.arange(data.shape[number])):
            is_inside = (nearest >= 0) & (nearest < data.shape[number])
            taken = da.take(lazy(data, axes), np.where(is_inside, nearest, 0), axis=number)
            data = taken * is_inside.reshape(-1, *[1] * (count - 1 - number))
    if "C" in axes:
        data, axes = lazy(data, axes).max(axis=axes.index("C")), axes.replace("C", "")
    return n2v.Image(data, axes, name=marks.name)
