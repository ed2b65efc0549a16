"""Whether an image suits a model: its axes, its channels, its intensities and its noise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from n2v.errors import InputError, Notice, warn
from n2v.footprint import footprint_name
from n2v.imaging.image import ChannelChoice, Image, channel_count, chosen_channels, relabel
from n2v.imaging.movies.context import TimeContext
from n2v.imaging.stack import Stack
from n2v.model.graph import Graph
from n2v.model.model import Model
from n2v.model.unet import is_for_lines
from n2v.observing.corrected_stack import CorrectedStack
from n2v.observing.flaws import NO_CORRECTIONS
from n2v.observing.noise.defects import repeating
from n2v.observing.noise.record import EXTRA_CORRELATION, Noise, mismatch
from n2v.observing.noise.repeats import frame_runs, show_one_scene
from n2v.observing.observation import Observation

# A model of 0.3.x knows only its data's mean and spread. Fluorescence reaches further above its mean than below.
ASSUMED_STDS_BELOW = 2
ASSUMED_STDS_ABOVE = 4


def fitting_observation(model: Model, observation: Observation, only_channels: ChannelChoice = None) -> Observation:
    """An observation with the model's axes, channels and corrections. For its training image that is the same one."""
    image = _fitting_image(model, observation.image)
    picked = _picked(model, image, _asked(image, only_channels))
    return observation.seen_as(image=image, corrections=model.corrections, rank=model.graph.rank, picked=picked)


def fitting_stack(model: Model, observation: Observation, *, only_channels: ChannelChoice = None) -> CorrectedStack:
    """The image as the model's network reads it: all of it, as a region concerns only training."""
    fitting = fitting_observation(model, observation.seen_as(region=None), only_channels)
    return fitting.stack_for(model.graph.context, changed=_asked(fitting.image, only_channels), offsets=model.offsets)


def _asked(image: Image, only_channels: ChannelChoice) -> list[int] | None:
    return None if only_channels is None else chosen_channels(image, only_channels)


def plain_stack(model: Model, image: Image) -> Stack:
    """The same for the 0.3.x API, which corrects nothing and takes every pixel as measured."""
    image = _fitting_image(model, image)
    return Stack(image, model.graph.rank, model.graph.context, picked=_picked(model, image, None))


def _fitting_image(model: Model, image: Image) -> Image:
    """The image with the axes and the transparency that the model makes likely."""
    image = _with_needed_axis(image, model.graph)
    channels = image.sizes.get("C", 1)
    expected = len(model.picked_channels) or model.graph.channels
    looks_like_rgba = channels == 4 and image.axes.endswith("C") and image.dtype.name == "uint8"
    if channels == expected:
        return replace(image, alpha=False)
    return replace(image, alpha=True) if looks_like_rgba and expected == 3 else image


def _picked(model: Model, image: Image, asked: list[int] | None) -> list[int]:
    """The channels that the network reads: those that it was trained on, unless others are asked for."""
    count = channel_count(image)
    needed = model.graph.channels
    picked = list(range(count))
    if count == len(model.picked_channels):
        picked = np.flatnonzero(model.picked_channels).tolist()
    if asked and not (len(picked) == needed and set(asked) <= set(picked)):
        if len(asked) != needed:
            raise InputError(f"{len(asked)} channel(s) were chosen, but the model was trained on {needed}")
        return asked
    if len(picked) != needed:
        facts = (
            f"{image.name} has {count} channel(s) (axes {image.axes}, shape {image.shape}), "
            f"but the model was trained on {needed}"
        )
        advice = f"Choose {needed} with {{}}" if count > needed else ""
        raise InputError(Notice("channels", facts, advice, "only_channels"))
    return picked


def _with_needed_axis(image: Image, graph: Graph) -> Image:
    """An axis that has no name is taken for the one that the model needs."""
    if "S" not in image.axes or not image.metadata.get("axes_guessed"):
        return image
    if graph.rank == 3 and "Z" not in image.axes:
        image = relabel(image, image.axes.replace("S", "Z"))
    elif "T" not in image.axes and _needs_time(image, graph.context):
        image = relabel(image, image.axes.replace("S", "T"))
    else:
        return image
    facts = f"the axes are not named. They are taken as {image.axes}, which is what the model needs"
    warn(Notice("axes", facts).about(image.name))
    return image


def _needs_time(image: Image, context: TimeContext) -> bool:
    """Means do without other frames, so there the planes must look like frames."""
    if not context.means:
        return bool(context)
    return show_one_scene(frame_runs([Observation(image, corrections=NO_CORRECTIONS).stack], "S"))


def warn_if_single_planes(model: Model, stack: Stack) -> None:
    """Warn if a 3D model has no volume to work on, or a 2D one no plane, or one for lines has more."""
    if is_for_lines(model.graph) != stack.is_line:
        lines, images = "signals along one axis", "images"
        own, other = (images, lines) if stack.is_line else (lines, images)
        facts = f"the model is for {own}, but this holds {other} (axes {stack.image.axes}), so more noise will stay"
        warn(Notice("other_kind", facts, "Train a model on data like this").about(stack.image.name))
    if model.graph.rank == 3 and stack.shape[0] == 1:
        axes = stack.image.axes
        facts = f"the model is 3D, but the image has single planes (axes {axes}), so less noise will be removed"
        warn(Notice("single_planes", facts, "If it is a volume, pass {}", "axes", "ZYX").about(stack.image.name))


def follows_noise(model: Model) -> bool:
    """Whether each image is denoised for its own noise. A causal result must not depend on that of later frames."""
    return model.steering is not None and not model.graph.context.causal


def told_its_noise(model: Model, observation: Observation, stack: Stack) -> Model:
    """The model for an image, which the network reads as ``stack``."""
    return model.told_of(_as_read(model, observation, stack).noise) if follows_noise(model) else model


def _as_read(model: Model, observation: Observation, stack: Stack) -> Observation:
    whole = observation.seen_as(region=None)
    return whole.seen_as(image=stack.image, corrections=model.corrections, rank=stack.rank, picked=stack.picked)


def warn_if_unsuited(model: Model, observation: Observation, stack: Stack) -> None:
    """Warn if an image, which the network reads as ``stack``, is unlike what the model learnt on."""
    if follows_noise(model):
        return
    seen = _as_read(model, observation, stack)
    noise = zip(seen.noise, seen.noise_less(stack.offsets), strict=True)
    warn_if_unlike(model, stack, [_in_plane(shifted) if own.std or own.mean else None for own, shifted in noise])
    for index, own in enumerate(seen.noise if stack.context else ()):
        if own.repeated and not (model.noise and model.noise[index].repeated):
            notice = repeating(own.repeated).about(stack.title(stack.picked[index]))
            warn(replace(notice, advice="This model takes that for signal; train one on movies like this one"))
            return


def _in_plane(noise: Noise) -> Noise:
    """What slices share may be the specimen's, so it is no reason to doubt a prediction."""
    return replace(noise, correlation={axis: values for axis, values in noise.correlation.items() if axis != "Z"})


def warn_if_unlike(model: Model, stack: Stack, noise: Sequence[Noise | None]) -> None:
    """Warn, once, if a channel's intensities or noise are far from the training data's. None was not measured."""
    for index, (channel, found) in enumerate(zip(stack.picked, noise, strict=True)):
        reason = found and _unlike(model, index, found)
        if reason and channel in stack.changed:
            advice = "The result may be wrong; train a model on images like this one"
            warn(Notice("unlike", reason, advice).about(stack.title(channel)))
            return


def _unlike(model: Model, index: int, found: Noise) -> str | None:
    any_intensity = model.graph.any_brightness
    if follows_noise(model):
        return None
    if any_intensity and not model.noise:  # a private model, or a study's, keeps nothing of its images
        return _beyond_footprint(model.footprints[index], found)
    return mismatch((model.noise or _assumed_noise(model))[index], found, any_intensity=any_intensity)


def _beyond_footprint(footprint: np.ndarray, found: Noise) -> str | None:
    """Whether the nearest pixel that stays visible shares the blind spot's noise."""
    if found.textured:  # then the correlation is the specimen's
        return None
    for axis, side in zip("ZYX"[-footprint.ndim :], footprint.shape, strict=True):
        visible = found.correlation.get(axis, [])[side // 2 :]
        if visible and visible[0] > EXTRA_CORRELATION:
            return (
                f"its noise is correlated along {axis} ({visible[0]:.2f}), "
                f"beyond the model's footprint ({footprint_name(footprint)})"
            )
    return None


class ConstantChannels:
    """A channel that was constant in training has no denoiser. This sees every pixel, since signal may be sparse."""

    def __init__(self, model: Model, stack: Stack) -> None:
        self.stack = stack
        stds = model.normalisation.stds
        self.unseen = [index for index, std in enumerate(stds) if std == 0 and stack.picked[index] in stack.changed]

    def watch(self, pixels: np.ndarray) -> None:
        """Warn, once for each, if such channels vary in these pixels."""
        for index in [index for index in self.unseen if np.ptp(pixels[..., index]) > 0]:
            self.unseen.remove(index)
            facts = "it was constant in the training images, so it is not denoised and comes back raw"
            notice = Notice("constant_channel", facts, "Train a new model on images that have signal in it")
            warn(notice.about(f"{self.stack.image.name}, channel {self.stack.picked[index]}"))


def _assumed_noise(model: Model) -> list[Noise]:
    normalisation = model.normalisation
    return [
        Noise(
            mean=mean, std=std, low=mean - ASSUMED_STDS_BELOW * std, high=mean + ASSUMED_STDS_ABOVE * std, footprint=[]
        )
        for mean, std in zip(normalisation.means, normalisation.stds, strict=True)
    ]
