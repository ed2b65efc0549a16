"""Dividing the training images into the units that the guarantee is about."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np

from n2v.blindspot.masking import Patch
from n2v.blindspot.pool import at_least
from n2v.errors import InputError, warn
from n2v.images.folders import real_path
from n2v.images.image import Image
from n2v.images.stack import Stack
from n2v.images.storage import sources_of
from n2v.model.guarantee import Unit

TRIES = 8  # to find a patch with something measured in it

Samples = list[tuple[Stack, int]]
"""The planes or volumes of one unit."""


def units_of(stacks: Sequence[Stack], unit: Unit) -> list[Samples]:
    """An image that was given twice is still one unit."""
    units: dict[Hashable, Samples] = {}
    for stack in stacks:
        origin = _origin(stack.image, unit)
        for sample in range(stack.samples):
            within = (stack.image.metadata.get("series"), stack.place(sample).get("S")) if unit == "image" else None
            units.setdefault((origin, within), []).append((stack, sample))
    if unit == "image":
        _warn_if_guessed(stacks)
    if unit == "folder":
        _warn_if_nested(sorted({_folder(stack.image) for stack in stacks}))
    return list(units.values())


def _origin(image: Image, unit: Unit) -> Hashable:
    if unit == "folder":
        return _folder(image)
    return frozenset(map(real_path, sources_of(image))) or id(image.data)


def _folder(image: Image) -> Path:
    if not (sources := sources_of(image)):
        raise InputError(f"{image.name} is in no folder. With the privacy unit 'file', each array is one unit")
    return real_path(sources[0].absolute().parent)


def _warn_if_guessed(stacks: Sequence[Stack]) -> None:
    guessed = [stack.image for stack in stacks if stack.image.metadata.get("axes_guessed") and "S" in stack.looped]
    if guessed:
        warn(
            f"{guessed[0].name} does not name its axes, so each plane is a privacy unit. If they show one specimen, "
            "the guarantee does not hold for it: name the axes, or choose the privacy unit 'file'"
        )


def _warn_if_nested(folders: Sequence[Path]) -> None:
    if len({folder.parent for folder in folders}) > 1:
        warn(
            f"each folder that directly holds images is one unit, such as {folders[0]}, and these do not lie side by "
            "side. If one patient's images are in several of them, the guarantee does not hold for that patient"
        )


def _anywhere(side: int, length: int, rng: np.random.Generator) -> slice:
    start = int(rng.integers(max(length - side, 0) + 1))
    return slice(start, min(start + side, length))


def draw_patch(samples: Samples, shape: Sequence[int], rng: np.random.Generator) -> Patch:
    """A patch from anywhere in a unit, on a scale of its own. No other unit has any part in it."""
    for _ in range(TRIES):
        stack, sample = samples[rng.integers(len(samples))]
        pixels = stack.read(sample, tuple(_anywhere(*sides, rng) for sides in zip(shape, stack.shape, strict=True)))
        stack.let_go()
        if not np.isnan(pixels).all():
            break
    own = np.ma.masked_invalid(pixels[..., : stack.channels].reshape(-1, stack.channels))
    spreads = own.std(axis=0, dtype=np.float64).filled(0)
    spreads = np.array(stack.context.for_every_frame(np.where(spreads > 0, spreads, 1).tolist()), np.float32)
    return Patch(at_least(pixels / spreads, shape), np.ones(shape, bool))
