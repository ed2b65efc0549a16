"""Prediction as a lazy Dask array.

Single frames are corrected in chunks of whole panels, so that their flaws are those of the whole image, and denoised in
chunks that overlap. With time context the overlap would take gigabytes, so there each task reads the frames that it
needs from the input, as any other prediction does.
"""

from __future__ import annotations

import copy
import itertools
import math
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from n2v.errors import warn
from n2v.imaging.image import Image
from n2v.imaging.mask import is_masked_array
from n2v.imaging.movies.context import FARTHEST
from n2v.imaging.movies.sums import within
from n2v.imaging.stack import Region, Stack
from n2v.io.block_writer import Writer
from n2v.model.keeping import as_applied
from n2v.model.model import Model
from n2v.model.waves import with_room_for_waves
from n2v.observing.corrected_stack import CorrectedStack, filling_margins
from n2v.observing.flaws import PANEL_SIDE
from n2v.observing.observation import Observation
from n2v.prediction.predictor import worker_predictor
from n2v.prediction.streaming import Piece, predict_array, read_filled, stream
from n2v.prediction.suitability import told_its_noise, warn_if_unsuited
from n2v.prediction.tiles import Layout, padding, plan_layout, plan_tiles
from n2v.quantities import round_up

if TYPE_CHECKING:
    from dask.array import Array
    from dask.delayed import Delayed


CHUNK_SIDE = 4 * PANEL_SIDE
CHUNK_PIXELS = CHUNK_SIDE**2  # 16 MB a channel: large enough that overlap and Dask's own costs are small
WHOLE = -1  # Dask's chunk size for an axis that is not cut
MOVIE_CHUNK_VALUES = 2**26  # 256 MB
MOST_FRAMES = 2 * FARTHEST  # in a chunk, which then reads about twice its own


def is_dask(data: object) -> bool:
    """Whether ``data`` is a Dask array, without importing Dask."""
    return hasattr(data, "dask") and hasattr(data, "map_overlap")


def lazy_prediction(
    model: Model, stack: CorrectedStack, *, memory: int | None, smooth: bool, tta: bool, device: str | None
) -> Array:
    """Nothing is computed here."""
    import dask
    import dask.array as da

    image = stack.image
    one_pixel = np.zeros([stack.channels if axis == "C" else 1 for axis in image.axes])
    widest = as_applied(with_room_for_waves(model), smooth=smooth)
    worker = _Worker(widest, Image(one_pixel, image.axes, name=image.name), memory, tta, device)
    mask = next(iter(stack.masks), None)
    observation = Observation(image, mask=mask, corrections=stack.corrections, rank=stack.rank, picked=stack.picked)
    name = f"n2v-{uuid.uuid4().hex}"  # a hash would have to read the input
    untold = dask.delayed(_Whole(worker, observation, model, smooth), name=f"{name}-image", traverse=False)
    told = dask.delayed(_Whole.told)(untold, dask_key_name=f"{name}-noise")
    result = _lazy_movie(worker, stack, told, name) if stack.context else _lazy_frames(worker, stack, told)
    return da.ma.masked_array(result, da.ma.getmaskarray(image.data)) if is_masked_array(image.data) else result


@dataclass(frozen=True)
class _Worker:
    """What can be done to one chunk of single frames, which has only the channels that the network reads."""

    model: Model
    like: Image
    """Has the image's axes and name without its pixels, so that it is cheap to send."""
    memory: int | None
    tta: bool
    device: str | None

    def corrected(self, chunk: np.ndarray, block_info: Any = None) -> np.ndarray:
        observation = Observation(replace(self.like, data=chunk), rank=2, corrections=self.model.corrections)
        stack = observation.stack_for(offsets=self.model.offsets)
        result = _gathered(stack, lambda *place: stack.read(*place) + stack.offsets, np.float32)
        self.report(observation, stack, block_info[0])
        return result

    def unmeasured(self, chunk: np.ndarray) -> np.ndarray:
        """Padding and peaks. Stripes are searched last, so they have no part in those."""
        corrections = replace(self.model.corrections, stripes=False)
        stack = CorrectedStack(replace(self.like, data=chunk), 2, corrections=corrections, offsets=self.model.offsets)
        return _gathered(stack, stack.unmeasured, bool)

    def filled(self, chunk: np.ndarray) -> np.ndarray:
        if not np.isnan(chunk).any():
            return chunk
        stack = CorrectedStack(replace(self.like, data=chunk), self.model.graph.rank, offsets=self.model.offsets)
        return _gathered(stack, lambda *place: read_filled(self.model, stack, *place) + stack.offsets, np.float32)

    def denoised(self, chunk: np.ndarray) -> np.ndarray:
        stack = Stack(replace(self.like, data=chunk), self.model.graph.rank, offsets=self.model.offsets)
        return predict_array(worker_predictor(self.model, self.device), stack, memory=self.memory, tta=self.tta)

    def as_float32(self, chunk: np.ndarray) -> np.ndarray:
        """Raises if the result's type cannot hold such pixels."""
        if chunk.size:
            Stack(replace(self.like, data=chunk)).check_result_type(np.dtype(np.float32))
        return chunk.astype(np.float32)

    def report(self, observation: Observation, stack: CorrectedStack, chunk_info: Any) -> None:
        """Warn of what was corrected, and in the middle chunk of an image that does not suit the model."""
        if tuple(chunk_info["chunk-location"]) == tuple(count // 2 for count in chunk_info["num-chunks"]):
            warn_if_unsuited(self.model, observation, stack)
        for change in stack.tally.changes(with_numbers=False):  # Python shows equal warnings once
            warn(change.about(self.like.name))


@dataclass(frozen=True, eq=False)
class _Whole:
    """A worker with the whole image, whose noise one task measures for all chunks."""

    worker: _Worker
    observation: Observation
    model: Model
    """As it is stored. Its last steps depend on the image."""
    smooth: bool

    def told(self) -> _Whole:
        observation = copy.copy(self.observation)
        model = as_applied(told_its_noise(self.model, observation, observation.stack), smooth=self.smooth)
        return replace(self, worker=replace(self.worker, model=model))


def _filled(chunk: np.ndarray, whole: _Whole) -> np.ndarray:
    return whole.worker.filled(chunk)


def _denoised(chunk: np.ndarray, whole: _Whole) -> np.ndarray:
    return whole.worker.denoised(chunk)


def _gathered(stack: Stack, read: Callable[[int, Region], np.ndarray], dtype: type) -> np.ndarray:
    """What ``read`` gives for each whole sample, in the image's shape."""
    result: np.ndarray = np.empty(stack.image.shape, dtype)
    for sample in range(stack.samples):
        result[stack.key(sample, stack.whole)] = stack.in_image_order(read(sample, stack.whole))
    return result


def _meta(ndim: int, dtype: type = np.float32) -> np.ndarray:
    return np.empty((0,) * ndim, dtype)


def _lazy_frames(worker: _Worker, stack: CorrectedStack, told: Delayed) -> Array:
    """Correct, fill in, denoise, and put back what must stay."""
    import dask.array as da

    image = stack.image
    panels = _in_whole_panels(stack)
    corrected = panels.map_blocks(worker.corrected, meta=_meta(image.ndim), token="n2v-correct")
    unmeasured = panels.map_blocks(worker.unmeasured, meta=_meta(image.ndim, bool), token="n2v-unmeasured")
    cuts = _cuts(worker.model, stack)
    filled = _in_overlapping_chunks(_filled, corrected, _with_margins(cuts, stack, worker.model), "n2v-fill", told)
    denoised = _in_overlapping_chunks(_denoised, filled, cuts, "n2v", told)

    raw = da.ma.getdata(image.data).map_blocks(worker.as_float32, meta=_meta(image.ndim))
    if stack.channels < stack.sizes.get("C", 1) or stack.changed != stack.picked:
        axis = image.axes.index("C")
        channels = np.arange(stack.sizes["C"])
        places = np.searchsorted(stack.picked, channels).clip(max=stack.channels - 1)
        passes = np.isin(channels, stack.changed, invert=True).reshape(-1, *[1] * (image.ndim - 1 - axis))
        denoised = da.take(denoised, places, axis=axis)
        unmeasured = da.take(unmeasured, places, axis=axis) | passes
    return da.where(unmeasured.rechunk(denoised.chunks), raw.rechunk(denoised.chunks), denoised)


def _in_whole_panels(stack: CorrectedStack) -> Array:
    """The channels that the network reads, with NaN for what the masks hide."""
    import dask.array as da

    image = stack.image
    x = da.ma.getdata(image.data)
    for mask in stack.masks:
        x = da.where(mask.arranged(da.asarray(mask.source.data), image.axes), x, np.float32(np.nan))
    if "C" in image.axes:
        x = da.take(x, stack.picked, axis=image.axes.index("C"))

    plane = math.prod(min(side, CHUNK_SIDE) for side in stack.shape[-2:])
    sides = {"C": WHOLE, "Z": CHUNK_PIXELS // plane, **dict.fromkeys(stack.spatial[-2:], CHUNK_SIDE)}
    x = x.rechunk([sides.get(axis, 1) for axis in image.axes])
    shortest = [PANEL_SIDE if axis in stack.spatial[-2:] else 0 for axis in image.axes]
    return x.rechunk(list(map(_without_short_end, x.chunks, shortest)))


def _without_short_end(chunks: tuple[int, ...], shortest: int) -> tuple[int, ...]:
    """A last chunk that is too short joins the one before, which keeps all others where they are."""
    if len(chunks) == 1 or chunks[-1] >= shortest:
        return chunks
    return (*chunks[:-2], chunks[-2] + chunks[-1])


class _Cut(NamedTuple):
    """How one axis is cut into chunks."""

    chunk: int = 1
    overlap: int = 0
    padding: tuple[int, int] = (0, 0)


def _in_overlapping_chunks(
    function: Callable[..., np.ndarray], x: Array, cuts: Sequence[_Cut], name: str, *shared: Delayed
) -> Array:
    """Apply a function that keeps the shape, and looks no further than the overlap."""
    import dask.array as da

    overlaps = {axis: cut.overlap for axis, cut in enumerate(cuts)}
    overlapping = da.overlap.overlap(_cut(x, cuts), overlaps, boundary="none", allow_rechunk=False)
    done = da.map_blocks(function, overlapping, *shared, meta=_meta(len(cuts)), token=name)
    starts = [cut.padding[0] for cut in cuts]
    inside = (slice(start, start + length) for start, length in zip(starts, x.shape, strict=True))
    return da.overlap.trim_internal(done, overlaps, boundary="none")[*inside]


def _cut(x: Array, cuts: Sequence[_Cut]) -> Array:
    import dask.array as da

    for axis, cut in enumerate(cuts):
        if any(cut.padding):
            x = da.take(x, np.pad(np.arange(x.shape[axis]), cut.padding, mode="reflect"), axis=axis)
    x = x.rechunk([cut.chunk for cut in cuts])
    return x.rechunk([_without_short_end(chunks, cut.overlap) for chunks, cut in zip(x.chunks, cuts, strict=True)])


def _with_margins(cuts: Sequence[_Cut], stack: Stack, model: Model) -> list[_Cut]:
    """The cuts for filling in, which takes each frame by itself, and needs no padding."""
    needed = dict(zip(stack.spatial, filling_margins(model.graph.halo), strict=True))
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


def _lazy_movie(worker: _Worker, stack: CorrectedStack, told: Delayed, name: str) -> Array:
    """A chunk is a run of frames of one sheet."""
    import dask.array as da

    layout = plan_layout(worker.model, stack, worker.memory)
    sides = dict(zip(stack.spatial, layout.sheet_shape, strict=True)) | {"C": stack.sizes.get("C", 1)}
    sides["T"] = int(np.clip(MOVIE_CHUNK_VALUES // math.prod(sides.values()), 1, MOST_FRAMES))
    chunks = da.core.normalize_chunks([sides.get(axis, 1) for axis in stack.image.axes], stack.image.shape)
    denoise = partial(_movie_chunk, changed=stack.changed, layout=layout)
    return da.map_blocks(denoise, told, chunks=chunks, meta=_meta(len(chunks)), name=name)


def _movie_chunk(whole: _Whole, *, changed: list[int], layout: Layout, block_info: Any = None) -> np.ndarray:
    worker = whole.worker
    observation = copy.copy(whole.observation)  # with a stack of its own, as chunks run in several threads
    stack = observation.stack_for(worker.model.graph.context, changed=changed, offsets=worker.model.offsets)
    stack.check_result_type(np.dtype(np.float32))

    key = tuple(slice(*map(int, ends)) for ends in block_info[None]["array-location"])
    parts = dict(zip(stack.image.axes, key, strict=True))
    places = itertools.product(*(range(parts[axis].start, parts[axis].stop) for axis in stack.looped))
    samples = [stack.sample_at(dict(zip(stack.looped, place, strict=True))) for place in places]
    piece = Piece(samples, layout.sheet_at([parts[axis].start if axis in parts else 0 for axis in stack.spatial]))

    chunk = np.empty([part.stop - part.start for part in key], np.float32)
    writer = Writer(lambda place, block: chunk.__setitem__(within(place, key), block), chunk.dtype)
    stream(worker_predictor(worker.model, worker.device), stack, writer, layout, tta=worker.tta, pieces=[piece])
    worker.report(observation, stack, block_info[None])
    return chunk
