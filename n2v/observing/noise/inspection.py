"""The noise and the defects of all channels of an image, and the words for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from n2v.footprint import footprint_name
from n2v.imaging.stack import Stack
from n2v.observing.noise.footprints import covering
from n2v.observing.noise.record import Noise
from n2v.observing.observation import _defects, _noise, _once_each


class ImageWarning(TypedDict):
    """A defect of an image, or something that was assumed about it."""

    code: str
    message: str


class Survey(NamedTuple):
    """The noise of each channel, and the warnings about all of them."""

    noises: list[Noise]
    warnings: list[ImageWarning]


def survey(stacks: Sequence[Stack], parts: Sequence[np.ndarray], rank: int) -> Survey:
    """What ``pooled`` gives, for those who hold no observations."""
    noise = _noise(stacks, parts)
    notices = _once_each(_defects(stacks, parts, noise), stacks[0].picked)
    return Survey(noise, [ImageWarning(code=notice.code, message=str(notice)) for notice in notices])


def noise_in_words(noise: Noise) -> list[str]:
    """Lines of text on the level, the correlation and the footprint of one channel."""
    footprint = f"footprint: {footprint_name(covering([noise]))}"
    if not noise.sigma:
        return [footprint]
    darkest, brightest = (f"{noise.sigmas[end]:.3g} at intensity {noise.intensities[end]:.4g}" for end in (0, -1))
    level = darkest if darkest == brightest else f"{darkest}, {brightest}"
    correlation = ", ".join(f"{axis} {values[0]:+.2f}" for axis, values in noise.correlation.items())
    return [f"noise (standard deviation): {level}", f"correlation between neighbours: {correlation}", footprint]
