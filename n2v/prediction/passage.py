"""The way of one batch through the stages: where each must compute, in which pieces, and which core takes which.

No core waits for the others at the end of a turn. It goes on with the next turn whose planes are ready.
"""

from __future__ import annotations

import itertools
import math
import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from n2v.cores import Threads
from n2v.imaging.movies.sums import Region, hull, widened
from n2v.model.graph import INPUT, Graph
from n2v.prediction.stages import Plane, Stage, Turn, held_by_pixel, planes_read, reach_along_z, turns_for
from n2v.quantities import round_up

# A small piece stays in the processor's cache, and a large one wastes less on overlap.
PIECE_IN_HALOS = 64  # its side, which makes the overlap 6%
PIECE_VALUES = (2**20, 2**23)  # the limits to what it has in memory at once
ALL_PIECES_VALUES = 2**25  # so that the memory does not grow with the cores
LEAST_PIECE_VALUES = 2**17  # less takes about as long as waking a thread
WIDEST_PIECE = 1800  # with its overlap, under the 2048 pixels beyond which onnxruntime's pools are slow
AHEAD_VALUES = 2**24  # that turns may make before their time
MOST_PLANES_AT_ONCE = 4  # a few stages have most of the work, so more planes would only queue there
TO_LAST, FROM_LAST = (0, 2, 3, 1), (0, 3, 1, 2)  # transpositions that move a plane's channels

Tick = Callable[[float], None]
"""Takes the share of a batch that has just been done. It may raise, to end the work."""
Spare = dict[int, list[np.ndarray]]
"""Memory to fill again, by its size. Fresh memory takes several times as long."""


class Parts(NamedTuple):
    """The same part of each plane that a source reads."""

    planes: list[np.ndarray | None]
    """None lies beyond the ends."""
    shape: tuple[int, ...]
    """Samples, channels, Y and X."""


Compute = Callable[[Mapping[str, Parts]], Sequence[np.ndarray]]
"""A stage's outputs, from the parts for each of its sources."""


class _Piece(NamedTuple):
    """Keys into the planes."""

    reads: list[Region]
    shapes: list[tuple[int, ...]]
    """For each source."""
    crops: list[Region]
    writes: list[Region]
    """For each output: from what the stage gives, and into the plane."""


@dataclass
class _Task:
    turn: Turn
    needs: set[Plane]
    waiting: deque[_Piece]
    unfinished: int


class Passage:
    """``shape`` is the samples, Z, Y and X. Only the ``wanted`` part of the last three is sure to be computed."""

    def __init__(
        self,
        graph: Graph,
        stages: Mapping[Stage, Compute],
        spare: Spare,
        shape: Sequence[int],
        wanted: Region,
        cores: int,
    ) -> None:
        self._graph = graph
        self._compute = stages
        self._spare = spare
        self._by_pixel = held_by_pixel(graph)
        self._samples, slices, *sides = shape
        self._whole = tuple(slice(0, side) for side in sides)
        boxes = self._stage_boxes(list(stages), wanted[1:])
        self._boxes = {name: boxes[stage] for stage in stages for name in stage.outputs}
        self._boxes[INPUT] = self._boxes[graph.output] = self._whole

        indices = range(slices)[wanted[0]]
        self._unplanned = zip(indices, turns_for(graph, stages, slices, indices), strict=True)
        self._turns: deque[Turn] = deque()
        self._uses: Counter[Plane] = Counter()
        self._made = {stage: sum(map(self._size, stage.outputs)) for stage in stages}
        at_once = min(len(indices), 1 + AHEAD_VALUES // sum(self._made.values()), MOST_PLANES_AT_ONCE)
        self._cores = cores
        self._pieces = {stage: self._cut(stage, boxes[stage], math.ceil(cores / at_once)) for stage in stages}
        self._workers = min(cores, at_once * max(map(len, self._pieces.values())))
        self._held: dict[Plane, np.ndarray] = {}
        self._ready: set[Plane] = set()
        self._tasks: list[_Task] = []
        """Those with pieces that no core has taken."""
        self._changed = threading.Condition()

    def advance(self, noisy: dict[int, np.ndarray], denoised: dict[int, np.ndarray], tick: Tick | None) -> None:
        """Take more planes of the input, and fill the next of the output. Both go by their index along Z."""
        self._plan_beyond(max(noisy))
        given = {(INPUT, index): plane for index, plane in noisy.items() if self._uses[INPUT, index]}
        self._held |= given | {(self._graph.output, index): plane for index, plane in denoised.items()}
        self._ready |= given.keys()
        while self._turns and self._is_due(self._turns[0]):
            turn = self._turns.popleft()
            pieces = self._pieces[turn.stage]
            self._tasks.append(_Task(turn, set(planes_read(turn)), deque(pieces), len(pieces)))
        work = sum(task.turn.stage.work for task in self._tasks)
        report = (lambda own: tick(own / work)) if tick else None
        with Threads(self._cores) as threads:
            others = [threads.submit(self._work, report) for _ in range(self._workers - 1)]
            self._work(report)
            for other in others:
                other.result()
        assert not any((self._graph.output, index) in self._held for index in denoised)

    def _plan_beyond(self, last_given: int) -> None:
        """As far as turns may read what these planes give. A whole plan would grow with the depth."""
        last_reader = last_given + reach_along_z(self._graph)
        for index, turns in self._unplanned:
            self._turns += turns
            self._uses.update(plane for turn in turns for plane in planes_read(turn))
            if index > last_reader:
                return

    def _is_due(self, turn: Turn) -> bool:
        """Whether the caller has handed in the planes that it reads and fills."""
        touched = (*planes_read(turn), *((name, turn.z) for name in turn.stage.outputs))
        return all(plane in self._held for plane in touched if plane[0] in (INPUT, self._graph.output))

    def _work(self, report: Tick | None) -> None:
        try:
            while taken := self._take():
                task, piece = taken
                self._run(task.turn, piece)
                self._finish(task)
                if report:
                    report(task.turn.stage.work / len(self._pieces[task.turn.stage]))
        finally:
            with self._changed:  # after an error, this ends the work of the other cores
                self._tasks.clear()
                self._changed.notify_all()

    def _take(self) -> tuple[_Task, _Piece] | None:
        with self._changed:
            while self._tasks:
                ahead = 0
                for index, task in enumerate(self._tasks):
                    if task.needs <= self._ready:
                        self._make_room(task.turn)
                        piece = task.waiting.popleft()
                        if not task.waiting:
                            del self._tasks[index]
                        return task, piece
                    ahead += self._made[task.turn.stage]
                    if ahead > AHEAD_VALUES:
                        break
                self._changed.wait()
        return None

    def _make_room(self, turn: Turn) -> None:
        for name in turn.stage.outputs:
            if (name, turn.z) not in self._held:
                spare = self._spare.setdefault(self._size(name), [])
                memory = spare.pop() if spare else np.empty(self._size(name), np.float32)
                samples, channels, *sides = shape = self._shape(name, slice(0, self._samples), self._boxes[name])
                plane = memory[: math.prod(shape)].reshape(shape)
                if name in self._by_pixel:
                    plane = plane.reshape(samples, *sides, channels).transpose(FROM_LAST)
                self._held[name, turn.z] = plane

    def _run(self, turn: Turn, piece: _Piece) -> None:
        reads = zip(turn.stage.sources, turn.reads, piece.reads, piece.shapes, strict=True)
        parts = {
            source.name: Parts([plane and self._held[plane][key] for plane in planes], shape)
            for source, planes, key, shape in reads
        }
        results = self._compute[turn.stage](parts)
        for name, result, crop, write in zip(turn.stage.outputs, results, piece.crops, piece.writes, strict=True):
            self._held[name, turn.z][write] = result[crop]

    def _finish(self, task: _Task) -> None:
        with self._changed:
            task.unfinished -= 1
            if task.unfinished:
                return
            made = {(name, task.turn.z) for name in task.turn.stage.outputs}
            self._ready |= made
            self._uses.subtract(planes_read(task.turn))
            for name, index in [plane for plane in task.needs | made if not self._uses[plane]]:
                self._ready.remove((name, index))
                del self._uses[name, index]
                plane = self._held.pop((name, index))
                if name not in (INPUT, self._graph.output):
                    self._spare[self._size(name)].append(np.asarray(plane.base))
            self._changed.notify_all()

    def _stage_boxes(self, stages: Sequence[Stage], wanted: Region) -> dict[Stage, Region]:
        """Where each stage must give its outputs. The later it comes, the less of a tile's overlap it needs."""
        needed = {self._graph.output: [wanted]}
        boxes = {}
        for stage in reversed(stages):
            asked = hull([box for name in stage.outputs for box in needed[name]])
            boxes[stage] = tuple(map(_on_grid, asked, stage.multiple))
            for source in stage.sources:
                needed.setdefault(source.tensor, []).append(widened(boxes[stage], stage.halo, self._whole))
        return boxes

    def _cut(self, stage: Stage, box: Region, sharers: int) -> list[_Piece]:
        most = min(PIECE_VALUES[1], ALL_PIECES_VALUES / self._cores)
        pieces = []
        for samples, *part in _parts(stage, self._samples, box, most, sharers):
            seen = widened(tuple(part), stage.halo, self._whole)
            read = [source.tensor for source in stage.sources]
            piece = _Piece(
                reads=[self._key(name, samples, seen, self._boxes[name]) for name in read],
                shapes=[self._shape(name, samples, seen) for name in read],
                crops=[self._key(name, slice(None), part, seen) for name in stage.outputs],
                writes=[self._key(name, samples, part, self._boxes[name]) for name in stage.outputs],
            )
            pieces.append(piece)
        return pieces

    def _key(self, tensor: str, samples: slice, box: Sequence[slice], outer: Region) -> Region:
        """Into a plane that covers ``outer``. Both boxes are in pixels of the image."""
        rows, columns = (
            slice((part.start - own.start) // length.pixel, length.of(part.stop - own.start))
            for length, part, own in zip(self._graph.lengths[tensor][-2:], box, outer, strict=True)
        )
        return samples, slice(None), rows, columns

    def _shape(self, tensor: str, samples: slice, box: Region) -> tuple[int, ...]:
        lengths = self._graph.lengths[tensor][-2:]
        sides = (length.of(part.stop - part.start) for length, part in zip(lengths, box, strict=True))
        return samples.stop - samples.start, self._graph.channels_of[tensor], *sides

    def _size(self, tensor: str) -> int:
        """That of a whole plane, so that tiles at the edge and in the middle can use the same memory."""
        return math.prod(self._shape(tensor, slice(0, self._samples), self._whole))


def _on_grid(part: slice, multiple: int) -> slice:
    return slice(part.start - part.start % multiple, round_up(part.stop, multiple))


def _parts(stage: Stage, samples: int, box: Region, most: float, sharers: int) -> list[Region]:
    """Of the samples, Y and X. Whole samples come first, as they need no overlap, and then rows or near squares."""
    height, width = (part.stop - part.start for part in box)
    values = samples * height * width * stage.values
    best = min(max((PIECE_IN_HALOS * max(stage.halo)) ** 2 * stage.values, PIECE_VALUES[0]), most)
    count = min(round_up(math.ceil(values / best), sharers), math.ceil(values / LEAST_PIECE_VALUES))
    groups = min(samples, count)
    in_each = math.ceil(count / groups)
    columns = min(in_each, max(1, math.floor(math.sqrt(in_each * width / height))))
    columns = columns if any(stage.halo) else 1
    columns = max(columns, math.ceil(width / WIDEST_PIECE))
    counts = (groups, math.ceil(in_each / columns), columns)
    cuts = map(_spans, (slice(0, samples), *box), counts, (1, *stage.multiple), (1, *stage.halo))
    return list(itertools.product(*cuts))


def _spans(span: slice, count: int, multiple: int, shortest: int) -> list[slice]:
    length = round_up(max(math.ceil((span.stop - span.start) / count), shortest), multiple)
    return [slice(start, min(start + length, span.stop)) for start in range(span.start, span.stop, length)]
