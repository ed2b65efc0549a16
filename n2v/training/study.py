"""Reading and measuring the training images. Bad input is found here, before TensorFlow is loaded."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from n2v.config import Config
from n2v.corrections.corrected_stack import CorrectedStack
from n2v.corrections.flaws import Corrections
from n2v.corrections.tally import Tally
from n2v.errors import InputError, warn
from n2v.footprint import footprint_name, is_auto, parse_footprint
from n2v.images.channels import channel_count
from n2v.images.sources import announce
from n2v.images.stack import Stack, check_pixels
from n2v.methods import method_named
from n2v.methods.method import Method
from n2v.model.model import Model
from n2v.model.preprocessing import Preprocessing
from n2v.noise.defects import AMBIGUOUS_GRAIN
from n2v.noise.excerpts import excerpts
from n2v.noise.footprints import covering
from n2v.noise.inspection import survey
from n2v.noise.pairs import plane_pairs
from n2v.noise.record import Noise
from n2v.prediction.suitability import warn_if_unlike
from n2v.training.channels import share_a_network
from n2v.training.request import Request
from n2v.training.stacks import training_stacks

_NETWORK_SETTINGS = (
    "depth",
    "width",
    "kernel",
    "batch_norm",
    "pooling",
    "top_skip",
    "residual",
    "channels",
    "time_context",
)


@dataclass(frozen=True, kw_only=True)
class Study:
    """The training images, and what follows from them whatever the budget and the hardware are."""

    stacks: list[CorrectedStack]
    validation: list[CorrectedStack]
    preprocessing: Preprocessing
    noise: tuple[Noise, ...]
    footprints: tuple[np.ndarray, ...]
    footprints_are_measured: bool
    joint: bool
    method: Method
    chosen: Config
    start: Model | None
    digest: str
    """A hash that tells these images from others."""
    resumed: Model | None = None
    """The model so far, of a run that is resumed."""

    @property
    def picked_channels(self) -> tuple[bool, ...]:
        """For each channel of the images, whether the network reads it. Empty if it reads all."""
        first = self.stacks[0]
        flags = tuple(channel in first.picked for channel in range(channel_count(first.image)))
        return () if all(flags) else flags

    def in_words(self) -> str:
        """The choices that users should know of."""
        names = [footprint_name(footprint) for footprint in self.footprints]
        text = names[0]
        if len(set(names)) > 1:
            named = zip(self.stacks[0].picked, names, strict=True)
            text = ", ".join(f"{name} (channel {channel})" for channel, name in named)
        if self.footprints_are_measured and not any(noise.ambiguous for noise in self.noise):
            kind = "independent" if set(names) == {"none"} else "correlated"
            text += f", as the noise is {kind} between pixels"
        text = f"Footprint: {text}."
        if len(names) > 1:
            manner = "jointly" if self.joint else "independently"
            text += f" The {len(names)} channels are denoised {manner}."
        tally = Tally.total(stack.tally for stack in self.stacks)
        if tally.padding:
            text += f" {tally.padding_in_words}, which is left out."
        return text


def study_images(request: Request, saved: Model | None = None) -> Study:
    """Check and measure the images, and warn of what is wrong with them. ``saved`` is the run to resume."""
    start = request.start
    method = _method(request)
    chosen = _continued_settings(start, request.config) if start else request.config
    wanted = Corrections(padding=True, hot_pixels=chosen.hot_pixels is not False, stripes=chosen.stripes is not False)
    stacks, validation = training_stacks(request, chosen, saved.corrections if saved else wanted)
    announce([stack.image for stack in stacks])
    first = stacks[0]
    given = None if is_auto(request.footprint) else parse_footprint(request.footprint, first.rank)

    preprocessing = method.preprocessing(Preprocessing.fit(stacks, chosen))
    if validation:
        check_pixels(validation)
    if not any(preprocessing.normalisation.stds):
        cause = "every pixel has the same value, is NaN or is masked"
        advice = ". A mask or a region is true, or not 0, where pixels count" if first.masks else ""
        raise InputError(f"{first.image.name}: {cause}, so there is nothing to denoise{advice}")

    parts = excerpts(stacks)
    noise, findings = survey(stacks, parts, first.rank)
    footprints_are_measured = given is None and start is None
    subject = first.image.name if len(stacks) == 1 else "the training images"
    for finding in findings:
        if footprints_are_measured or finding["code"] != AMBIGUOUS_GRAIN.code:
            warn(f"{subject}: {finding['message']}")

    if start:
        warn_if_unlike(start, first, noise)
        preprocessing = start.preprocessing
        joint = start.architecture.joint
        footprints = start.footprints
    else:
        joint = _is_joint(first, parts, chosen)
        footprints = tuple(covering(noise if joint else [own]) for own in noise)
    return Study(
        stacks=stacks,
        validation=validation,
        preprocessing=preprocessing,
        noise=tuple(noise),
        footprints=footprints if given is None else (given,) * first.channels,
        footprints_are_measured=footprints_are_measured,
        joint=joint,
        method=method,
        chosen=chosen,
        start=start,
        digest=_digest([*stacks, *validation], parts + (excerpts(validation) if validation else [])),
    )


def _digest(stacks: Sequence[Stack], parts: Sequence[np.ndarray]) -> str:
    digest = hashlib.sha256(repr([stack.image.shape for stack in stacks]).encode())
    for part in parts:
        digest.update(np.ascontiguousarray(part, "<f4").data)
    return digest.hexdigest()


def _method(request: Request) -> Method:
    asked = method_named("auto" if request.method is None else request.method)
    if request.start is None:
        return asked
    if asked.name not in ("auto", request.start.method):  # auto is the default, so it may not have been asked for
        raise InputError(f"a model of method {request.start.method} cannot be trained further as {asked.name}")
    return method_named(request.start.method)


def _continued_settings(start: Model, chosen: Config) -> Config:
    """The user's settings for further training, over those of the first run."""
    for name in _NETWORK_SETTINGS:
        allowed = [getattr(config, name) for config in (Config(), start.used, start.chosen)]
        if getattr(chosen, name) not in allowed:
            raise InputError(f"{name} is part of the network, and cannot change when a model is trained further")
    return replace(chosen.over(start.chosen), time_context=start.architecture.time_context)


def _is_joint(first: Stack, parts: Sequence[np.ndarray], chosen: Config) -> bool:
    if chosen.channels:
        return chosen.channels == "joint"
    return share_a_network(parts, is_colour=first.channels == 3 and first.image.axes.endswith("YXC"))
