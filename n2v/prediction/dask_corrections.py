"""Masks and corrections for a Dask array, in chunks of whole panels, so that they are those of the whole image."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from n2v.errors import warn
from n2v.imaging.image import Image
from n2v.model.model import Model
from n2v.observing.flaws.corrected_stack import CorrectedStack
from n2v.observing.flaws.flaws import Corrections
from n2v.observing.flaws.panels import PANEL_SIDE
from n2v.observing.observation import Observation
from n2v.prediction.suitability import warn_if_unsuited

if TYPE_CHECKING:
    from dask.array import Array

CHUNK_SIDE = 4 * PANEL_SIDE
CHUNK_PIXELS = CHUNK_SIDE**2  # 16 MB a channel: large enough that overlap and Dask's own costs are small
WHOLE = -1  # Dask's chunk size for an axis that is not cut


@dataclass(frozen=True)
class _ChunkCorrector:
    """What a worker needs to correct one chunk, which has only the channels that the network reads."""

    model: Model
    like: Image

    def corrected(self, chunk: np.ndarray, block_info: Any = None) -> np.ndarray:
        observation = Observation(replace(self.like, data=chunk), rank=2, corrections=self.model.corrections)
        stack = observation.stack_for(offsets=self.model.offsets)
        result = np.empty(chunk.shape, np.float32)
        for sample in range(stack.samples):
            result[stack.key(sample, stack.whole)] = stack.in_image_order(
                stack.read(sample, stack.whole) + stack.offsets
            )
        middle = tuple(count // 2 for count in block_info[0]["num-chunks"])
        if tuple(block_info[0]["chunk-location"]) == middle:
            warn_if_unsuited(self.model, observation, stack)
        for change in stack.tally.changes(with_numbers=False):  # Python shows equal warnings once
            warn(f"{self.like.name}: {change}")
        return result

    def unmeasured(self, chunk: np.ndarray) -> np.ndarray:
        padding = Corrections(padding=self.model.corrections.padding)
        stack = CorrectedStack(replace(self.like, data=chunk), rank=2, corrections=padding)
        result = np.empty(chunk.shape, bool)
        for sample in range(stack.samples):
            result[stack.key(sample, stack.whole)] = stack.in_image_order(stack.unmeasured(sample, stack.whole))
        return result


def lazy_corrections(model: Model, stack: CorrectedStack) -> tuple[Array, Array]:
    """What ``stack.read`` and ``stack.unmeasured`` give, for the whole image, with its axes and offsets."""
    import dask.array as da

    image = stack.image
    x = da.ma.getdata(image.data)
    for mask in stack.masks:
        x = da.where(mask.arranged(da.asarray(mask.source.data), image.axes), x, np.float32(np.nan))
    if "C" in image.axes:
        x = da.take(x, stack.picked, axis=image.axes.index("C"))

    plane = math.prod(min(side, CHUNK_SIDE) for side in stack.shape[-2:])
    sides = {"C": WHOLE, "Z": CHUNK_PIXELS // plane, "Y": CHUNK_SIDE, "X": CHUNK_SIDE}
    x = x.rechunk([sides.get(axis, 1) for axis in image.axes])
    shortest = [PANEL_SIDE if axis in "YX" else 0 for axis in image.axes]
    x = x.rechunk(list(map(without_short_end, x.chunks, shortest)))

    corrector = _ChunkCorrector(model, without_pixels(image, stack.channels))
    no_pixels = (0,) * x.ndim
    return (
        x.map_blocks(corrector.corrected, meta=np.empty(no_pixels, np.float32), token="n2v-correct"),
        x.map_blocks(corrector.unmeasured, meta=np.empty(no_pixels, bool), token="n2v-unmeasured"),
    )


def without_pixels(image: Image, channels: int) -> Image:
    """An image with the axes and the name of this one, which is cheap to send to a worker."""
    one_pixel = np.zeros([channels if axis == "C" else 1 for axis in image.axes])
    return Image(one_pixel, image.axes, name=image.name)


def without_short_end(chunks: tuple[int, ...], shortest: int) -> tuple[int, ...]:
    """A last chunk that is too short joins the one before, which keeps all others where they are."""
    if len(chunks) == 1 or chunks[-1] >= shortest:
        return chunks
    return (*chunks[:-2], chunks[-2] + chunks[-1])
