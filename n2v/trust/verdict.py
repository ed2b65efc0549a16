"""Judging a denoised image by what it took away from the noisy one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from n2v.observing.noise.record import Noise
from n2v.trust.comparison import Comparison, Pair
from n2v.trust.damage import find_damage
from n2v.trust.evidence import gather
from n2v.trust.measures import DAMAGE, LEFT_RAW, LOST_SPOTS, MEASURES, TIME, Measure
from n2v.trust.summary import ModelSummary
from n2v.trust.timing import events_lost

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
