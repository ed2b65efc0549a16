"""A network on the CPU: onnxruntime runs its stages, and the cores share each plane in pieces."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from n2v.cores import allowed_cores
from n2v.errors import DeviceError
from n2v.imaging.movies.sums import Region
from n2v.model.graph import Graph, Weights
from n2v.prediction.passage import Passage, Spare, Tick
from n2v.prediction.sessions import StageSession
from n2v.prediction.stages import stages_of

LARGE_FRAME = 2**16  # pixels. Smaller frames go through each stage together, and these one after the other


class Slab(NamedTuple):
    """Where some slices of a tile lie, which goes through the network a few slices at a time."""

    given: slice
    completed: slice
    """Those whose results then follow."""
    depth: int
    """The tile's."""
    is_first: bool
    """Whether it begins the tile, or takes it up further on. No result before ``completed`` is then wanted."""


class OnnxRuntime:
    """``n2v.prediction.predictor.Runtime`` is the interface."""

    label = "the CPU"
    gpu = False

    def __init__(self, graph: Graph, weights: Weights) -> None:
        self.graph = graph
        self._stages = stages_of(graph)
        self._spare: Spare | None = None
        self.load(weights)

    def for_one_job(self) -> OnnxRuntime:
        """The same network for one thread, which keeps its memory from one batch to the next."""
        own = copy.copy(self)
        own._spare = {}
        return own

    def load(self, weights: Weights) -> None:
        """Take other weights for the same graph."""
        self._sessions = {stage: StageSession(self.graph, stage, weights) for stage in self._stages}

    def leave_device(self, problem: str) -> None:
        """There is nothing to fall back on."""
        raise DeviceError(f"prediction cannot run on the CPU: {problem}")

    def __call__(self, batch: np.ndarray, wanted: Region | None = None, tick: Tick | None = None) -> np.ndarray:
        """The output for normalised pixels. Only the ``wanted`` region of it is sure to be computed."""
        result = np.zeros((*batch.shape[:-1], self.graph.channels), np.float32)
        wanted = wanted or tuple(slice(0, side) for side in batch.shape[1:-1])
        noisy, denoised = batch, result
        if self.graph.rank == 2:
            axis = int(math.prod(batch.shape[1:-1]) < LARGE_FRAME)
            noisy, denoised = np.expand_dims(batch, axis), np.expand_dims(result, axis)
            wanted = (slice(0, noisy.shape[1]), *wanted)
        passage = self._passage(noisy.shape[:-1], wanted)
        passage.advance(_planes(noisy), _planes(denoised[:, wanted[0]], wanted[0].start), tick)
        return result

    def go_on(self, batch: np.ndarray, slab: Slab, wanted: Region, tick: Tick | None) -> np.ndarray:
        """The output for the slices that a slab completes. ``wanted`` is in the plane."""
        samples, _, *sides = batch.shape[:-1]
        first, stop = slab.completed.start, slab.completed.stop
        if slab.is_first:
            self._under_way = self._passage((samples, slab.depth, *sides), (slice(first, slab.depth), *wanted))
        result = np.zeros((samples, stop - first, *sides, self.graph.channels), np.float32)
        self._under_way.advance(_planes(batch, slab.given.start), _planes(result, first), tick)
        return result

    def _passage(self, shape: Sequence[int], wanted: Region) -> Passage:
        spare = {} if self._spare is None else self._spare
        return Passage(self.graph, self._sessions, spare, shape, wanted, allowed_cores())


def _planes(batch: np.ndarray, first: int = 0) -> dict[int, np.ndarray]:
    """Views of a batch of volumes, as a ``Passage`` takes them. Its first slice has the index ``first``."""
    return dict(enumerate(batch.transpose(1, 0, 4, 2, 3), first))
