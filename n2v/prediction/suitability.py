"""Whether an image suits a model: its axes, its channels, its intensities and its noise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from n2v.errors import InputError, warn
from n2v.images.image import Image, relabel
from n2v.images.stack import Stack
from n2v.model.model import Model
from n2v.noise.blocks import excerpts
from n2v.noise.measure import Noise, measure
from n2v.noise.mismatch import mismatch


def fitting_stack(model: Model, image: Image) -> Stack:
    """The image as the model's network reads it."""
    architecture = model.architecture
    needed = "Z" if architecture.rank == 3 and "Z" not in image.axes else "T" if architecture.time_context else ""
    if needed and needed not in image.axes and "S" in image.axes and image.metadata.get("axes_guessed"):
        image = relabel(image, image.axes.replace("S", needed))
        warn(f"{image.name}: the axes are not named. They are taken as {image.axes}, which is what the model needs")
    channels = image.sizes.get("C", 1)
    if channels == architecture.channels:
        image = replace(image, alpha=False)
    elif (architecture.channels, channels, image.axes[-1], image.dtype.name) == (3, 4, "C", "uint8"):
        image = replace(image, alpha=True)
    if channels - image.alpha != architecture.channels:
        raise InputError(
            f"{image.name} has {channels - image.alpha} channel(s) (axes {image.axes}, shape {image.shape}), "
            f"but the model was trained on {architecture.channels}"
        )
    return Stack(image, architecture.rank, architecture.time_context)


def check_fit(model: Model, name: str, found: Sequence[Noise]) -> None:
    """Warn if an image is far from what the model learnt on."""
    # Of a 0.3.x model's data only the mean and the standard deviation are known.
    assumed = (
        Noise(mean=mean, std=std, low=mean - 2 * std, high=mean + 4 * std, footprint=[])
        for mean, std in zip(model.normalisation.means, model.normalisation.stds, strict=True)
    )
    for c, (trained, own) in enumerate(zip(model.noise or assumed, found, strict=True)):
        if reason := mismatch(trained, own):
            where = f"{name}, channel {c}" if len(found) > 1 else name
            warn(f"{where}: {reason}. The result may be wrong; train a model on images like this one")
            return


def check_image(model: Model, stack: Stack) -> None:
    """The same, and whether the image has the depth that the model expects, from a quick look."""
    if model.architecture.rank == 3 and stack.shape[0] == 1:
        warn(
            f"{stack.image.name}: the model is 3D, but the image has single planes (axes {stack.image.axes}), "
            "so less noise will be removed. If it is a volume, pass --axes ZYX"
        )
    parts = excerpts([stack], 2**17, 48)
    check_fit(model, stack.image.name, [measure([part[..., c] for part in parts], 2) for c in range(stack.channels)])
