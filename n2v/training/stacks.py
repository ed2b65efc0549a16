"""The images of a request, as the network will read them."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import zip_longest

from n2v.config import Config
from n2v.errors import InputError
from n2v.imaging.image import Image, channel_count, chosen_channels
from n2v.imaging.stack import Stack, spatial_rank
from n2v.io.sources import as_mask
from n2v.observing.corrected_stack import CorrectedStack
from n2v.observing.flaws import Corrections
from n2v.observing.observation import Observation
from n2v.prediction.suitability import fitting_stack
from n2v.recipe.request import Request

# Beyond these limits the axes are almost surely named wrongly.
MIN_SIDE = 2
MIN_PIXELS = 16
MAX_CHANNELS = 512


def training_stacks(
    request: Request, chosen: Config, corrections: Corrections
) -> tuple[list[CorrectedStack], list[CorrectedStack]]:
    """The training images and the validation images. What lies outside a region counts as not measured."""
    start = request.start and replace(request.start, corrections=corrections)
    rank = max(spatial_rank(image) for image in request.images)

    def stack_of(image: Image, mask: object, region: object) -> CorrectedStack:
        if start:
            return fitting_stack(
                start, Observation(image, mask=mask, region=region), only_channels=request.only_channels
            )
        return CorrectedStack(
            image,
            rank,
            corrections=corrections,
            masks=[as_mask(mask, image), as_mask(region, image, "region")],
            picked=chosen_channels(image, request.only_channels),
        )

    images = [*request.images, *request.validation]
    stacks = [stack_of(*entry) for entry in zip_longest(images, request.masks, request.regions)]
    for stack in stacks:
        _check_trainable(stack, stacks[0])
    if chosen.patch and len(chosen.patch) != stacks[0].rank:
        raise InputError(f"patch needs one size for each of {stacks[0].spatial}, got {chosen.patch}")
    return stacks[: len(request.images)], stacks[len(request.images) :]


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
        raise InputError(f"{image.name} is 2D (axes {image.axes}), but this training is 3D. Check --axes")
    if min(stack.shape[-2:]) < MIN_SIDE or math.prod(stack.shape) < MIN_PIXELS:
        raise InputError(
            f"{image.name}: {stack.shape} pixels are too few to train on. Are the axes {image.axes} right?"
        )
    if stack.channels > MAX_CHANNELS:
        raise InputError(f"{image.name}: {stack.channels} channels are too many. Are the axes {image.axes} right?")
