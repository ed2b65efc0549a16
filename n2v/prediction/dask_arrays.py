"""Prediction as a lazy Dask array.

Single frames are corrected in chunks of whole panels, so that their flaws are those of the whole image, and denoised in
chunks that overlap. With time context the overlap would take gigabytes, so there each task reads the frames that it
needs from the input, as any other prediction does.
"""

from __future__ import annotations

import itertools
import math
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from n2v.errors import warn
from n2v.imaging.image import Image
from n2v.imaging.mask import Mask, is_masked_array
from n2v.imaging.movies.context import FARTHEST
from n2v.imaging.movies.sums import within
from n2v.imaging.stack import Region, Stack
from n2v.io.block_writer import Writer
from n2v.model.model import Model
from n2v.observing.corrected_stack import CorrectedStack, margins
from n2v.observing.flaws import PANEL_SIDE, Corrections
from n2v.observing.observation import Observation
from n2v.prediction.predictor import worker_predictor
from n2v.prediction.streaming import Piece, predict_array, read_filled, stream
from n2v.prediction.suitability import warn_if_unsuited
from n2v.prediction.tiles import Layout, padding, plan_layout, plan_tiles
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


CHUNK_VALUES = 2**26  # 256 MB
MOST_FRAMES = 2 * FARTHEST  # in a chunk, which then reads about twice its own


@dataclass(frozen=True)
class _Job:
    """What a worker needs to denoise any chunk."""

    model: Model
    image: Image
    mask: Mask | None
    picked: list[int]
    changed: list[int]
    layout: Layout
    tta: bool
    device: str | None

    def denoised(self, key: Region, *, is_middle: bool) -> np.ndarray:
        graph = self.model.graph
        observation = Observation(
            self.image, mask=self.mask, corrections=self.model.corrections, rank=graph.rank, picked=self.picked
        )
        stack = observation.stack_for(graph.context, changed=self.changed, offsets=self.model.offsets)
        stack.check_result_type(np.dtype(np.float32))
        if is_middle:
            warn_if_unsuited(self.model, observation, stack)
        chunk = np.empty([part.stop - part.start for part in key], np.float32)
        writer = Writer(lambda place, block: chunk.__setitem__(within(place, key), block), chunk.dtype)
        runner = worker_predictor(self.model, self.device)
        stream(runner, stack, writer, self.layout, tta=self.tta, pieces=[self._piece(stack, key)])
        for change in stack.tally.changes(with_numbers=False):  # Python shows equal warnings once
            warn(f"{self.image.name}: {change}")
        return chunk

    def _piece(self, stack: CorrectedStack, key: Region) -> Piece:
        parts = dict(zip(self.image.axes, key, strict=True))
        places = itertools.product(*(range(parts[axis].start, parts[axis].stop) for axis in stack.looped))
        samples = [int(np.ravel_multi_index(place, tuple(stack.looped.values()))) if place else 0 for place in places]
        corner = [parts[axis].start if axis in parts else 0 for axis in stack.spatial]
        return Piece(samples, self.layout.sheet_at(corner))


def _denoised(job: _Job, block_info: Any = None) -> np.ndarray:
    chunk = block_info[None]
    is_middle = tuple(chunk["chunk-location"]) == tuple(count // 2 for count in chunk["num-chunks"])
    return job.denoised(tuple(slice(*map(int, ends)) for ends in chunk["array-location"]), is_middle=is_middle)


def lazy_movie(model: Model, stack: CorrectedStack, *, memory: int | None, tta: bool, device: str | None) -> Array:
    """A chunk is a run of frames of one sheet. Nothing is computed here."""
    import dask
    import dask.array as da

    layout = plan_layout(model, stack, memory)
    sides = dict(zip(stack.spatial, layout.sheet_shape, strict=True)) | {"C": stack.sizes.get("C", 1)}
    sides["T"] = int(np.clip(CHUNK_VALUES // math.prod(sides.values()), 1, MOST_FRAMES))
    chunks = da.core.normalize_chunks([sides.get(axis, 1) for axis in stack.image.axes], stack.image.shape)
    job = _Job(model, stack.image, next(iter(stack.masks), None), stack.picked, stack.changed, layout, tta, device)
    name = f"n2v-{uuid.uuid4().hex}"  # a hash would have to read the input
    shared = dask.delayed(job, name=f"{name}-job", traverse=False)
    return da.map_blocks(_denoised, shared, chunks=chunks, meta=np.empty((0,) * len(chunks), np.float32), name=name)
