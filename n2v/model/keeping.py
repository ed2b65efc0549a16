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

from n2v.model.graph import INPUT, GraphBuilder, Op, Role, Step
from n2v.model.model import Model
from n2v.model.unet import is_for_lines
from n2v.model.waves import with_waves

CELL = 2  # pixels on a side. All that changes slowly is computed on such cells, for speed
_TINY = 1e-30  # keeps 0 / 0 out of areas without noise


class Window(NamedTuple):
    """Boxes that are applied one after the other. Two make a triangle, and three nearly a Gaussian."""

    plane: tuple[int, ...]
    slices: tuple[int, ...] = ()

    def variance(self, axes: int = 2) -> float:
        """The share of white noise's variance that it leaves, in a plane or along a line."""
        kernel = reduce(np.convolve, [np.full(side, 1 / side) for side in self.plane])
        return float(np.sum(kernel**2) ** axes)


SPOT = Window((3, 3))  # in pixels: about a point of light
NEIGHBOURS = Window((3,))  # in pixels


class Tuning(NamedTuple):
    """For one kind of image. Windows are in cells, and contrasts in standard deviations of the noise."""

    surroundings: Window
    """Against which contrasts are taken, and over which the noise is measured and the rest is spread."""
    hint_window: Window
    things_window: Window
    contrast: float
    """At which a pixel of the estimate is half a thing."""
    hint: float
    """The same for a smooth patch of the residual, which hints at what the network has all but erased."""
    least_things: float
    """A window with this mean square of things gets half of their fit."""
    is_signed: bool = False
    """Whether dark things are fitted against bright ones, since a network moves light from the one to the other.
    In a volume that would overstate spots. A movie's changes are signed if it has enough frames."""
    peak: float = 0
    """A pixel that stands so far out of a single pixel's noise counts twice, so that bright spots keep their height."""
    shapes_window: Window = Window(())
    """In a movie, for the estimate's shapes. It is narrow, since cells lie close together and act apart."""
    least_shapes: float = 0
    """In a movie, a window whose shapes have this contrast gets half of their fit."""
    blink: float = 0
    """In a movie, a spot in the residual that is so many standard errors high is half a thing."""


# By rank. The numbers are fitted to generated experiments, as in benchmarks/fit_keeping.py, and adjusted by hand.
# Lower ones keep more light, and let more noise through.
# Wider windows leak between cells, and narrower ones cost noise.
_PLANE = Tuning(
    Window((9, 9)),
    Window((3, 3, 3)),
    Window((3, 3, 5)),
    contrast=0.06,
    hint=0.22,
    least_things=0.04,
    is_signed=True,
    peak=3.3,
)
_BALL = Window((3, 3), (5,))
_VOLUME = Tuning(
    Window((5, 5), (3,)), Window((3, 3), (3, 3)), Window((3,), (3,)), contrast=3.0, hint=1.0, least_things=4e-6
)
# For signals along one axis, by trial on benchmarks/lines.py. There a hint is mostly noise, and counts for little.
LINE = Tuning(Window((31, 31)), Window((5, 5, 5)), Window((7, 7)), contrast=1.0, hint=8.0, least_things=5e-4)
STILLS = {2: _PLANE, 3: _VOLUME}
_MOVIE = Tuning(
    Window((7, 7)),
    Window((3, 3, 3)),
    Window((7, 7)),
    contrast=0.15,
    hint=2.2,
    least_things=1.5e-5,
    shapes_window=Window((3, 5)),
    least_shapes=0.62,
    blink=4.7,
)
MOVIES = {
    2: _MOVIE,
    3: _MOVIE._replace(
        surroundings=_VOLUME.surroundings, hint_window=_VOLUME.hint_window, things_window=_BALL, shapes_window=_BALL
    ),
}
CLEAN_MEAN = 0.28  # of the noise. A mean of too few frames has more grain, which signed things would bring back
ALONE = 2.5  # times a still's least for a frame without others, whose things a movie's wider window would overstate

# A network errs by up to 0.4% of a bead's height, so beside one the input is the better estimate. Both numbers are by
# trial on beads of 300 to 50,000 counts and on bright cells. Higher ones miss beads, and lower ones leave cells raw.
DAZZLING = 16.0  # the contrast over the residual. It spares spots on a background with next to no noise
TOO_SHARP = 30.0  # the finest detail over the background's noise. It spares bright cells
MOST_RAW = 0.9997  # even there, a trace of the estimate takes away more noise than it brings error


def as_applied(model: Model, *, smooth: bool) -> Model:
    """The model as it predicts. Those of the papers' methods and of 0.3.x stay as published."""
    graph = model.graph
    # As in a line scan, rows and columns are then the specimen's. A told network has learnt to weaken them.
    keeps_lines = model.used.stripes is False and not (is_for_lines(graph) or graph.context.means)
    if model.method != "auto" or (smooth and not (keeps_lines and model.steering)):
        return with_waves(model)
    builder = GraphBuilder(graph.rank, graph.inputs, graph.steps)
    frames, estimate = (Tensor(builder, name, is_for_lines(graph)) for name in (INPUT, graph.output))
    noisy = frames.take(range(graph.channels))
    if smooth:
        result = estimate
    elif graph.context.means:
        longest_mean = frames.take(range(graph.inputs - graph.channels, graph.inputs))
        result = with_light_kept(noisy, estimate, longest_mean, MOVIES[graph.rank])
    else:
        result = with_light_kept(noisy, estimate, None, LINE if is_for_lines(graph) else STILLS[graph.rank])
    if keeps_lines:
        result = with_columns_kept(noisy, with_rows_kept(noisy, result))
    return with_waves(replace(model, graph=replace(graph, steps=tuple(builder.steps), output=result.name)))


def with_light_kept(noisy: Tensor, estimate: Tensor, usual: Tensor | None, tuning: Tuning) -> Tensor:
    """The default result. ``usual`` is the mean of a movie's other frames, or the frame itself where it has none."""
    residual = noisy - estimate
    spots = residual.mean(SPOT) * SPOT.variance(1 if noisy.is_line else 2) ** -0.5
    # The noise is taken at the size of a spot, so that correlated noise counts for as much as it hides.
    variance = spots.squared().cells().mean(tuning.surroundings)
    noise = variance.root().pixels()
    pixel_noise = residual.squared().cells().mean(tuning.surroundings).root()
    shapes = estimate - estimate.cells().mean(tuning.surroundings).pixels()
    hint = residual.cells().mean(tuning.hint_window).pixels()

    def things_in(standing_out: Tensor, how: Tuning, sign: Tensor | float) -> Tensor:
        # An estimate keeps a trace of each pixel's noise, which must not be a thing.
        evidence = (standing_out.mean(SPOT) * (1 / how.contrast) + hint * (1 / how.hint)) / noise
        if how.blink:
            blinks = (spots / noise).clipped() * (1 / how.blink)
            evidence = evidence + blinks * blinks.squared()
        things = _things(evidence, sign)
        if how.peak:
            peaks = standing_out.mean(NEIGHBOURS) / (pixel_noise * how.peak).pixels()
            things = things * (peaks.clipped().squared() + 1)
        return things

    if usual is None:  # things stand out from their surroundings
        things = things_in(shapes, tuning, tuning.is_signed)
        result = estimate + _fit(residual, things, tuning.things_window, tuning.least_things)
    else:  # things stand out from the other frames. A frame that has none finds its things as a still does
        still = STILLS[noisy.graph.rank]
        has_others = _is_not_zero((noisy - usual).squared().cells().mean(tuning.surroundings))
        changes = estimate - usual
        grain = (changes - changes.mean(NEIGHBOURS)).squared().cells().mean(tuning.surroundings).root()
        has_many = _is_above(pixel_noise * CLEAN_MEAN, grain)
        things = things_in(shapes, still, still.is_signed)
        things = things + (things_in(changes, tuning, has_many.pixels()) - things) * has_others.pixels()
        least_alone = still.least_things * ALONE
        least_things = has_others * (tuning.least_things - least_alone) + least_alone
        result = estimate + _fit(residual, things, tuning.things_window, least_things)

    result = result + (noisy - result).cells().mean(tuning.surroundings).pixels().mean(NEIGHBOURS)
    if usual is not None:  # a change that the network has missed follows the shapes
        least_shapes = variance * tuning.least_shapes**2 + _TINY
        result = result + _fit(noisy - result, shapes.mean(NEIGHBOURS), tuning.shapes_window, least_shapes)
    is_dazzled = _is_dazzled(estimate, shapes, residual, pixel_noise, tuning.surroundings)
    return result + (noisy - result) * is_dazzled * MOST_RAW


ALONG_A_ROW = Window((25, 25))  # in pixels: about a cell's width
GRAIN_OF_A_ROW = Window((11,))  # the noise is taken at this length, so that what neighbours share counts
STREAK = 3.0  # standard errors, at which half of a row's residual is returned
RESTING = 31  # rows, over which a column is averaged
AMONG_COLUMNS = Window((7, 7))  # in cells
CLEAR_COLUMNS = 1.5  # times the power that noise alone gives them. Half of their residual is then returned
LEAST_COLUMNS = 0.3  # of the noise. Columns with this contrast get half of their fit


def with_rows_kept(noisy: Tensor, result: Tensor) -> Tensor:
    """Return what stands out of the residual along a row. A network weakens a flash of one line, as it does stripes."""
    residual = replace(noisy - result, is_line=True)
    streaks = residual.mean(ALONG_A_ROW)
    grain = (residual - streaks).mean(GRAIN_OF_A_ROW).squared().mean(ALONG_A_ROW)
    variance = replace(grain, is_line=False).mean(NEIGHBOURS) * (ALONG_A_ROW.variance(1) / GRAIN_OF_A_ROW.variance(1))
    return result + streaks * _things((streaks / variance.root() * (1 / STREAK)).clipped().squared())


def with_columns_kept(noisy: Tensor, result: Tensor) -> Tensor:
    """Columns are what rests in a line scan. Thin ones are fitted, and the rest returns where it is more than noise."""

    def down_columns(x: Tensor) -> Tensor:
        return replace(x, name=x.graph.slide(Op.AVERAGE, x._next(), x.name, (RESTING, 1)))

    residual = noisy - result
    variance = residual.squared().cells().mean(AMONG_COLUMNS) + _TINY
    columns = down_columns(result)
    fitted = _fit(residual, columns - columns.mean(SPOT), AMONG_COLUMNS, variance * LEAST_COLUMNS**2)
    streaks = down_columns(residual - fitted)
    over_noise = streaks.squared().cells().mean(AMONG_COLUMNS) / variance * RESTING
    return result + fitted + streaks * _things(over_noise * (1 / CLEAR_COLUMNS)).pixels()


def _things(evidence: Tensor, sign: Tensor | float = 0) -> Tensor:
    """From 0 to 1. With a ``sign`` of 1, dark things go to -1 instead. Weak evidence counts by its square."""
    evidence = evidence.clipped()
    square = evidence.squared()
    weighted = square + (evidence * square.root() - square) * sign if sign else square
    return weighted / (square + 1)


def _fit(residual: Tensor, guide: Tensor, window: Window, least: Tensor | float) -> Tensor:
    """The multiple of the guide that is nearest to the residual in each window."""
    shared = (guide * residual).cells().mean(window)
    energy = guide.squared().cells().mean(window)
    return guide * (shared / (energy + least)).pixels()


def _is_dazzled(estimate: Tensor, shapes: Tensor, residual: Tensor, noise: Tensor, window: Window) -> Tensor:
    """1 beside what is far too bright and sharp for the network, and 0 elsewhere."""
    detail = estimate - estimate.mean(SPOT)
    contrast, sharpness = (own.squared().cells().mean(window).root() for own in (shapes, detail))
    background_noise = residual.root().cells().mean(window).squared()  # a bead's own noise counts for little in it
    return (_is_above(contrast, noise * DAZZLING) * _is_above(sharpness, background_noise * TOO_SHARP)).pixels()


def _is_above(value: Tensor, limit: Tensor) -> Tensor:
    steep = (value / limit).clipped().squared().squared().squared()
    return steep / (steep + 1)


def _is_not_zero(energy: Tensor) -> Tensor:
    return energy / (energy + _TINY)


@dataclass(frozen=True)
class Tensor:
    """A tensor of a graph. Arithmetic on it adds steps."""

    graph: GraphBuilder
    name: str
    is_line: bool = False
    """Whether each row is a signal by itself."""

    @property
    def _cell(self) -> tuple[int, ...]:
        return (1, 1 if self.is_line else CELL, CELL)[-self.graph.rank :]

    def _next(self) -> str:
        return f"kept{len(self.graph.steps)}"

    def _apply(self, op: Op, *others: Tensor) -> Tensor:
        return replace(self, name=self.graph.apply(op, self._next(), self.name, *(other.name for other in others)))

    def _with_number(self, op: Op, number: float) -> Tensor:
        channels = self.graph.channels[self.name]
        step = Step(op, self._next(), (self.name,), channels, factors=(float(number),) * channels)
        return replace(self, name=self.graph.append(step))

    def __add__(self, other: Tensor | float) -> Tensor:
        return self._apply(Op.ADD, other) if isinstance(other, Tensor) else self._with_number(Op.RAISE, other)

    def __mul__(self, other: Tensor | float) -> Tensor:
        return self._apply(Op.MULTIPLY, other) if isinstance(other, Tensor) else self._with_number(Op.SCALE, other)

    def __sub__(self, other: Tensor) -> Tensor:
        return self + other * -1

    def __truediv__(self, other: Tensor) -> Tensor:
        return self._apply(Op.DIVIDE, other)

    def squared(self) -> Tensor:
        """Each value times itself."""
        return self * self

    def root(self) -> Tensor:
        """The square root, which is never zero."""
        return self._apply(Op.ROOT)

    def clipped(self) -> Tensor:
        """Limited, so that its powers stay within float32."""
        return self._apply(Op.CLIP)

    def take(self, channels: range) -> Tensor:
        """Some of its channels."""
        return replace(self, name=self.graph.take(self._next(), self.name, channels))

    def cells(self) -> Tensor:
        """The mean of each cell."""
        cell = self._cell
        return replace(self, name=self.graph.pool(Op.AVERAGE, self._next(), self.name, cell, cell, Role.ARITHMETIC))

    def pixels(self) -> Tensor:
        """Each cell's value in all its pixels."""
        return replace(self, name=self.graph.apply(Op.UP, self._next(), self.name, size=self._cell))

    def mean(self, window: Window) -> Tensor:
        """The sliding mean."""
        boxes = [box for side in window.plane for box in ((side, 1), (1, side)) if box[0] == 1 or not self.is_line]
        name = self.name
        for box in (*boxes, *((side, 1, 1) for side in window.slices)):
            name = self.graph.slide(Op.AVERAGE, self._next(), name, box)
        return replace(self, name=name)
