"""The prediction loop: read tiles, denoise them in batches, write them."""

from __future__ import annotations

import functools
import itertools
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from n2v.errors import CancelledError, DeviceError
from n2v.imaging.image import Image
from n2v.imaging.movies.sums import hull
from n2v.imaging.stack import Region, Stack
from n2v.io.block_writer import Writer
from n2v.model.model import Model
from n2v.observing.corrected_stack import CorrectedStack, filled_region
from n2v.prediction.cpu import Slab
from n2v.prediction.predictor import Batch, Runner
from n2v.prediction.suitability import ConstantChannels
from n2v.prediction.tiles import Layout, Tile, plan_layout
from n2v.progress import Cancel, Forecast, Listener, Progress

_NEARLY_DONE = 0.999  # a batch counts as done only once it is written


class Piece(NamedTuple):
    """Tiles, by their index, of samples that follow each other. With time context, those are frames of one movie."""

    samples: Sequence[int]
    tiles: Sequence[int]


class _Block(NamedTuple):
    """One tile of one sample, or a slab of it. A resumable writer knows it by its number."""

    turn: int
    """How many blocks come before it, made or not."""
    number: int
    sample: int
    tile: Tile
    slab: Slab | None


def stream(
    runner: Runner,
    stack: Stack,
    writer: Writer,
    layout: Layout,
    *,
    tta: bool = False,
    listener: Listener | None = None,
    cancel: Cancel | None = None,
    pieces: Sequence[Piece] | None = None,
    forecast: Forecast | None = None,
    passes: tuple[int, int] = (0, 1),
    reach: Sequence[int] | None = None,
) -> None:
    """Denoise every block that ``writer`` does not have yet: of ``pieces``, or of the whole image.

    ``passes`` says how many calls for other channels came before this one, and how many calls there are in all.
    ``reach`` is then the widest halo of their models, so that gaps are filled as in one pass.
    """
    pieces = pieces or _pieces(stack, layout)
    in_each = sum(len(piece.samples) * len(piece.tiles) for piece in pieces) * len(layout.slabs(0))
    earlier, total = (in_each * count for count in passes)
    forecast = forecast or Forecast("Denoising", 0)
    under_way: deque[list[_Block]] = deque()

    def batch_of(group: list[tuple[_Block, np.ndarray]]) -> Batch:
        blocks, tiles = map(list, zip(*group, strict=True))
        under_way.append(blocks)
        if runner.gpu:  # batches of one shape keep its memory flat
            tiles += [tiles[0]] * (layout.batch_size - len(tiles))
        pixels = tiles[0][None] if len(tiles) == 1 else np.stack(tiles)
        return Batch(pixels, hull([block.tile.crop for block in blocks]), blocks[0].slab)

    def report(share: float) -> None:
        """So much of the oldest batch is done."""
        blocks = under_way[0]
        done = blocks[-1].turn + 1 - (1 - share) * len(blocks)
        words = forecast.after(forecast.made + share * len(blocks), left=total - done)
        if listener is None:
            return
        if words:
            listener(Progress(stage="predict", fraction=done / total, message=words))
        event = Progress(
            stage="predict",
            fraction=done / total,
            device=runner.label,
            step=int(done),
            elapsed=forecast.elapsed,
            remaining=forecast.remaining,
        )
        listener(event)

    def waiting(share: float) -> None:
        _stop_if_cancelled(stack, cancel)
        report(min(share, _NEARLY_DONE))

    needed = _needed_blocks(runner.model, stack, writer, layout, pieces, earlier, cancel, reach)
    groups = iter(lambda: list(itertools.islice(needed, layout.batch_size)), [])
    with closing(runner.map(map(batch_of, groups), tta, waiting)) as all_results:
        for results in all_results:
            _stop_if_cancelled(stack, cancel)
            for index, block in enumerate(under_way[0]):
                _write(writer, stack, block, results[index])
            del results  # which are large
            report(1)
            forecast.made += len(under_way.popleft())


def _stop_if_cancelled(stack: Stack, cancel: Cancel | None) -> None:
    if cancel is not None and cancel.is_set():
        raise CancelledError(f"{stack.image.name}: cancelled")


def _pieces(stack: Stack, layout: Layout) -> list[Piece]:
    if not stack.context:
        return [Piece(range(stack.samples), range(len(layout.tiling)))]
    return list(itertools.starmap(Piece, itertools.product(stack.movies, layout.sheets)))


def _needed_blocks(
    model: Model,
    stack: Stack,
    writer: Writer,
    layout: Layout,
    pieces: Sequence[Piece],
    earlier: int,
    cancel: Cancel | None,
    reach: Sequence[int] | None,
) -> Iterator[tuple[_Block, np.ndarray]]:
    """Each block that is still to be made, with what the network is to see of it. Other passes had the ``earlier``."""
    constant = ConstantChannels(model, stack)

    def read(sample: int, tile: Tile) -> np.ndarray:
        _stop_if_cancelled(stack, cancel)
        pixels = read_filled(model, stack, sample, tile.read, reach)
        constant.watch(pixels)
        return pixels

    turns = itertools.count(earlier, len(layout.slabs(0)))
    try:
        for samples, tiles in pieces:
            if stack.context:
                corners = zip(layout.slabs(tiles[0]), layout.slabs(tiles[-1]), strict=True)
                sheet = [hull([first.read, last.read]) for first, last in corners]
                stack.keep_frames(stack.samples_along("T", samples[0]), sheet, on_disk=layout.spools)
            for sample, index in itertools.product(samples, tiles):
                blocks = _blocks_of(layout, sample, index, next(turns), earlier)
                yield from _needed_in_tile(stack, writer, blocks, layout.lag, functools.partial(read, sample))
    finally:
        stack.release_frames()


def _blocks_of(layout: Layout, sample: int, index: int, turn: int, earlier: int) -> list[_Block]:
    tiles = layout.slabs(index)
    number = earlier + (sample * len(layout.tiling) + index) * len(tiles)
    depth = tiles[-1].read[0].stop
    slabs = [Slab(tile.read[0], tile.write[0], depth, is_first=False) if layout.slab else None for tile in tiles]
    return [_Block(turn + at, number + at, sample, tile, slabs[at]) for at, tile in enumerate(tiles)]


def _needed_in_tile(
    stack: Stack, writer: Writer, blocks: list[_Block], lag: int, read: Callable[[Tile], np.ndarray]
) -> Iterator[tuple[_Block, np.ndarray]]:
    """A slab that does not follow another is led in by those before it, which then write nothing."""
    checksums: dict[int, int] = {}

    def sources(block: _Block, pixels: np.ndarray, earlier: list[_Block]) -> Iterator[np.ndarray]:
        """All that a block's result is made from: what the network sees, and what passes it by."""
        for own in (*earlier, block):
            if own.number not in checksums:
                seen = pixels if own is block else read(own.tile)
                checksums[own.number] = zlib.crc32(np.ascontiguousarray(seen).data)
            yield np.array([checksums[own.number]])
        write = block.tile.write
        no_estimate = np.zeros((*(part.stop - part.start for part in write), stack.channels), np.float32)
        yield stack.result(block.sample, write, no_estimate)
        yield stack.unmeasured(block.sample, write)

    follows = False
    for at, block in enumerate(blocks):
        if _is_empty(block):
            continue
        first = block.tile.write[0].start
        earlier = [own for own in blocks[:at] if own.tile.read[0].stop > first - lag]
        pixels = read(block.tile)
        if not writer.needs(block.number, sources(block, pixels, earlier)):
            follows = False
            continue
        for own in () if follows else earlier:
            assert own.slab
            slab = own.slab._replace(completed=slice(first, first), is_first=own is earlier[0])
            yield own._replace(turn=block.turn - 1, slab=slab), own.tile.pad(read(own.tile))
        if block.slab and not (follows or earlier):
            block = block._replace(slab=block.slab._replace(is_first=True))
        yield block, block.tile.pad(pixels)
        follows = True


def _is_empty(block: _Block) -> bool:
    return block.slab is not None and block.slab.completed.start == block.slab.completed.stop


def read_filled(
    model: Model, stack: Stack, sample: int, region: Region, reach: Sequence[int] | None = None
) -> np.ndarray:
    """A region without NaN. What is filled in does not depend on the region, as its surroundings are read for that."""
    around = functools.partial(stack.read_alone, sample)
    means = model.normalisation.means
    return filled_region(stack.read(sample, region), region, stack.whole, around, reach or model.graph.halo, means)


def _write(writer: Writer, stack: Stack, block: _Block, result: np.ndarray) -> None:
    if _is_empty(block):
        return
    pixels = result[block.tile.crop]
    if not np.isfinite(pixels).all():
        raise DeviceError(f"{stack.image.name}: the network gave non-finite values. Are the pixel values extreme?")
    pixels = stack.result(block.sample, block.tile.write, pixels)
    writer.put(stack.key(block.sample, block.tile.write), stack.in_image_order(pixels), block.number)


def layout_for(
    runner: Runner, stack: Stack, memory: int | None = None, parts: Sequence[int] | None = None, *, tta: bool = False
) -> Layout:
    """The views of ``tta`` turn a tile over, so they need it whole."""
    return plan_layout(runner.model, stack, memory, parts, gpu=runner.gpu, in_slabs=runner.takes_slabs and not tta)


def predict_frames(runner: Runner, clip: np.ndarray, frames: Sequence[int]) -> np.ndarray:
    """Some frames of a (T, Z, Y, X, C) array, with NaN for what was not measured and nothing else to correct."""
    graph = runner.model.graph
    stack = CorrectedStack(Image(clip, "TZYXC"), graph.rank, graph.context, offsets=0)
    layout = layout_for(runner, stack)
    result = np.empty_like(clip)
    piece = Piece(frames, range(len(layout.tiling)))
    stream(runner, stack, Writer(result.__setitem__, result.dtype), layout, pieces=[piece])
    return result[frames]


def predict_array(
    runner: Runner, stack: Stack, *, memory: int | None = None, parts: Sequence[int] | None = None, tta: bool = False
) -> np.ndarray:
    """Denoise an image into a new float32 array."""
    result = np.empty(stack.image.shape, np.float32)
    writer = Writer(result.__setitem__, result.dtype)
    stream(runner, stack, writer, layout_for(runner, stack, memory, parts, tta=tta), tta=tta)
    return result
