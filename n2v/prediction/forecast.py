"""What a prediction will cost, before it begins: its time on this CPU, and its room on disk."""

from __future__ import annotations

import math
import time
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from n2v.cores import allowed_cores
from n2v.imaging.precision import convert
from n2v.imaging.stack import Stack
from n2v.io.formats import saver_for
from n2v.model.graph import Graph
from n2v.model.model import Model
from n2v.prediction.cpu import OnnxRuntime
from n2v.prediction.stages import stages_of
from n2v.prediction.tiles import Tiling

# Work is counted in multiplications, or in what takes as long. `benchmarks/speed.py shares` checks these numbers.
SLOWEST_PACE = 1e-10  # seconds for one, on a single old core
COMPUTED_OVERLAP = 0.45  # the later a stage, the less of a tile's overlap it computes
READING = 2500  # for each value: its search for flaws, its reading and its writing
READING_CONTEXT = 150  # for each value of its other frames
STUDYING = (8000, 2**20)  # for each value, and the most that are looked at, to measure the noise,
JUDGING = (6000, 2**24)  # and for the verdict
TIMED_SIDE = 256  # of the plane that each core gets, to show its pace


class Work(NamedTuple):
    """That of some jobs."""

    shared: float
    """Among all cores."""
    reading: float
    """For one thread, while the network runs."""
    alone: float
    """Before and after it."""

    @classmethod
    def of(cls, graph: Graph, stack: Stack, tiling: Tiling, views: int, *, is_judged: bool) -> Work:
        """That of one image."""
        values = stack.pixels * stack.channels
        overlap = tiling.work / math.prod(stack.shape)
        network = views * stack.pixels * work_of_a_pixel(graph) * (1 + COMPUTED_OVERLAP * (overlap - 1))
        reading = values * (READING + overlap * READING_CONTEXT * (graph.context.frames - 1))
        studying, judging = (cost * min(values, most) for cost, most in (STUDYING, JUDGING))
        return cls(network + is_judged * judging, reading, (1 + is_judged) * studying)


def work_of_a_pixel(graph: Graph) -> float:
    """In the network."""
    return sum(stage.work for stage in stages_of(graph))


class Pace(NamedTuple):
    """How fast this machine is just now."""

    seconds: float
    """For one multiplication on one core."""
    cores: float
    """How many really work at once."""

    @classmethod
    def of(cls, model: Model) -> Pace:
        """Run the model on a few planes, which takes about half a second."""
        graph = model.graph
        sides = (1,) * (graph.rank - 2) + (allowed_cores(), TIMED_SIDE, TIMED_SIDE)
        shape = [sides[0], *(side + -side % multiple for side, multiple in zip(sides[1:], graph.multiple, strict=True))]
        batch = np.random.default_rng(0).standard_normal((*shape, graph.inputs), np.float32)
        runtime = OnnxRuntime(graph, model.weights).for_one_job()
        runtime(batch)  # which finds its memory
        began, cpu_began = time.perf_counter(), time.process_time()
        runtime(batch)
        cpu, wall = time.process_time() - cpu_began, time.perf_counter() - began
        cores = float(np.clip(cpu / wall, 1, allowed_cores()))
        return cls(wall * cores / (math.prod(shape) * work_of_a_pixel(graph)), cores)

    def seconds_for(self, work: Work) -> float:
        """On a large machine, the network waits for the reading."""
        return self.seconds * (max(work.reading, (work.shared + work.reading) / self.cores) + work.alone)


SAMPLED_FROM = 10**8  # bytes. A smaller result is taken not to compress
SAMPLE = ((1, 128, 128), 24)  # the size of the parts that show how well it does, and their number


def bytes_on_disk(stack: Stack, path: Path, dtype: np.dtype) -> int:
    """About what a result takes. It compresses as the image does with a slight blur: little, but for any padding."""
    plain = math.prod(stack.image.shape) * dtype.itemsize
    if plain < SAMPLED_FROM or not saver_for(path).compresses:
        return plain
    packed = unpacked = 0
    for place in Stack.spread(stack, SAMPLE[0][-stack.rank :], SAMPLE[1]):
        planes = np.moveaxis(np.nan_to_num(stack.stored(*place).astype(np.float32)), -1, 0)
        smooth, _ = convert(ndimage.gaussian_filter(planes, 1, axes=(-2, -1)), dtype)
        packed += len(zlib.compress(smooth.tobytes(), level=1))
        unpacked += smooth.nbytes
    return plain * packed // unpacked
