"""Denoising batches of tiles, raw intensities in and out. This is the only way from prediction to TensorFlow."""

from __future__ import annotations

import math
import os
import sys
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, wait
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from n2v.cores import Threads
from n2v.errors import CancelledError, DeviceFullError, warn
from n2v.imaging.stack import Region
from n2v.imaging.symmetry import Symmetry, symmetries
from n2v.model.graph import Weights
from n2v.model.keeping import as_applied
from n2v.model.model import Model
from n2v.model.waves import has_waves
from n2v.network.environment import may_have_gpu
from n2v.prediction.cpu import OnnxRuntime, Slab
from n2v.prediction.passage import Tick
from n2v.prediction.tiles import plan_tiles

SMALL_JOB = 5e11  # multiplications: 24 megapixels of `auto`, which a laptop's CPU finishes before a GPU is ready
PATIENCE = 0.25  # seconds between reports on a batch that is under way


class Runtime(Protocol):
    """A network on a device."""

    @property
    def label(self) -> str:
        """The device, in words."""

    @property
    def gpu(self) -> bool:
        """Whether the device is a GPU."""

    def __call__(self, batch: np.ndarray, wanted: Region | None = None, tick: Tick | None = None) -> np.ndarray:
        """The output for normalised pixels, at least where it is ``wanted``. Too many raise ``DeviceFullError``."""

    def load(self, weights: Weights) -> None:
        """Take other weights for the same graph."""

    def leave_device(self, problem: str) -> None:
        """Go on with the CPU, or raise a ``DeviceError`` if this is the CPU."""


def may_use_gpu(model: Model, device: str | None, pixels: float) -> bool:
    """Whether TensorFlow must be asked. That takes seconds, and only a GPU makes up for them."""
    request = str(device or "auto").lower()
    if os.environ.get("N2V_DEVICE_PROFILE") or request not in ("auto", "cpu"):
        return True
    is_worth_asking = pixels * model.graph.multiplications > SMALL_JOB and may_have_gpu()
    return request == "auto" and (is_worth_asking or "n2v.network.device" in sys.modules)


def finds_gpu(model: Model, device: str | None, pixels: float) -> bool:
    """Whether a job of so many pixels goes to one."""
    if not may_use_gpu(model, device, pixels):
        return False
    from n2v.network.device import choose

    return choose(device).gpu


def open_runtime(model: Model, device: str | None, pixels: float = math.inf) -> Runtime:
    """A runtime for a job of so many pixels, on the device that ``device=`` names once it has passed the self-test."""
    if may_use_gpu(model, device, pixels):
        from n2v.network.device import choose
        from n2v.network.forward import TensorFlowRuntime
        from n2v.network.selftest import verified

        chosen = verified(choose(device), model.graph)
        if chosen.gpu or os.environ.get("N2V_DEVICE_PROFILE"):
            return TensorFlowRuntime(model.graph, model.weights, chosen)
    return OnnxRuntime(model.graph, model.weights)


class Batch(NamedTuple):
    """Tiles of one shape, in raw intensities."""

    pixels: np.ndarray
    wanted: Region
    """All that is kept of their results. The rest is overlap."""
    slab: Slab | None = None
    """If it holds only some slices of one tile."""


class Runner(Protocol):
    """Whatever denoises batches of tiles: a ``Predictor`` here, or a cluster of them."""

    model: Model

    @property
    def label(self) -> str:
        """What it runs on, in words."""

    @property
    def gpu(self) -> bool:
        """Whether batches should be sized for a GPU."""

    @property
    def takes_slabs(self) -> bool:
        """Whether a tile may come a few slices at a time."""

    def map(self, batches: Iterable[Batch], tta: bool, waiting: Tick) -> Generator[np.ndarray]:
        """The result for each batch, in order. While one takes long, ``waiting`` may hear how much of it is done."""


HALF_TURN = Symmetry(flips=(-3, -2))


def tta_symmetries(model: Model) -> list[Symmetry]:
    """The views to average over: those that keep the footprints, and that the network's pooling allows."""
    y_multiple, x_multiple = model.graph.multiple[-2:]
    views = symmetries(model.footprints, transpose=y_multiple == x_multiple)
    return [view for view in views if view in (Symmetry(), HALF_TURN) or not has_waves(model)]


class Predictor:
    """A model on a runtime, for batches whose sides are multiples of the pooling size."""

    def __init__(self, model: Model, runtime: Runtime) -> None:
        self.model = model
        self.runtime = runtime
        self._room = math.inf
        """The most pixels that the device has room for at once, as far as is known."""

    @classmethod
    def on(cls, device: str | None, model: Model) -> Predictor:
        """A predictor for jobs of any size, on the device that ``device=`` names."""
        return cls(model, open_runtime(model, device))

    @property
    def label(self) -> str:
        """What it runs on, in words."""
        return self.runtime.label

    @property
    def gpu(self) -> bool:
        """Whether that is a GPU."""
        return self.runtime.gpu

    @property
    def takes_slabs(self) -> bool:
        """A constant channel passes by the network, and would have to wait for the results of the others."""
        return isinstance(self.runtime, OnnxRuntime) and all(self.model.normalisation.stds)

    def load(self, model: Model) -> None:
        """Take another model of the same graph."""
        self.runtime.load(model.weights)
        self.model = model

    def map(self, batches: Iterable[Batch], tta: bool, waiting: Tick) -> Generator[np.ndarray]:
        """The result for each batch, in order. The network runs while the caller reads the next and writes the last."""
        watch = _Watch(waiting)
        own = Predictor(self.model, self.runtime.for_one_job()) if isinstance(self.runtime, OnnxRuntime) else self
        with Threads(1) as thread:
            try:
                running: Future[np.ndarray] | None = None
                for batch in batches:
                    results = [watch.result_of(running)] if running else []
                    running = thread.submit(own._denoised, batch, tta, watch.tick)
                    del batch  # tiles are large, so no name holds one longer than it must
                    if results:
                        yield results.pop()
                if running:
                    yield watch.result_of(running)
            finally:
                watch.is_over = True

    def _denoised(self, batch: Batch, tta: bool, tick: Tick) -> np.ndarray:
        if batch.slab is None:
            return self(batch.pixels, tta, batch.wanted, tick)
        assert isinstance(self.runtime, OnnxRuntime)
        network = partial(self.runtime.go_on, slab=batch.slab, wanted=batch.wanted[1:], tick=tick)
        return self.model.normalisation.around(network, batch.pixels, self.model.graph.context)

    def __call__(
        self, batch: np.ndarray, tta: bool = False, wanted: Region | None = None, tick: Tick | None = None
    ) -> np.ndarray:
        """Denoise one batch."""
        network: Callable[[np.ndarray], np.ndarray]
        network = partial(self._over_views, tick=tick) if tta else partial(self.network, wanted=wanted, tick=tick)
        return self.model.normalisation.around(network, batch, self.model.graph.context)

    def _over_views(self, x: np.ndarray, tick: Tick | None) -> np.ndarray:
        views = tta_symmetries(self.model)
        of_one = (lambda share: tick(share / len(views))) if tick else None
        total = sum(view.undo(self.network(view.apply(x), tick=of_one)) for view in views)
        return np.asarray(total / np.float32(len(views)))

    def network(self, x: np.ndarray, wanted: Region | None = None, tick: Tick | None = None) -> np.ndarray:
        """The network's output for normalised pixels, in pieces if the device has no room for all."""
        pixels = math.prod(x.shape[:-1])
        if pixels <= self._room:
            try:
                return self.runtime(x, wanted, tick)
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


class _Watch:
    """What the network's threads and their caller know of each other."""

    def __init__(self, waiting: Tick) -> None:
        self.is_over = False
        self._waiting = waiting
        self._share = 0.0

    def tick(self, share: float) -> None:
        self._share += share
        if self.is_over:
            raise CancelledError("nobody waits for this batch")

    def result_of(self, running: Future[np.ndarray]) -> np.ndarray:
        while wait([running], PATIENCE).not_done:
            self._waiting(self._share)
        self._share = 0.0
        return running.result()


class Predictors:
    """The predictors of one model. Many small jobs count as one large one, for which a GPU is worth waking."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.pixels = 0
        """Of all jobs so far."""
        self._opened: dict[tuple[object, ...], Predictor] = {}

    def for_job(self, device: str | None, pixels: int, *, smooth: bool, told: Model | None = None) -> Predictor:
        """The one to use next. ``told`` is the model as it has been told the job's noise."""
        self.pixels += pixels
        told = told or self.model
        # Weights for other noise are loaded into one network, which is then no other thread's to use.
        owner = None if told is self.model else threading.get_ident()
        model = as_applied(told, smooth=smooth)
        asks_for_gpu = may_use_gpu(self.model, device, self.pixels)
        key = (device, model.graph, os.environ.get("N2V_DEVICE_PROFILE"), asks_for_gpu, owner)
        if key not in self._opened:
            self._opened[key] = Predictor(model, open_runtime(model, device, self.pixels))
        elif owner:
            self._opened[key].load(model)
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
