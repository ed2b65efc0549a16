"""What an instrument would record without noise: n2v's generated scenes, as optics, scanners and time change them.

The ranges are not tuned: they reach from what sampling allows to what fills the network's view.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from pretraining import movies
from pretraining.drawing import Canvas, log_uniform
from pretraining.scenes import SLICE_STEPS, blurred, scene
from pretraining.structures import patches, spots

OVERSAMPLED_SHARE = 0.22
STRETCHED_SHARE = 0.07  # along one axis: kymographs, layers, decays and spectra
SMALLEST_SIDE = 4  # of a scene that is then enlarged
MOST_BLINKS = 20_000
_TINY = 1e-6

Change = Callable[[Canvas, np.ndarray], np.ndarray]


def light(rng: np.random.Generator, frames: int, shape: tuple[int, ...]) -> np.ndarray:
    """Float32 frames that are never negative, and have a mean of 1. A still has one frame."""
    canvas = Canvas(rng, shape, log_uniform(rng, *SLICE_STEPS))
    film = np.repeat(_sampled(canvas)[None], frames, axis=0)
    changes = [*PATTERNS.items(), *(EVENTS.items() if frames > 1 else ()), *SAMPLINGS.items()]
    for change, share in changes:
        if canvas.chance(share):
            film = change(canvas, film).astype(np.float32)
    film = np.maximum(film, 0) + _TINY
    return np.asarray(film / film.mean(), np.float32)


def _sampled(canvas: Canvas) -> np.ndarray:
    """A scene, on pixels that may be much finer than its detail."""
    factors = np.ones(len(canvas.shape))
    if canvas.chance(OVERSAMPLED_SHARE):
        factors[-2:] = canvas.between(1.3, 5)
    if canvas.chance(STRETCHED_SHARE):
        factors[canvas.rng.integers(len(factors))] *= canvas.between(2, 30)
    sides = [max(math.ceil(side / factor), SMALLEST_SIDE) for side, factor in zip(canvas.shape, factors, strict=True)]
    image = scene(canvas.rng, tuple(sides))
    for axis, factor in enumerate(factors):
        if factor > 1:
            distances = np.arange(canvas.shape[axis])[:, None] / factor - np.arange(sides[axis])
            weights = np.exp(-0.5 * (distances / 0.6) ** 2, dtype=np.float32)  # the narrowest that leaves no grid
            weights /= weights.sum(axis=1, keepdims=True)
            image = np.moveaxis(np.tensordot(weights, image, (1, axis)), 0, axis)
    return image


def shifted_rows(film: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """With each row moved along X. ``shifts`` broadcasts against the rows, and has a last axis of length 1."""
    last = film.shape[-1] - 1
    places = np.broadcast_to((np.arange(last + 1) - shifts).clip(0, last), film.shape)
    left = np.minimum(places.astype(int), last - 1)
    before, after = (np.take_along_axis(film, left + step, -1) for step in (0, 1))
    return np.asarray(before + (places - left) * (after - before), np.float32)


def with_beads(rng: np.random.Generator, film: np.ndarray) -> np.ndarray:
    """Beads, debris or diffraction peaks, up to ten thousand times as bright as the rest."""
    canvas = Canvas(rng, film.shape[1:], log_uniform(rng, *SLICE_STEPS))
    places = canvas.places(canvas.between(20, 120))
    is_sharp = canvas.chance(0.25)
    if is_sharp:
        places = np.floor(places / canvas.steps) * canvas.steps
    beads = canvas.dots(places, rng.lognormal(0, 1, len(places)))
    if not is_sharp:
        beads = blurred(canvas, beads, canvas.between(0.6, 4))
    return np.asarray(film + canvas.between(10, 1e4) * beads / beads.max(), np.float32)


# Patterns of the specimen


def _phases(canvas: Canvas, period: float, angle: float) -> np.ndarray:
    """A plane wave's phase at each pixel of a plane."""
    y, x = np.ogrid[: canvas.shape[-2], : canvas.shape[-1]]
    return np.asarray(2 * np.pi * ((x * np.cos(angle) + y * np.sin(angle)) / period + canvas.rng.random()), np.float32)


def _with_lattice(canvas: Canvas, film: np.ndarray) -> np.ndarray:
    """Atoms, gratings or a fibre bundle: one to three waves, which may bend, and may fill the field."""
    rng = canvas.rng
    period = canvas.between(2.1, 4 if canvas.chance(0.4) else 24)  # the finest are the easiest to take for noise
    angle = canvas.chance(0.8) * rng.uniform(0, np.pi)
    count = rng.integers(1, 4)
    bend = canvas.between(0.01, 1) * canvas.smooth_field(30)
    waves = [np.cos(_phases(canvas, period, angle + np.pi * wave / count) + bend) for wave in range(count)]
    if period > 7 and canvas.chance(0.5):  # a second kind of atom
        waves += [0.6 * np.cos(_phases(canvas, period / 2, angle + np.pi * wave / count)) for wave in range(count)]
    where = 1 if canvas.chance(0.6) else patches(canvas)
    lattice = np.exp(canvas.between(0.05, 1.5) * where * sum(waves) / count**0.5)
    return np.asarray(film ** rng.choice([0, 0.3, 1]) * lattice)


def _with_grain(canvas: Canvas, film: np.ndarray) -> np.ndarray:
    """Dark or bright grains that crowd an area, as ribosomes or single molecules do."""
    grains = blurred(canvas, spots(canvas), canvas.between(0.6, 2))
    grains = patches(canvas) * grains / (grains.max() + _TINY)
    return np.asarray(film * np.exp(canvas.rng.choice([-1, 1]) * canvas.between(0.3, 2.5) * grains))


def _with_puncta(canvas: Canvas, film: np.ndarray) -> np.ndarray:
    """Single spots, which users count and measure, on a field that may be nearly flat."""
    places = canvas.places(canvas.between(10, 35))
    puncta = canvas.dots(places, canvas.rng.lognormal(0, 0.3, len(places)))
    puncta = blurred(canvas, puncta, canvas.between(0.9, 2))
    film = film ** canvas.rng.choice([0.1, 0.4, 1])
    return np.asarray(film + canvas.between(0.5, 6) * puncta / (puncta.max() + _TINY))


def _wavering(canvas: Canvas, film: np.ndarray) -> np.ndarray:
    """Rows that wander slowly, as a kymograph's tracks or the layers of a retina do."""
    slopes = canvas.rng.normal(canvas.rng.normal(0, 0.5), canvas.between(0.05, 0.6), (canvas.shape[-2], 1))
    course = slopes.cumsum(axis=0)
    return shifted_rows(film, course - course.mean())


PATTERNS: dict[Change, float] = {_with_lattice: 0.08, _with_grain: 0.05, _with_puncta: 0.12, _wavering: 0.02}


# Events in a movie


def _cells(canvas: Canvas) -> np.ndarray:
    """Areas that act together, as (count, *shape), each at most 1."""
    radius = canvas.between(2, 10)
    places = canvas.places(radius * canvas.between(2.5, 6))[: movies.MOST_SOURCES]
    cells = np.zeros((len(places), *canvas.shape), np.float32)
    for cell, (box, distance) in zip(cells, canvas.ovals(np.full(len(places), radius), places), strict=True):
        cell[box] = (0.5 - distance / 2).clip(0, 1)
    return cells


def _with_faint_events(canvas: Canvas, film: np.ndarray) -> np.ndarray:
    """Spikes, responses and bleached spots of a few per cent or more, up or down, and in some cells only."""
    rng = canvas.rng
    cells = _cells(canvas)
    count = 1 if canvas.chance(0.3) else len(cells)  # a stimulus reaches all at once
    courses = np.asarray(rng.random((len(film), count)) < canvas.between(0.01, 0.15), np.float32)
    keeps = 0 if canvas.chance(0.4) else np.exp(-1 / canvas.between(1, 40))
    for frame in range(1, len(film)):
        courses[frame] = np.maximum(courses[frame], keeps * courses[frame - 1])
    heights = rng.choice([-1, 1]) * canvas.between(0.03, 0.9) * (rng.random(len(cells)) < rng.uniform(0.4, 1.2))
    film = film + canvas.chance(0.5) * canvas.between(0.3, 4) * cells.max(axis=0)
    return np.asarray(film * np.exp(np.tensordot(np.float32(courses * heights), cells, 1)))


def _with_blinks(canvas: Canvas, film: np.ndarray) -> np.ndarray:
    """Molecules that shine for a frame or a few."""
    rng = canvas.rng
    count = min(math.ceil(film.size * canvas.between(3e-5, 3e-3)), MOST_BLINKS)
    blinks = np.zeros_like(film)
    blinks.flat[rng.integers(film.size, size=count)] = rng.lognormal(0, 0.4, count)
    keeps = canvas.chance(0.4) * rng.uniform(0.2, 0.8)
    for frame in range(1, len(film)):
        blinks[frame] += keeps * blinks[frame - 1]
    blinks = blurred(canvas, blinks, canvas.between(0.8, 2))
    return np.asarray(film + canvas.between(0.5, 20) * blinks / blinks.max())


def _alternating(canvas: Canvas, film: np.ndarray) -> np.ndarray:
    """Two or three excitations in turn, under which the parts differ in brightness."""
    background = np.percentile(film[0], 10)
    turns = canvas.rng.choice([2, 3], p=[0.8, 0.2])
    tints = [canvas.between(0.3, 1.5) * np.exp(0.2 * canvas.smooth_field(12)) for _ in range(turns)]
    return np.asarray(background + (film - background) * np.stack(tints)[np.arange(len(film)) % turns])


def _with_cuts(canvas: Canvas, film: np.ndarray) -> np.ndarray:
    """Other fields, for a while or in every frame, which the search for cuts has missed."""
    rng = canvas.rng
    fields = np.cumsum(rng.random(len(film)) < canvas.between(0.02, 2))
    shifts = rng.integers(canvas.shape[-2:], size=(fields[-1] + 1, 2))
    return np.stack([np.roll(frame, shifts[field], (-2, -1)) for frame, field in zip(film, fields, strict=True)])


EVENTS: dict[Change, float] = {
    _with_faint_events: 0.25,
    **movies.CHANGES,
    _with_blinks: 0.1,
    _alternating: 0.04,
    _with_cuts: 0.04,
}


# What the instrument does to the light. It belongs to the truth, since later steps of an analysis need it.


def _with_illumination_stripes(canvas: Canvas, film: np.ndarray) -> np.ndarray:
    """Structured illumination. Its phase steps from plane to plane, and its angle after each round of phases."""
    rng = canvas.rng
    period = canvas.between(2.2, 7)
    steps = rng.choice([1, 3, 5], p=[0.2, 0.5, 0.3])
    angles = rng.uniform(0, np.pi) + np.pi / 3 * np.arange(1 if steps == 1 else rng.choice([1, 3]))
    bases = [_phases(canvas, period, angle) for angle in angles]
    cycle = np.stack([np.cos(base + 2 * np.pi * step / steps) for base in bases for step in range(steps)])
    planes = np.arange(math.prod(film.shape[:-2])).reshape(film.shape[:-2])
    return np.asarray(film * (1 + rng.uniform(0.15, 0.9) * cycle[planes % len(cycle)]))


def _through_colour_mosaic(canvas: Canvas, film: np.ndarray) -> np.ndarray:
    """Each pixel of a 2 x 2 block sees a colour or a polarisation of its own."""
    variety = canvas.between(0.01, 0.3)
    film = film.copy()
    for y, x in np.ndindex(2, 2):
        tint = canvas.between(0.25, 1) * np.exp(variety * canvas.smooth_field(10))
        film[..., y::2, x::2] *= tint[..., y::2, x::2]
    return film


def _bidirectional(canvas: Canvas, film: np.ndarray) -> np.ndarray:
    """A scanner's way back lies beside its way forth."""
    shift = canvas.rng.choice([-1, 1]) * canvas.between(0.6, 5)
    is_back = (np.arange(canvas.shape[-2]) + canvas.rng.integers(2)) % 2
    return shifted_rows(film, shift * is_back[:, None])


SAMPLINGS: dict[Change, float] = {_with_illumination_stripes: 0.06, _through_colour_mosaic: 0.03, _bidirectional: 0.05}
