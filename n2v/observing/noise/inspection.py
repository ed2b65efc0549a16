"""The noise and the defects of all channels of an image, and the words for them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypedDict

import numpy as np

from n2v.footprint import footprint_name
from n2v.imaging.image import Image
from n2v.imaging.mask import Mask
from n2v.imaging.stack import Stack
from n2v.io.sources import assumptions
from n2v.observing.flaws.corrected_stack import CorrectedStack
from n2v.observing.flaws.flaws import ALL_CORRECTIONS
from n2v.observing.flaws.tally import Tally
from n2v.observing.noise.blocks import channel_of
from n2v.observing.noise.defects import Defect, defects, flaws
from n2v.observing.noise.excerpts import excerpts
from n2v.observing.noise.footprints import covering
from n2v.observing.noise.measure import measure
from n2v.observing.noise.pairs import plane_pairs
from n2v.observing.noise.record import Noise
from n2v.observing.noise.repeats import frame_runs, repeated_share


class ImageWarning(TypedDict):
    """A defect of an image, or something that was assumed about it."""

    code: str
    message: str


class Survey(NamedTuple):
    """The noise of each channel, and the warnings about all of them."""

    noises: list[Noise]
    warnings: list[ImageWarning]


def survey(stacks: Sequence[Stack], parts: Sequence[np.ndarray], rank: int, tallies: Sequence[Tally] = ()) -> Survey:
    """The noise of each channel, from the images' excerpts, and one warning for each kind of defect.

    Given a tally for each channel, the flaws in it are defects too.
    """
    jpeg = any(stack.image.metadata.get("jpeg") for stack in stacks)
    pairs = plane_pairs(stacks)
    runs = frame_runs(stacks)
    channels = parts[0].shape[-1]
    noises = []
    channels_with: dict[Defect, list[int]] = defaultdict(list)
    for channel, number in enumerate(stacks[0].picked):
        volumes = channel_of(parts, channel)
        noise = measure(volumes, rank, channel_of(pairs, channel))
        noise = replace(noise, repeated=repeated_share(channel_of(runs, channel)))
        noises.append(noise)
        for defect in (*defects(volumes, noise, jpeg), *(flaws(tallies[channel]) if tallies else ())):
            channels_with[defect].append(number)

    warnings = []
    for (code, message), affected in channels_with.items():
        if len(affected) != channels:
            message = f"channel {', '.join(map(str, affected))}: {message}"
        warnings.append(ImageWarning(code=code, message=message))
    return Survey(noises, warnings)


def inspect_image(image: Image, mask: Mask | None = None) -> Survey:
    """Survey one image. The warnings start with what was assumed about it."""
    rank = 3 if "Z" in image.axes else 2
    stack = CorrectedStack(image, corrections=ALL_CORRECTIONS, masks=[mask])
    found = survey([stack], excerpts([stack]), rank, stack.tallies)
    assumed = [ImageWarning(code=notice.code, message=str(notice)) for notice in assumptions(image)]
    return Survey(list(map(_with_offset, found.noises, stack.offsets.tolist())), assumed + found.warnings)


def _with_offset(noise: Noise, offset: float) -> Noise:
    """In the image's own intensities, if it was measured without their offset."""
    intensities = [intensity + offset for intensity in noise.intensities]
    return replace(
        noise, mean=noise.mean + offset, low=noise.low + offset, high=noise.high + offset, intensities=intensities
    )


def noise_in_words(noise: Noise) -> list[str]:
    """Lines of text on the level, the correlation and the footprint of one channel."""
    footprint = f"footprint: {footprint_name(covering([noise]))}"
    if not noise.sigma:
        return [footprint]
    darkest, brightest = (f"{noise.sigmas[end]:.3g} at intensity {noise.intensities[end]:.4g}" for end in (0, -1))
    level = darkest if darkest == brightest else f"{darkest}, {brightest}"
    correlation = ", ".join(f"{axis} {values[0]:+.2f}" for axis, values in noise.correlation.items())
    return [f"noise (standard deviation): {level}", f"correlation between neighbours: {correlation}", footprint]
