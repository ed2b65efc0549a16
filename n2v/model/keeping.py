"""Steps after a network that give each object its light back, so that a mean over it is that of the input.

A network aims at the least error in each pixel, which shrinks whatever is faint, always the same way. What it took from
an object is still in the residual: the input less the result. So the residual is fitted, window by window, with a guide
that outlines the objects, and the fit is added. That returns about one number for each object, with the raw noise of
its mean, and leaves the noise of single pixels out. It is a relative of the guided filter (He, Sun and Tang, 2010).

The steps belong to the release and are never stored, so every model gains from a change here. docs/method.md has more.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from n2v.model.graph import INPUT, Graph, GraphBuilder, Op, Role, Step
from n2v.model.model import Model

CELL = 2  # pixels on a side. All that changes slowly is computed on such cells, for speed
_TINY = 1e-30  # keeps 0 / 0 out of areas without noise


class Window(NamedTuple):
    """Boxes that are applied one after the other. Two make a triangle, and three nearly a Gaussian."""

    plane: tuple[int, ...]
    slices: tuple[int, ...] = ()

    @property
    def variance(self) -> float:
        """The share of white noise's variance that it leaves."""
        kernel = reduce(np.convolve, [np.full(side, 1 / side) for side in self.plane])
        return float(np.sum(kernel**2) ** 2)


SPOT = Window((3, 3))  # in pixels: about a point of light


class Things(NamedTuple):
    """How things are told from the background. Contrasts are in standard deviations of the noise."""

    hint_share: float
    """How much the residual counts beside the result. It hints at what the network has all but erased."""
    contrast: float
    """At which a pixel is half a thing."""
    least: float
    """A window in which the mean square of that is so low gets half of its fit."""


@dataclass(frozen=True)
class Tuning:
    """For one kind of image. Windows are in cells."""

    things: Things
    hint_window: Window
    things_window: Window
    least_shapes: float
    """A window whose shapes have this contrast gets half of their fit."""
    shapes_window: Window
    surroundings: Window
    """Against which contrasts are taken, and over which the noise is measured and the rest is spread."""


# The numbers keep the most light of generated spots, cells and events within the price that docs/measuring.md states.
# Smaller windows and thresholds keep more, and let more noise through. A movie's result is far cleaner than a still's.
_PLANE = Tuning(Things(1.35, 0.7, 8e-4), Window((3, 3, 3)), Window((3, 5)), 1.4, Window((5, 5)), Window((7, 7)))
_MOVIE = replace(_PLANE, things=Things(0.185, 0.55, 5e-9), things_window=Window((5, 5)), least_shapes=0.44)
_BALL = Window((3, 3), (5,))
_VOLUME = Tuning(Things(1.35, 0.31, 2e-4), Window((3, 3), (3, 3)), _BALL, 1.4, _BALL, Window((5, 5), (3,)))
STILLS = {2: _PLANE, 3: _VOLUME}
MOVIES = {2: _MOVIE, 3: replace(_VOLUME, things=_MOVIE.things, least_shapes=_MOVIE.least_shapes)}

# A network errs by up to 0.4% of a bead's height. So where the contrast is this many times the residual, the input is
# the better estimate.
DAZZLING = 40.0


def as_applied(model: Model, *, smooth: bool) -> Model:
    """The model as it predicts. Those of the papers' methods and of 0.3.x stay as published."""
    if smooth or model.method != "auto":
        return model
    return replace(model, graph=_with_light_kept(model.graph))


def _with_light_kept(graph: Graph) -> Graph:
    builder = GraphBuilder(graph.rank, graph.inputs, graph.steps)
    tuning = (MOVIES if graph.context.means else STILLS)[graph.rank]
    frames = _Plane(builder, INPUT)
    noisy = frames.take(range(graph.channels))
    smooth = _Plane(builder, graph.output)
    residual = noisy - smooth
    # The noise is taken at the size of a spot, so that correlated noise counts for as much as it hides.
    variance = residual.mean(SPOT).squared().cells().mean(tuning.surroundings) * (1 / SPOT.variance)
    shapes = smooth - smooth.cells().mean(tuning.surroundings).pixels()
    hint = residual.cells().mean(tuning.hint_window).pixels()
    noise = variance.root().pixels()

    def things_in(standing_out: _Plane, how: Things) -> _Plane:
        """From 0 to 1."""
        contrast = ((standing_out + hint * how.hint_share) / (noise * how.contrast)).clipped().squared()
        return contrast / (contrast + 1)

    # Things stand out from their surroundings in a still, and from the other frames in a movie.
    still = STILLS[graph.rank].things
    things = things_in(shapes, still)
    least: _Plane | float = still.least
    if graph.context.means:
        usual = frames.take(range(graph.inputs - graph.channels, graph.inputs))
        has_others = _is_not_zero((noisy - usual).squared().cells().mean(tuning.surroundings))  # else it stands in
        changes = things_in((smooth - usual).mean(SPOT), tuning.things)
        things = things + (changes - things) * has_others.pixels()
        least = (has_others * -1 + 1) * still.least + tuning.things.least

    result = smooth + _fit(residual, things, tuning.things_window, least)
    result = result + _fit(noisy - result, shapes, tuning.shapes_window, variance * tuning.least_shapes**2)
    result = result + (noisy - result).cells().mean(tuning.surroundings).pixels().mean(Window((3,)))
    result = result + (noisy - result) * _is_dazzled(shapes, residual, tuning.surroundings)
    return replace(graph, steps=tuple(builder.steps), output=result.name)


def _fit(residual: _Plane, guide: _Plane, window: Window, least: _Plane | float) -> _Plane:
    """The multiple of the guide that is nearest to the residual in each window."""
    shared = (guide * residual).cells().mean(window)
    energy = guide.squared().cells().mean(window)
    return guide * (shared / (energy + least + _TINY)).pixels()


def _is_dazzled(shapes: _Plane, residual: _Plane, window: Window) -> _Plane:
    """1 beside what is far too bright for the network, and 0 elsewhere."""
    contrast, noise = (plane.squared().cells().mean(window).root() for plane in (shapes, residual))
    steep = (contrast / (noise * DAZZLING)).clipped().squared().squared().squared()
    return (steep / (steep + 1)).pixels()


def _is_not_zero(energy: _Plane) -> _Plane:
    return energy / (energy + _TINY)


@dataclass(frozen=True)
class _Plane:
    """A tensor of a graph. Arithmetic on it adds steps."""

    graph: GraphBuilder
    name: str

    def _next(self) -> str:
        return f"kept{len(self.graph.steps)}"

    def _apply(self, op: Op, *others: _Plane) -> _Plane:
        return replace(self, name=self.graph.apply(op, self._next(), self.name, *(other.name for other in others)))

    def _with_number(self, op: Op, number: float) -> _Plane:
        channels = self.graph.channels[self.name]
        step = Step(op, self._next(), (self.name,), channels, factors=(float(number),) * channels)
        return replace(self, name=self.graph.append(step))

    def __add__(self, other: _Plane | float) -> _Plane:
        return self._apply(Op.ADD, other) if isinstance(other, _Plane) else self._with_number(Op.RAISE, other)

    def __mul__(self, other: _Plane | float) -> _Plane:
        return self._apply(Op.MULTIPLY, other) if isinstance(other, _Plane) else self._with_number(Op.SCALE, other)

    def __sub__(self, other: _Plane) -> _Plane:
        return self + other * -1

    def __truediv__(self, other: _Plane) -> _Plane:
        return self._apply(Op.DIVIDE, other)

    def squared(self) -> _Plane:
        return self * self

    def root(self) -> _Plane:
        return self._apply(Op.ROOT)

    def clipped(self) -> _Plane:
        return self._apply(Op.CLIP)

    def take(self, channels: range) -> _Plane:
        return replace(self, name=self.graph.take(self._next(), self.name, channels))

    def cells(self) -> _Plane:
        cell = (1, CELL, CELL)[-self.graph.rank :]
        return replace(self, name=self.graph.pool(Op.AVERAGE, self._next(), self.name, cell, cell, Role.ARITHMETIC))

    def pixels(self) -> _Plane:
        cell = (1, CELL, CELL)[-self.graph.rank :]
        return replace(self, name=self.graph.apply(Op.UP, self._next(), self.name, size=cell))

    def mean(self, window: Window) -> _Plane:
        boxes = [box for side in window.plane for box in ((side, 1), (1, side))]
        name = self.name
        for box in (*boxes, *((side, 1, 1) for side in window.slices)):
            name = self.graph.slide(Op.AVERAGE, self._next(), name, box)
        return replace(self, name=name)
