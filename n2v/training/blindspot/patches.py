"""Drawing patches from a pool of blocks."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from n2v.imaging.stack import Region, Stack
from n2v.model.normalisation import Normalisation
from n2v.training.blindspot.masking import Patch
from n2v.training.blindspot.pool import Block, Pool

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
        self.pool = Pool(stacks, normalisation, shape, seed, hold_out, any_brightness=any_brightness)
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

    def held_out(self, shape: Sequence[int], count: int, rng: np.random.Generator) -> list[Patch]:
        """Up to ``count`` patches around held-out cells, which are their targets."""
        cells = [(block, cell) for block in self.pool.blocks for cell in np.argwhere(block.held_out & block.measured)]
        count = min(count, MOST_USES_OF_A_CELL * len(cells))
        found = []
        for index in np.resize(rng.permutation(len(cells)), count):
            block, cell = cells[index]
            region = block.around((cell + 0.5) * block.cell, shape)
            found.append(Patch(block.patch(region), block.is_held_out(region)))
        return found

    def tiles(self, most: int) -> list[Patch]:
        """Patches that cover the pool, so that each pixel is a target once.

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
            targets[own] = True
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
