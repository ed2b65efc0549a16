"""Noise-free movies: a scene whose parts light up, move, flash and fade.

The ranges are not tuned: they reach from what changes within a frame to what changes over a whole time context.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy
from scipy import ndimage

from pretraining.drawing import Canvas, standardised
from pretraining.scenes import BLURS, blurred
from pretraining.structures import texture

MOST_SOURCES = 60  # more would take longer to draw than to learn from
MOST_PARTICLES = 200
LEAD_IN = 100  # frames before the first, so that a movie can begin in the middle of an event
MODES = 3  # patterns that are mixed into a change of the whole field
_TINY = 1e-6


def _with_active_parts(canvas: Canvas, film: np.ndarray) -> np.ndarray:
    """Parts of what is there get brighter for a while, as dendrites or mitochondria do."""
    sources = _sources(canvas)
    activity = canvas.between(0.2, 3) * _activity(canvas, len(film), len(sources))
    background = canvas.chance(0.5) * np.percentile(film[0], canvas.rng.uniform(0, 60))
    return np.asarray(film + np.maximum(film - background, 0) * _mixed(activity, sources))


def _with_active_cells(canvas: Canvas, film: np.ndarray) -> np.ndarray:
    """Cells, synapses or molecules with a light of their own. At rest they may be too faint to see."""
    sources = _sources(canvas)
    activity = _activity(canvas, len(film), len(sources)) + canvas.between(0.03, 3)
    heights = canvas.rng.lognormal(0, canvas.rng.uniform(0.1, 0.7), len(sources))
    light = _mixed(activity * heights / activity.mean(), sources)
    return np.asarray(film + canvas.between(0.2, 8) * light)


def _fluctuating(canvas: Canvas, film: np.ndarray) -> np.ndarray:
    """Light from out of focus, a lamp that flickers, or a texture that turns over."""
    grain = canvas.between(1.5, 60)
    modes = int(canvas.rng.integers(1, 4 * MODES))
    fields = np.stack([canvas.smooth_field(grain) + canvas.rng.normal() for _ in range(modes)])
    change = _mixed(_wandering(canvas, len(film), modes), fields)
    return np.asarray(film * np.exp(canvas.between(0.01, 0.4) * standardised(change)))


def _moving(canvas: Canvas, film: np.ndarray) -> np.ndarray:
    """The field drifts or shakes as a whole, or its parts go their own ways."""
    grain = canvas.between(5, 40)
    bend = canvas.chance(0.6)
    places = np.indices(canvas.shape, np.float32)[:, None] + np.zeros(film.shape, np.float32)
    reach = canvas.between(0.1, grain / 3 if bend else 10)
    courses = np.split(_wandering(canvas, len(film), MODES * len(places)), len(places), axis=1)
    for axis, step, course in zip(places, canvas.steps, courses, strict=True):
        fields = np.stack([canvas.smooth_field(grain) if bend else canvas.blank() + 1 for _ in range(MODES)])
        axis += _mixed(course * reach / step / MODES**0.5, fields)
    moved = [
        ndimage.map_coordinates(frame, places[:, index], order=1, mode="mirror") for index, frame in enumerate(film)
    ]
    return np.stack(moved)


def _shaking(canvas: Canvas, film: np.ndarray) -> np.ndarray:
    """Each frame lies elsewhere: by the fraction of a pixel that alignment leaves, or too far for others to help."""
    shifts = canvas.between(0.15, 8) * canvas.rng.standard_normal((len(film), len(canvas.shape))) / canvas.steps
    return np.stack([ndimage.shift(*pair, order=1, mode="mirror") for pair in zip(film, shifts, strict=True)])


def _with_particles(canvas: Canvas, film: np.ndarray) -> np.ndarray:
    """Vesicles or molecules that diffuse, or are carried along."""
    rng = canvas.rng
    starts = canvas.places(canvas.between(5, 40))[:MOST_PARTICLES]
    speeds = canvas.between(0.1, 5) * rng.lognormal(0, rng.uniform(0, 1), (len(starts), 1))
    steps = standardised(_smoothed(rng.standard_normal((len(film), *starts.shape)), canvas.between(0.1, 30)))
    places = starts + np.cumsum(speeds * steps, axis=0)
    heights = rng.lognormal(0, rng.uniform(0, 0.8), len(starts))
    light = blurred(canvas, np.stack([canvas.dots(own, heights) for own in places]), canvas.between(0.7, 3))
    return np.asarray(film + canvas.between(1, 100) * light / light.max())


def _with_flashes(canvas: Canvas, film: np.ndarray) -> np.ndarray:
    """Light in single frames, which nothing in the others foretells."""
    sources = _sources(canvas)
    count = canvas.rng.poisson(canvas.between(0.05, 1) * len(film))
    frames = canvas.rng.integers(len(film), size=count)
    heights = np.zeros((len(film), len(sources)))
    heights[frames, canvas.rng.integers(len(sources), size=count)] = canvas.rng.lognormal(0, 0.8, count)
    return np.asarray(film + canvas.between(0.5, 10) * _mixed(heights, sources))


def _fading(canvas: Canvas, film: np.ndarray) -> np.ndarray:
    """Bleaching, or less often its reverse. The background may stay."""
    course = np.geomspace(1, np.exp(-canvas.between(0.1, 3.5)), len(film), dtype=np.float32)
    course = course[::-1] if canvas.chance(0.2) else course
    staying = canvas.chance(0.5) * film.min()
    return np.asarray(staying + (film - staying) * course.reshape(-1, *[1] * len(canvas.shape)))


def _sources(canvas: Canvas) -> np.ndarray:
    """Filled or hollow ovals from a point to a cell, each by itself and at most 1."""
    radius = canvas.between(1, 12)
    places = canvas.places(max(radius, 2) * canvas.between(2, 8))[:MOST_SOURCES]
    radii = radius * canvas.rng.lognormal(0, canvas.rng.uniform(0.05, 0.4), len(places))
    hollow = canvas.chance(0.35) * canvas.rng.uniform(0.2, 0.9)
    wall = canvas.rng.uniform(0.2, 0.7) * radius
    sources = np.zeros((len(places), *canvas.shape), np.float32)
    for source, (box, distance) in zip(sources, canvas.ovals(radii, places), strict=True):
        source[box] = (0.5 - distance).clip(0, 1) - hollow * (0.5 - distance - wall).clip(0, 1)
    if canvas.chance(0.4):
        sources *= texture(canvas)
    sources = blurred(canvas, sources, canvas.between(*BLURS))
    return np.asarray(sources / (sources.max() + _TINY))


def _activity(canvas: Canvas, frames: int, count: int) -> np.ndarray:
    """As (frames, count), with heights of about 1: transients that rise faster than they fall, blinking, or waves."""
    rng = canvas.rng
    kind = rng.choice(["transients", "blinking", "waves"], p=[0.7, 0.12, 0.18])
    if kind == "blinking":
        return _wandering(canvas, frames, count) > rng.uniform(0, 2)
    if kind == "waves":
        return np.exp(canvas.between(0.1, 0.8) * _wandering(canvas, frames, count))
    decay = canvas.between(1.5, 50)
    rates = canvas.between(0.03, 1.5) / decay * rng.lognormal(0, 0.6, count)
    shape = (LEAD_IN + frames, count)
    events = (rng.random(shape) < rates) * rng.lognormal(0, rng.uniform(0.2, 0.8), shape)
    lags = np.arange(1, LEAD_IN + 1)
    transient = np.exp(-lags / decay) * (1 - np.exp(-lags / (decay * canvas.between(0.02, 0.6))))
    return np.asarray(scipy.signal.lfilter(transient / transient.max(), 1, events, axis=0)[LEAD_IN:])


def _wandering(canvas: Canvas, frames: int, count: int) -> np.ndarray:
    """Standardised courses as (frames, count): new in every frame or slow, and rough or smooth."""
    memory = canvas.between(0.3, 100)
    courses = _smoothed(canvas.rng.standard_normal((LEAD_IN + frames, count)), memory)
    if canvas.chance(0.5):
        courses = _smoothed(courses, memory / 2)
    return standardised(courses[LEAD_IN:] - courses[LEAD_IN:].mean(axis=0))


def _smoothed(values: np.ndarray, memory: float) -> np.ndarray:
    return np.asarray(scipy.signal.lfilter([1], [1, -np.exp(-1 / memory)], values, axis=0))


def _mixed(courses: np.ndarray, images: np.ndarray) -> np.ndarray:
    """A movie in which each image is as strong as its course says."""
    return np.tensordot(courses.astype(np.float32), images, 1)


CHANGES: dict[Callable[[Canvas, np.ndarray], np.ndarray], float] = {
    _with_active_parts: 0.25,
    _with_active_cells: 0.45,
    _fluctuating: 0.35,
    _moving: 0.3,
    _shaking: 0.15,
    _with_particles: 0.3,
    _with_flashes: 0.15,
    _fading: 0.15,
}
"""What happens in a movie, in this order, each in this share of them."""
