"""Tile geometry: pure arithmetic, with no network in it.

An image is padded by reflection to a multiple of the pooling size, half on each side, as n2v 0.3.x did. Tiles start
on that grid and overlap by the receptive field, so the result does not depend on the tiling. All have one shape.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from n2v.imaging.stack import Region
from n2v.quantities import round_up

_SEARCH_PACE = 8  # a search for smaller tiles adds an eighth to their count at a time, so that huge images take no long


class Span(NamedTuple):
    """A tile along one axis."""

    read: slice
    """From the image."""
    gather: np.ndarray | None
    """The indices into what was read that give the padded tile; None where no padding is needed."""
    crop: slice
    """From the network's output."""
    write: slice
    """Into the result."""


class Tile(NamedTuple):
    """The fields of ``Span``, for all axes."""

    read: Region
    gather: tuple[np.ndarray | None, ...]
    crop: Region
    write: Region

    def pad(self, block: np.ndarray) -> np.ndarray:
        """Turn what was read into what the network sees."""
        for axis, indices in enumerate(self.gather):
            if indices is not None:
                block = block.take(indices, axis)
        return block


def padding(size: int, multiple: int, least: int = 1) -> tuple[int, int]:
    """How much to add before and after, for a length that is a multiple, and at least ``least``."""
    extra = round_up(max(size, least), multiple) - size
    return extra // 2, extra - extra // 2


@dataclass(frozen=True)
class Axis:
    """One axis of an image, cut into about ``parts`` tiles."""

    size: int
    multiple: int
    halo: int
    parts: int = 1
    least: int = 1
    """The shortest length that the network may see."""

    @property
    def core(self) -> int:
        """The length that each tile contributes to the result."""
        return min(self.size, round_up(math.ceil(self.size / self.parts), self.multiple))

    @property
    def count(self) -> int:
        """How many tiles there really are."""
        return math.ceil(self.size / self.core)

    @property
    def length(self) -> int:
        """The length that the network sees."""
        before, after = padding(self.size, self.multiple, self.least)
        lead = self.halo + (before - self.halo) % self.multiple  # the halo, widened to start on the pooling grid
        # Each of two tiles ends at an edge of the image, and needs a halo on one side only.
        margin = max(lead, before + self.halo) + after if self.count == 2 else lead + self.halo
        return min(before + self.size + after, round_up(self.core + margin, self.multiple))

    def tile(self, index: int) -> Span:
        """Where tile ``index`` lies."""
        before, after = padding(self.size, self.multiple, self.least)
        write = slice(index * self.core, min(self.size, (index + 1) * self.core))
        on_grid = (before + write.start - self.halo) // self.multiple * self.multiple
        last_start = before + self.size + after - self.length
        first = min(max(on_grid, 0), last_start) - before
        crop = slice(write.start - first, write.stop - first)
        if first >= 0 and first + self.length <= self.size:
            return Span(slice(first, first + self.length), None, crop, write)
        places = self._reflected(np.arange(first, first + self.length))
        read = slice(int(places.min()), int(places.max()) + 1)
        return Span(read, places - read.start, crop, write)

    def _reflected(self, places: np.ndarray) -> np.ndarray:
        period = max(1, 2 * self.size - 2)
        return np.minimum(places % period, period - places % period)

    def finer(self) -> Axis | None:
        """The next cut that makes the tiles shorter. None once they would be nearly all overlap."""
        parts = self.count
        while True:
            parts += max(1, parts // _SEARCH_PACE)
            cut = replace(self, parts=parts)
            if cut.core < self.halo // 2:
                return None
            if cut.length < self.length:
                return cut
            if cut.core <= self.multiple:
                return None


@dataclass(frozen=True)
class Tiling:
    """The tiles of one sample."""

    axes: tuple[Axis, ...]

    @property
    def pixels(self) -> int:
        """How many pixels the network sees of a tile."""
        return math.prod(axis.length for axis in self.axes)

    def __len__(self) -> int:
        return math.prod(axis.count for axis in self.axes)

    def __getitem__(self, index: int) -> Tile:
        places = np.unravel_index(index, [axis.count for axis in self.axes])
        spans = [axis.tile(int(place)) for axis, place in zip(self.axes, places, strict=True)]
        return Tile(*zip(*spans, strict=True))

    def __iter__(self) -> Iterator[Tile]:
        return (self[index] for index in range(len(self)))

    def finer(self, first_axis: int = 0) -> Tiling | None:
        """The next smaller tiles, cut along the axis that wastes least on overlap. None if cutting gains little."""
        options = []
        for index, axis in enumerate(self.axes):
            if index >= first_axis and (cut := axis.finer()):
                more_work = math.log(cut.length * cut.count / (axis.length * axis.count))
                less_memory = math.log(axis.length / cut.length)
                options.append((more_work / less_memory, index, cut))
        if not options:
            return None
        _, index, cut = min(options)
        return Tiling((*self.axes[:index], cut, *self.axes[index + 1 :]))


def plan_tiles(
    shape: Sequence[int], multiple: Sequence[int], halo: Sequence[int], pixels: int, least_slices: int = 1
) -> Tiling:
    """Tiles of at most ``pixels``, or as near to that as the receptive field allows."""
    first, *others = map(Axis, shape, multiple, halo)
    whole = Tiling((replace(first, least=least_slices), *others))
    tiling = _cut_down(whole, pixels, first_axis=0)
    if len(shape) == 3:  # the first cut of a thin volume along Z looks cheap, and often costs more than it saves
        with_whole_z = _cut_down(whole, pixels, first_axis=1)
        if with_whole_z.pixels <= pixels:
            return min(tiling, with_whole_z, key=lambda option: len(option) * option.pixels)
    return tiling


def _cut_down(tiling: Tiling, pixels: int, first_axis: int) -> Tiling:
    while tiling.pixels > pixels and (finer := tiling.finer(first_axis)):
        tiling = finer
    return tiling
