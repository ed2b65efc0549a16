"""How large the tiles and batches of a prediction are, given the memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from n2v.errors import warn
from n2v.imaging.movies.window import kept_planes
from n2v.imaging.stack import Stack
from n2v.model.graph import Graph, Role
from n2v.model.model import Model
from n2v.prediction.tiles import Tiling, plan_tiles

CPU_MEMORY = 500 * 10**6  # defaults that fit a laptop, and a small GPU
GPU_MEMORY = 2 * 10**9
CPU_MEMORY_WITH_MEANS = 2 * 10**9  # a tile holds 13 planes and has a wider rim, so a small one is nearly all overlap
LEAST_MEMORY = 10**6  # less than this holds no useful tile, and is most likely a number that lacks its unit
CPU_BATCH = 2  # oneDNN is a thousand times slower on a batch of one
CACHE_PIXELS = 2**17  # a CPU is fastest on planes that fit its cache,
MIN_HALOS_ACROSS = 12  # as long as they are this wide, so that under a third of a tile is overlap
MIN_SLICES = 3  # a network that never pools in Z has seen no slice without a neighbour

# A generous estimate of the memory, in tensors of full resolution that are alive at once.
LIVE_TENSORS = 7
LIVE_TENSORS_IN_FULL_3D = 16  # a 3-D kernel's planes are convolved side by side
LIVE_TENSORS_IN_SPLIT_3D = 3.5  # 3 were measured on a CPU. No more are allowed for, as most of a small tile is overlap
LIVE_INPUTS = 8
MOST_NETWORKS_AT_ONCE = 4
_FLOAT_BYTES = 4


class Layout(NamedTuple):
    """The tiles of each sample, and how many go through the network together."""

    tiling: Tiling
    batch_size: int
    sheet: tuple[int, ...]
    """How many tiles along each axis go through a whole movie together, sharing the frames that are kept."""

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
    model: Model, stack: Stack, memory: int | None = None, parts: Sequence[int] | None = None, *, gpu: bool = False
) -> Layout:
    """The layout for an image. ``parts`` asks for at least so many tiles along each axis."""
    graph = model.graph
    cost = _bytes_per_pixel(graph, gpu=gpu)
    cpu_memory = CPU_MEMORY_WITH_MEANS if graph.context.means else CPU_MEMORY
    usual_memory = GPU_MEMORY if gpu else cpu_memory
    if memory is not None and memory < LEAST_MEMORY:
        warn(
            f"a memory of {memory} bytes holds no tile, so the usual {usual_memory / 1e6:.0f} MB are used, which is "
            "more than asked. Give the amount with its unit, such as '200MB' or '4GB'"
        )
        memory = None
    room = (memory or usual_memory) // cost
    smallest_batch = 1 if gpu else CPU_BATCH

    tile_pixels = room // smallest_batch
    if graph.rank == 2 and not gpu:
        tile_pixels = min(tile_pixels, max(CACHE_PIXELS, MIN_HALOS_ACROSS**2 * math.prod(graph.halo)))
    keeps_slices = graph.rank == 3 and graph.multiple[0] == 1
    least_slices = MIN_SLICES if keeps_slices else 1
    tiling = plan_tiles(stack.shape, graph.multiple, graph.halo, tile_pixels, least_slices)
    if parts is not None:
        cuts = zip(tiling.axes, parts, strict=True)
        tiling = Tiling(tuple(replace(axis, parts=max(axis.count, count)) for axis, count in cuts))
    if len(tiling) * stack.samples < smallest_batch:
        tiling = tiling.finer() or tiling
    if memory and tiling.pixels * smallest_batch > room:
        megabytes = tiling.pixels * smallest_batch * cost / 1e6
        warn(f"this network's smallest tiles need about {megabytes:.0f} MB, which is more than asked")

    batch_pixels = room if gpu else min(room, CPU_BATCH * CACHE_PIXELS)
    batch_size = min(batch_pixels // tiling.pixels, len(tiling) * stack.samples)
    sheet_pixels = (memory or CPU_MEMORY) // (_FLOAT_BYTES * stack.channels * kept_planes(stack.context))
    return Layout(tiling, max(batch_size, smallest_batch), _sheet(tiling, sheet_pixels))


def _sheet(tiling: Tiling, pixels: int) -> tuple[int, ...]:
    """As many tiles as hold so many pixels, and at least one. The longest side is cut first."""
    counts = [axis.count for axis in tiling.axes]
    while max(counts) > 1:
        sides = [count * axis.core for count, axis in zip(counts, tiling.axes, strict=True)]
        if math.prod(sides) <= pixels:
            break
        longest = int(np.argmax(np.where(np.greater(counts, 1), sides, 0)))
        counts[longest] = math.ceil(counts[longest] / 2)
    return tuple(counts)


def _bytes_per_pixel(graph: Graph, *, gpu: bool) -> int:
    widest = max(step.channels // graph.area(step) for step in graph.convolutions(Role.FIRST, Role.HIDDEN))
    tensors: float = LIVE_TENSORS
    if graph.rank == 3 and any(min(step.size) > 1 for step in graph.convolutions(Role.HIDDEN)):
        tensors = LIVE_TENSORS_IN_FULL_3D
    elif graph.rank == 3 and not gpu:
        tensors = LIVE_TENSORS_IN_SPLIT_3D
    networks = min(graph.unets, MOST_NETWORKS_AT_ONCE)
    return round(_FLOAT_BYTES * (tensors * widest * networks + LIVE_INPUTS * graph.inputs))
