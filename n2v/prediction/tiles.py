"""How an image is cut into tiles and batches, given the memory.

An image is padded by reflection to a multiple of the pooling size, half on each side, as n2v 0.3.x did. Tiles start
on that grid and overlap by the receptive field, so the result does not depend on the tiling. All have one shape.

On a CPU, a tile of a volume has all its slices, and is read, denoised and written in slabs of a few.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from n2v.cores import allowed_cores
from n2v.errors import warn
from n2v.imaging.movies.spool import spool_room
from n2v.imaging.movies.window import kept_planes
from n2v.imaging.stack import Region, Stack
from n2v.model.graph import Graph, Role
from n2v.model.model import Model
from n2v.prediction.stages import reach_along_z, values_held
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

    def cuts(self) -> Iterator[Axis]:
        """Itself, and those with ever shorter tiles, until they would be nearly all overlap."""
        yield (last := self)
        parts = self.count
        while last.core > self.multiple:
            parts += max(1, parts // _SEARCH_PACE)
            cut = replace(self, parts=parts)
            if cut.core < self.halo // 2:
                return
            if cut.length < last.length:
                yield (last := cut)
            elif cut.core <= self.multiple:
                return


@dataclass(frozen=True)
class Tiling:
    """The tiles of one sample."""

    axes: tuple[Axis, ...]

    @property
    def pixels(self) -> int:
        """How many pixels the network sees of a tile."""
        return math.prod(axis.length for axis in self.axes)

    @property
    def work(self) -> int:
        """The same for all tiles together."""
        return len(self) * self.pixels

    def __len__(self) -> int:
        return math.prod(axis.count for axis in self.axes)

    def __getitem__(self, index: int) -> Tile:
        places = np.unravel_index(index, [axis.count for axis in self.axes])
        spans = [axis.tile(int(place)) for axis, place in zip(self.axes, places, strict=True)]
        return Tile(*zip(*spans, strict=True))

    def __iter__(self) -> Iterator[Tile]:
        return (self[index] for index in range(len(self)))

    def size(self, held: float) -> float:
        """A tile's pixels, and those of ``held`` more planes."""
        return self.pixels + held * math.prod(axis.length for axis in self.axes[-2:])


def plan_tiles(
    shape: Sequence[int],
    multiple: Sequence[int],
    halo: Sequence[int],
    pixels: float,
    least_slices: int = 1,
    held: float = 0,
) -> Tiling:
    """The tiles that overlap least among those of a ``size`` up to ``pixels``, or as near to that as they can be."""
    *depth, rows, columns = map(Axis, shape, multiple, halo)
    if not depth:
        return _cut_down(rows, columns, pixels / (1 + held))
    options = []
    for slices in replace(depth[0], least=least_slices).cuts():
        plane = _cut_down(rows, columns, pixels / (slices.length + held))
        options.append(Tiling((slices, *plane.axes)))
        if len(plane) == 1 and options[-1].size(held) <= pixels:
            break
    return min(options, key=lambda option: (max(option.size(held), pixels), option.work))


def _cut_down(rows: Axis, columns: Axis, pixels: float) -> Tiling:
    if rows.length * columns.length <= pixels:
        return Tiling((rows, columns))
    down, across = list(rows.cuts()), list(columns.cuts())
    sizes = np.outer([cut.length for cut in down], [cut.length for cut in across]).astype(float)
    work = sizes * np.outer([cut.count for cut in down], [cut.count for cut in across])
    work[sizes > max(pixels, sizes.min())] = np.inf
    row, column = divmod(int(work.argmin()), len(across))
    return Tiling((down[row], across[column]))


CPU_MEMORY = 1250 * 10**6  # defaults that fit a laptop, and a small GPU
GPU_MEMORY = 2 * 10**9
CPU_MEMORY_FACTORS = (1, 2, 4)  # the default grows by one that saves as much of the work, as with joint channels in 3D
FRAMES_MEMORY = 500 * 10**6  # for a movie's frames, where the tiles are on a GPU
LEAST_MEMORY = 10**6  # less than this holds no useful tile, and is most likely a number that lacks its unit
SPARE_SHARE = 1 / 6  # of a CPU's memory is left for the pieces that its cores work on, and for the readers,
LEAST_SPARE = 130 * 10**6  # which take this much in any case,
LEAST_ROOM = 60 * 10**6  # but may not leave the tiles less than this
PIXELS_PER_CORE = 2**19  # in a batch, so that whole frames are shared out, and cores seldom wait for its end
MOST_SLICES = 256  # of a slab, since the plan of its turns takes 22 kB for each
SLAB_VOXELS = 2**23  # a slab of a narrow volume has so many. Otherwise
SLAB_SHARE = 1 / 3  # the slabs take this share of what the stages hold
SPOOL_COST = 1.1  # frames that wait on disk make a job take so much longer
MIN_SLICES = 3  # a network that never pools in Z has seen no slice without a neighbour

# How many copies of a tile are alive at once, while one is read, one denoised and one written.
LIVE_INPUTS = 4
LIVE_RESULTS = 3
# On a GPU, a generous estimate in tensors of full resolution.
LIVE_TENSORS = 7
LIVE_TENSORS_IN_FULL_3D = 16  # a 3-D kernel's planes are convolved side by side
LIVE_INPUTS_ON_GPU = 8
MOST_NETWORKS_AT_ONCE = 4
_FLOAT_BYTES = 4


class Layout(NamedTuple):
    """The tiles of each sample, and how many go through the network together."""

    tiling: Tiling
    batch_size: int
    sheet: tuple[int, ...]
    """How many tiles along each axis go through a whole movie together, sharing the frames that are kept."""
    slab: int = 0
    """How many slices of a tile are read at a time, if not all."""
    lag: int = 0
    """By how many slices the results then lag behind."""
    spools: bool = False
    """Whether the frames that are kept wait on disk."""

    def slabs(self, index: int) -> list[Tile]:
        """The blocks of a tile. Each reads the next slices, and writes those that this completes, which may be none."""
        tile = self.tiling[index]
        if not self.slab:
            return [tile]
        read = [*range(0, self.tiling.axes[0].size, self.slab), self.tiling.axes[0].size]
        written = [*(max(0, edge - self.lag) for edge in read[:-1]), read[-1]]
        return [
            Tile(
                (slice(*own), *tile.read[1:]),
                tile.gather,
                (slice(0, stop - start), *tile.crop[1:]),
                (slice(start, stop), *tile.write[1:]),
            )
            for own, (start, stop) in zip(itertools.pairwise(read), itertools.pairwise(written), strict=True)
        ]

    @property
    def sheet_shape(self) -> list[int]:
        """The size of what they write."""
        return [count * axis.core for count, axis in zip(self.sheet, self.tiling.axes, strict=True)]

    @property
    def sheets(self) -> list[list[int]]:
        """The tiles of each."""
        starts = [range(0, axis.size, side) for axis, side in zip(self.tiling.axes, self.sheet_shape, strict=True)]
        return list(map(self.sheet_at, itertools.product(*starts)))

    def sheet_at(self, corner: Sequence[int]) -> list[int]:
        """The tiles of the one that begins at this pixel."""
        axes = self.tiling.axes
        places = [
            range(start // axis.core, min(start // axis.core + count, axis.count))
            for start, count, axis in zip(corner, self.sheet, axes, strict=True)
        ]
        return [int(np.ravel_multi_index(place, [axis.count for axis in axes])) for place in itertools.product(*places)]

    def block_shape(self, stack: Stack) -> list[int]:
        """The size of what one tile writes, along the image's own axes."""
        return [part.stop - part.start for part in stack.key(0, self.tiling[0].write)]


def plan_layout(
    model: Model,
    stack: Stack,
    memory: int | None = None,
    parts: Sequence[int] | None = None,
    *,
    gpu: bool = False,
    in_slabs: bool = False,
) -> Layout:
    """The layout for an image. ``parts`` asks for at least so many tiles along each axis."""
    usual_memory = GPU_MEMORY if gpu else CPU_MEMORY
    if memory is not None and memory < LEAST_MEMORY:
        warn(
            f"a memory of {memory} bytes holds no tile, so the usual {usual_memory / 1e6:.0f} MB are used, which is "
            "more than asked. Give the amount with its unit, such as '200MB' or '4GB'"
        )
        memory = None
    costs = _Costs(model.graph, stack, gpu=gpu)
    plans = []
    for factor in (1,) if memory or gpu else CPU_MEMORY_FACTORS:
        plans.append(costs.best_plan((memory or usual_memory) * factor, parts, in_slabs=in_slabs))
        if len(plans[-1].layout.tiling) == 1:
            break
    layout, values, room = min(plans, key=lambda plan: plan.room * plan.work)
    if memory and values > room:
        needed = memory * values / room
        warn(f"this network's smallest tiles need about {needed / 1e6:.0f} MB, which is more than asked")
    if layout.slab:
        return layout

    tiling = layout.tiling
    useful = math.inf if gpu else allowed_cores() * PIXELS_PER_CORE / tiling.pixels
    batch_size = max(1, int(min(room / values, useful, len(tiling) * stack.samples)))
    spare = (memory or FRAMES_MEMORY) / _FLOAT_BYTES if gpu else max(0, room - batch_size * values)
    return Layout(tiling, batch_size, _sheet(tiling, spare / max(costs.frames, 1)))


def fits_one_tile(model: Model, stack: Stack, memory: int | None) -> bool:
    """Whether a CPU can take each sample in one tile, with all its frames in memory."""
    plan = _Costs(model.graph, stack, gpu=False).best_plan(memory or CPU_MEMORY, None, in_slabs=True)
    return len(plan.layout.tiling) == 1 and plan.values <= plan.room and not plan.layout.spools


def _for_tiles(memory: int, *, gpu: bool) -> float:
    return memory if gpu else min(memory * (1 - SPARE_SHARE), max(memory - LEAST_SPARE, LEAST_ROOM))


class _Plan(NamedTuple):
    layout: Layout
    """With one tile at a time."""
    values: float
    """That it has in memory,"""
    room: float
    """and that it was allowed."""

    @property
    def work(self) -> float:
        return self.layout.tiling.work * (SPOOL_COST if self.layout.spools else 1)


class _Costs:
    """The values in memory: for each pixel of a tile's ``own`` and of its ``frames``, and of a plane ``held``."""

    def __init__(self, graph: Graph, stack: Stack, *, gpu: bool) -> None:
        self.graph = graph
        self.shape = stack.shape
        self.frames = stack.channels * kept_planes(stack.context, stack.sizes.get("T", 1))
        self.gpu = gpu
        self.own = _values_on_gpu(graph) if gpu else LIVE_INPUTS * graph.inputs + LIVE_RESULTS * graph.channels
        self.held = 0 if gpu else values_held(graph, stack.shape[0] if graph.rank == 3 else 1)

    def best_plan(self, memory: int, parts: Sequence[int] | None, *, in_slabs: bool) -> _Plan:
        room = _for_tiles(memory, gpu=self.gpu) / _FLOAT_BYTES
        plans = [*(self.in_slabs(room) if in_slabs and parts is None else ()), self.in_whole_tiles(room, parts)]
        return min(plans, key=lambda plan: (max(plan.values, room), plan.work))

    def in_whole_tiles(self, room: float, parts: Sequence[int] | None) -> _Plan:
        graph = self.graph
        values = self.own + (0 if self.gpu else self.frames)
        least_slices = MIN_SLICES if graph.keeps_slices else 1
        tiling = plan_tiles(self.shape, graph.multiple, graph.halo, room / values, least_slices, self.held / values)
        if parts is not None:
            cuts = zip(tiling.axes, parts, strict=True)
            tiling = Tiling(tuple(replace(axis, parts=max(axis.count, count)) for axis, count in cuts))
        return _Plan(Layout(tiling, 1, (1,) * graph.rank), tiling.size(self.held / values) * values, room)

    def in_slabs(self, room: float) -> Iterator[_Plan]:
        """With a movie's frames in memory, and on disk. Only for a network that never pools in Z."""
        graph = self.graph
        if not graph.keeps_slices or self.shape[0] < MIN_SLICES:
            return
        depth, lag = self.shape[0], reach_along_z(graph)
        slices, rows, columns = map(Axis, self.shape, graph.multiple, graph.halo)
        thinnest = math.ceil(SLAB_SHARE * self.held / self.own)
        for spools in (False, True) if self.frames else (False,):
            held = self.held + (1 + LIVE_RESULTS) * lag * graph.channels + (0 if spools else self.frames * depth)
            plane = _cut_down(rows, columns, room / (held + thinnest * self.own))
            thickest = min(room / plane.pixels - held, SLAB_VOXELS / plane.pixels * self.own) // self.own
            slab = math.ceil(depth / math.ceil(depth / max(thinnest, min(thickest, MOST_SLICES))))
            tiling = Tiling((slices, *plane.axes))
            if slab < depth and not (spools and tiling.pixels * self.frames * _FLOAT_BYTES > spool_room()):
                layout = Layout(tiling, 1, (1, 1, 1), slab, lag, spools)
                yield _Plan(layout, plane.pixels * (held + slab * self.own), room)


def _sheet(tiling: Tiling, pixels: float) -> tuple[int, ...]:
    """As many tiles as hold so many pixels, and at least one. The longest side is cut first."""
    counts = [axis.count for axis in tiling.axes]
    while max(counts) > 1:
        sides = [count * axis.core for count, axis in zip(counts, tiling.axes, strict=True)]
        if math.prod(sides) <= pixels:
            break
        longest = int(np.argmax(np.where(np.greater(counts, 1), sides, 0)))
        counts[longest] = math.ceil(counts[longest] / 2)
    return tuple(counts)


def _values_on_gpu(graph: Graph) -> int:
    """For each pixel of a tile."""
    widest = max(step.channels // graph.area(step) for step in graph.convolutions(Role.FIRST, Role.HIDDEN))
    is_full_3d = graph.rank == 3 and any(min(step.size) > 1 for step in graph.convolutions(Role.HIDDEN))
    tensors = LIVE_TENSORS_IN_FULL_3D if is_full_3d else LIVE_TENSORS
    return tensors * widest * min(graph.unets, MOST_NETWORKS_AT_ONCE) + LIVE_INPUTS_ON_GPU * graph.inputs
