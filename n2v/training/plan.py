"""From images and options to everything a run needs. Bad input is found here, before TensorFlow is loaded."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from n2v.blindspot.batches import Batch, Batches, Masking
from n2v.blindspot.patches import Normalisation, Patches, scan
from n2v.config import Config, nearest
from n2v.errors import InputError, warn
from n2v.footprint import footprint_name, is_auto, parse_footprint
from n2v.images.image import Image
from n2v.images.sources import announce
from n2v.images.stack import Stack, spatial_rank
from n2v.methods import recipe
from n2v.model.model import Model
from n2v.noise.blocks import excerpts
from n2v.noise.footprints import covering
from n2v.noise.inspection import survey
from n2v.noise.measure import Noise
from n2v.prediction.suitability import check_fit, fitting_stack
from n2v.training.schedule import Schedule

HOLD_OUT = 0.03


@dataclass(frozen=True, kw_only=True)
class Data:
    """The training images, measured."""

    stacks: list[Stack]
    validation: list[Stack]
    normalisation: Normalisation
    noise: tuple[Noise, ...]
    footprints: tuple[np.ndarray, ...]
    measured: bool
    joint: bool
    method: str
    config: Config
    start: Model | None

    @property
    def pixels(self) -> int:
        return sum(stack.samples * math.prod(stack.shape) for stack in self.stacks)


@dataclass(kw_only=True)
class Run:
    """What the training loop is given."""

    model: Model
    batches: Batches
    validation: list[Batch]
    objective: dict[str, Any]
    schedule: Any
    average: bool = False
    """Whether the result is a running average of the weights."""
    centre: bool = False
    """Whether to correct the output's offset at the end, so that it has the input's mean."""
    guard: bool = True
    """Whether to go back to earlier weights that validate clearly better than the last."""


def study(
    images: Sequence[Image],
    validation: Sequence[Image],
    method: str | None,
    footprint: Any,
    config: Config,
    start: Model | None,
) -> Data:
    if method is not None and method not in tuple(recipe.METHODS):
        raise InputError(
            f"method must be auto, n2v or n2v2, got {method!r}; did you mean {nearest(method, recipe.METHODS)!r}?"
        )
    if start is not None:
        config = _continued(start, method, config)
        stacks = [fitting_stack(start, image) for image in (*images, *validation)]
    else:
        rank = max(spatial_rank(image) for image in images)
        stacks = [Stack(image, rank, config.time_context) for image in (*images, *validation)]
    _check_alike(stacks, config)
    stacks, held = stacks[: len(images)], stacks[len(images) :]
    announce([stack.image for stack in stacks])
    rank, channels = len(stacks[0].spatial), stacks[0].channels
    given = None if is_auto(footprint) else parse_footprint(footprint, rank)
    normalisation = scan(stacks)
    if held:
        scan(held)
    if not any(normalisation.stds):
        raise InputError(f"{images[0].name}: every pixel has the same value, so there is nothing to denoise")
    parts = excerpts(stacks)
    noise, warnings = survey(parts, rank, any(image.metadata.get("jpeg") for image in images))
    for warning in warnings:
        warn(f"{images[0].name if len(images) == 1 else 'the training images'}: {warning['message']}")
    if start is not None:
        joint, normalisation = start.architecture.joint, start.normalisation
        check_fit(start, images[0].name, noise)
    elif config.channels:
        joint = config.channels == "joint"
    else:
        colour = channels == 3 and images[0].axes.endswith("YXC")
        joint = channels == 1 or channels > 6 or recipe.channels_agree(parts, colour)
    if given is not None:
        footprints = (given,) * channels
    else:
        footprints = start.footprints if start else tuple(covering(noise if joint else [own]) for own in noise)
    return Data(
        stacks=stacks,
        validation=held,
        normalisation=normalisation,
        noise=tuple(noise),
        footprints=footprints,
        measured=given is None and start is None,
        joint=joint,
        method=start.method if start else method or "auto",
        config=config,
        start=start,
    )


def _continued(start: Model, method: str | None, config: Config) -> Config:
    if method not in (None, "auto", start.method):
        raise InputError(f"a model of method {start.method} cannot be trained further as {method}")
    for name in recipe.NETWORK_SETTINGS:
        if getattr(config, name) not in (
            getattr(Config(), name),
            start.settings.get(name),
            getattr(start.config, name),
        ):
            raise InputError(f"{name} is part of the network, and cannot change when a model is trained further")
    return replace(config.over(start.config), time_context=start.architecture.time_context)


def _check_alike(stacks: Sequence[Stack], config: Config) -> None:
    first = stacks[0]
    for stack in stacks:
        if stack.channels != first.channels:
            raise InputError(
                f"{stack.image.name} has {stack.channels} channels, but {first.image.name} has {first.channels}. "
                "One model needs images of one kind"
            )
        if spatial_rank(stack.image) < len(first.spatial):
            raise InputError(
                f"{stack.image.name} is 2D (axes {stack.image.axes}), but this training is 3D. Check --axes"
            )
        if min(stack.shape[-2:]) < 2 or math.prod(stack.shape) < 16:
            raise InputError(
                f"{stack.image.name}: {stack.shape} pixels are too few to train on. "
                f"Are the axes {stack.image.axes} right?"
            )
    if first.channels > 512:
        raise InputError(
            f"{first.image.name}: {first.channels} channels are too many. Are the axes {first.image.axes} right?"
        )
    if config.patch and len(config.patch) != len(first.spatial):
        raise InputError(f"patch needs one size for each of {first.spatial}, got {config.patch}")


def plan_run(data: Data, seconds: float | None, steps: int | None, seed: int, hardware: str, replicas: int = 1) -> Run:
    """``hardware`` is cpu, cuda or metal. It sets the sizes of the batch and, with the budget, of the network."""
    config, auto = data.config.over(recipe.METHODS[data.method]), data.method == "auto"
    assert config.mask_fraction and config.learning_rate and config.replacement and config.radius
    channels, adaptive = len(data.noise), seconds is None and steps is None
    networks = 1 if data.joint else channels
    if adaptive:
        seconds = min(150, recipe.default_seconds(data.pixels, hardware) * networks**0.3)
    shape = np.median([stack.shape for stack in data.stacks], axis=0).astype(int).tolist()
    work = steps * recipe.BATCH_PIXELS[hardware] if steps else (seconds or 0) * recipe.PIXEL_RATE[hardware] / networks
    levels = [
        float(np.clip((noise.sigma or std) / std, 0.003, 1)) if std else math.inf
        for noise, std in zip(data.noise, data.normalisation.stds, strict=True)
    ]
    if data.start:
        architecture, weights = replace(data.start.architecture, reads_last_channel=False), data.start.weights
    else:
        structured = any(footprint.size > 1 for footprint in data.footprints)
        architecture = recipe.design(data.method, config, shape, levels, data.joint, data.pixels, work, structured)
        weights = architecture.initial_weights(np.random.default_rng([seed, 0]))
    if auto:
        architecture = replace(architecture, restore=tuple(map(recipe.restore_box, data.footprints[:networks])))
    patch = recipe.patch_shape(config, shape, architecture, hardware)
    fractions = [data.config.mask_fraction or recipe.mask_fraction(config.mask_fraction, f) for f in data.footprints]
    plain = architecture.sensitivity and config.loss == "mse" and config.replacement == "gaussian"
    twins = [
        f if plain and not recipe.restore_box(footprint) else 0.0
        for f, footprint in zip(fractions, data.footprints, strict=True)
    ]
    unit = replicas * (1 + any(twins))
    size = -(-(config.batch_size or recipe.batch_size(patch, hardware) * replicas) // unit) * unit
    masking = Masking(
        footprints=data.footprints,
        fractions=fractions,
        joint=data.joint,
        replacement=config.replacement,
        radius=config.radius,
    )
    patches = Patches(data.stacks, data.normalisation, patch, seed, hold_out=0 if data.validation else HOLD_OUT)
    batches = Batches(patches, masking, size, bool(config.augment), any(twins))
    small = recipe.patch_shape(Config(patch=tuple(min(n, 32) for n in patch)), shape, architecture, hardware)
    source = Patches(data.validation, data.normalisation, small, seed) if data.validation else None
    objective = {
        "loss": config.loss,
        # Each channel counts by its error relative to its own noise.
        "emphasis": tuple(float(level ** (-2 if config.loss == "mse" else -1)) for level in levels),
        "levels": tuple(levels) if auto and config.loss == "mse" else (),
        "twins": tuple(twins),
        "spans": tuple(int(footprint.sum()) for footprint in data.footprints),
        "optimizer": "muon" if auto else "adam",
        "decay": recipe.weight_decay(work / data.pixels, max(data.footprints, key=np.sum)),
        # bfloat16 keeps 8 bits, which must be enough to tell the signal from the noise.
        "mixed": bool(min(levels) > 0.05) if config.mixed_precision is None else config.mixed_precision,
    }
    used = replace(
        config,
        patch=patch,
        batch_size=size,
        width=(architecture.down or (architecture.middle,))[0][0],
        depth=len(architecture.pools),
        mask_fraction=min(0.5, max(fractions)),
        channels="joint" if data.joint else "independent",
        tensorboard=None,
    )
    model = Model(
        architecture=architecture,
        weights=weights,
        normalisation=data.normalisation,
        footprints=data.footprints,
        method=data.method,
        config=data.config,
        settings={**asdict(used), "patch": list(patch), "seed": seed},
        noise=data.noise,
        history=data.start.history if data.start else (),
    )
    peak = config.learning_rate * (0.5 if data.start and not data.config.learning_rate else 1)
    return Run(
        model=model,
        batches=batches,
        validation=batches.validation(small, 2**17 // max(math.prod(small), 512), source),
        objective=objective,
        schedule=Schedule(peak=peak, seconds=seconds, steps=steps, adaptive=adaptive),
        average=not architecture.batch_norm,
        centre=config.loss == "mse" and not architecture.last_relu,
    )


def describe(data: Data) -> str:
    """The choices that users should know of, in a sentence."""
    sizes = [footprint_name(footprint) for footprint in data.footprints]
    text = sizes[0] if len(set(sizes)) == 1 else ", ".join(f"{size} (channel {c})" for c, size in enumerate(sizes))
    if data.measured:
        text += ", as the noise is " + (
            "independent between pixels" if set(sizes) == {"none"} else "correlated between pixels"
        )
    channels = f" The {len(sizes)} channels are denoised {'jointly' if data.joint else 'independently'}." * (
        len(sizes) > 1
    )
    return f"Footprint: {text}.{channels}"
