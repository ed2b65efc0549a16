"""Prediction as a lazy Dask array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from n2v.imaging.image import Image
from n2v.imaging.mask import is_masked_array
from n2v.imaging.stack import Stack
from n2v.model.model import Model
from n2v.observing.flaws.corrected_stack import CorrectedStack
from n2v.observing.flaws.filling import margins
from n2v.prediction.dask_corrections import CHUNK_PIXELS, WHOLE, lazy_corrections, without_pixels, without_short_end
from n2v.prediction.dask_movies import lazy_movie
from n2v.prediction.streaming import predict_array, read_filled
from n2v.prediction.tiles import padding, plan_tiles
from n2v.prediction.workers import worker_predictor
from n2v.quantities import round_up

if TYPE_CHECKING:
    from dask.array import Array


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

    def __call__(self, chunk: np.ndarray) -> np.ndarray:
        stack = Stack(replace(self.like, data=chunk), self.model.graph.rank, offsets=self.model.offsets)
        return predict_array(worker_predictor(self.model, self.device), stack, memory=self.memory, tta=self.tta)


@dataclass(frozen=True)
class _ChunkFiller:
    """Fills in the NaN."""

    model: Model
    like: Image

    def __call__(self, chunk: np.ndarray) -> np.ndarray:
        if not np.isnan(chunk).any():
            return chunk
        stack = CorrectedStack(replace(self.like, data=chunk), self.model.graph.rank, offsets=self.model.offsets)
        result = np.empty_like(chunk)
        for sample in range(stack.samples):
            pixels = read_filled(self.model, stack, sample, stack.whole)
            result[stack.key(sample, stack.whole)] = stack.in_image_order(pixels + stack.offsets)
        return result


def _as_float32(chunk: np.ndarray, like: Image) -> np.ndarray:
    """Raises if the result's type cannot hold such pixels."""
    if chunk.size:
        Stack(replace(like, data=chunk)).check_result_type(np.dtype(np.float32))
    return chunk.astype(np.float32)


def is_dask(data: object) -> bool:
    """Whether ``data`` is a Dask array, without importing Dask."""
    return hasattr(data, "dask") and hasattr(data, "map_overlap")


def lazy_prediction(model: Model, stack: CorrectedStack, *, memory: int | None, tta: bool, device: str | None) -> Array:
    """Nothing is computed here."""
    import dask.array as da

    result = (lazy_movie if stack.context else _lazy_frames)(model, stack, memory=memory, tta=tta, device=device)
    data = stack.image.data
    return da.ma.masked_array(result, da.ma.getmaskarray(data)) if is_masked_array(data) else result


def _lazy_frames(model: Model, stack: CorrectedStack, *, memory: int | None, tta: bool, device: str | None) -> Array:
    """Correct, fill in, denoise, and put back what must stay."""
    import dask.array as da

    image = stack.image
    corrected, unmeasured = lazy_corrections(model, stack)
    like = without_pixels(image, stack.channels)
    cuts = _cuts(model, stack)
    filled = _in_overlapping_chunks(_ChunkFiller(model, like), corrected, _with_margins(cuts, stack, model), "n2v-fill")
    denoised = _in_overlapping_chunks(_ChunkDenoiser(model, like, memory, tta, device), filled, cuts, "n2v")

    raw = da.ma.getdata(image.data).map_blocks(_as_float32, like, meta=np.empty((0,) * image.ndim, np.float32))
    if stack.channels < stack.sizes.get("C", 1) or stack.changed != stack.picked:
        axis = image.axes.index("C")
        channels = np.arange(stack.sizes["C"])
        places = np.searchsorted(stack.picked, channels).clip(max=stack.channels - 1)
        passes = np.isin(channels, stack.changed, invert=True).reshape(-1, *[1] * (image.ndim - 1 - axis))
        denoised = da.take(denoised, places, axis=axis)
        unmeasured = da.take(unmeasured, places, axis=axis) | passes
    return da.where(unmeasured.rechunk(denoised.chunks), raw.rechunk(denoised.chunks), denoised)


def _in_overlapping_chunks(function: Callable[..., np.ndarray], x: Array, cuts: Sequence[_Cut], name: str) -> Array:
    """Apply a function that keeps the shape, and looks no further than the overlap."""
    import dask.array as da

    overlaps = {axis: cut.overlap for axis, cut in enumerate(cuts)}
    overlapping = da.overlap.overlap(_cut(x, cuts), overlaps, boundary="none", allow_rechunk=False)
    done = da.map_blocks(function, overlapping, meta=np.empty((0,) * len(cuts), np.float32), token=name)
    starts = [cut.padding[0] for cut in cuts]
    inside = (slice(start, start + length) for start, length in zip(starts, x.shape, strict=True))
    return da.overlap.trim_internal(done, overlaps, boundary="none")[*inside]


def _cut(x: Array, cuts: Sequence[_Cut]) -> Array:
    import dask.array as da

    for axis, cut in enumerate(cuts):
        if any(cut.padding):
            x = da.take(x, np.pad(np.arange(x.shape[axis]), cut.padding, mode="reflect"), axis=axis)
    x = x.rechunk([cut.chunk for cut in cuts])
    return x.rechunk([without_short_end(chunks, cut.overlap) for chunks, cut in zip(x.chunks, cuts, strict=True)])


def _with_margins(cuts: Sequence[_Cut], stack: Stack, model: Model) -> list[_Cut]:
    """The cuts for filling in, which takes each frame by itself, and needs no padding."""
    needed = dict(zip(stack.spatial, margins(model.graph.halo), strict=True))
    return [
        _Cut(max(cut.chunk, needed[axis]), needed[axis]) if axis in needed and cut.overlap else _Cut(cut.chunk)
        for axis, cut in zip(stack.image.axes, cuts, strict=True)
    ]


def _cuts(model: Model, stack: Stack) -> list[_Cut]:
    """One for each of the image's axes."""
    graph = model.graph
    halo = list(map(round_up, graph.halo, graph.multiple))
    tiling = plan_tiles(stack.shape, graph.multiple, halo, CHUNK_PIXELS)
    cuts = {"C": _Cut(WHOLE)}
    for letter, axis in zip(stack.spatial, tiling.axes, strict=True):
        cut = _Cut(axis.core, axis.halo) if axis.count > 1 else _Cut(WHOLE)
        cuts[letter] = cut._replace(padding=padding(axis.size, axis.multiple))
    return [cuts.get(letter, _Cut()) for letter in stack.image.axes]
