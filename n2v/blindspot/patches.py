"""Drawing patches from images of any size, through a bounded pool of blocks held in memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from n2v.images.stack import Region, Stack

POOL_BYTES = 64 * 2**20
REFRESH = 16  # steps between new blocks, when the images do not fit the pool
CONTENT = 0.75  # the share of patches that is drawn where there is something to see


@dataclass(frozen=True)
class Normalisation:
    """Per channel. A standard deviation of 0 marks a constant channel, which prediction passes through."""

    means: tuple[float, ...]
    stds: tuple[float, ...]

    def apply(self, x: np.ndarray) -> np.ndarray:
        """``x`` has channels last, and may go on with those of neighbouring frames."""
        frames = x.shape[-1] // len(self.means)
        stds = np.array([std or 1.0 for std in self.stds] * frames, np.float32)
        return np.asarray((x - np.array(self.means * frames, np.float32)) / stds)

    def undo(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        stds = np.array(self.stds, np.float32)
        y = y * stds + np.array(self.means, np.float32)
        return y if stds.all() else np.where(stds > 0, y, x[..., : len(stds)])


def scan(stacks: Sequence[Stack], limit: int = 2**30) -> Normalisation:
    """Read every pixel once, or ``limit`` of them from all over. That also finds damage and NaN before training."""
    total = sum(stack.samples * math.prod(stack.shape) * stack.channels for stack in stacks)
    count, mean, squares = 0, np.zeros(stacks[0].channels), np.zeros(stacks[0].channels)
    low, high = mean + np.inf, mean - np.inf
    for stack in (Stack(s.image, len(s.spatial)) for s in stacks):
        block = (max(1, 2**19 // math.prod(stack.shape[-2:])), 1024, 1024)[-len(stack.shape) :]
        regions = stack.samples * math.prod(max(1, n // b) for n, b in zip(stack.shape, block, strict=True))
        for sample, region in stack.spread(block, math.ceil(regions * min(1, limit / total))):
            pixels = np.ascontiguousarray(stack.read(sample, region).reshape(-1, stack.channels).T)
            own, n = pixels.mean(axis=1, dtype=np.float64), pixels.shape[1]
            squares += n * pixels.var(axis=1, dtype=np.float64) + (own - mean) ** 2 * count * n / (count + n)
            count += n
            mean += (own - mean) * n / count
            low, high = np.minimum(low, pixels.min(axis=1)), np.maximum(high, pixels.max(axis=1))
    return Normalisation(tuple(mean.tolist()), tuple((np.sqrt(squares / count) * (high > low)).tolist()))


@dataclass
class _Block:
    pixels: np.ndarray
    held_out: np.ndarray
    """One flag per cell. These pixels are never training targets."""
    content: np.ndarray
    """Running total over the cells of how much there is to see."""


class Patches:
    """Normalised patches. What is drawn depends only on the seed and the step, so a resumed run draws the same."""

    def __init__(
        self,
        stacks: Sequence[Stack],
        normalisation: Normalisation,
        shape: Sequence[int],
        seed: int,
        *,
        hold_out: float = 0.0,
        content: float = CONTENT,
    ) -> None:
        self.stacks, self.normalisation, self.shape, self.seed = stacks, normalisation, tuple(shape), seed
        self.hold_out, self.content = hold_out, content
        self.cell = np.clip(np.array(shape) // 2, 1, (4, 8, 8) if len(shape) == 3 else (16, 16))
        depth = 4 * stacks[0].channels * (1 + 2 * stacks[0].context)
        size = sum(s.samples * math.prod(np.maximum(s.shape, shape).tolist()) for s in stacks) * depth
        self.rotating = size > POOL_BYTES
        block = np.maximum((16, 96, 96) if len(shape) == 3 else (256, 256), 2 * np.array(shape))
        self.cuts = [np.maximum(1, s.shape // block * self.rotating).tolist() for s in stacks]
        self.starts = np.cumsum([0, *(s.samples * math.prod(c) for s, c in zip(stacks, self.cuts, strict=True))])
        count = int(self.starts[-1])
        self.slots = min(count, max(4, POOL_BYTES * count // size)) if self.rotating else count
        # Stepping by a number with no common factor visits every block, in a well-mixed order.
        self.stride = next(n for n in range(int(0.618 * count) + 1, 2 * count + 2) if math.gcd(n, count) == 1)
        self.pool: dict[int, _Block] = {}
        self.turn = -1
        self._advance(0)

    def _advance(self, step: int) -> None:
        count = int(self.starts[-1])
        turn = step // REFRESH if self.slots < count else 0
        if turn == self.turn:
            return
        wanted = [(i * self.stride + self.seed) % count for i in range(turn, turn + self.slots)]
        self.pool = {index: self.pool.get(index) or self._load(index) for index in wanted}
        self.turn, self.blocks = turn, list(self.pool.values())
        self.by_size = np.cumsum([block.held_out.size for block in self.blocks], dtype=np.float64)
        self.by_content = np.cumsum([block.content[-1] for block in self.blocks])

    def _load(self, index: int) -> _Block:
        which = int(np.searchsorted(self.starts, index, side="right")) - 1
        stack = self.stacks[which]
        pixels = self.normalisation.apply(stack.read(*stack.region(index - int(self.starts[which]), self.cuts[which])))
        cells = np.maximum(pixels.shape[:-1] // self.cell, 1)
        missing = np.maximum(np.subtract(self.shape, pixels.shape[:-1]), 0)
        if missing.any():  # an image smaller than the others. Mirroring it would show the network its hidden pixels
            pixels = np.pad(pixels, [*((0, n) for n in missing), (0, 0)], constant_values=np.nan)
        core = pixels[(*(slice(0, n) for n in cells * self.cell), slice(0, stack.channels))]
        core = np.nan_to_num(core).reshape(*np.column_stack([cells, self.cell]).ravel(), -1)
        within = tuple(range(1, 2 * len(cells), 2))
        deviation = np.abs(core - core.mean(axis=within, keepdims=True))
        # A lone hot pixel adds twice its own deviation to its cell, and is nothing to learn from.
        variation = (deviation.sum(axis=within) - 2 * deviation.max(axis=within)).mean(axis=-1)
        background = np.quantile(variation, 0.25) if variation.size >= 16 else 0
        content = np.cumsum(np.maximum(variation - background, 0), dtype=np.float64)
        rng = np.random.default_rng([1, index])  # not by the seed, so that further training holds out the same cells
        held_out = np.zeros(cells, bool)
        held_out.flat[rng.permutation(held_out.size)[: int(self.hold_out * held_out.size + rng.random())]] = True
        return _Block(pixels, held_out, content)

    def _region(self, block: _Block, centre: np.ndarray, shape: Sequence[int]) -> Region:
        starts = np.clip(centre - np.array(shape) // 2, 0, np.subtract(block.pixels.shape[:-1], shape))
        return tuple(slice(start, start + n) for start, n in zip(starts.astype(int).tolist(), shape, strict=True))

    def _held_out(self, block: _Block, region: Region) -> np.ndarray:
        flags = block.held_out
        for axis, (part, cell) in enumerate(zip(region, self.cell, strict=True)):
            flags = flags.take(np.arange(part.start, part.stop) // cell, axis, mode="clip")
        return flags

    def draw(self, step: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A patch, and which of its pixels may be targets. NaN marks pixels beyond a small image's edge."""
        self._advance(step)
        favour = rng.random() < self.content and self.by_content[-1] > 0
        block = self.blocks[_pick(self.by_content if favour else self.by_size, rng)]
        if favour:
            cell = np.unravel_index(_pick(block.content, rng), block.held_out.shape)
            centre = (np.array(cell) + 0.5) * self.cell + rng.uniform(-0.3, 0.3, len(cell)) * self.shape
        else:
            centre = rng.random(len(self.shape)) * block.pixels.shape[:-1]
        region = self._region(block, centre, self.shape)
        return block.pixels[region], ~self._held_out(block, region)

    def tiles(self, most: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Patches that cover the pool, each with the pixels that are its own.

        If that takes more than ``most``, they are picked evenly from dark to bright, so that they keep the mean.
        """
        found = []
        for block in self.blocks:
            sides = block.pixels.shape[:-1]
            for corner in itertools.product(*map(range, [0] * len(sides), sides, self.shape)):
                starts = [min(at, side - n) for at, side, n in zip(corner, sides, self.shape, strict=True)]
                pixels = block.pixels[tuple(slice(at, at + n) for at, n in zip(starts, self.shape, strict=True))]
                found.append((pixels, tuple(slice(at, None) for at in np.subtract(corner, starts))))
        if len(found) > most:
            order = np.argsort([np.nanmean(pixels) for pixels, _ in found])
            found = [found[i] for i in order[(np.arange(1, 2 * most, 2) * len(found)) // (2 * most)]]
        own = np.zeros((len(found), *self.shape), bool)
        for marks, (pixels, region) in zip(own, found, strict=True):
            marks[region] = ~np.isnan(pixels[region][..., 0])
        return [(pixels, marks) for marks, (pixels, _) in zip(own, found, strict=True)]

    def held_out(
        self, shape: Sequence[int], count: int, rng: np.random.Generator
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """``count`` patches around held-out cells, with those cells marked; none if nothing is held out."""
        cells = [(block, cell) for block in self.blocks for cell in np.argwhere(block.held_out)]
        found = []
        for index in np.resize(rng.permutation(len(cells)), min(count, 8 * len(cells))):
            block, cell = cells[index]
            region = self._region(block, (cell + 0.5) * self.cell, shape)
            found.append((block.pixels[region], self._held_out(block, region)))
        return found


def _pick(running_total: np.ndarray, rng: np.random.Generator) -> int:
    return int(np.searchsorted(running_total, rng.random() * running_total[-1], side="right"))
