"""The choices that follow from the images, whatever the hardware: where a run starts, and what its network sees.

Each decision is a function that returns a value and its reason. The reason is empty if there was nothing to choose.
"""

from __future__ import annotations

import math
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from n2v.config import Config
from n2v.errors import InputError, warn
from n2v.footprint import footprint_name
from n2v.imaging.movies.context import SINGLE_FRAME, TimeContext
from n2v.imaging.stack import Stack
from n2v.model.model import LEARNT_FROM, Choice, Model, Partners
from n2v.model.normalisation import Normalisation
from n2v.model.unet import is_for_lines
from n2v.observing.flaws import Corrections
from n2v.observing.noise.defects import AMBIGUOUS_GRAIN, REPEATING
from n2v.observing.noise.footprints import covering, guessed_colour
from n2v.observing.noise.record import Noise
from n2v.observing.noise.spectrum import Colour
from n2v.recipe.methods import AUTO, Method, MethodSettings
from n2v.recipe.request import AS_BEFORE, AS_PUBLISHED, ASKED, Budget, Request
from n2v.recipe.starting import has_starting_weights
from n2v.recipe.time_use import context_in_words, time_context
from n2v.recipe.training_set import TrainingSet, picked_channels

SEED_LIMIT = 2**31  # a seed that any program can read from a result's record
ASSUMED_SIDE = 512  # of images that must not be looked at
MIN_NOISE_LEVEL = 0.003  # one grey level of 8 bits. It bounds the gains and weights that follow from the level

MOST_NETWORKS = 64  # one for each channel. More take too long to build

T = TypeVar("T")


def in_words(value: object) -> str:
    """A value of the table. A tuple has one for each channel."""
    if isinstance(value, tuple):
        words = [in_words(own) for own in value]
        return words[0] if len(set(words)) == 1 else f"{', '.join(words)} (by channel)"
    if isinstance(value, np.ndarray):
        return footprint_name(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.3g}" if isinstance(value, float) else str(value)


class Table(list[Choice]):
    """The choices so far. Every decision passes through ``add``."""

    def add(self, name: str, decision: tuple[T, str], words: Callable[[T], str] = in_words) -> T:
        """Note a value and its reason, and return the value."""
        value, reason = decision
        if reason:
            self.append(Choice(name, words(value), reason))
        return value


@dataclass(frozen=True, kw_only=True)
class Situation:
    """What is known of a run, and chosen for it, before the hardware counts."""

    method: Method
    chosen: Config
    """The user's settings."""
    budget: Budget
    seed: int | None = None
    start: Model | None = None
    """A model to train further."""
    partners: Partners | None = None

    shape: tuple[int, ...]
    """The spatial size of a typical image."""
    pixels: int
    """How many there are to learn from, in each channel."""
    noise: tuple[Noise, ...] = ()
    normalisation: Normalisation
    corrections: Corrections
    picked_channels: tuple[bool, ...] = ()

    from_starting_weights: bool
    """Whether the model begins, or once began, with the weights that come with n2v."""
    context: TimeContext = SINGLE_FRAME
    joint: bool
    footprints: tuple[np.ndarray, ...]
    colours: tuple[Colour, ...]
    """What the network is told of each channel's noise."""
    follows_noise: bool = True
    """Whether it is told anew for each image. Not so if partners or the user's footprint know better."""
    choices: tuple[Choice, ...] = ()

    @property
    def settings(self) -> MethodSettings:
        """The method's defaults, overridden by the user's settings."""
        return self.method.defaults.overridden_by(self.chosen)

    @property
    def channels(self) -> int:
        """The number of channels."""
        return len(self.footprints)

    @property
    def repeating(self) -> tuple[int, ...]:
        """The channels in which a part of the noise repeats from frame to frame."""
        return tuple(channel for channel, noise in enumerate(self.noise) if noise.repeated)

    @property
    def noise_levels(self) -> tuple[float, ...]:
        """Each channel's noise on the network's scale. Where it is not known, all variation counts as noise."""
        sigmas = [noise.sigma for noise in self.noise] or [0.0] * self.channels
        return tuple(
            float(np.clip((sigma or std) / std, MIN_NOISE_LEVEL, 1)) if std else math.inf
            for sigma, std in zip(sigmas, self.normalisation.stds, strict=True)
        )


def measured_situation(images: TrainingSet, request: Request) -> Situation:
    """That of ordinary training. It warns of the images' defects, as far as they matter under its choices."""
    table = Table()
    first = images.stacks[0]
    start = request.start
    given = request.given_footprint(first.rank)
    _check_lines(images, request)

    from_starting_weights = table.add("starting weights", _from_starting_weights(request))
    context = table.add("other frames", time_context(images, request, from_starting_weights), context_in_words)
    joint = table.add("channels", _joint(images, request), _joint_in_words)
    if request.partners:  # then nothing is hidden, and a footprint only says which flips keep the noise
        table.append(LEARNT_FROM[request.partners])
    footprints = (Table() if request.partners else table).add(
        "footprint", _footprints(images.noise, start, given, joint)
    )
    measured = tuple(noise.colour for noise in images.noise)
    colours = measured if given is None else tuple(_as_given(given, colour) for colour in measured)

    _warn_of_defects(images, context, is_footprint_measured=given is None and start is None)
    return Situation(
        method=request.used_method,
        chosen=request.chosen,
        budget=request.budget,
        seed=secrets.randbelow(SEED_LIMIT) if request.seed is None else int(request.seed),
        start=start,
        partners=request.partners,
        shape=tuple(np.median([stack.shape for stack in images.stacks], axis=0).astype(int).tolist()),
        pixels=sum(stack.pixels for stack in images.stacks),
        noise=tuple(replace(noise, colour=own) for noise, own in zip(images.noise, colours, strict=True)),
        normalisation=start.normalisation if start else images.normalisation,
        corrections=first.corrections,
        picked_channels=picked_channels(first),
        from_starting_weights=from_starting_weights,
        context=context,
        joint=joint,
        footprints=footprints,
        colours=colours,
        follows_noise=given is None and not request.partners,
        choices=tuple(table),
    )


def declared_situation(channels: int, footprint: np.ndarray, chosen: Config, *, is_measured: bool = False) -> Situation:
    """One that follows from no pixel: only from the settings, and the kind of image. The footprint has its rank.

    ``is_measured`` is for a study whose sites measure their own noise.
    """
    table = Table()
    table.add("starting weights", (True, "training of this kind gains only from them"))
    context = TimeContext(chosen.time_context, causal=bool(chosen.causal)) if chosen.time_context else SINGLE_FRAME
    table.add("other frames", (context, ASKED if context else ""), context_in_words)
    joint = chosen.channels == "joint" or channels == 1
    if channels > 1:
        table.add("channels", (joint, ASKED if chosen.channels else "they are not compared"), _joint_in_words)
    reason = "it is the widest that a site has measured" if is_measured else "it is declared, and not measured"
    footprints = table.add("footprint", ((footprint,) * channels, reason))
    return Situation(
        method=AUTO,
        chosen=chosen,
        budget=Budget(seconds=0),
        shape=(ASSUMED_SIDE,) * footprint.ndim,
        pixels=ASSUMED_SIDE**footprint.ndim,
        normalisation=Normalisation((0.0,) * channels, (1.0,) * channels),  # every patch comes on a scale of its own
        corrections=Corrections.chosen_by(chosen),
        from_starting_weights=True,
        context=context,
        joint=joint,
        footprints=footprints,
        colours=(guessed_colour(footprint),) * channels,
        choices=tuple(table),
    )


def check_are_images(stacks: Sequence[Stack]) -> None:
    """For a declared situation, which knows only the networks for planes and volumes."""
    for image in (stack.image for stack in stacks if stack.is_line):
        raise InputError(f"{image.name}: private training and studies take images, and no signals along one axis")


def _check_lines(images: TrainingSet, request: Request) -> None:
    """Signals along one axis have a network of their own, and a line scan has no causal one."""
    first = images.stacks[0]
    takes_lines = is_for_lines(request.start.graph) if request.start else first.is_line
    kinds = {True: "signals along one axis", False: "images"}
    for stack in (*images.stacks, *images.validation):
        if request.chosen.causal:
            stack.check_has_frames()
        if stack.is_line != takes_lines:
            raise InputError(
                f"{stack.image.name} holds {kinds[stack.is_line]} (axes {stack.image.axes}), "
                f"but this training is for {kinds[takes_lines]}. One model needs data of one kind"
            )


def _from_starting_weights(request: Request) -> tuple[bool, str]:
    if request.start:
        return bool(request.start.used.starting_weights), AS_BEFORE
    if has_starting_weights(request.used_method, request.chosen):
        return True, "they fit the network, and denoise from the first step"
    if request.used_method.is_published:
        return False, AS_PUBLISHED
    return False, ASKED if request.chosen.starting_weights is False else "they do not fit this network"


def _joint(images: TrainingSet, request: Request) -> tuple[bool, str]:
    """Whether one network sees all channels."""
    first = images.stacks[0]
    start, asked = request.start, request.chosen.channels
    if first.channels == 1:
        return start.graph.joint if start else asked != "independent", ""
    if start:
        return start.graph.joint, AS_BEFORE
    if asked:
        return asked == "joint", ASKED
    if first.channels > MOST_NETWORKS:
        return True, "a network each would take too long to build"
    return False, "one could bleed into another"


def _joint_in_words(joint: bool) -> str:
    return "denoised jointly" if joint else "denoised independently"


def _footprints(
    noise: Sequence[Noise], start: Model | None, given: np.ndarray | None, joint: bool
) -> tuple[tuple[np.ndarray, ...], str]:
    if given is not None:
        return (given,) * len(noise), ASKED
    if start:
        return start.footprints, AS_BEFORE
    footprints = tuple(covering(noise if joint else [own]) for own in noise)
    if any(own.ambiguous for own in noise):
        return footprints, "a grain that may be the specimen's is left visible"
    kind = "independent" if all(footprint.size == 1 for footprint in footprints) else "correlated"
    return footprints, f"the noise is {kind} between pixels"


def _as_given(footprint: np.ndarray, measured: Colour) -> Colour:
    """The measurement says more than a footprint does, as long as they agree where neighbours share their noise."""
    guess = guessed_colour(footprint)
    if footprint.ndim == 3 and any(guess.along_z) != any(measured.along_z):
        measured = replace(measured, along_z=guess.along_z)
    if guess.is_white == measured.is_white:
        return measured
    return replace(measured, bands=guess.bands, texture=0.0, doubt=guess.doubt)


def _warn_of_defects(images: TrainingSet, context: TimeContext, *, is_footprint_measured: bool) -> None:
    subject = images.stacks[0].image.name if len(images.stacks) == 1 else "the training images"
    for notice in images.of_partners.values():
        if notice.code != "matched":
            warn(notice)
    for defect in images.defects:
        if defect.code == REPEATING:
            if context:
                facts = f"{defect.facts}. It is removed with the rest, so other frames help less"
                warn(replace(defect, facts=facts).about(subject))
        elif is_footprint_measured or defect.code != AMBIGUOUS_GRAIN.code:
            warn(defect.about(subject))
