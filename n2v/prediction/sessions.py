"""One stage of a network in onnxruntime, with as few copies of its planes as can be."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnxruntime

from n2v.model.graph import Graph, Op, Step, Weights
from n2v.model.onnx import steps_to_onnx
from n2v.prediction.passage import FROM_LAST, TO_LAST, Parts
from n2v.prediction.stages import Source, Stage, held_by_pixel
from n2v.quantities import round_up

FAST_CHANNELS = 4  # onnxruntime's fast convolution takes a multiple of this,
FEW_CHANNELS = 8  # or fewer than this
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


class _Feed(NamedTuple):
    """An input of a session."""

    channels: int
    is_by_pixel: bool
    make: Callable[[Mapping[str, Parts]], np.ndarray]
    """Its values as (sample, channel, Y, X), from the parts of each source."""


class StageSession:
    """A ``Compute``."""

    def __init__(self, graph: Graph, stage: Stage, weights: Weights) -> None:
        flat = _FlatStage(graph, stage, weights)
        steps, self._feeds = flat.needed_for(stage.outputs)
        by_pixel = held_by_pixel(graph)
        self._outputs_by_pixel = [name in by_pixel for name in stage.outputs]
        inputs = {name: feed.channels for name, feed in self._feeds.items()}
        outputs = {name: graph.channels_of[name] for name in stage.outputs}
        channels_last = by_pixel | {name for name, feed in self._feeds.items() if feed.is_by_pixel}
        self._session = session_for(steps_to_onnx(steps, flat.weights, inputs, outputs, channels_last))
        self._slots = [slot.name for slot in self._session.get_inputs()]

    def __call__(self, parts: Mapping[str, Parts]) -> list[np.ndarray]:
        """The outputs for one piece."""
        inputs = {}
        for slot, feed in zip(self._slots, self._feeds.values(), strict=True):
            values = feed.make(parts)
            inputs[slot] = np.ascontiguousarray(values.transpose(TO_LAST) if feed.is_by_pixel else values, np.float32)
        results = zip(self._session.run(None, inputs), self._outputs_by_pixel, strict=True)
        return [result.transpose(FROM_LAST) if is_by_pixel else result for result, is_by_pixel in results]


class _FlatStage:
    """A stage's steps with 2D weights, and what NumPy prepares for them."""

    def __init__(self, graph: Graph, stage: Stage, weights: Weights) -> None:
        self._graph = graph
        self._feeds = {source.name: self._feed_of(source) for source in stage.sources}
        self._steps: dict[str, Step] = {}
        self.weights = {name: weights[name] for step in stage.steps for name in step.weight_names.values()}
        for step in stage.steps:
            if step.op is Op.CONV:
                self._add_convolution(step)
            elif feed := self._skip_added(step):
                self._feeds[step.name] = feed
            else:
                self._steps[step.name] = step

    def needed_for(self, outputs: tuple[str, ...]) -> tuple[list[Step], dict[str, _Feed]]:
        needed = set(outputs)
        for step in reversed(self._steps.values()):
            needed.update(step.inputs if step.name in needed else ())
        steps = [step for step in self._steps.values() if step.name in needed]
        return steps, {name: feed for name, feed in self._feeds.items() if name in needed}

    def _feed_of(self, source: Source) -> _Feed:
        """A convolution gets its planes side by side, and zeros up to a count that is fast."""
        channels = self._graph.channels_of[source.tensor]
        if source.reader and source.reader.op is Op.CONV:
            channels *= math.prod(source.reader.size[:-2])
            channels = channels if channels < FEW_CHANNELS else round_up(channels, FAST_CHANNELS)
        is_by_pixel = source.tensor in held_by_pixel(self._graph)
        return _Feed(channels, is_by_pixel, lambda parts: _joined(source.reader, parts[source.name], channels))

    def _add_convolution(self, step: Step) -> None:
        name = step.weight_names["kernel"]
        kernel = self.weights[name]
        feed = self._feeds.get(step.inputs[0])
        has_depth = self._graph.rank == 3
        if has_depth and len(kernel) > 1 and feed and feed.is_by_pixel:
            self._add_plane_by_plane(step)
            return
        kernel = np.concatenate(kernel, axis=-2) if has_depth else kernel
        spare = feed.channels - kernel.shape[2] if feed else 0
        self.weights[name] = np.pad(kernel, [(0, 0), (0, 0), (0, spare), (0, 0)])
        self._steps[step.name] = step

    def _add_plane_by_plane(self, step: Step) -> None:
        """The sum of a convolution for each plane, which can then be read where it lies."""
        source = step.inputs[0]
        kernels, bias = (self.weights[name] for name in step.weight_names.values())
        total = ""
        for index, kernel in enumerate(kernels):
            term = replace(step, name=f"{step.name} (term {index})", inputs=(f"{source} {index}",))
            self._feeds[term.inputs[0]] = _Feed(kernel.shape[2], True, functools.partial(_plane, source, index))
            self.weights |= zip(term.weight_names.values(), (kernel, 0 * bias if index else bias), strict=True)
            self._steps[term.name] = term
            if index:
                name = step.name if index == len(kernels) - 1 else f"{step.name} (sum {index})"
                term = self._steps[name] = Step(Op.ADD, name, (total, term.name), step.channels)
            total = term.name

    def _skip_added(self, step: Step) -> _Feed | None:
        """If the step adds a skip connection to the way up. NumPy does that in one pass, and onnxruntime in four."""
        up = self._steps.get(step.inputs[0])
        if step.op is not Op.ADD or up is None or up.op is not Op.UP:
            return None
        small, skip = self._feeds.get(up.inputs[0]), self._feeds.get(step.inputs[1])
        if not (small and skip and skip.is_by_pixel):
            return None
        return skip._replace(make=lambda parts: _grown_onto(small.make(parts), skip.make(parts), *up.size))


def _grown_onto(small: np.ndarray, large: np.ndarray, rows: int, columns: int) -> np.ndarray:
    wide = np.repeat(small.transpose(TO_LAST), columns, axis=2)
    large = large.transpose(TO_LAST)
    total = np.empty(large.shape, np.float32)
    for row in range(rows):
        np.add(wide, large[:, row::rows], out=total[:, row::rows])
    return total.transpose(FROM_LAST)


def _plane(source: str, index: int, parts: Mapping[str, Parts]) -> np.ndarray:
    part = parts[source].planes[index]
    return np.zeros(parts[source].shape, np.float32) if part is None else part


def _joined(reader: Step | None, parts: Parts, channels: int) -> np.ndarray:
    """What a step does along Z, which leaves it a plane to work on."""
    samples, each, *sides = parts.shape
    present = [part for part in parts.planes if part is not None]
    if len(parts.planes) == len(present) == 1 and each == channels:
        return present[0]
    if reader and reader.op is Op.MAX:
        return functools.reduce(np.maximum, present)
    if reader and reader.op is Op.AVERAGE:
        return np.asarray(functools.reduce(np.add, present) / len(present))
    joined = np.empty((samples, channels, *sides), np.float32)
    for index, part in enumerate(parts.planes):
        joined[:, index * each : (index + 1) * each] = 0 if part is None else part
    joined[:, len(parts.planes) * each :] = 0
    return joined
