"""Judging a denoised image by what it took away from the noisy one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from n2v.errors import InputError
from n2v.images.image import Image
from n2v.images.mask import Mask
from n2v.trust.comparison import compare
from n2v.trust.evidence import Evidence, gather
from n2v.trust.measures import MEASURES, Measure

Verdict = Literal["good", "doubtful", "bad"]

DECIMALS = 4  # of a reported measure; the verdict is reached before rounding

NO_FAULT = "the noise is gone, and the residual shows no structure, bias or checkerboard"
NOT_JUDGED = "was not denoised, and is not judged"
NO_EVIDENCE = "the image is too small, or has too little noise, for the result to be judged"


@dataclass(frozen=True)
class Judgement:
    """A verdict, the reasons for it, and the value of each measure in each channel."""

    verdict: Verdict
    reasons: list[str]
    measures: list[dict[str, float]]


def judge(noisy: Image, denoised: Image, mask: Mask | None = None) -> Judgement:
    """Take every measure in every channel. The worst one decides."""
    if noisy.shape != denoised.shape:
        raise InputError(f"{denoised.name}: its shape {denoised.shape} is not that of {noisy.name}, {noisy.shape}")
    channels = compare(noisy, denoised, mask)
    unchanged = [number for number, channel in enumerate(channels) if channel.is_unchanged]
    if not any(channel.holds_signal and not channel.is_unchanged for channel in channels):
        unchanged = []  # nothing was denoised, which is a fault and not a choice of channels

    verdict: Verdict = "doubtful"
    reasons = []
    measures = []
    for number, channel in enumerate(channels):
        values = {} if number in unchanged else _take_measures(gather(channel.before, channel.after))
        measures.append({measure.name: round(value, DECIMALS) for measure, value in values.items()})
        where = f"channel {number}: " if len(channels) > 1 else ""
        for measure, value in values.items():
            if value > measure.doubtful_above:
                reasons.append(where + measure.reason.format(value))
            if value > measure.bad_above:
                verdict = "bad"

    if not any(measures):
        return Judgement("doubtful", [NO_EVIDENCE], measures)
    notes = [f"channel {number} {NOT_JUDGED}" for number in unchanged if channels[number].holds_signal]
    if not reasons:
        return Judgement("good", [NO_FAULT, *notes], measures)
    return Judgement(verdict, reasons + notes, measures)


def _take_measures(evidence: Evidence | None) -> dict[Measure, float]:
    """The value of each measure that can be told."""
    if evidence is None:
        return {}
    values = {measure: measure.compute(evidence) for measure in MEASURES}
    return {measure: value for measure, value in values.items() if value is not None}
