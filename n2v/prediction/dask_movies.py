"""Prediction with time context as a lazy Dask array.

Chunks that overlapped by the whole context would take gigabytes. So each task reads the frames that it needs from
the input, one after the other, as any other prediction does.
"""

from __future__ import annotations

import itertools
import math
import uuid
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from n2v.errors import warn
from n2v.imaging.image import Image
from n2v.imaging.mask import Mask
from n2v.imaging.movies.context import FARTHEST
from n2v.imaging.movies.sums import within
from n2v.imaging.stack import Region
from n2v.io.block_writer import Writer
from n2v.model.model import Model
from n2v.observing.flaws.corrected_stack import CorrectedStack
from n2v.observing.observation import Observation
from n2v.prediction.layout import Layout, plan_layout
from n2v.prediction.streaming import Piece, stream
from n2v.prediction.suitability import warn_if_unsuited
from n2v.prediction.workers import worker_predictor

if TYPE_CHECKING:
    from dask.array import Array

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
