"""A Shapes or Labels layer as the region to learn from."""

from __future__ import annotations

from typing import Any

import numpy as np
from napari.layers import Shapes
from scipy import ndimage

import n2v
from napari_n2v.axes import pixels
from napari_n2v.from_layers import Picture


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
