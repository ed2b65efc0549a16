"""Prediction as a lazy Dask array."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from n2v.images.image import Image
from n2v.images.stack import Stack
from n2v.model.model import Model
from n2v.prediction.streaming import predict_array
from n2v.prediction.suitability import warn_if_unsuited
from n2v.prediction.tiles import padding, plan_tiles
from n2v.prediction.workers import worker_predictor
from n2v.quantities import round_up

if TYPE_CHECKING:
    from dask.array import Array

CHUNK_PIXELS = 2**22  # 16 MB a channel: large enough that overlap and Dask's own costs are small
OVERLAP_IN_REACHES = 2  # at a movie's end, context comes from twice as far on the other side
CHUNK_IN_OVERLAPS = 4  # along T
_WHOLE = -1  # Dask's chunk size for an axis that is not cut


class _Cut(NamedTuple):
    """How one axis is cut into chunks."""

    chunk: int = 1
    overlap: int = 0
    padding: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class _ChunkDenoiser:
    """What a worker needs to denoise one chunk."""

    model: Model
    like: Image
    """Has the image's axes and name, without its pixels."""
    memory: int | None
    tta: bool
    device: str | None

    def __call__(self, chunk: np.ndarray, block_info: Any = None) -> np.ndarray:
        architecture = self.model.architecture
        stack = Stack(replace(self.like, data=chunk), architecture.rank, architecture.context)
        middle = tuple(count // 2 for count in block_info[0]["num-chunks"])
        if tuple(block_info[0]["chunk-location"]) == middle:
            warn_if_unsuited(self.model, stack)
        return predict_array(worker_predictor(self.model, self.device), stack, memory=self.memory, tta=self.tta)


def is_dask(data: object) -> bool:
    """Whether ``data`` is a Dask array, without importing Dask."""
    return hasattr(data, "dask") and hasattr(data, "map_overlap")


def lazy_prediction(model: Model, stack: Stack, *, memory: int | None, tta: bool, device: str | None) -> Array:
    """A Dask array whose chunks overlap by the receptive field. Nothing is computed here."""
    import dask.array as da

    cuts = _cuts(model, stack)
    x: Array = stack.image.data
    for axis, cut in enumerate(cuts):
        if any(cut.padding):
            x = da.take(x, np.pad(np.arange(x.shape[axis]), cut.padding, mode="reflect"), axis=axis)
    x = x.rechunk([cut.chunk for cut in cuts])
    x = x.rechunk([_without_short_end(chunks, cut.overlap) for chunks, cut in zip(x.chunks, cuts, strict=True)])

    overlaps = {axis: cut.overlap for axis, cut in enumerate(cuts)}
    one_pixel = np.zeros([length if axis == "C" else 1 for axis, length in stack.sizes.items()])
    denoiser = _ChunkDenoiser(model, replace(stack.image, data=one_pixel), memory, tta, device)
    overlapping = da.overlap.overlap(x, depth=overlaps, boundary="none", allow_rechunk=False)
    denoised = overlapping.map_blocks(denoiser, meta=np.empty((0,) * x.ndim, np.float32), token="n2v")
    padded = da.overlap.trim_internal(denoised, overlaps, boundary="none")
    starts = [cut.padding[0] for cut in cuts]
    return padded[tuple(slice(start, start + length) for start, length in zip(starts, stack.image.shape, strict=True))]


def _cuts(model: Model, stack: Stack) -> list[_Cut]:
    """One for each of the image's axes."""
    architecture = model.architecture
    halo = list(map(round_up, architecture.halo, architecture.multiple))
    tiling = plan_tiles(stack.shape, architecture.multiple, halo, CHUNK_PIXELS)
    cuts = {"C": _Cut(_WHOLE)}
    for letter, axis in zip(stack.spatial, tiling.axes, strict=True):
        cut = _Cut(axis.core, axis.halo) if axis.count > 1 else _Cut(_WHOLE)
        cuts[letter] = cut._replace(padding=padding(axis.size, axis.multiple))
    if stack.context:
        overlap = OVERLAP_IN_REACHES * stack.context.reach
        chunk = CHUNK_IN_OVERLAPS * overlap
        cuts["T"] = _Cut(chunk, overlap) if stack.sizes["T"] > 2 * chunk else _Cut(_WHOLE)
    return [cuts.get(letter, _Cut()) for letter in stack.image.axes]


def _without_short_end(chunks: tuple[int, ...], overlap: int) -> tuple[int, ...]:
    """A last chunk that is shorter than the overlap joins the one before, which keeps all on the pooling grid."""
    if chunks[-1] >= overlap:
        return chunks
    return (*chunks[:-2], chunks[-2] + chunks[-1])
