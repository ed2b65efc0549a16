"""Reading and measuring the training images. Bad input is found here, before TensorFlow is loaded."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from n2v.config import Config
from n2v.errors import InputError, warn
from n2v.footprint import footprint_name, is_auto, is_planar, parse_footprint
from n2v.imaging.movies.context import TimeContext
from n2v.imaging.stack import Stack, check_pixels
from n2v.io.sources import announce
from n2v.model.model import Model
from n2v.model.normalisation import Normalisation
from n2v.observing.corrected_stack import CorrectedStack
from n2v.observing.flaws import Corrections, Tally
from n2v.observing.noise.blocks import channel_of, excerpts
from n2v.observing.noise.defects import AMBIGUOUS_GRAIN, REPEATING
from n2v.observing.noise.footprints import covering
from n2v.observing.noise.inspection import survey
from n2v.observing.noise.profile import NoiseProfile, noise_profile
from n2v.observing.noise.record import Noise
from n2v.observing.noise.repeats import plane_pairs
from n2v.prediction.suitability import warn_if_unlike
from n2v.recipe import method_named
from n2v.recipe.method import Method
from n2v.recipe.request import Request
from n2v.training.channels import share_a_network
from n2v.training.stacks import picked_channels, training_stacks
from n2v.training.time_use import TimeUse, chosen_use

MOST_NETWORKS_APART = 64  # more take too long to build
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
    "causal",
    "starting_weights",
)


@dataclass(frozen=True, kw_only=True)
class Study:
    """The training images, and what follows from them whatever the budget and the hardware are."""

    stacks: list[CorrectedStack]
    validation: list[CorrectedStack]
    normalisation: Normalisation
    noise: tuple[Noise, ...]
    footprints: tuple[np.ndarray, ...]
    footprints_are_measured: bool
    profiles: Mapping[int, NoiseProfile]
    """By channel, the noise that may be simulated."""
    from_starting_weights: bool
    joint: bool
    time_in_words: str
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
        return picked_channels(self.stacks[0])

    @property
    def context(self) -> TimeContext:
        """The other frames that the network sees."""
        return self.stacks[0].context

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
        text = f"{text} {self.time_in_words}".strip()
        tally = Tally.total(stack.tally for stack in self.stacks)
        if tally.padding:
            text += f" {tally.padding_in_words}, which is left out."
        return text


def study_images(request: Request, saved: Model | None = None) -> Study:
    """Check and measure the images, and warn of what is wrong with them. ``saved`` is the run to resume."""
    start = request.start
    method = _method(request)
    chosen = continued_settings(start, request.config) if start else request.config
    from_starting_weights = _starts_from_weights(request, method, chosen, saved)
    stacks, validation = training_stacks(request, chosen, saved.corrections if saved else Corrections.chosen_by(chosen))
    announce([stack.image for stack in stacks])
    first = stacks[0]
    given = None if is_auto(request.footprint) else parse_footprint(request.footprint, first.rank)

    normalisation = _normalisation(method, stacks, validation)
    if validation:
        check_pixels(validation)
    if not any(normalisation.stds):
        cause = "every pixel has the same value, is NaN or is masked"
        advice = ". A mask or a region is true, or not 0, where pixels count" if first.masks else ""
        raise InputError(f"{first.image.name}: {cause}, so there is nothing to denoise{advice}")

    parts = excerpts(stacks)
    noise, findings = survey(stacks, parts, first.rank)
    profile_of = _profiler(stacks, parts, noise)
    if earlier := saved or start:
        time_use = TimeUse.of(earlier.graph.context)
    else:
        is_trained = request.budget.seconds != 0
        time_use = chosen_use(
            stacks,
            chosen,
            method,
            noise,
            profile_of,
            is_trained=is_trained,
            from_starting_weights=from_starting_weights,
        )
    context = time_use.context
    for stack in (*stacks, *validation):
        stack.use_context(context)

    footprints_are_measured = given is None and start is None
    subject = first.image.name if len(stacks) == 1 else "the training images"
    for finding in findings:
        if finding["code"] == REPEATING:
            if context:
                warn(f"{subject}: {finding['message']}. It is removed with the rest, so other frames help less")
        elif footprints_are_measured or finding["code"] != AMBIGUOUS_GRAIN.code:
            warn(f"{subject}: {finding['message']}")

    may_simulate = from_starting_weights and given is None and chosen.simulate_noise is not False and not context
    if start:
        may_simulate = may_simulate and bool(start.used.simulate_noise)
        warn_if_unlike(start, first, noise)
        normalisation = start.normalisation
        joint = start.graph.joint
        footprints = start.footprints
    else:
        is_planar_anywhere = any(is_planar(covering([own])) for own in noise)
        prefers_apart = request.budget.seconds == 0 or (may_simulate and is_planar_anywhere)
        joint = _is_joint(first, parts, chosen, prefers_apart=prefers_apart)
        footprints = tuple(covering(noise if joint else [own]) for own in noise)
    planar = [channel for channel, footprint in enumerate(footprints) if is_planar(footprint) and noise[channel].sigma]
    return Study(
        stacks=stacks,
        validation=validation,
        normalisation=normalisation,
        noise=tuple(noise),
        footprints=footprints if given is None else (given,) * first.channels,
        footprints_are_measured=footprints_are_measured,
        profiles={channel: profile_of(channel) for channel in planar if may_simulate},
        from_starting_weights=from_starting_weights,
        joint=joint,
        time_in_words=time_use.in_words,
        method=method,
        chosen=chosen,
        start=start,
        digest=_digest([*stacks, *validation], parts + (excerpts(validation) if validation else [])),
    )


def _normalisation(
    method: Method, stacks: Sequence[CorrectedStack], validation: Sequence[CorrectedStack]
) -> Normalisation:
    """One that subtracts a mean needs the same offsets taken off all images."""
    fitted = method.normalisation(Normalisation.fit(stacks))
    others = [stack for stack in (*stacks, *validation) if (stack.offsets != stacks[0].offsets).any()]
    if not (others and any(fitted.means)):
        return fitted
    for stack in others:
        stack.use_offsets(stacks[0].offsets)
    return method.normalisation(Normalisation.fit(stacks))


def _profiler(
    stacks: Sequence[Stack], parts: Sequence[np.ndarray], noise: Sequence[Noise]
) -> Callable[[int], NoiseProfile]:
    """Measures a channel's noise when that is asked for, as few runs need it."""
    pairs = cache(partial(plane_pairs, stacks))
    return cache(
        lambda channel: noise_profile(noise[channel], channel_of(parts, channel), channel_of(pairs(), channel))
    )


def _starts_from_weights(request: Request, method: Method, chosen: Config, saved: Model | None) -> bool:
    if earlier := saved or request.start:
        return bool(earlier.used.starting_weights)
    if method.has_starting_weights(chosen) and chosen.starting_weights is not False:
        return True
    if chosen.starting_weights or request.budget.seconds == 0:
        raise InputError(
            "there are no starting weights for these settings, so the network needs time to train. They fit the "
            "method auto, with any width from 16 and any kernel from 3, and no other change to its network"
        )
    return False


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


def continued_settings(start: Model, chosen: Config) -> Config:
    """The user's settings for further training, over those of the first run."""
    for name in _NETWORK_SETTINGS:
        allowed = [getattr(config, name) for config in (Config(), start.used, start.chosen)]
        if getattr(chosen, name) not in allowed and not _is_kept(start, name, getattr(chosen, name)):
            raise InputError(f"{name} is part of the network, and cannot change when a model is trained further")
    return chosen.over(start.chosen)


def _is_kept(start: Model, name: str, value: object) -> bool:
    """Whether a setting about time says what the model does anyway."""
    context = start.graph.context
    if name == "causal":
        return not context or value == context.causal
    return name == "time_context" and value == context.reach and not context.means


def _is_joint(first: Stack, parts: Sequence[np.ndarray], chosen: Config, *, prefers_apart: bool) -> bool:
    """Only blind-spot training can teach what channels share."""
    if chosen.channels:
        return chosen.channels == "joint"
    if prefers_apart and 1 < first.channels <= MOST_NETWORKS_APART:
        return False
    return share_a_network(parts, is_colour=first.channels == 3 and first.image.axes.endswith("YXC"))
