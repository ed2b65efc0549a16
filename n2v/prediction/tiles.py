"""Tile geometry: pure arithmetic, with no network in it.

An image is padded by reflection to a multiple of the pooling size, half on each side, as n2v 0.3.x did. Tiles start
on that grid and overlap by the receptive field, so the result does not depend on the tiling. All have one shape.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Region = tuple[slice, ...]


class Tile(NamedTuple):
    read: Region
    """From the image."""
    gather: tuple[np.ndarray | None, ...]
    """Per axis, the indices into what was read that give the padded tile; None where no padding is needed."""
    crop: Region
    """From the network's output."""
    write: Region
    """Into the result."""

    def pad(self, block: np.ndarray) -> np.ndarray:
        for axis, indices in enumerate(self.gather):
            if indices is not None:
                block = block.take(indices, axis)
        return block


def padding(size: int, multiple: int, least: int = 1) -> tuple[int, int]:
    extra = -(-max(size, least) // multiple) * multiple - size
    return extra // 2, extra - extra // 2


@dataclass(frozen=True)
class Axis:
    size: int
    multiple: int
    halo: int
    parts: int = 1
    least: int = 1

    @property
    def core(self) -> int:
        """The length that each tile contributes to the result."""
        return min(self.size, -(-self.size // (self.parts * self.multiple)) * self.multiple)

    @property
    def count(self) -> int:
        return -(-self.size // self.core)

    @property
    def length(self) -> int:
        """The length that the network sees."""
        before, after = padding(self.size, self.multiple, self.least)
        lead = self.halo + (before - self.halo) % self.multiple
        needed = self.core + (max(lead, before + self.halo) + after if self.count == 2 else lead + self.halo)
        return min(self.size + before + after, -(-needed // self.multiple) * self.multiple)

    def tile(self, index: int) -> tuple[slice, np.ndarray | None, slice, slice]:
        before, after = padding(self.size, self.multiple, self.least)
        start, stop = index * self.core, min(self.size, (index + 1) * self.core)
        aligned = (start + before - self.halo) // self.multiple * self.multiple
        first = min(max(aligned, 0), self.size + before + after - self.length) - before
        crop = slice(start - first, stop - first)
        if first >= 0 and first + self.length <= self.size:
            return slice(first, first + self.length), None, crop, slice(start, stop)
        period = max(1, 2 * self.size - 2)
        places = np.arange(first, first + self.length) % period
        places = np.minimum(places, period - places)
        return slice(int(places.min()), int(places.max()) + 1), places - places.min(), crop, slice(start, stop)


@dataclass(frozen=True)
class Tiling:
    axes: tuple[Axis, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.length for axis in self.axes)

    @property
    def pixels(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return math.prod(axis.count for axis in self.axes)

    def __getitem__(self, index: int) -> Tile:
        if not 0 <= index < len(self):
            raise IndexError(index)
        at = np.unravel_index(index, [axis.count for axis in self.axes])
        return Tile(*zip(*(axis.tile(int(i)) for axis, i in zip(self.axes, at, strict=True)), strict=True))

    def finer(self) -> Tiling | None:
        """The next smaller tiles, cut along the axis that wastes least on overlap. None if cutting gains little."""
        options = []
        for i, axis in enumerate(self.axes):
            parts = axis.count + max(1, axis.count // 8)
            while (cut := Axis(axis.size, axis.multiple, axis.halo, parts, axis.least)).core >= max(1, axis.halo // 2):
                if cut.length < axis.length:
                    waste = math.log(cut.length * cut.count / (axis.length * axis.count)) / math.log(
                        axis.length / cut.length
                    )
                    options.append((waste, Tiling((*self.axes[:i], cut, *self.axes[i + 1 :]))))
                    break
                if cut.core <= axis.multiple:
                    break
                parts += max(1, parts // 8)
        return min(options, key=lambda option: option[0])[1] if options else None


def plan_tiles(
    shape: Sequence[int], multiple: Sequence[int], halo: Sequence[int], pixels: int, least: Sequence[int] = (1, 1, 1)
) -> Tiling:
    """Tiles of at most ``pixels``, or as near to that as the receptive field allows."""
    tiling = Tiling(tuple(Axis(n, m, h, 1, low) for n, m, h, low in zip(shape, multiple, halo, least, strict=False)))
    while tiling.pixels > pixels and (finer := tiling.finer()):
        tiling = finer
    return tiling
