"""The prediction loop: read tiles, denoise them in batches, write them."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from n2v.errors import CancelledError, DeviceError
from n2v.images.stack import Stack
from n2v.images.writing import Writer
from n2v.prediction.layout import Layout, plan_layout
from n2v.prediction.predictor import Runner
from n2v.prediction.tiles import Tile
from n2v.progress import Cancel, Listener, Progress


class _Block(NamedTuple):
    """One tile of one sample. A resumable writer knows it by its number."""

    number: int
    sample: int
    tile: Tile


def stream(
    runner: Runner,
    stack: Stack,
    writer: Writer,
    layout: Layout,
    *,
    tta: bool = False,
    listener: Listener | None = None,
    cancel: Cancel | None = None,
) -> None:
    """Denoise every block that ``writer`` does not have yet."""
    total = stack.samples * len(layout.tiling)
    had = len(writer.done)
    began = time.monotonic()

    def batches() -> Iterator[np.ndarray]:
        for group in _groups(layout, total, writer.done):
            if cancel is not None and cancel.is_set():
                raise CancelledError(f"{stack.image.name}: cancelled")
            tiles = [block.tile.pad(stack.read(block.sample, block.tile.read)) for block in group]
            if runner.gpu:  # batches of one shape keep its memory flat
                tiles += [tiles[0]] * (layout.batch_size - len(tiles))
            yield np.stack(tiles)

    written = 0
    for group, results in zip(_groups(layout, total, writer.done), runner.map(batches(), tta), strict=True):
        for block, result in zip(group, results, strict=False):
            _write(writer, stack, block, result)
        written += len(group)
        if listener is not None:
            elapsed = time.monotonic() - began
            done = had + written
            event = Progress(
                stage="predict",
                fraction=done / total,
                device=runner.label,
                step=done,
                elapsed=elapsed,
                remaining=elapsed * (total - done) / written,
            )
            listener(event)


def _groups(layout: Layout, total: int, done: set[int]) -> Iterator[list[_Block]]:
    tiling = layout.tiling
    todo = (
        _Block(number, number // len(tiling), tiling[number % len(tiling)])
        for number in range(total)
        if number not in done
    )
    while group := list(itertools.islice(todo, layout.batch_size)):
        yield group


def _write(writer: Writer, stack: Stack, block: _Block, result: np.ndarray) -> None:
    pixels = result[block.tile.crop]
    if not np.isfinite(pixels).all():
        raise DeviceError(f"{stack.image.name}: the network gave non-finite values. Are the pixel values extreme?")
    if stack.image.alpha:
        alpha = stack.stored(block.sample, block.tile.write)[..., -1:]
        pixels = np.concatenate([pixels, alpha], axis=-1, dtype=np.float32)
    writer.put(stack.key(block.sample, block.tile.write), stack.in_image_order(pixels), block.number)


def predict_array(
    runner: Runner, stack: Stack, *, memory: int | None = None, parts: Sequence[int] | None = None, tta: bool = False
) -> np.ndarray:
    """Denoise an image into a new float32 array."""
    result = np.empty(stack.image.shape, np.float32)
    writer = Writer(result.__setitem__, result.dtype)
    stream(runner, stack, writer, plan_layout(runner, stack, memory, parts), tta=tta)
    return result
