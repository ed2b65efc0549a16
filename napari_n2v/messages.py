"""What napari and its child process say to each other: jobs and controls go in, events come out.

Messages are pickled over the child's own pipes, which no other process holds.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

import n2v

Region = tuple[slice, ...]
"""A part of an image, with a start and a stop along each axis."""


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """Those of ``n2v.train``."""

    time: str | None
    steps: int | None = None
    seed: int | None = None
    method: str
    footprint: str
    time_context: int
    device: str


@dataclass(frozen=True, kw_only=True)
class PredictionOptions:
    """Those of ``Denoiser.predict``."""

    tta: bool
    device: str


# Jobs. The child runs one at a time, and ends each with ``Done``.


@dataclass(frozen=True, kw_only=True)
class Train:
    """Train a model, and denoise one image with it."""

    images: list[n2v.Image | Path]
    """Layers, or a folder. So is ``validation``."""
    validation: list[n2v.Image | Path]
    folder_axes: str | None
    """The axes of the folders' files. Layers have their own."""
    model: Path | None
    """A model to train further."""
    shown: n2v.Image | None
    """The image to preview, and to denoise at the end."""
    view: Region
    training: TrainingOptions
    prediction: PredictionOptions


@dataclass(frozen=True, kw_only=True)
class Apply:
    """Denoise one image."""

    model: Path
    image: n2v.Image
    prediction: PredictionOptions


@dataclass(frozen=True, kw_only=True)
class ApplyToFolder:
    """Denoise the files of a folder into another."""

    model: Path
    folder: Path
    output: Path
    axes: str | None
    prediction: PredictionOptions


@dataclass(frozen=True)
class Load:
    """Open the user's model file."""

    path: Path


@dataclass(frozen=True, kw_only=True)
class Save:
    """Write a model as .n2v."""

    model: Path
    path: Path


@dataclass(frozen=True, kw_only=True)
class Export:
    """Write a model as ONNX or BioImage.IO."""

    model: Path
    path: Path


Job = Train | Apply | ApplyToFolder | Load | Save | Export


# Controls, which act on the job that is running.


@dataclass(frozen=True)
class Stop:
    """End the training and keep its model, or cancel a prediction."""


@dataclass(frozen=True)
class ViewMoved:
    """Preview another region."""

    view: Region


Control = Stop | ViewMoved


# Events. ``n2v.Progress`` is one too.


@dataclass(frozen=True)
class Notice:
    """A line for the user."""

    kind: Literal["note", "warning", "error"]
    text: str


@dataclass(frozen=True)
class Preview:
    """A region of the shown image, denoised with the weights so far."""

    pixels: Any
    region: Region


@dataclass(frozen=True)
class ModelReady:
    """The new model. It lives in a file, so that it survives the child."""

    path: Path
    description: str


@dataclass(frozen=True)
class ResultWritten:
    """A denoised image, as the child leaves it. napari's end turns it into ``ResultLoaded``."""

    path: Path
    verdict: str
    reasons: list[str]


@dataclass(frozen=True)
class ResultLoaded:
    """A denoised image, as a NumPy or Dask array that is ready to be a layer."""

    pixels: Any
    verdict: str
    reasons: list[str]


@dataclass(frozen=True)
class Done:
    """The job has ended, well or not."""


Event = n2v.Progress | Notice | Preview | ModelReady | ResultWritten | ResultLoaded | Done


def receive(pipe: IO[bytes]) -> Iterator[Any]:
    """The messages from a pipe, until the other process closes it or dies."""
    while True:
        try:
            yield pickle.load(pipe)
        except (EOFError, pickle.UnpicklingError):  # the second is a message that was cut short
            return
