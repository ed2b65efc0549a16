"""Judging a denoised image by all that it took away from the noisy one."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypedDict

from scipy import special

from n2v.cores import NUMPY_THREADS, Threads, allowed_cores
from n2v.errors import Notice
from n2v.observing.noise.defects import CLEAN_SHARE
from n2v.observing.noise.record import Noise
from n2v.trust import blocks, measures
from n2v.trust.apertures import Aperture
from n2v.trust.damage import left_raw, taken_as_flaws
from n2v.trust.measures import MEASURES, Measure
from n2v.trust.objects import Objects, Reading, read
from n2v.trust.pair import Chunk, Comparison, Pair, Where, place_in_words
from n2v.trust.summary import ModelSummary

Verdict = Literal["good", "doubtful", "bad"]

DECIMALS = 4  # of a reported measure; the verdict is reached before rounding
NAMED_IMAGES = 5  # of a plate, in one detail
FALSE_ALARMS = 1e-4  # the chance that noise alone makes any average seem changed
BYTES_OF_A_PIXEL = 170  # while a movie's chunk is examined
USUAL_MEMORY = 750 * 10**6  # two of the largest chunks

NO_FAULT = "the noise is gone, and what stands out of the raw data has kept its light"
NO_NOISE = "the image had next to no noise to remove, and nothing was lost"
NO_EVIDENCE = "the image is too small, or has too little noise, for the result to be judged"
NOT_JUDGED = "was not denoised, and is not judged"


class Detail(TypedDict):
    """One fault in one channel, or a remark."""

    measure: str | None
    text: str
    place: Where | None


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """The fields of a ``Check``, which describes them."""

    verdict: Verdict
    headline: str
    remedy: Notice | None
    details: list[Detail]
    reasons: list[str]
    measures: list[dict[str, float]]
    worst_place: Where | None
    gain: str = ""


class Finding(NamedTuple):
    """One value of one measure."""

    measure: Measure
    channel: int
    value: float
    where: Where
    is_gain: bool = False


def judge(
    pair: Pair, model: ModelSummary | None = None, *, smooth: bool | None = None, memory: int | None = None
) -> Judgement:
    """Take every measure in every channel, and in every image of a plate. The worst one decides.

    ``memory`` limits how many chunks are examined at once, and does not change the verdict.
    """
    channels = pair.excerpts(pair.places)
    unchanged = [number for number, channel in enumerate(channels) if channel.is_unchanged]
    if not any(channel.holds_signal and not channel.is_unchanged for channel in channels):
        unchanged = []  # nothing was denoised, which is a fault and not a choice of channels
    judged = [number for number in range(len(channels)) if number not in unchanged]
    noise = pair.noise

    evidence = _gathered(channels, noise, judged, own_level=False)
    findings = list(_in_blocks(evidence, {}))
    clean = {found.channel for found in findings if _shows_no_noise(found, noise[found.channel])}
    if findings:
        for image, places in pair.images():
            findings += _in_blocks(_gathered(pair.excerpts(places), noise, judged, own_level=True), {"S": image})
        blended_in = {number: blocks.noise_blended_in(own) for number, own in evidence.items()}
        findings += _in_chunks(pair.all_chunks(), noise, judged, clean, blended_in, memory or USUAL_MEMORY)
    findings = [found for found in findings if not (found.channel in clean and found.measure in measures.OF_NOISE)]

    values: list[dict[str, float]] = [{} for _ in channels]
    faults: dict[tuple[Measure, int], list[Finding]] = defaultdict(list)
    for found in sorted(findings, key=lambda found: (MEASURES.index(found.measure), found.channel, -found.value)):
        values[found.channel].setdefault(found.measure.name, round(max(0.0, float(found.value)), DECIMALS))
        if found.value > max(found.measure.doubtful_above, measures.MOST_GAINED * found.is_gain):
            faults[found.measure, found.channel].append(found)
    ranked = sorted(faults.values(), key=lambda own: own[0].value <= own[0].measure.bad_above)

    has_channels = len(channels) > 1
    details = [_detail(own, has_channels=has_channels) for own in ranked]
    verdict: Verdict
    remedy = None
    if ranked:
        worst = ranked[0][0]
        verdict = "bad" if worst.value > worst.measure.bad_above else "doubtful"
        headline = details[0]["text"]
        remedy = measures.MEASURE_RAW if worst.is_gain else measures.remedy(worst.measure, model, smooth=smooth)
    else:
        verdict, headline = (
            ("good", NO_NOISE if clean >= set(judged) else NO_FAULT) if findings else ("doubtful", NO_EVIDENCE)
        )
    details += [
        Detail(measure=None, text=f"channel {number} {NOT_JUDGED}", place=None)
        for number in unchanged
        if channels[number].holds_signal
    ]
    others = [detail["text"] for detail in details if detail["text"] != headline]
    damage = [found for found in findings if found.measure is measures.DAMAGE]
    return Judgement(
        verdict=verdict,
        headline=headline,
        remedy=remedy,
        details=details,
        reasons=[f"{headline}. {remedy}" if remedy else headline, *others],
        measures=values,
        worst_place=_place(max(damage, key=lambda found: found.value), has_channels=has_channels) if damage else None,
    )


def _negligible(noise: Noise) -> float:
    """A standard deviation that is nothing beside the image's range."""
    return CLEAN_SHARE * (noise.high - noise.low)


def _shows_no_noise(found: Finding, noise: Noise) -> bool:
    """Noise that is weak beside a very bright object is real all the same, if it could be removed."""
    is_left = found.measure is measures.NOISE_LEFT and found.value > found.measure.doubtful_above
    return is_left and noise.sigma < _negligible(noise) and not noise.ambiguous


def _gathered(
    channels: Sequence[Comparison], noise: Sequence[Noise], judged: Iterable[int], *, own_level: bool
) -> dict[int, blocks.Evidence]:
    """By channel, for those that hold noise."""
    found = {number: blocks.gather(*channels[number], noise[number], own_level=own_level) for number in judged}
    return {number: evidence for number, evidence in found.items() if evidence}


def _in_blocks(by_channel: dict[int, blocks.Evidence], where: Where) -> Iterator[Finding]:
    for number, evidence in by_channel.items():
        yield Finding(measures.NOISE_LEFT, number, blocks.noise_left(evidence), where)
        yield Finding(measures.GRAIN, number, blocks.grain_in_doubt(evidence), where)
        yield Finding(measures.GRAIN_LEFT, number, blocks.grain_left(evidence), where)
        yield Finding(measures.BIAS, number, blocks.bias(evidence), where)
        yield Finding(measures.CHECKERBOARD, number, blocks.checkerboard(evidence), where)


class _Average(NamedTuple):
    """The objects that are averaged together. An ``image`` of None stands for all."""

    measure: Measure
    channel: int
    image: int | None
    aperture: Aperture
    is_bright: bool = False


def _in_chunks(
    chunks: Iterator[Chunk],
    noise: Sequence[Noise],
    judged: Sequence[int],
    clean: set[int],
    blended_in: dict[int, float],
    memory: int,
) -> Iterator[Finding]:
    averages: dict[_Average, Objects] = defaultdict(Objects)
    by_chance: dict[_Average, float] = defaultdict(float)

    def examine(chunk: Chunk, number: int) -> tuple[list[Finding], list[Reading]]:
        before, after, corrected = (own[..., number] for own in (chunk.before, chunk.after, chunk.corrected))
        where = {"S": chunk.corner["S"]} if "S" in chunk.corner else {}
        shares = zip(measures.OF_FLAWS, taken_as_flaws(before, after, corrected), strict=True)
        values = [(measures.LEFT_RAW, left_raw(before, after)), *shares]
        least_sigma = _negligible(noise[number]) if number in clean else 0
        readings = list(read(before, after, chunk.place, noise[number], least_sigma, blended_in.get(number, 0)))
        return [Finding(measure, number, value, where) for measure, value in values], readings

    first = next(chunks)
    at_once = min(allowed_cores(), NUMPY_THREADS, max(1, memory // (BYTES_OF_A_PIXEL * first.before[..., 0].size)))
    with Threads(at_once) as threads:
        parts = ((chunk, number) for chunk in itertools.chain([first], chunks) for number in judged)
        for findings, readings in threads.each(lambda part: examine(*part), parts):
            yield from findings
            number, image = findings[0].channel, findings[0].where.get("S")
            for reading in readings:
                aperture = reading.aperture
                yield Finding(measures.DAMAGE, number, reading.damage, reading.damage_at)
                erased = _Average(measures.ERASED, number, None, aperture)
                averages[erased] = averages[erased].plus(reading.erased)
                by_chance[erased] += reading.erased_by_chance
                for is_bright, objects in reading.objects.items():
                    for among in {None, image}:
                        key = _Average(_measure_of(aperture, is_bright), number, among, aperture, is_bright)
                        averages[key] = averages[key].plus(objects)
    yield from _averaged(averages, by_chance)


def _averaged(averages: dict[_Average, Objects], by_chance: dict[_Average, float]) -> Iterator[Finding]:
    needed = -special.ndtri(FALSE_ALARMS / max(1, sum(own.number > 0 for own in averages.values())))
    for key, objects in averages.items():
        if key.measure is measures.ERASED:
            value = (objects.number - by_chance[key]) / (1 + by_chance[key])
        elif objects.number and objects.significance > needed:
            value = abs(objects.share_lost) * (1 - 1 / objects.significance)  # the worst of many is a little too high
        else:
            value = 0.0
        yield Finding(key.measure, key.channel, value, objects.at or {}, is_gain=objects.removed < 0)


def _measure_of(aperture: Aperture, is_bright: bool) -> Measure:
    if aperture.kind in ("spots", "objects") and is_bright:
        return measures.PEAKS
    by_kind = {"detail": measures.STRUCTURE, "spots": measures.LOST_SPOTS, "objects": measures.CONTRAST}
    return by_kind.get(aperture.kind, measures.TIME)


def _detail(faults: Sequence[Finding], *, has_channels: bool) -> Detail:
    """For one measure in one channel, whose worst value comes first."""
    measure, channel, value, where, is_gain = faults[0]
    text = measure.words.format(value=value, share=min(value, 1), changed="gained" if is_gain else "lost")
    images = sorted({found.where["S"] for found in faults if "S" in found.where})
    if measure is measures.DAMAGE:
        text += f", at {place_in_words(where)}"
    elif images:
        more = f" and {len(images) - NAMED_IMAGES} more" if len(images) > NAMED_IMAGES else ""
        text += f", in image {', '.join(map(str, images[:NAMED_IMAGES]))}{more}"
    place = _place(faults[0], has_channels=has_channels)
    return Detail(measure=measure.name, text=f"channel {channel}: {text}" if has_channels else text, place=place)


def _place(found: Finding, *, has_channels: bool) -> Where | None:
    return (({"C": found.channel} if has_channels else {}) | found.where) or None
