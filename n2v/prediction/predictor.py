"""Denoising batches of tiles, raw intensities in and out. This is the only way from prediction to TensorFlow."""

from __future__ import annotations

import contextvars
import math
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

import numpy as np
import onnxruntime

from n2v.errors import DeviceError, DeviceFullError, warn
from n2v.imaging.symmetry import Symmetry, symmetries
from n2v.model.graph import Graph, Weights
from n2v.model.keeping import as_applied
from n2v.model.model import Model
from n2v.model.onnx import INPUT_NAME, to_onnx
from n2v.prediction.tiles import plan_tiles

SMALL_JOB = 1.5e11  # multiplications: nine megapixels of `auto`, which take about as long as loading TensorFlow
SMALL_3D_JOB = 4e10  # onnxruntime is three times slower in 3D, where tiles also overlap more
SMALL_3D_JOB_ONCE_LOADED = 1e10  # only the network remains to be built


class Runtime(Protocol):
    """A network on a device."""

    @property
    def label(self) -> str:
        """The device, in words."""

    @property
    def gpu(self) -> bool:
        """Whether the device is a GPU."""

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        """The output for normalised pixels. Raises ``DeviceFullError`` if they are too many."""

    def load(self, weights: Weights) -> None:
        """Take other weights for the same graph."""

    def leave_device(self, problem: str) -> None:
        """Go on with the CPU, or raise a ``DeviceError`` if this is the CPU."""


def suits_onnxruntime(model: Model, device: str | None, pixels: float) -> bool:
    """Whether a job is done before TensorFlow would be ready, and nothing asks for TensorFlow or a GPU."""
    is_loaded = "n2v.network.device" in sys.modules
    most = SMALL_JOB
    if model.graph.rank == 3:
        most = SMALL_3D_JOB_ONCE_LOADED if is_loaded else SMALL_3D_JOB
    if pixels * model.graph.multiplications > most or os.environ.get("N2V_DEVICE_PROFILE"):
        return False
    request = str(device or "auto").lower()
    if request == "auto" and is_loaded:  # asking for a GPU then costs nothing
        from n2v.network.device import choose

        return not choose(request).gpu
    return request in ("auto", "cpu")


def open_runtime(model: Model, device: str | None, pixels: float = math.inf) -> Runtime:
    """A runtime for a job of so many pixels, on the device that ``device=`` names once it has passed the self-test."""
    if suits_onnxruntime(model, device, pixels):
        return OnnxRuntime(model.graph, model.weights)
    from n2v.network.device import choose
    from n2v.network.forward import TensorFlowRuntime
    from n2v.network.selftest import verified

    return TensorFlowRuntime(model.graph, model.weights, verified(choose(device), model.graph))


MOST_THREADS = 8  # a small job gains nothing from more
_FATAL_ONLY = 4  # its log level; errors are raised too


def session_for(graph: bytes) -> onnxruntime.InferenceSession:
    """A session on the CPU, within the threads that TensorFlow would be allowed."""
    onnxruntime.disable_telemetry_events()  # for a program that imported onnxruntime before n2v
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.enable_cpu_mem_arena = False  # it would keep the memory of the largest tile for good
    # Without a number, it pins its threads to cores that a cluster's job may not have.
    allowed = int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0)
    options.intra_op_num_threads = allowed or min(os.cpu_count() or 1, MOST_THREADS)
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class OnnxRuntime:
    """onnxruntime on the CPU, which is ready in a tenth of the time that TensorFlow takes to load."""

    label = "the CPU"
    gpu = False

    def __init__(self, graph: Graph, weights: Weights) -> None:
        self.graph = graph
        self.load(weights)

    def load(self, weights: Weights) -> None:
        """Take other weights for the same graph."""
        self.session = session_for(to_onnx(self.graph, weights))

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        """The output for normalised pixels. Volumes go one by one, as they take more memory than in TensorFlow."""
        parts = np.split(np.ascontiguousarray(batch, np.float32), len(batch) if self.graph.rank == 3 else 1)
        return np.concatenate([self.session.run(None, {INPUT_NAME: part})[0] for part in parts])

    def leave_device(self, problem: str) -> None:
        """There is nothing to fall back on."""
        raise DeviceError(f"prediction cannot run on the CPU: {problem}")


class Runner(Protocol):
    """Whatever denoises batches of tiles: a ``Predictor`` here, or a cluster of them."""

    model: Model

    @property
    def label(self) -> str:
        """What it runs on, in words."""

    @property
    def gpu(self) -> bool:
        """Whether batches should be sized for a GPU."""

    def map(self, batches: Iterable[np.ndarray], tta: bool) -> Iterator[np.ndarray]:
        """The result for each batch, in order."""


def tta_symmetries(model: Model) -> list[Symmetry]:
    """The views to average over: those that keep the footprints, and that the network's pooling allows."""
    y_multiple, x_multiple = model.graph.multiple[-2:]
    return symmetries(model.footprints, transpose=y_multiple == x_multiple)


class Predictor:
    """A model on a runtime, for batches whose sides are multiples of the pooling size."""

    def __init__(self, model: Model, runtime: Runtime) -> None:
        self.model = model
        self.runtime = runtime
        self._room = math.inf
        """The most pixels that the device has room for at once, as far as is known."""

    @classmethod
    def on(cls, device: str | None, model: Model) -> Predictor:
        """A predictor with TensorFlow, on the device that ``device=`` names."""
        return cls(model, open_runtime(model, device))

    @property
    def label(self) -> str:
        """What it runs on, in words."""
        return self.runtime.label

    @property
    def gpu(self) -> bool:
        """Whether that is a GPU."""
        return self.runtime.gpu

    def load(self, model: Model) -> None:
        """Take another model of the same graph."""
        self.runtime.load(model.weights)
        self.model = model

    def map(self, batches: Iterable[np.ndarray], tta: bool) -> Iterator[np.ndarray]:
        """The result for each batch, in order. The network runs while the caller reads the next and writes the last."""
        with ThreadPoolExecutor(1, "n2v-network") as thread:
            running = None
            for batch in batches:
                result = running.result() if running else None
                try:
                    running = thread.submit(contextvars.copy_context().run, self, batch, tta)
                except RuntimeError:  # the main thread has ended, and Python's pools with it
                    running = Future()
                    running.set_result(self(batch, tta))
                if result is not None:
                    yield result
            if running:
                yield running.result()

    def __call__(self, batch: np.ndarray, tta: bool = False) -> np.ndarray:
        """Denoise one batch."""
        network = self._averaged_over_views if tta else self.network
        return self.model.normalisation.around(network, batch, self.model.graph.context)

    def _averaged_over_views(self, x: np.ndarray) -> np.ndarray:
        views = tta_symmetries(self.model)
        total = sum(view.undo(self.network(view.apply(x))) for view in views)
        return np.asarray(total / np.float32(len(views)))

    def network(self, x: np.ndarray) -> np.ndarray:
        """The network's output for normalised pixels, in pieces if the device has no room for all."""
        pixels = math.prod(x.shape[:-1])
        if pixels <= self._room:
            try:
                return self.runtime(x)
            except DeviceFullError:
                if self._room == math.inf:
                    warn(f"{self.label} ran out of memory; going on with smaller tiles")
                self._room = pixels // 2
        if len(x) > 1:
            return np.concatenate([self.network(half) for half in np.array_split(x, 2)])
        return self._in_smaller_tiles(x[0])[None]

    def _in_smaller_tiles(self, x: np.ndarray) -> np.ndarray:
        graph = self.model.graph
        tiling = plan_tiles(x.shape[:-1], graph.multiple, graph.halo, int(self._room))
        if len(tiling) == 1:
            self.runtime.leave_device("it is out of memory")
            self._room = math.inf
        result = np.empty((*x.shape[:-1], graph.channels), np.float32)
        for tile in tiling:
            result[tile.write] = self.network(x[tile.read][None])[0][tile.crop]
        return result


class Predictors:
    """The predictors of one model. Many small jobs count as one large one, for which TensorFlow is worth loading."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.pixels = 0
        """Of all jobs so far."""
        self._opened: dict[tuple[object, ...], Predictor] = {}

    def for_job(self, device: str | None, pixels: int, *, smooth: bool, told: Model | None = None) -> Predictor:
        """The one to use next. ``told`` is the model as it has been told the job's noise."""
        self.pixels += pixels
        told = told or self.model
        uses_onnxruntime = suits_onnxruntime(self.model, device, self.pixels)
        # Weights for other noise are loaded into one network, which is then no other thread's to use.
        owner = None if told is self.model else threading.get_ident()
        key = (device, smooth, os.environ.get("N2V_DEVICE_PROFILE"), uses_onnxruntime, owner)
        if key not in self._opened:
            model = as_applied(told, smooth=smooth)
            self._opened[key] = Predictor(model, open_runtime(model, device, self.pixels))
        elif owner:
            self._opened[key].load(as_applied(told, smooth=smooth))
        return self._opened[key]


_loaded: dict[tuple[str, str | None], Predictor] = {}
_lock = threading.Lock()


def worker_predictor(model: Model, device: str | None) -> Predictor:
    """The network is built once in each process, and kept until another model comes."""
    key = (model.fingerprint, device)
    with _lock:
        if key not in _loaded:
            _loaded.clear()
            _loaded[key] = Predictor.on(device, model)
        return _loaded[key]
