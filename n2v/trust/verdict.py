"""Judging a denoised image by what it took away from the noisy one."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from n2v.errors import InputError
from n2v.imaging.image import Image
from n2v.imaging.stack import Region, part_counts
from n2v.observing.corrected_stack import CorrectedStack, with_stand_ins
from n2v.observing.flaws import ALL_CORRECTIONS
from n2v.observing.noise.blocks import EXCERPT_SHAPE, Place, channel_of, evenly_spaced, excerpt_places
from n2v.observing.noise.record import Noise
from n2v.observing.observation import Observation
from n2v.trust.damage import events_lost, find_damage
from n2v.trust.measures import DAMAGE, LEFT_RAW, LOST_SPOTS, MEASURES, TIME, Measure, gather
from n2v.trust.summary import ModelSummary

FEWEST_PIXELS_ALONE = 64**2  # a smaller image of a plate has too few blocks to be judged by itself
MOST_IMAGES = 1536  # the largest plate
EXCERPTS_OF_AN_IMAGE = 4

SCANNED_PIXELS = 2**24  # are searched for local faults, which takes a few seconds,
CHUNK_PIXELS = 2**22  # so many at a time
CHUNK = (16, 512, 512)  # of a still image
CHUNK_OF_A_MOVIE = (2, 192, 192)  # small, so that it holds a hundred frames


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
    corner: dict[str, int]
    """Its first pixel, along each axis of the image that is longer than 1, but for C."""

    def place(self, index: Sequence[int]) -> dict[str, int]:
        """Where a pixel, given along T, Z, Y and X, lies in the image."""
        steps = dict(zip("TZYX", index, strict=True))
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
        self._keeps_stripes = self._distances(self._striped) < self._distances(self.source)

    def _distances(self, source: CorrectedStack) -> np.ndarray:
        """For each channel, the sum of the squared differences from the result."""
        squares = (np.square(source.read(*at) - self.result.read(*at), dtype=np.float64) for at in self.places)
        return np.sum([np.nansum(part.reshape(-1, source.channels), axis=0) for part in squares], axis=0)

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
        cuts = part_counts(source.shape, (CHUNK_OF_A_MOVIE if length > 1 else CHUNK)[-source.rank :])
        runs = math.ceil(length * math.prod(source.shape) / math.prod(cuts) / CHUNK_PIXELS)
        movies = source.movies
        counts = (len(movies), min(runs, length), math.prod(cuts))
        wanted = math.ceil(math.prod(counts) * min(1, SCANNED_PIXELS / source.pixels))
        for pick in sorted(np.random.default_rng(0).choice(math.prod(counts), wanted, replace=False)):
            movie, run, place = map(int, np.unravel_index(pick, counts))
            frames = movies[movie][run * length // counts[1] : (run + 1) * length // counts[1]]
            region = source.region(place, cuts)[1]
            before, after = map(np.stack, zip(*(self.read(sample, region) for sample in frames), strict=True))
            starts = zip(source.sizes.items(), source.key(frames[0], region), strict=True)
            yield Chunk(before, after, {axis: at.start for (axis, size), at in starts if size > 1 and axis != "C"})


Verdict = Literal["good", "doubtful", "bad"]
Where = dict[str, int]
"""An index along some of the image's axes."""

DECIMALS = 4  # of a reported measure; the verdict is reached before rounding
NAMED_IMAGES = 5  # of a plate, in one reason

# Training has done most of its work after so many steps.
ENOUGH_STEPS = 50
ENOUGH_STEPS_FOR_MORE = 300  # from random weights, or to learn about time

NO_FAULT = "the noise is gone, and no loss of detail or events, local damage, bias or checkerboard was found"
NOT_JUDGED = "was not denoised, and is not judged"
NO_EVIDENCE = "the image is too small, or has too little noise, for the result to be judged"


@dataclass(frozen=True)
class Judgement:
    """A verdict, the reasons for it, and the value of each measure in each channel."""

    verdict: Verdict
    reasons: list[str]
    measures: list[dict[str, float]]
    worst_place: Where | None = None
    """Where the result differs most from the noisy image, whether or not that is a fault."""


class Finding(NamedTuple):
    """One value of one measure."""

    measure: Measure
    channel: int
    value: float
    where: Where


def judge(pair: Pair, model: ModelSummary | None = None) -> Judgement:
    """Take every measure in every channel, and in every image of a plate. The worst one decides."""
    channels = pair.excerpts(pair.places)
    unchanged = [number for number, channel in enumerate(channels) if channel.is_unchanged]
    if not any(channel.holds_signal and not channel.is_unchanged for channel in channels):
        unchanged = []  # nothing was denoised, which is a fault and not a choice of channels
    judged = [number for number in range(len(channels)) if number not in unchanged]

    noise = pair.observation.noise
    findings = list(_in_blocks(channels, noise, judged, {}))
    if not findings:
        return Judgement("doubtful", [NO_EVIDENCE], [{} for _ in channels])
    for image, places in pair.images():
        findings += _in_blocks(pair.excerpts(places), noise, judged, {"S": image})
    findings += _in_chunks(pair, judged)

    measures: list[dict[str, float]] = [{} for _ in channels]
    reasons = []
    for number in judged:
        for measure in MEASURES:
            if own := [found for found in findings if found.channel == number and found.measure is measure]:
                measures[number][measure.name] = round(max(0.0, *(found.value for found in own)), DECIMALS)
            if faults := [found for found in own if found.value > measure.doubtful_above]:
                reasons.append((f"channel {number}: " if len(channels) > 1 else "") + _reason(faults))
    notes = [f"channel {number} {NOT_JUDGED}" for number in unchanged if channels[number].holds_signal]
    place = _worst_place(findings, has_channels=len(channels) > 1)
    if not reasons:
        return Judgement("good", [NO_FAULT, *notes], measures, place)
    is_bad = any(found.value > found.measure.bad_above for found in findings)
    return Judgement("bad" if is_bad else "doubtful", [*reasons, *_short_training(model), *notes], measures, place)


def _in_blocks(
    channels: Sequence[Comparison], noise: Sequence[Noise], judged: Iterable[int], where: Where
) -> Iterator[Finding]:
    for number in judged:
        if (evidence := gather(*channels[number], noise[number], own_level=bool(where))) is None:
            continue
        for measure in MEASURES:
            if measure.compute and (value := measure.compute(evidence)) is not None:
                yield Finding(measure, number, value, where)


def _in_chunks(pair: Pair, judged: Sequence[int]) -> Iterator[Finding]:
    spots = np.zeros((pair.source.channels, 2))
    for chunk in pair.chunks():
        image = {axis: index for axis, index in chunk.corner.items() if axis == "S"}
        for number in judged:
            before, after = chunk.before[..., number], chunk.after[..., number]
            if damage := find_damage(before, after):
                spots[number] += damage.lost_spots, damage.spots_by_chance
                yield Finding(DAMAGE, number, damage.worst, chunk.place(damage.at))
                yield Finding(LEFT_RAW, number, damage.raw_share, image)
            if (lost := events_lost(before, after)) is not None:
                yield Finding(TIME, number, lost, image)
    for number, (count, by_chance) in enumerate(spots.tolist()):
        if by_chance:
            yield Finding(LOST_SPOTS, number, (count - by_chance) / (1 + by_chance), {})


def _reason(faults: Sequence[Finding]) -> str:
    """For one measure in one channel: its worst value, where, and what to try."""
    measure, _, value, where = max(faults, key=lambda found: found.value)
    images = sorted({found.where["S"] for found in faults if "S" in found.where})
    place = ""
    if measure is DAMAGE:
        place = f", at {place_in_words(where)}"
    elif images:
        more = f" and {len(images) - NAMED_IMAGES} more" if len(images) > NAMED_IMAGES else ""
        place = f", in image {', '.join(map(str, images[:NAMED_IMAGES]))}{more}"
    return f"{measure.reason.format(min(value, 1) if '%' in measure.reason else value)}{place} ({measure.advice})"


def place_in_words(where: Where) -> str:
    """Such as "image 3, Y 120, X 85". All are counted from 0."""
    names = {"S": "image", "T": "frame", "Z": "slice", "C": "channel"}
    return ", ".join(f"{names.get(axis, axis)} {index}" for axis, index in where.items())


def _worst_place(findings: Sequence[Finding], *, has_channels: bool) -> Where | None:
    worst = max((found for found in findings if found.measure is DAMAGE), key=lambda found: found.value, default=None)
    return worst and (({"C": worst.channel} if has_channels else {}) | worst.where)


def _short_training(model: ModelSummary | None) -> list[str]:
    if model is None or model.settings is None:
        return []
    settings = model.settings
    enough = ENOUGH_STEPS if settings.starting_weights and settings.time_context == 0 else ENOUGH_STEPS_FOR_MORE
    if (steps := model.steps or 0) >= enough:
        return []
    if not steps:
        return ["the model had no training steps, which is a likely cause (train it on this image)"]
    advice = "train for longer, or while the computer is less busy"
    return [f"the model had only {steps} training step(s), and too few are a likely cause ({advice})"]
