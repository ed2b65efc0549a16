"""Training on movies: the clips that are kept in memory, and artificial flashes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from n2v.imaging.movies.context import FARTHEST, TimeContext
from n2v.imaging.stack import Region, Stack, grid, numbered_region

LONGEST_SPAN = 2 * FARTHEST  # frames: all that a context reaches
ENOUGH_FRAMES = 1000  # of all movies together. More would take longer to read than to train on
MOST_VALUES = 2**26  # 256 MB, and several times what a minute of training sees
BOX = {2: (96, 96), 3: (8, 48, 48)}  # by rank, where whole frames do not fit: small, so that there are many


class FrameRun(NamedTuple):
    """Frames of one movie that follow each other."""

    stack: Stack
    movie: range
    """Its samples."""
    frames: range


class Clip:
    """A region of a span, in memory since a context draws on hundreds of frames.

    To the pool it is an image whose samples are the frames.
    """

    def __init__(self, span: FrameRun, box: Region) -> None:
        self.image = span.stack.image
        self.channels = span.stack.channels
        self.samples = len(span.frames)
        self.shape = tuple(part.stop - part.start for part in box)
        self._window = span.stack.window(span.movie, box, span.frames, keeps_all=True)

    def region(self, index: int, counts: Sequence[int]) -> tuple[int, Region]:
        """Sample and region number ``index``, when each axis is cut into ``counts`` parts."""
        return numbered_region(index, self.samples, self.shape, counts)

    def read(self, sample: int, region: Region) -> np.ndarray:
        """A region of a frame alone."""
        return self._window.frame(self._window.frames[sample], shifted(region, self._window.box))

    def with_context(self, sample: int, region: Region) -> np.ndarray:
        """The same with its time context."""
        return self._window.with_context(self._window.frames[sample], shifted(region, self._window.box))

    def is_empty(self, sample: int, region: Region) -> bool:
        """Whether nothing in a region was measured."""
        return bool(np.isnan(self.read(sample, region)).all())


def shifted(region: Region, outer: Region) -> Region:
    """Where a region of ``outer`` lies in the whole. What reaches beyond ``outer`` is cut off."""
    return tuple(
        slice(own.start + part.start, min(own.start + part.stop, own.stop))
        for part, own in zip(region, outer, strict=True)
    )


def clips(stacks: Sequence[Stack], patch: Sequence[int]) -> list[Clip]:
    """Small movies whole; of large ones, places where there is much to see. Always the same ones."""
    rng = np.random.default_rng(0)
    spans = _some_spans(stacks, rng)
    if sum(_values(span, span.stack.whole) for span in spans) <= MOST_VALUES:
        return [Clip(span, span.stack.whole) for span in spans]
    box = np.maximum(BOX[len(patch)], patch).tolist()
    places = [(span, region) for span in spans for region in grid(span.stack.shape, box)]
    # Sorting by these draws without replacement, with chances in proportion to the variance.
    lots = [rng.exponential() / _variance(span, region) for span, region in places]
    places = [places[index] for index in np.argsort(lots, kind="stable")]
    count = np.searchsorted(np.cumsum([_values(*place) for place in places]), MOST_VALUES, side="right")
    return [Clip(*place) for place in places[: max(1, int(count))]]


def _some_spans(stacks: Sequence[Stack], rng: np.random.Generator) -> list[FrameRun]:
    spans = [
        FrameRun(stack, movie, range(part.start, part.stop))
        for stack in stacks
        for movie in stack.movies
        for [part] in grid([len(movie)], [len(movie) // math.ceil(len(movie) / LONGEST_SPAN)])
    ]
    chosen: list[FrameRun] = []
    frames = 0
    for index in rng.permutation(len(spans)):
        stack, movie, own = span = spans[index]
        if frames < ENOUGH_FRAMES and not all(stack.is_empty(movie[frame], stack.whole) for frame in own):
            chosen.append(span)
            frames += len(own)
    return chosen


def _values(span: FrameRun, region: Region) -> int:
    return len(span.frames) * span.stack.channels * math.prod(part.stop - part.start for part in region)


def _variance(span: FrameRun, region: Region) -> float:
    """Of the span's middle frame. Never zero."""
    pixels = span.stack.without_context().read(span.movie[span.frames[len(span.frames) // 2]], region)
    measured = pixels[~np.isnan(pixels)]
    return max(float(measured.var(dtype=np.float64)) if measured.size else 0, np.finfo(np.float32).tiny.item())


# All chosen by trial, to span the events that a movie may hold. With fewer flashes, a real one spread to other frames.
SHARE_OF_PATCHES = 0.5
MOST_PER_PATCH = 4
SHARE_IN_NEIGHBOURS = 0.55  # the rest light up the frame that is denoised
LOG_RADII = (0, 3.2)  # 1 to 25 pixels
LOG_STRENGTHS_IN_NEIGHBOURS = (-1, 3.4)  # 0.4 to 30 standard deviations of the image
LOG_STRENGTHS_IN_FRAME = (-1, 2.3)  # 0.4 to 10
SIGNS = (1, 1, 1, -0.2)  # a quarter are faint and dark
# Powers of the Gaussian's exponent. A sharp edge in the frame itself would be an error that nothing could predict.
SHARPNESS_IN_NEIGHBOURS = (1, 8)
SHARPNESS_IN_FRAME = (1, 2)
_FAR = 9  # in squared radii; beyond it a flash is nothing, and its power would overflow


def add_flashes(pixels: np.ndarray, context: TimeContext, rng: np.random.Generator) -> np.ndarray:
    """The patch, at times with a few spots lit in single frames, so that a real event is not carried into others."""
    if rng.random() >= SHARE_OF_PATCHES:
        return pixels
    frames = context.unpack(pixels.copy())
    for _ in range(rng.integers(1, MOST_PER_PATCH + 1)):
        frame = rng.integers(1, context.frames) if rng.random() < SHARE_IN_NEIGHBOURS else 0
        flash = _flash(pixels.shape[:-1], rng, in_neighbour=bool(frame))
        frames[..., frame, :] += flash[..., None] / context.lengths[frame]  # a mean dilutes it
    return frames.reshape(pixels.shape)


def _flash(shape: tuple[int, ...], rng: np.random.Generator, *, in_neighbour: bool) -> np.ndarray:
    radius = np.exp(rng.uniform(*LOG_RADII))
    places: tuple[np.ndarray, ...] = np.indices(shape, np.float32, sparse=True)
    centre = [rng.uniform(0, side) for side in shape]
    squared_distance = sum(((place - middle) / radius) ** 2 for place, middle in zip(places, centre, strict=True))
    sharpness = rng.choice(SHARPNESS_IN_NEIGHBOURS if in_neighbour else SHARPNESS_IN_FRAME)
    spot = np.exp(-(np.minimum(squared_distance, _FAR) ** sharpness))
    log_strengths = LOG_STRENGTHS_IN_NEIGHBOURS if in_neighbour else LOG_STRENGTHS_IN_FRAME
    strength = np.exp(rng.uniform(*log_strengths)) * rng.choice(SIGNS)
    return (strength * spot).astype(np.float32)
