"""A network cut into stages, each of which turns planes into planes. This is the plan that a CPU follows.

A stage looks only a few pixels around, so its planes can be shared among the cores in pieces that hardly overlap.
Whatever reaches along Z begins a stage, which is handed the planes that it needs. So a volume takes 2D operations
alone, which are several times as fast, and passes through plane by plane: only the last few of each tensor are held.
"""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from n2v.model.graph import INPUT, Graph, Op, Role, Step
from n2v.quantities import round_up

WORK_OF_A_STEP = 20  # any step takes about as long as so many multiplications in a convolution
KEPT_PLANS = 8  # making one takes as long as denoising a small image

Plane = tuple[str, int]
"""A tensor's name, and an index along its Z."""


class Source(NamedTuple):
    """An input of a stage, made from planes of a tensor."""

    name: str
    tensor: str
    reader: Step | None = None
    """The step that it is for, if that does more than take the plane at its own index."""


@dataclass(frozen=True, eq=False)
class Stage:
    """Steps that are computed together, for one index along Z at a time."""

    sources: tuple[Source, ...]
    steps: tuple[Step, ...]
    """In the plane. They read the sources by their names."""
    outputs: tuple[str, ...]
    halo: tuple[int, ...]
    """Along Y and X, in pixels of the image, and rounded up to ``multiple``."""
    multiple: tuple[int, ...]
    values: float
    """About how many are in memory at once while it runs, for each pixel of the image."""
    work: float
    """For each pixel of the image, in multiplications."""


class Turn(NamedTuple):
    """One run of a stage."""

    stage: Stage
    z: int
    reads: list[list[Plane | None]]
    """For each source. None stands for zeros."""


@functools.lru_cache(KEPT_PLANS)
def stages_of(graph: Graph) -> list[Stage]:
    """In an order of computing. Networks that share nothing get stages of their own, and so are held one by one."""
    steps = {step.name: step for step in graph.needed_for(graph.output)}
    cuts = {INPUT: 0}  # how many lie before a tensor
    unets: dict[str, frozenset[str]] = {INPUT: frozenset()}  # which it depends on
    groups: dict[tuple[object, ...], list[Step]] = defaultdict(list)
    for name, step in steps.items():
        cuts[name] = max(cuts[read] + _is_cut(steps.get(read), step) for read in step.inputs)
        unets[name] = frozenset([name] if _is_first(step) else []).union(*(unets[read] for read in step.inputs))
        groups[cuts[name], len(unets[name]), tuple(sorted(unets[name])), graph.lengths[name][:-2]].append(step)
    group_of = {step.name: key for key, group in groups.items() for step in group}
    shared = {read for step in steps.values() for read in step.inputs if group_of.get(read) != group_of[step.name]}
    return [_stage(graph, groups[key], shared | {graph.output}) for key in sorted(groups)]


@functools.lru_cache(KEPT_PLANS)
def held_by_pixel(graph: Graph) -> frozenset[str]:
    """The tensors whose channels lie side by side in memory: those within a U-Net.

    Some rows of such a plane are in one piece, so a stage can read them without a copy.
    """
    return frozenset(step.name for step in graph.steps if step.role not in (Role.ARITHMETIC, Role.OUTPUT))


def _is_first(step: Step) -> bool:
    return step.op is Op.CONV and step.role is Role.FIRST


def _reaches_along_z(step: Step) -> bool:
    return len(step.size) == 3 and (step.size[0] != int(step.op is not Op.PAD) or step.stride[:1] > (1,))


def _is_cut(maker: Step | None, reader: Step) -> bool:
    """Around a U-Net, and between its levels on the side where the tensor is small."""
    if maker is None:
        return False
    goes_down = maker.role is Role.HIDDEN and max(maker.stride, default=1) > 1
    goes_up = reader.role is Role.HIDDEN and reader.op is Op.UP
    return goes_down or goes_up or _is_first(reader) or maker.role is Role.OUTPUT or _reaches_along_z(reader)


def _stage(graph: Graph, steps: list[Step], shared: set[str]) -> Stage:
    made = {step.name for step in steps}
    sources: dict[str, Source] = {}
    flat = []
    for step in steps:
        if _reaches_along_z(step) or _is_first(step):
            own = [Source(f"{step.name} (planes)", step.inputs[0], step)]
        else:
            own = [Source(name, name) for name in step.inputs]
        sources |= {source.name: source for source in own if source.name not in made}
        inputs = tuple(source.name for source in own)
        flat.append(replace(step, inputs=inputs, size=step.size[-2:], stride=step.stride[-2:]))

    outputs = tuple(step.name for step in steps if step.name in shared)
    read = [source.tensor for source in sources.values()]
    multiple = graph.multiple_of([*read, *made])[-2:]
    halo = tuple(map(round_up, graph.halo_of(steps, outputs)[-2:], multiple))
    widest = max(graph.values(step.name) for step in steps)
    values = sum(map(graph.values, (*read, *outputs))) + 2 * widest
    work = graph.multiplications_of(steps) + WORK_OF_A_STEP * len(steps)
    return Stage(tuple(sources.values()), _with_boxes_joined(flat, outputs), outputs, halo, multiple, values, work)


def _with_boxes_joined(steps: list[Step], outputs: tuple[str, ...]) -> tuple[Step, ...]:
    """A sliding mean along Y and then one along X become one step, which takes onnxruntime no longer than either."""
    uses = Counter([*outputs, *(name for step in steps for name in step.inputs)])
    kept: dict[str, Step] = {}
    for step in steps:
        kept[step.name] = step
        first = kept.get(step.inputs[0])
        are_boxes = first and all(own.op is Op.AVERAGE and own.same for own in (first, step))
        if first and are_boxes and first.size[1] == step.size[0] == uses[first.name] == 1:
            kept[step.name] = replace(step, inputs=kept.pop(first.name).inputs, size=(first.size[0], step.size[1]))
    return tuple(kept.values())


def turns_for(graph: Graph, stages: Iterable[Stage], slices: int, wanted: range) -> Iterator[list[Turn]]:
    """For each of these planes of the output, the turns that it needs beyond the earlier ones. 2D is one slice."""
    makers = {name: stage for stage in stages for name in stage.outputs}
    made: dict[Stage, set[int]] = defaultdict(set)

    def reads_of(source: Source, index: int) -> list[Plane | None]:
        if graph.rank == 2 or source.reader is None:
            return [(source.tensor, index)]
        length = graph.lengths[source.tensor][0].of(slices)
        return [(source.tensor, z) if 0 <= z < length else None for z in _along_z(source.reader, index)]

    def make(tensor: str, index: int) -> Iterator[Turn]:
        if tensor != INPUT and index not in made[makers[tensor]]:
            turn = Turn(makers[tensor], index, [reads_of(source, index) for source in makers[tensor].sources])
            for plane in planes_read(turn):
                yield from make(*plane)
            made[turn.stage].add(index)
            yield turn

    return (list(make(graph.output, index)) for index in wanted)


def _along_z(step: Step, index: int) -> range:
    """The planes of its input that one plane of a step's result is made from. They may lie beyond the ends."""
    size = step.size[0]
    if step.op is Op.UP:
        return range(index // size, index // size + 1)
    if step.op is Op.PAD:
        return range(index, index + 1)
    first = index - (size - 1) // 2 if step.op is Op.CONV or step.same else index * step.stride[0]
    return range(first, first + size)


def planes_read(turn: Turn) -> Iterator[Plane]:
    """Without the zeros."""
    return (plane for planes in turn.reads for plane in planes if plane)


@functools.lru_cache(KEPT_PLANS)
def reach_along_z(graph: Graph) -> int:
    """How far from a plane its turns read the input. That may exceed the halo, as a stage makes all its outputs."""
    middle = 2**20
    [turns] = turns_for(graph, stages_of(graph), 2 * middle, range(middle, middle + 1))
    return max(abs(z - middle) for turn in turns for name, z in planes_read(turn) if name == INPUT)


@functools.lru_cache(KEPT_PLANS)
def values_held(graph: Graph, slices: int) -> float:
    """The memory between the stages, for each pixel of a plane. A plane's is used again for one of the same size."""
    slices = min(slices, round_up(3 * graph.halo[0] + 1, graph.multiple[0]))  # beyond that it rises no more
    turns = [turn for own in turns_for(graph, stages_of(graph), slices, range(slices)) for turn in own]
    uses = Counter(plane for turn in turns for plane in planes_read(turn))
    held: Counter[float] = Counter()
    most: Counter[float] = Counter()
    for turn in turns:
        made = {(name, turn.z) for name in turn.stage.outputs}
        held.update(graph.values(name) for name, _ in made)
        most |= held
        uses.subtract(planes_read(turn))
        freed = [name for name, z in made.union(planes_read(turn)) if name != INPUT and not uses[name, z]]
        held.subtract(map(graph.values, freed))
    return sum(size * count for size, count in most.items())
