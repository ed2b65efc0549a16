"""The prediction loop: read tiles, denoise them in batches, write them."""

from __future__ import annotations

import itertools
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from n2v.corrections.filling import filled, margins
from n2v.errors import CancelledError, DeviceError
from n2v.images.stack import Region, Stack
from n2v.images.writing import Writer
from n2v.model.model import Model
from n2v.prediction.layout import Layout, plan_layout
from n2v.prediction.predictor import Runner
from n2v.prediction.suitability import ConstantChannels
from n2v.prediction.tiles import Tile, Tiling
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
    began = time.monotonic()
    under_way: deque[list[_Block]] = deque()

    def batches() -> Iterator[np.ndarray]:
        needed = _needed_blocks(runner.model, stack, writer, layout.tiling, cancel)
        while group := list(itertools.islice(needed, layout.batch_size)):
            under_way.append([block for block, _ in group])
            tiles = [pixels for _, pixels in group]
            if runner.gpu:  # batches of one shape keep its memory flat
                tiles += [tiles[0]] * (layout.batch_size - len(tiles))
            yield np.stack(tiles)

    written = 0
    for results in runner.map(batches(), tta):
        blocks = under_way.popleft()
        for block, result in zip(blocks, results, strict=False):
            _write(writer, stack, block, result)
        written += len(blocks)
        if listener is not None:
            elapsed = time.monotonic() - began
            done = blocks[-1].number + 1
            event = Progress(
                stage="predict",
                fraction=done / total,
                device=runner.label,
                step=done,
                elapsed=elapsed,
                remaining=elapsed * (total - done) / written,
            )
            listener(event)


def _needed_blocks(
    model: Model, stack: Stack, writer: Writer, tiling: Tiling, cancel: Cancel | None
) -> Iterator[tuple[_Block, np.ndarray]]:
    """Each block that is still to be made, with what the network is to see of it."""
    constant = ConstantChannels(model, stack)
    for number in range(stack.samples * len(tiling)):
        if cancel is not None and cancel.is_set():
            raise CancelledError(f"{stack.image.name}: cancelled")
        sample, index = divmod(number, len(tiling))
        tile = tiling[index]
        pixels = read_filled(model, stack, sample, tile.read)
        constant.watch(pixels)
        if writer.needs(number, pixels):
            yield _Block(number, sample, tile), tile.pad(pixels)


def read_filled(model: Model, stack: Stack, sample: int, region: Region) -> np.ndarray:
    """A region without NaN. What is filled in does not depend on the region, as its surroundings are read for that."""
    pixels = stack.read(sample, region)
    if not np.isnan(pixels).any():
        return pixels
    reach = model.architecture.halo
    wider = tuple(
        slice(max(part.start - margin, 0), min(part.stop + margin, length))
        for part, margin, length in zip(region, margins(reach), stack.shape, strict=True)
    )
    if wider != region:
        pixels = stack.read(sample, wider)
    inside = (slice(part.start - wide.start, part.stop - wide.start) for part, wide in zip(region, wider, strict=True))
    return filled(pixels, reach, model.preprocessing.normalisation.means)[*inside]


def _write(writer: Writer, stack: Stack, block: _Block, result: np.ndarray) -> None:
    pixels = result[block.tile.crop]
    if not np.isfinite(pixels).all():
        raise DeviceError(f"{stack.image.name}: the network gave non-finite values. Are the pixel values extreme?")
    pixels = stack.result(block.sample, block.tile.write, pixels)
    writer.put(stack.key(block.sample, block.tile.write), stack.in_image_order(pixels), block.number)


def predict_array(
    runner: Runner, stack: Stack, *, memory: int | None = None, parts: Sequence[int] | None = None, tta: bool = False
) -> np.ndarray:
    """Denoise an image into a new float32 array."""
    result = np.empty(stack.image.shape, np.float32)
    writer = Writer(result.__setitem__, result.dtype)
    stream(runner, stack, writer, plan_layout(runner, stack, memory, parts), tta=tta)
    return result
