"""Drawing patches from a bounded pool of blocks, which rotates through images of any size."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from n2v.errors import InputError
from n2v.imaging.stack import Region, Stack, part_counts
from n2v.model.normalisation import Normalisation
from n2v.training.blindspot.masking import Patch
from n2v.training.blindspot.movies import Clip, clips, shifted


class Stream(IntEnum):
    """Goes into a generator's seed, so that no part's draws depend on another's. 0 is for the first weights."""

    HELD_OUT = 1
    TRAINING = 2
    VALIDATION = 3
    STAND_INS = 4
    PROBES = 5


POOL_BYTES = 64 * 2**20  # small beside TensorFlow's own memory, yet as many pixels as a minute of training sees
MIN_BLOCKS = 4  # so that a batch is never all from one place, however many channels there are
REFRESH = 16  # steps between new blocks, in which training sees about four blocks' worth of pixels
BLOCK = {2: (256, 256), 3: (16, 96, 96)}  # by rank: a few patches wide, so that patches rarely repeat
CELL = {2: (16, 16), 3: (4, 8, 8)}  # by rank: 256 pixels, the unit that is held out or favoured
BACKGROUND_QUANTILE = 0.25  # of the cells' variation: what the emptier cells show is noise, not content
MIN_CELLS_FOR_BACKGROUND = 16
# Of the background's variation, in the mean over a block. Noise alone gives 0.04, and a few faint cells 0.15.
ENOUGH_CONTENT = 0.2
_GOLDEN_RATIO = 0.618  # steps of this share spread most evenly
_FLOAT_BYTES = 4


@dataclass(frozen=True)
class Block:
    """A piece of an image on the network's scale, divided into cells."""

    pixels: np.ndarray
    cell: np.ndarray
    """The size of a cell."""
    held_out: np.ndarray
    """One flag per cell. These pixels are never training targets."""
    measured: np.ndarray
    """One flag per cell: whether any of its pixels was."""
    content: np.ndarray
    """A running total over the cells of how much there is to see."""
    patch: Callable[[Region], np.ndarray]
    """Gives the network's input for a region: ``pixels``, and in a movie their time context."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Its size, without the channels."""
        return self.pixels.shape[:-1]

    def around(self, centre: np.ndarray, shape: Sequence[int]) -> Region:
        """The region of ``shape`` that is nearest to being centred on ``centre``."""
        starts = np.clip(centre - np.array(shape) // 2, 0, np.subtract(self.shape, shape)).astype(int)
        return tuple(slice(start, start + side) for start, side in zip(starts.tolist(), shape, strict=True))

    def is_held_out(self, region: Region) -> np.ndarray:
        """One flag per pixel of a region."""
        flags = self.held_out
        for axis, (part, side) in enumerate(zip(region, self.cell, strict=True)):
            flags = flags.take(np.arange(part.start, part.stop) // side, axis, mode="clip")
        return flags


class BlockPool:
    """Which blocks it holds depends only on the seed and the step. Images that fit are held whole, and stay."""

    def __init__(
        self,
        stacks: Sequence[Stack],
        normalisation: Normalisation,
        patch: Sequence[int],
        seed: int,
        hold_out: float,
        *,
        any_brightness: bool,
    ) -> None:
        self.context = stacks[0].context
        self.sources: list[Stack | Clip] = [*(clips(stacks, patch) if self.context else stacks)]
        self.normalisation = normalisation
        self.patch = tuple(patch)
        self.seed = seed
        self.hold_out = hold_out
        self.any_brightness = any_brightness
        """Whether a dim block is worth as much as a bright one."""
        rank = len(patch)
        self.cell = np.clip(np.array(patch) // 2, 1, CELL[rank])

        pixels = sum(source.samples * math.prod(np.maximum(source.shape, patch).tolist()) for source in self.sources)
        if pixels == 0:
            raise InputError(f"{stacks[0].image.name}: no pixel was measured")
        size = pixels * stacks[0].channels * _FLOAT_BYTES
        fits = size <= POOL_BYTES
        block = np.maximum(BLOCK[rank], 2 * np.array(patch)).tolist()
        self._cuts = [[1] * rank if fits else part_counts(source.shape, block) for source in self.sources]
        counts = [source.samples * math.prod(cuts) for source, cuts in zip(self.sources, self._cuts, strict=True)]
        self._first_index = np.cumsum([0, *counts])
        self._count = sum(counts)
        self._slots = min(self._count, max(MIN_BLOCKS, POOL_BYTES * self._count // size))
        self._stride = _mixing_stride(self._count)

        self._held: dict[int, Block] = {}
        self._is_empty: dict[int, bool] = {}
        self._turn = -1
        self.advance(0)

    def advance(self, step: int) -> None:
        """Hold the blocks of this step."""
        turn = step // REFRESH if self._slots < self._count else 0
        if turn == self._turn:
            return
        self._turn = turn
        wanted = [self._index_at(place) for place in range(turn, turn + self._slots)]
        self._held = {index: self._held.get(index) or self._load(index) for index in wanted}
        self.blocks = list(self._held.values())
        # Running totals over the blocks, to draw them by.
        self.sizes = np.cumsum([block.measured.sum() for block in self.blocks], dtype=np.float64)
        self.contents = np.cumsum([block.content[-1] for block in self.blocks])

    def _index_at(self, place: int) -> int:
        """The block at a place in the rotation. A random one stands in for one in which nothing was measured."""
        index = (place * self._stride + self.seed) % self._count
        rng = None
        while self._lacks_pixels(index):
            rng = rng or np.random.default_rng([self.seed, Stream.STAND_INS, place])
            index = int(rng.integers(self._count))
        return index

    def _lacks_pixels(self, index: int) -> bool:
        if index not in self._is_empty:
            stack, sample, region = self._locate(index)
            self._is_empty[index] = stack.is_empty(sample, region)
            if len(self._is_empty) == self._count and all(self._is_empty.values()):
                raise InputError(f"{stack.image.name}: no pixel was measured")
        return self._is_empty[index]

    def _locate(self, index: int) -> tuple[Stack | Clip, int, Region]:
        which = int(np.searchsorted(self._first_index, index, side="right")) - 1
        source = self.sources[which]
        return source, *source.region(index - int(self._first_index[which]), self._cuts[which])

    def _load(self, index: int) -> Block:
        source, sample, region = self._locate(index)
        pixels = self.normalisation.before(source.read(sample, region))
        cells = np.maximum(pixels.shape[:-1] // self.cell, 1)
        pixels = at_least(pixels, self.patch)

        def patch(part: Region) -> np.ndarray:
            if not isinstance(source, Clip):
                return pixels[part]
            inputs = self.normalisation.before(source.with_context(sample, shifted(part, region)), self.context)
            return at_least(inputs, [side.stop - side.start for side in part])

        content, background = _content(pixels, cells, self.cell)
        if self.any_brightness and content.any():
            content = content / max(content.mean() / ENOUGH_CONTENT, background)
        return Block(
            pixels=pixels,
            cell=self.cell,
            held_out=self._choose_held_out(index, cells),
            measured=_any_in_cell(~np.isnan(pixels).all(axis=-1), cells, self.cell),
            content=np.cumsum(content, dtype=np.float64),
            patch=patch,
        )

    def _choose_held_out(self, index: int, cells: np.ndarray) -> np.ndarray:
        # Not by the seed, so that further training holds out the same cells.
        rng = np.random.default_rng([Stream.HELD_OUT, index])
        held_out = np.zeros(cells, bool)
        order = rng.permutation(held_out.size)
        count = int(self.hold_out * held_out.size + rng.random())
        held_out.flat[order[:count]] = True
        return held_out


def at_least(pixels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """For an image that is smaller than the others. Mirroring it would show the network its hidden pixels."""
    missing = np.maximum(np.subtract(shape, pixels.shape[:-1]), 0)
    if not missing.any():
        return pixels
    return np.pad(pixels, [*((0, length) for length in missing), (0, 0)], constant_values=np.nan)


def _mixing_stride(count: int) -> int:
    """Stepping by a number with no common factor visits each of ``count`` blocks, in a well-mixed order."""
    candidates = itertools.count(int(_GOLDEN_RATIO * count) + 1)
    return next(stride for stride in candidates if math.gcd(stride, count) == 1)


def _any_in_cell(flags: np.ndarray, cells: np.ndarray, cell: np.ndarray) -> np.ndarray:
    """For each cell, whether a flag is set in it. The last along each axis takes the pixels that are left over."""
    for axis, (count, side) in enumerate(zip(cells, cell, strict=True)):
        flags = np.logical_or.reduceat(flags, np.arange(count) * side, axis)
    return flags


def _content(pixels: np.ndarray, cells: np.ndarray, cell: np.ndarray) -> tuple[np.ndarray, float]:
    """For each cell, by how much it varies more than the background does; and how much that varies."""
    whole_cells = pixels[tuple(slice(0, length) for length in cells * cell)]
    by_cell = whole_cells.reshape(*np.column_stack([cells, cell]).ravel(), -1)
    within = tuple(range(1, 2 * len(cells), 2))
    measured = ~np.isnan(by_cell)
    counts = measured.sum(axis=within, keepdims=True, dtype=np.float32)
    means = by_cell.sum(axis=within, keepdims=True, where=measured) / np.maximum(counts, 1)
    deviation = np.where(measured, np.abs(by_cell - means), 0)
    # A lone hot pixel adds twice its own deviation to its cell, and is nothing to learn from.
    variation = (deviation.sum(axis=within) - 2 * deviation.max(axis=within)).mean(axis=-1)
    usable = variation[counts.max(axis=(*within, -1)) > cell.prod() / 2]
    background = np.quantile(usable, BACKGROUND_QUANTILE) if usable.size >= MIN_CELLS_FOR_BACKGROUND else 0
    return np.maximum(variation - background, 0), float(background)


CONTENT_SHARE = 0.75  # of patches are drawn where there is something to see; by trial, for sparse images
JITTER = 0.3  # how far such a patch's centre strays from its cell, in patch sides: the cell stays well inside
MOST_USES_OF_A_CELL = 8  # in validation, each time under another mask; more would add little


class Patches:
    """Patches on the network's scale. They depend only on the seed and the step, so a resumed run draws the same."""

    def __init__(
        self,
        stacks: Sequence[Stack],
        normalisation: Normalisation,
        shape: Sequence[int],
        seed: int,
        *,
        hold_out: float = 0.0,
        content_share: float = CONTENT_SHARE,
        any_brightness: bool = False,
    ) -> None:
        self.pool = BlockPool(stacks, normalisation, shape, seed, hold_out, any_brightness=any_brightness)
        self.context = stacks[0].context
        self.shape = tuple(shape)
        self.seed = seed
        self.content_share = content_share

    def draw(self, step: int, rng: np.random.Generator) -> Patch:
        """A patch for training, whose targets are the pixels that are not held out."""
        self.pool.advance(step)
        block, region = self._place(rng)
        return Patch(block.patch(region), ~block.is_held_out(region))

    def _place(self, rng: np.random.Generator) -> tuple[Block, Region]:
        pool = self.pool
        if rng.random() < self.content_share and pool.contents[-1] > 0:
            block = pool.blocks[_pick(pool.contents, rng)]
            return block, self._near_cell(block, _pick(block.content, rng), rng)
        block = pool.blocks[_pick(pool.sizes, rng)]
        if block.measured.all():
            return block, block.around(rng.random(len(self.shape)) * block.shape, self.shape)
        return block, self._near_cell(block, rng.choice(np.flatnonzero(block.measured)), rng)

    def _near_cell(self, block: Block, index: int, rng: np.random.Generator) -> Region:
        cell = np.array(np.unravel_index(index, block.held_out.shape))
        centre = (cell + 0.5) * block.cell + rng.uniform(-JITTER, JITTER, len(cell)) * self.shape
        return block.around(centre, self.shape)

    def held_out(
        self, shape: Sequence[int], count: int, rng: np.random.Generator, uses: int = MOST_USES_OF_A_CELL
    ) -> list[Patch]:
        """Up to ``count`` patches around held-out cells, which are their targets."""
        cells = [(block, cell) for block in self.pool.blocks for cell in np.argwhere(block.held_out & block.measured)]
        count = min(count, uses * len(cells))
        found = []
        for index in np.resize(rng.permutation(len(cells)), count):
            block, cell = cells[index]
            region = block.around((cell + 0.5) * block.cell, shape)
            found.append(Patch(block.patch(region), block.is_held_out(region)))
        return found

    def tiles(self, most: int, *, held_out: bool = False) -> list[Patch]:
        """Patches that cover the pool, so that each pixel is a target once; or each that is ``held_out``.

        If that takes more than ``most``, they are picked evenly from dark to bright, so that they keep the mean.
        """
        tiles = [tile for block in self.pool.blocks for tile in self._cover(block)]
        tiles = [(block, region, own) for block, region, own in tiles if not np.isnan(block.pixels[region][own]).all()]
        if len(tiles) > most:
            by_brightness = np.argsort([np.nanmean(block.pixels[region]) for block, region, _ in tiles])
            middles_of_equal_groups = np.arange(1, 2 * most, 2) * len(tiles) // (2 * most)
            tiles = [tiles[index] for index in by_brightness[middles_of_equal_groups]]
        found = []
        for block, region, own in tiles:
            targets = np.zeros(self.shape, bool)
            targets[own] = block.is_held_out(region)[own] if held_out else True
            found.append(Patch(block.patch(region), targets))
        return found

    def _cover(self, block: Block) -> Iterator[tuple[Block, Region, Region]]:
        """Each tile's place, and its own part of that: a tile at the far edge overlaps the one before."""
        along_axes = [range(0, length, side) for length, side in zip(block.shape, self.shape, strict=True)]
        for corner in itertools.product(*along_axes):
            starts = np.minimum(corner, np.subtract(block.shape, self.shape))
            region = tuple(map(slice, starts, starts + self.shape))
            yield block, region, tuple(slice(overlap, None) for overlap in corner - starts)


def _pick(running_total: np.ndarray, rng: np.random.Generator) -> int:
    """An index, with a chance in proportion to what it adds to the total."""
    return int(np.searchsorted(running_total, rng.random() * running_total[-1], side="right"))
