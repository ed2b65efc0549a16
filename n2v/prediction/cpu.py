"""A network on the CPU: onnxruntime runs its stages, and the cores share each plane in pieces."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnxruntime

from n2v.cores import allowed_cores
from n2v.errors import DeviceError
from n2v.imaging.movies.sums import Region
from n2v.model.graph import Graph, Op, Step, Weights
from n2v.model.onnx import steps_to_onnx
from n2v.prediction.passage import Parts, Passage, Spare, Tick
from n2v.prediction.stages import Source, Stage, stages_of
from n2v.quantities import round_up

FAST_CHANNELS = 4  # onnxruntime's fast convolution takes a multiple of this,
FEW_CHANNELS = 8  # or fewer than this
LARGE_FRAME = 2**16  # pixels. Smaller frames go through each stage together, and these one after the other
_FATAL_ONLY = 4  # its log level; errors are raised too


@functools.cache
def _prepare_onnxruntime() -> None:
    """Give all sessions one arena. Fresh memory for each piece is slow, and an arena for each stage is large."""
    onnxruntime.disable_telemetry_events()  # for a program that imported onnxruntime before n2v
    arena = onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    place = onnxruntime.OrtMemoryInfo("Cpu", arena, 0, onnxruntime.OrtMemType.DEFAULT)
    with suppress(RuntimeError):  # the program has made one already
        onnxruntime.create_and_register_allocator(place, onnxruntime.OrtArenaCfg({}))


def session_for(graph: bytes) -> onnxruntime.InferenceSession:
    """A session that computes in the thread that calls it."""
    _prepare_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.enable_mem_pattern = False  # it would remember a plan for every shape of a piece
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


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
        self._sessions = {stage: session_for(self._as_onnx(stage, weights)) for stage in self._stages}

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
        compute = functools.partial(_compute, self._sessions)
        return Passage(self.graph, self._stages, compute, spare, shape, wanted, allowed_cores())

    def _channels(self, source: Source) -> int:
        """A convolution gets its planes side by side, and zeros up to a count that is fast."""
        channels = self.graph.channels_of[source.tensor]
        if source.reader is None or source.reader.op is not Op.CONV:
            return channels
        channels *= math.prod(source.reader.size[:-2])
        return channels if channels < FEW_CHANNELS else round_up(channels, FAST_CHANNELS)

    def _as_onnx(self, stage: Stage, weights: Weights) -> bytes:
        inputs = {source.name: self._channels(source) for source in stage.sources}
        own = {name: weights[name] for step in stage.steps for name in step.weight_names.values()}
        for step in stage.steps:
            if name := step.weight_names.get("kernel"):
                kernel = np.concatenate(own[name], axis=-2) if self.graph.rank == 3 else own[name]
                spare = inputs.get(step.inputs[0], kernel.shape[2]) - kernel.shape[2]
                own[name] = np.pad(kernel, [(0, 0), (0, 0), (0, spare), (0, 0)])
        outputs = {name: self.graph.channels_of[name] for name in stage.outputs}
        return steps_to_onnx(stage.steps, own, inputs, outputs)


def _compute(
    sessions: dict[Stage, onnxruntime.InferenceSession], stage: Stage, parts: list[Parts], shapes: list[tuple[int, ...]]
) -> list[np.ndarray]:
    inputs = {
        slot.name: _joined(source.reader, own, (shape[0], slot.shape[1], *shape[2:]))
        for slot, source, own, shape in zip(sessions[stage].get_inputs(), stage.sources, parts, shapes, strict=True)
    }
    return list(sessions[stage].run(None, inputs))


def _planes(batch: np.ndarray, first: int = 0) -> dict[int, np.ndarray]:
    """Views of a batch of volumes, as a ``Passage`` takes them. Its first slice has the index ``first``."""
    return dict(enumerate(batch.transpose(1, 0, 4, 2, 3), first))


def _joined(reader: Step | None, parts: Parts, shape: tuple[int, ...]) -> np.ndarray:
    """What a step does along Z, which leaves it a plane to work on."""
    present = [part for part in parts if part is not None]
    if len(parts) == len(present) == 1 and present[0].shape == shape:
        return np.ascontiguousarray(present[0], np.float32)
    if reader and reader.op is Op.MAX:
        return functools.reduce(np.maximum, present)
    if reader and reader.op is Op.AVERAGE:
        return np.asarray(functools.reduce(np.add, present) / len(present), np.float32)
    joined = np.empty(shape, np.float32)
    channels = present[0].shape[1] if present else 0
    for index, part in enumerate(parts):
        joined[:, index * channels : (index + 1) * channels] = 0 if part is None else part
    joined[:, len(parts) * channels :] = 0
    return joined
