"""Reading the same parts of a noisy image and of its result, and naming places in them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from n2v.errors import InputError
from n2v.imaging.image import Image
from n2v.imaging.stack import Region, part_counts
from n2v.observing.corrected_stack import CorrectedStack, with_stand_ins
from n2v.observing.flaws import ALL_CORRECTIONS
from n2v.observing.noise.blocks import EXCERPT_SHAPE, Place, channel_of, evenly_spaced, excerpt_places
from n2v.observing.noise.record import Noise
from n2v.observing.observation import Observation
from n2v.observing.partners.partner import PartneredStack

FEWEST_PIXELS_ALONE = 64**2  # a smaller image of a plate has too few blocks to be judged by itself
MOST_IMAGES = 1536  # the largest plate
EXCERPTS_OF_AN_IMAGE = 4

SCANNED_PIXELS = 2**24  # are searched for local faults, which takes a few seconds,
CHUNK_PIXELS = 2**21  # in chunks of at most so many
MOST_LINES = 256  # of signals along one axis, which take as long
CHUNK = {2: (512, 512), 3: (16, 256, 256)}  # of a still image, by its rank
CHUNK_OF_A_MOVIE = (2, 128, 128)  # small, so that it holds a hundred frames


Where = dict[str, int]
"""An index along some of the image's axes."""


def place_in_words(where: Where) -> str:
    """Such as "image 3, Y 120, X 85". All are counted from 0."""
    names = {"S": "image", "T": "frame", "Z": "slice", "C": "channel"}
    return ", ".join(f"{names.get(axis, axis)} {index}" for axis, index in where.items())


class Comparison(NamedTuple):
    """Matching (Z, Y, X) excerpts of one channel, with NaN in the same places."""

    before: Sequence[np.ndarray]
    after: Sequence[np.ndarray]

    @property
    def is_unchanged(self) -> bool:
        """Whether the result is the noisy image itself."""
        return all(np.array_equal(*pair, equal_nan=True) for pair in zip(self.before, self.after, strict=True))

    @property
    def holds_signal(self) -> bool:
        """Whether any of it was measured. A constant channel counts as padding."""
        return not all(np.isnan(part).all() for part in self.before)


class Chunk(NamedTuple):
    """A larger part, as (T, Z, Y, X, C) arrays with NaN in the same places."""

    before: np.ndarray
    after: np.ndarray
    corrected: np.ndarray
    """What the result lacks because of hot pixels and stripes, which ``before`` is free of. It has no NaN."""
    corner: Where
    """Its first pixel, along each axis of the image that is longer than 1, but for C."""
    plane: str = "YX"
    """The image's letters for its rows and columns."""

    def place(self, index: ArrayLike) -> Where:
        """Where a pixel, given along T, Z, Y and X, lies in the image. One beyond the end stands for the last."""
        steps = dict(zip(f"TZ{self.plane}", np.minimum(index, np.subtract(self.before.shape[:-1], 1)), strict=True))
        return {axis: start + int(steps.get(axis, 0)) for axis, start in self.corner.items()}


class Pair:
    """The same parts of a noisy image and of its result, without the pixels that were not measured.

    A channel of the noisy one keeps its stripes if the result does.
    """

    def __init__(self, observation: Observation, denoised: Image) -> None:
        noisy = observation.image
        if noisy.shape != denoised.shape:
            raise InputError(f"{denoised.name}: its shape {denoised.shape} is not that of {noisy.name}, {noisy.shape}")
        self.observation = observation.seen_as(corrections=ALL_CORRECTIONS, rank=None, picked=None, region=None)
        self.source = self.observation.stack
        like_source = Image(denoised.data, noisy.axes, name=denoised.name, alpha=noisy.alpha)
        self.result = CorrectedStack(like_source, masks=[observation.mask], offsets=self.source.offsets)
        [(_, self.places)] = excerpt_places([self.source])
        self._striped = self.source.with_stripes()
        self._keeps_stripes = np.sum([self._nearer_with_stripes(at) for at in self.places], axis=0) > 0

    def _nearer_with_stripes(self, place: Place) -> np.ndarray:
        """For each channel, by how much their squared difference from the result is less than that without."""
        without, striped, result = (own.read(*place) for own in (self.source, self._striped, self.result))
        nearer = np.multiply(without - striped, (without - result) + (striped - result), dtype=np.float64)
        return np.asarray(np.nansum(nearer.reshape(-1, self.source.channels), axis=0))

    @property
    def noise(self) -> list[Noise]:
        """That of each channel. Between a movie's frames the specimen cancels, so it cannot have passed for noise."""
        if self.source.looped.get("T", 1) == 1:
            return self.observation.noise
        return [replace(own, colour=replace(own.colour, doubt=0.0)) for own in self.observation.noise]

    def read(self, sample: int, region: Region) -> tuple[np.ndarray, np.ndarray]:
        """Before and after, as (Z, Y, X, C)."""
        before = self.source.read(sample, region)
        if self._keeps_stripes.any():
            before = np.where(self._keeps_stripes, self._striped.read(sample, region), before)
        after = self.result.read(sample, region)
        is_missing = np.isnan(before)
        if (np.isnan(after) & ~is_missing).any():
            names = self.result.image.name, self.source.image.name
            raise InputError("{}: it is NaN, infinite or masked at pixels that {} has measured".format(*names))
        shape = (-1, *before.shape[-3:])
        return before.reshape(shape), np.where(is_missing, before, after).reshape(shape)

    def excerpts(self, places: Sequence[Place]) -> list[Comparison]:
        """One comparison for each channel. Small holes hold a stand-in."""
        before, after = zip(*(with_stand_ins(self.read(*place)) for place in places), strict=True)
        return [Comparison(channel_of(before, at), channel_of(after, at)) for at in range(self.source.channels)]

    def images(self) -> Iterator[tuple[int, list[Place]]]:
        """For each image of a plate, its index along S and where its excerpts lie."""
        source = self.source
        count = source.looped.get("S", 1)
        if count == 1 or source.pixels < count * FEWEST_PIXELS_ALONE:
            return
        cuts = part_counts(source.shape, EXCERPT_SHAPE[source.rank])
        regions = [source.region(index, cuts)[1] for index in range(math.prod(cuts))]
        for image in evenly_spaced(count, min(count, MOST_IMAGES)):
            frames = source.samples_along("T", source.samples_along("S", 0)[image])
            total = len(frames) * len(regions)
            picks = np.random.default_rng(0).choice(total, min(total, EXCERPTS_OF_AN_IMAGE), replace=False).tolist()
            yield image, [(frames[pick // len(regions)], regions[pick % len(regions)]) for pick in picks]

    def chunks(self) -> Iterator[Chunk]:
        """All of an image that is not large. Of another, parts from all over. Always the same ones."""
        source = self.source
        length = source.looped.get("T", 1)
        cuts = part_counts(source.shape, CHUNK_OF_A_MOVIE[-source.rank :] if length > 1 else CHUNK[source.rank])
        runs = math.ceil(length * math.prod(source.shape) / math.prod(cuts) / CHUNK_PIXELS)
        movies = source.movies
        counts = (len(movies), min(runs, length), math.prod(cuts))
        wanted = math.ceil(math.prod(counts) * min(1, SCANNED_PIXELS / source.pixels))
        wanted = min(wanted, MOST_LINES) if source.is_line else wanted
        for pick in sorted(np.random.default_rng(0).choice(math.prod(counts), wanted, replace=False)):
            movie, run, place = map(int, np.unravel_index(pick, counts))
            frames = movies[movie][run * length // counts[1] : (run + 1) * length // counts[1]]
            yield self.chunk(frames, source.region(place, cuts)[1])

    def all_chunks(self) -> Iterator[Chunk]:
        """Those of ``chunks``, and excerpts of each image of a plate that they have left out."""
        seen = set()
        for chunk in self.chunks():
            seen.add(chunk.corner.get("S"))
            yield chunk
        for image, places in self.images():
            if image not in seen:
                yield from (self.chunk([sample], region) for sample, region in places)

    def chunk(self, frames: Sequence[int], region: Region) -> Chunk:
        """One region of some samples."""
        source = self.source
        before, after, corrected = map(np.stack, zip(*(self._parts(sample, region) for sample in frames), strict=True))
        starts = zip(source.sizes.items(), source.key(frames[0], region), strict=True)
        corner = {axis: at.start for (axis, size), at in starts if size > 1 and axis != "C"}
        return Chunk(before, after, corrected, corner, source.spatial[-2:])

    def _parts(self, sample: int, region: Region) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        before, after = self.read(sample, region)
        raw = self.source.uncorrected(sample, region)
        if isinstance(self.source, PartneredStack) and self.source.is_averaged:
            raw += self.source.added(sample, region)
        kept = before.reshape(raw.shape)
        if (is_missing := np.isnan(kept)).any():
            is_filled = is_missing & ~self.source.unmeasured(sample, region, with_peaks=False)
            kept = np.where(is_filled, self.result.read(sample, region), kept)
        return before, after, np.nan_to_num(raw - kept).reshape(before.shape)
