"""Whether an image suits a model: its axes, its channels, its intensities and its noise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from n2v.errors import InputError, warn
from n2v.images.image import Image, relabel
from n2v.images.stack import Stack
from n2v.model.architecture import Architecture
from n2v.model.model import Model
from n2v.noise.excerpts import excerpts
from n2v.noise.measure import measure
from n2v.noise.mismatch import mismatch
from n2v.noise.record import Noise

# A quick look before each prediction: small pieces from all over, for a twentieth of a second.
QUICK_PIXELS = 2**17
QUICK_SIDE = 48
# A model of 0.3.x knows only its data's mean and spread. Fluorescence reaches further above its mean than below.
ASSUMED_STDS_BELOW = 2
ASSUMED_STDS_ABOVE = 4


def fitting_stack(model: Model, image: Image) -> Stack:
    """The image as the model's network reads it."""
    architecture = model.architecture
    image = _with_needed_axis(image, architecture)
    channels = image.sizes.get("C", 1)
    looks_like_rgba = channels == 4 and image.axes.endswith("C") and image.dtype.name == "uint8"
    if channels == architecture.channels:
        image = replace(image, alpha=False)
    elif looks_like_rgba and architecture.channels == 3:
        image = replace(image, alpha=True)
    channels -= int(image.alpha)
    if channels != architecture.channels:
        raise InputError(
            f"{image.name} has {channels} channel(s) (axes {image.axes}, shape {image.shape}), "
            f"but the model was trained on {architecture.channels}"
        )
    return Stack(image, architecture.rank, architecture.context)


def _with_needed_axis(image: Image, architecture: Architecture) -> Image:
    """An axis that has no name is taken for the one that the model needs."""
    if "S" not in image.axes or not image.metadata.get("axes_guessed"):
        return image
    if architecture.rank == 3 and "Z" not in image.axes:
        image = relabel(image, image.axes.replace("S", "Z"))
    elif architecture.context and "T" not in image.axes:
        image = relabel(image, image.axes.replace("S", "T"))
    else:
        return image
    warn(f"{image.name}: the axes are not named. They are taken as {image.axes}, which is what the model needs")
    return image


def warn_if_unsuited(model: Model, stack: Stack) -> None:
    """Warn if, from a quick look, an image is unlike what the model learnt on."""
    if model.architecture.rank == 3 and stack.shape[0] == 1:
        warn(
            f"{stack.image.name}: the model is 3D, but the image has single planes (axes {stack.image.axes}), "
            "so less noise will be removed. If it is a volume, pass --axes ZYX"
        )
    parts = excerpts([stack], QUICK_PIXELS, QUICK_SIDE)
    noise = [measure([part[..., channel] for part in parts], 2) for channel in range(stack.channels)]
    warn_if_unlike(model, stack.image.name, noise)


def warn_if_unlike(model: Model, name: str, noise: Sequence[Noise]) -> None:
    """Warn, once, if a channel's intensities or noise are far from the training data's."""
    for channel, (trained, found) in enumerate(zip(model.noise or _assumed_noise(model), noise, strict=True)):
        if reason := mismatch(trained, found):
            where = f"{name}, channel {channel}" if len(noise) > 1 else name
            warn(f"{where}: {reason}. The result may be wrong; train a model on images like this one")
            return


class ConstantChannels:
    """A channel that was constant in training has no denoiser. This sees every pixel, since signal may be sparse."""

    def __init__(self, model: Model, name: str) -> None:
        self.name = name
        self.unseen = [channel for channel, std in enumerate(model.preprocessing.normalisation.stds) if std == 0]

    def watch(self, pixels: np.ndarray) -> None:
        """Warn, once for each, if such channels vary in these pixels."""
        for channel in [channel for channel in self.unseen if np.ptp(pixels[..., channel]) > 0]:
            self.unseen.remove(channel)
            warn(
                f"{self.name}, channel {channel}: it was constant in the training images, so it is not denoised and "
                "comes back raw. Train a new model on images that have signal in it"
            )


def _assumed_noise(model: Model) -> list[Noise]:
    normalisation = model.preprocessing.normalisation
    return [
        Noise(
            mean=mean, std=std, low=mean - ASSUMED_STDS_BELOW * std, high=mean + ASSUMED_STDS_ABOVE * std, footprint=[]
        )
        for mean, std in zip(normalisation.means, normalisation.stds, strict=True)
    ]
