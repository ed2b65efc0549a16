"""Steps that show a network each pixel against its surroundings, in units of the noise there.

Neither a gain nor an offset changes what it then sees, so one network serves dim and bright places alike, and
needs no statistic of the image. docs/method.md has the reasons.
"""

from __future__ import annotations

from typing import NamedTuple

from n2v.model.graph import GraphBuilder, Op

# Saved models rely on all of these numbers.
NEAR = 3  # pixels on a side: the mean that the network corrects
FAR = 21  # the mean against which it sees shapes; about as wide as what it sees at all
NOISE_WINDOW = 9  # averaged twice over this, the noise is known to a tenth, and changes smoothly
SLICES = 3  # the depth of these windows in a volume
# Where there is no noise, two floors keep the unit above zero.
SHARE_OF_SHAPES = 0.01  # so that no input is much above a hundred units
SHARE_OF_INTENSITY = 1e-6  # ten times float32's rounding, which must not pass for detail


class LocalUnits(NamedTuple):
    """The names of three tensors. An estimate is ``base`` plus ``unit`` times the network's output."""

    seen: str
    """The detail of every frame, then the shapes of the frame itself."""
    base: str
    unit: str
    far: str = ""
    """The wide mean that the shapes are measured against."""


def local_units(graph: GraphBuilder, network: str, frames: str, channels: int) -> LocalUnits:
    """Add the steps. The first ``channels`` of ``frames`` are the frame itself, which alone sets base and unit."""

    def name(what: str) -> str:
        return f"{network}_local_{what}"

    def square(what: str, x: str) -> str:
        return graph.apply(Op.MULTIPLY, name(f"{what}_squared"), x, x)

    def for_every_frame(what: str, x: str) -> str:
        return graph.concat(name(f"{what}_repeated"), *[x] * (graph.channels[frames] // channels))

    def box(what: str, x: str, side: int) -> str:
        x = graph.slide(Op.AVERAGE, name(f"{what}_along_y"), x, (side, 1))
        return graph.slide(Op.AVERAGE, name(f"{what}_along_x"), x, (SLICES, 1, side))

    own = graph.take(name("own"), frames, range(channels))
    base = graph.slide(Op.AVERAGE, name("base"), own, (SLICES, NEAR, NEAR))
    detail = graph.subtract(name("detail"), frames, for_every_frame("base", base))
    far = box("far", own, FAR)
    shapes = graph.subtract(name("shapes"), own, far)

    own_detail = graph.take(name("own_detail"), detail, range(channels))
    finest = graph.subtract(name("finest"), own_detail, graph.slide(Op.AVERAGE, name("rest"), own_detail, (NEAR, NEAR)))
    energy = graph.apply(
        Op.ADD,
        name("energy"),
        square("finest", finest),
        square("shapes", graph.scale(name("shapes_floor"), shapes, SHARE_OF_SHAPES)),
    )
    energy = box("twice", box("once", energy, NOISE_WINDOW), NOISE_WINDOW)
    rounding = square("rounding", graph.scale(name("rounding"), base, SHARE_OF_INTENSITY))
    unit = graph.apply(Op.ROOT, name("unit"), graph.apply(Op.ADD, name("variance"), energy, rounding))

    seen = graph.concat(
        name("seen"),
        graph.apply(Op.DIVIDE, name("detail_in_units"), detail, for_every_frame("unit", unit)),
        graph.apply(Op.DIVIDE, name("shapes_in_units"), shapes, unit),
    )
    return LocalUnits(seen, base, unit, far)
