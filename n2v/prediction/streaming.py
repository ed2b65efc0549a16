"""The prediction loop: read tiles, denoise them in batches, write them."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np

from n2v.blindspot.symmetry import Symmetry, symmetries
from n2v.errors import CancelledError, DeviceError, warn
from n2v.images.stack import Stack
from n2v.images.writing import Writer
from n2v.model.architecture import Architecture
from n2v.model.model import Model
from n2v.network.device import OUT_OF_MEMORY, Device, choose
from n2v.network.selftest import DEVICE_FAULT, describe, fall_back, verified
from n2v.network.unet import Network
from n2v.prediction.tiles import Axis, Tiling, plan_tiles
from n2v.progress import Cancel, Listener, Progress

DEFAULT_MEMORY = 5 * 10**8
CACHE_PIXELS = 2**17  # a CPU is fastest on planes that fit its cache


class Runner(Protocol):
    """Whatever denoises batches of tiles, in order: a ``Predictor`` here, or a cluster of them."""

    model: Model

    @property
    def label(self) -> str: ...

    @property
    def gpu(self) -> bool: ...

    def map(self, batches: Iterable[np.ndarray], tta: bool) -> Iterator[np.ndarray]: ...


def tta_symmetries(model: Model) -> list[Symmetry]:
    return symmetries(model.footprints, transpose=len(set(model.architecture.multiple[-2:])) == 1)


class Predictor:
    """Raw intensities in and out, for batches whose sides are multiples of the pooling size."""

    def __init__(self, model: Model, device: Device) -> None:
        self.model, self.device = model, device
        self.network = Network(model.architecture, model.weights, device)
        self.limit = math.inf
        """The most pixels that the device has room for at once, as far as is known."""

    @property
    def label(self) -> str:
        return self.device.label

    @property
    def gpu(self) -> bool:
        return self.device.gpu

    def load(self, model: Model) -> None:
        if model.weights is not self.model.weights:
            self.network.load(model.weights)
        self.model = model

    def map(self, batches: Iterable[np.ndarray], tta: bool) -> Iterator[np.ndarray]:
        return (self(batch, tta) for batch in batches)

    def __call__(self, batch: np.ndarray, tta: bool = False) -> np.ndarray:
        x = self.model.normalisation.apply(batch)
        views = tta_symmetries(self.model) if tta else [Symmetry()]
        total = self._forward(x)
        for view in views[1:]:
            total = total + view.undo(self._forward(view.apply(x)))
        return self.model.normalisation.undo(total / np.float32(len(views)) if tta else total, batch)

    def _forward(self, x: np.ndarray) -> np.ndarray:
        architecture, pixels = self.model.architecture, math.prod(x.shape[:-1])
        try:
            if pixels <= self.limit:
                return self.network(x)
        except DEVICE_FAULT as error:
            if not isinstance(error, OUT_OF_MEMORY):
                return self._retreat(x, error)
            if self.limit == math.inf:
                warn(f"{self.label} ran out of memory; going on with smaller tiles")
            self.limit = pixels // 2
        if len(x) > 1:
            return np.concatenate([self._forward(half) for half in np.array_split(x, 2)])
        tiling = plan_tiles(x.shape[1:-1], architecture.multiple, architecture.halo, int(self.limit))
        if len(tiling) == 1:
            return self._retreat(x, OUT_OF_MEMORY(None, None, ""))
        out = np.empty((*x.shape[:-1], architecture.channels), np.float32)
        for index in range(len(tiling)):
            tile = tiling[index]
            out[0][tile.write] = self._forward(x[0][tile.read][None])[0][tile.crop]
        return out

    def _retreat(self, x: np.ndarray, error: Exception) -> np.ndarray:
        if not self.gpu:
            raise DeviceError(f"prediction cannot run on the CPU: {describe(error)}") from error
        self.device, self.limit = fall_back(self.device, describe(error)), math.inf
        self.network = Network(self.model.architecture, self.model.weights, self.device)
        return self._forward(x)


def new_predictor(model: Model, device: str | None) -> Predictor:
    return Predictor(model, verified(choose(device), model.architecture))


def bytes_per_pixel(architecture: Architecture) -> int:
    """A generous estimate: a few tensors at full resolution are alive at once, and 3D stacks three slices."""
    widest = max(*(architecture.down or [architecture.middle])[0], *(architecture.up or [()])[0])
    copies = 16 if architecture.rank == 3 and not architecture.separable else 7
    networks = 1 if architecture.joint else architecture.channels
    return 4 * (copies * widest * min(networks, 4) + 8 * architecture.inputs)


def layout(runner: Runner, stack: Stack, memory: int | None, parts: Sequence[int] | None = None) -> tuple[Tiling, int]:
    """The tiles, and how many go in a batch. ``parts`` asks for at least so many tiles along each axis."""
    architecture = runner.model.architecture
    cost, pair = bytes_per_pixel(architecture), 1 if runner.gpu else 2  # a CPU never gets a batch of one
    room = (memory or DEFAULT_MEMORY * (4 if runner.gpu else 1)) // cost
    wanted = room // pair
    if architecture.rank == 2 and not runner.gpu:
        wanted = min(wanted, max(CACHE_PIXELS, 144 * math.prod(architecture.halo)))
    # A network that never pools in Z has seen no slice without a neighbour.
    least = (3, 1, 1) if architecture.rank == 3 and architecture.multiple[0] == 1 else (1, 1, 1)
    tiling = plan_tiles(stack.shape, architecture.multiple, architecture.halo, wanted, least)
    if parts is not None:
        cuts = zip(tiling.axes, parts, strict=True)
        tiling = Tiling(tuple(Axis(a.size, a.multiple, a.halo, max(a.count, n), a.least) for a, n in cuts))
    if len(tiling) * stack.samples < pair:
        tiling = tiling.finer() or tiling
    if memory and tiling.pixels * pair > room:
        needed = tiling.pixels * pair * cost / 1e6
        warn(f"this network's smallest tiles need about {needed:.0f} MB, which is more than asked")
    most = min(room, room if runner.gpu else 2 * CACHE_PIXELS) // tiling.pixels
    return tiling, int(np.clip(most, pair, max(pair, len(tiling) * stack.samples)))


def block_shape(stack: Stack, tiling: Tiling) -> list[int]:
    """The size of what one tile writes, along the image's own axes."""
    return [part.stop - part.start for part in stack.key(0, tiling[0].write)]


def stream(
    runner: Runner,
    stack: Stack,
    writer: Writer,
    tiling: Tiling,
    size: int,
    *,
    tta: bool = False,
    listener: Listener | None = None,
    cancel: Cancel | None = None,
) -> None:
    total, began = stack.samples * len(tiling), time.monotonic()

    def groups() -> Iterator[list[int]]:
        todo = (index for index in range(total) if index not in writer.done)
        return iter(lambda: list(itertools.islice(todo, size)), [])

    def batches() -> Iterator[np.ndarray]:
        for group in groups():
            if cancel is not None and cancel.is_set():
                raise CancelledError(f"{stack.image.name}: cancelled")
            tiles = [(index // len(tiling), tiling[index % len(tiling)]) for index in group]
            blocks = [tile.pad(stack.read(sample, tile.read)) for sample, tile in tiles]
            yield np.stack(
                blocks + blocks[:1] * (size - len(blocks)) * runner.gpu
            )  # one shape keeps a GPU's memory flat

    done = 0
    for group, results in zip(groups(), runner.map(batches(), tta), strict=True):
        for index, result in zip(group, results, strict=False):
            sample, tile = index // len(tiling), tiling[index % len(tiling)]
            block = result[tile.crop]
            if not np.isfinite(block).all():
                raise DeviceError(
                    f"{stack.image.name}: the network gave non-finite values. Are the pixel values extreme?"
                )
            if stack.image.alpha:
                block = np.concatenate([block, stack.stored(sample, tile.write)[..., -1:]], axis=-1, dtype=np.float32)
            writer.put(stack.key(sample, tile.write), stack.in_image_order(block), index)
        done += len(group)
        if listener is not None:
            elapsed, left = time.monotonic() - began, total - len(writer.done) - done
            step = total - left
            listener(
                Progress(
                    stage="predict",
                    fraction=step / total,
                    device=runner.label,
                    step=step,
                    elapsed=elapsed,
                    remaining=elapsed * left / done,
                )
            )


def predict_array(
    runner: Runner,
    stack: Stack,
    *,
    memory: int | None = None,
    parts: Sequence[int] | None = None,
    tta: bool = False,
    listener: Callable[[Progress], object] | None = None,
) -> np.ndarray:
    out = np.empty(stack.image.shape, np.float32)
    stream(
        runner,
        stack,
        Writer(out.__setitem__, out.dtype),
        *layout(runner, stack, memory, parts),
        tta=tta,
        listener=listener,
    )
    return out
