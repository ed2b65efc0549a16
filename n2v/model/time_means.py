"""Steps that let a network in local units use the means of other frames."""

from __future__ import annotations

from typing import NamedTuple

from n2v.model.graph import Graph, Op
from n2v.model.local_units import LocalUnits

GAINS = (0.5, 1, 1, 1, 1, 1.5, 1.5, 2, 2, 3, 3, 4)
SHAPES_GAIN = 2
GATE_GAIN = 4
MODE = "base"


class TimeView(NamedTuple):
    seen: str
    towards_longest: str
    near: str


def time_view(graph: Graph, network: str, frames: str, units: LocalUnits, channels: int) -> TimeView:
    def name(what: str) -> str:
        return f"{network}_time_{what}"

    def in_units(what: str, x: str, reference: str) -> str:
        copies = 1 if channels == 1 else graph.channels[x] // channels
        reference = graph.concat(
            name(f"{what}_reference"), *[graph.scale(name(f"{what}_negated"), reference, -1)] * copies
        )
        difference = graph.apply(Op.ADD, name(f"{what}_difference"), x, reference)
        unit = graph.concat(name(f"{what}_unit"), *[units.unit] * copies)
        return graph.apply(Op.CLIP, name(what), graph.apply(Op.DIVIDE, name(f"{what}_in_units"), difference, unit))

    count = graph.channels[frames]
    longest = graph.take(name("longest"), frames, range(count - channels, count))
    changes = in_units("changes", graph.take(name("nearer"), frames, range(count - channels)), longest)
    planes = count // channels - 1
    gains = GAINS if planes == len(GAINS) else GAINS[:1] + GAINS[1:-1:2] + GAINS[-1:]
    seen = graph.concat(
        name("seen"),
        graph.take(name("own_detail"), units.seen, range(channels)),
        graph.scale(name("changes_raised"), changes, [gain for gain in gains for _ in range(channels)]),
        graph.scale(name("shapes_raised"), in_units("shapes", longest, units.far), SHAPES_GAIN),
        graph.take(name("own_shapes"), units.seen, range(channels, 2 * channels)),
    )
    return TimeView(seen, in_units("towards_longest", longest, units.base), changes)


def blended(graph: Graph, network: str, still: str, head: str, view: TimeView) -> str:
    channels = graph.channels[still]
    n = f"{network}_time"
    if MODE == "plain":
        return still
    extra = graph.take(f"{n}_extra", head, range(2 * channels, 3 * channels))
    gate = graph.scale(f"{n}_gate", graph.take(f"{n}_g", head, range(3 * channels, 4 * channels)), GATE_GAIN)
    if MODE == "base":
        return graph.apply(Op.ADD, f"{n}_b", still, graph.apply(Op.MULTIPLY, f"{n}_m", gate, view.towards_longest))
    other = graph.subtract(f"{n}_o", graph.apply(Op.ADD, f"{n}_e", extra, view.towards_longest), still)
    return graph.apply(Op.ADD, f"{n}_b", still, graph.apply(Op.MULTIPLY, f"{n}_m", gate, other))
