"""Denoising a batch of tiles: raw intensities in and out."""

from __future__ import annotations

import contextvars
import math
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

import numpy as np

from n2v.errors import DeviceFullError, warn
from n2v.imaging.symmetry import Symmetry, symmetries
from n2v.model.model import Model
from n2v.prediction.runtime import Runtime, open_runtime, suits_onnxruntime
from n2v.prediction.tiles import plan_tiles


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

    def for_job(self, device: str | None, pixels: int) -> Predictor:
        """The one to use next."""
        self.pixels += pixels
        key = (device, os.environ.get("N2V_DEVICE_PROFILE"), suits_onnxruntime(self.model, device, self.pixels))
        if key not in self._opened:
            self._opened[key] = Predictor(self.model, open_runtime(self.model, device, self.pixels))
        return self._opened[key]
