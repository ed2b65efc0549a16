"""Prediction with the options of n2v 0.3.x: counts of tiles, csbdeep's resizers, and its way of turning images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from csbdeep.data import NoResizer, PadAndCropResizer

from n2v.config import is_integer
from n2v.errors import InputError
from n2v.imaging.image import Image
from n2v.imaging.stack import Stack
from n2v.imaging.symmetry import Symmetry
from n2v.prediction.predictor import Predictor, tta_symmetries
from n2v.prediction.streaming import predict_array
from n2v.prediction.suitability import plain_stack

DEFAULT_RESIZER = PadAndCropResizer()
"""It pads as the prediction loop does, so it is never called."""


def tile_counts(stack: Stack, n_tiles: int | Sequence[int] | None) -> list[int]:
    """For each spatial axis, the least number of tiles. A single number is for the longest."""
    axes = stack.image.axes
    counts: list[Any] = [1] * len(axes)
    if np.isscalar(n_tiles):
        longest = max(stack.spatial, key=lambda axis: stack.sizes.get(axis, 1))
        counts[axes.index(longest)] = n_tiles
    elif n_tiles is not None:
        counts = list(np.array(n_tiles, object))
    if len(counts) != len(axes) or not all(is_integer(count, 1) for count in counts):
        raise InputError(
            f"n_tiles must be {len(axes)} whole numbers of at least 1, one for each of {axes}; got {n_tiles}"
        )
    by_axis = dict(zip(axes, counts, strict=True))
    return [by_axis.get(axis, 1) for axis in stack.spatial]


def predict_views(predictor: Predictor, stack: Stack, resizer: Any, tiles: Sequence[int], *, tta: bool) -> np.ndarray:
    """Each view is padded after it is turned, as in 0.3.x. ``Denoiser`` pads first, which differs for odd sizes."""
    model = predictor.model
    image = stack.image
    # Symmetries act on arrays that end in all the spatial axes and the channels.
    axes = "".join(stack.looped) + stack.spatial + "C"
    order = [image.axes.index(axis) for axis in axes if axis in image.axes]
    x = np.asarray(image).transpose(order).reshape([image.sizes.get(axis, 1) for axis in axes])
    multiples = [1] * len(stack.looped) + [*model.graph.multiple, 1]

    def denoised(pixels: np.ndarray) -> np.ndarray:
        return predict_array(predictor, plain_stack(model, Image(pixels, axes, alpha=image.alpha)), parts=tiles)

    def resized_and_denoised(pixels: np.ndarray) -> np.ndarray:
        if resizer is DEFAULT_RESIZER:
            return denoised(pixels)
        own = resizer or NoResizer()
        return own.after(denoised(own.before(pixels, axes, multiples)), axes)

    views = tta_symmetries(model) if tta else [Symmetry()]
    total = np.zeros(x.shape, np.float32)
    for view in views:
        total += view.undo(resized_and_denoised(view.apply(x)))
    mean = total / len(views)
    return mean.reshape([image.shape[axis] for axis in order]).transpose(np.argsort(order))
