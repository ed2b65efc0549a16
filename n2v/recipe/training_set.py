"""Reading and measuring the training images. Bad input is found here, before TensorFlow is loaded."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from n2v.errors import InputError, Notice
from n2v.imaging.image import channel_count, chosen_channels
from n2v.imaging.movies.context import TimeContext
from n2v.imaging.stack import Stack, check_pixels, spatial_rank
from n2v.io.sources import announce
from n2v.model.normalisation import Normalisation
from n2v.observing.corrected_stack import CorrectedStack
from n2v.observing.flaws import Corrections
from n2v.observing.noise.blocks import excerpts
from n2v.observing.observation import Observation, pooled
from n2v.observing.partners.partner import Partner
from n2v.prediction.suitability import fitting_observation
from n2v.recipe.request import Request

# Beyond these limits the axes are almost surely named wrongly.
MIN_PIXELS = 16
MAX_CHANNELS = 512

LEAST_SHARE = 1 / 3  # of the noise that an image and its targets have together: theirs may be twice as much


class TrainingSet:
    """A request's observations together, with what is measured of them. It holds no choice.

    ``corrections`` and ``offsets`` are those of a run that is resumed.
    """

    def __init__(
        self, request: Request, corrections: Corrections | None = None, offsets: ArrayLike | None = None
    ) -> None:
        observations = trainable(request, corrections)
        count = len(request.observations)
        announce([observation.image for observation in request.observations])
        self.partners = [observation.partner for observation in observations if observation.partner]
        for partner in self.partners:
            partner.match_all()
        found = (notice.about(own.first.name) for own in reversed(self.partners) for notice in own.notices)
        self.of_partners = {notice.code: notice for notice in found}
        """The first notice of each kind."""
        if request.partners == "targets":
            _check_targets(self.partners)
        if offsets is None:
            offsets = _shared_offsets(request, observations[0])
        stacks = [observation.stack_for(offsets=offsets) for observation in observations]
        self.stacks, self.validation = stacks[:count], stacks[count:]
        """Of single frames."""
        self.normalisation = _normalisation(self.stacks, is_centred=request.used_method.is_published)
        """That which a new model would get."""
        if self.validation:
            check_pixels(self.validation)
        self.excerpts, self.noise, self.defects = pooled(observations[:count], offsets)

    @cached_property
    def digest(self) -> str:
        """A hash that tells these images from others."""
        digest = hashlib.sha256(repr(self.shapes).encode())
        for part in self.excerpts + (excerpts(self.validation) if self.validation else []):
            digest.update(np.ascontiguousarray(part, "<f4").data)
        for partner in self.partners:
            digest.update(partner.digest.encode())
        return digest.hexdigest()

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Those of the training images, and then of the validation images."""
        return [stack.image.shape for stack in (*self.stacks, *self.validation)]


def trainable(request: Request, corrections: Corrections | None = None) -> list[Observation]:
    """The training images and then the validation images, as the network will read them. No pixel is read."""
    chosen = request.chosen
    corrections = Corrections.chosen_by(chosen) if corrections is None else corrections
    start = request.start and replace(request.start, corrections=corrections)
    rank = max(spatial_rank(observation.image) for observation in request.observations)

    def fitted(observation: Observation) -> Observation:
        if start:
            return fitting_observation(start, observation, request.only_channels)
        picked = chosen_channels(observation.image, request.only_channels)
        return observation.seen_as(corrections=corrections, rank=rank, picked=picked)

    observations = [fitted(own) for own in (*request.observations, *map(Observation, request.validation))]
    first = observations[0].stack
    for observation in observations:
        _check_trainable(observation.stack, first)
        observation.stack_for(TimeContext(chosen.time_context or 0))  # which raises if it has no other frames
    if chosen.patch and len(chosen.patch) != first.rank:
        raise InputError(f"patch needs one size for each of {first.spatial}, got {chosen.patch}")
    request.given_footprint(first.rank)  # which raises if it has another rank
    return observations


def picked_channels(stack: Stack) -> tuple[bool, ...]:
    """For each channel of its image, whether a stack reads it. Empty if it reads all."""
    flags = tuple(channel in stack.picked for channel in range(channel_count(stack.image)))
    return () if all(flags) else flags


def _check_trainable(stack: Stack, first: Stack) -> None:
    image = stack.image
    if stack.channels != first.channels:
        raise InputError(
            f"{image.name} has {stack.channels} channels, but {first.image.name} has {first.channels}. "
            "One model needs images of one kind"
        )
    if spatial_rank(image) < first.rank:
        facts = f"{image.name} is 2D (axes {image.axes}), but this training is 3D"
    elif math.prod(stack.shape) < MIN_PIXELS:
        facts = f"{image.name}: {stack.shape} pixels are too few to train on (axes {image.axes})"
    elif stack.channels > MAX_CHANNELS:
        facts = f"{image.name}: {stack.channels} channels are too many (axes {image.axes})"
    else:
        return
    raise InputError(Notice("axes", facts, "If the axes are wrong, name them with {}", "axes"))


def _check_targets(partners: Sequence[Partner]) -> None:
    """An empty field among others is harmless, since any gain fits it."""
    names = f"{partners[0].first.name} and {partners[0].image.name}"
    if not any(partner.is_fitted for partner in partners):
        raise InputError(f"{names} show too little of the specimen to fit the targets' gain")
    if np.median([partner.share for partner in partners]) < LEAST_SHARE:
        facts = f"{names}: the targets are much noisier than the images, so the two seem to be swapped"
        raise InputError(Notice("noisy_targets", facts, "If they are not, give them as {}", "pair"))


def _shared_offsets(request: Request, first: Observation) -> ArrayLike | None:
    """A network that subtracts one mean needs the same offsets taken off all images. None is for each one's own."""
    if request.start:
        return request.start.offsets
    return first.stack.offsets if request.used_method.is_published else None


def _normalisation(stacks: Sequence[CorrectedStack], *, is_centred: bool) -> Normalisation:
    fitted = Normalisation.fit(stacks)
    if not any(fitted.stds):
        cause = "every pixel has the same value, is NaN or is masked"
        advice = ". A mask or a region is true, or not 0, where pixels count" if stacks[0].masks else ""
        raise InputError(f"{stacks[0].image.name}: {cause}, so there is nothing to denoise{advice}")
    return fitted if is_centred else fitted.uncentred()
