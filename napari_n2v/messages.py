"""What napari and its child process say to each other: orders and controls go in, events come out.

Messages are pickled over the child's own pipes, which no other process holds.
"""

from __future__ import annotations

import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

import n2v
from napari_n2v.objects import Outline

Region = tuple[slice, ...]
"""A part of an image, with a start and a stop along each axis."""

CONTROLS = {
    "axes": "Contains or Data > Rows are (for files, Folders > Axes of files)",
    "series": "Folders > Series",
    "recursive": "Folders > Subfolders",
    "dtype": "Folders > Results",
    "only_channels": "Settings > Channel layers together",
    "mask": "Data > Mask",
    "region": "Data > Learn",
    "validation": "Data > Check on",
    "pair": "Data > 2nd image",
    "targets": "Data > 2nd image",
    "time": "Train for",
    "time_context": "Settings > Movies",
    "method": "Training > Method",
    "footprint": "Training > Footprint",
    "steps": "Training > Steps",
    "patch": "Training > Patch",
    "batch_size": "Training > Batch",
    "seed": "Training > Seed",
    "device": "Settings > Device",
    "causal": "Settings > Causal",
    "smooth": "Settings > Smooth",
    "tta": "Settings > Flips",
    "hot_pixels": "Settings > Fix flaws",
    "stripes": "Settings > Fix flaws",
}
"""Where the dock has each option of n2v."""
RESULT_TYPES = {"float32": "32-bit float", "same": "as the input"}


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """Those of ``n2v.train``."""

    time: str | None = None
    steps: int | None = None
    seed: int | None = None
    patch: tuple[int, ...] | None = None
    batch_size: int | None = None
    method: str = "auto"
    footprint: str = "auto"
    time_context: int | None = None
    causal: bool = False
    corrects_flaws: bool = True
    device: str = "auto"

    def keywords(self) -> dict[str, Any]:
        """As ``n2v.train`` takes them. An unticked Causal makes no choice."""
        keywords = asdict(self) | {"causal": self.causal or None}
        corrects = keywords.pop("corrects_flaws")
        del keywords["patch"], keywords["batch_size"]
        config = n2v.Config(hot_pixels=corrects, stripes=corrects, patch=self.patch, batch_size=self.batch_size)
        return keywords | {"config": config}


@dataclass(frozen=True, kw_only=True)
class PredictionOptions:
    """Those of ``n2v.Job``."""

    smooth: bool = False
    tta: bool = False
    device: str = "auto"


@dataclass(frozen=True, kw_only=True)
class FolderOptions:
    """How the files of a folder are read and written. Layers have their own axes."""

    axes: str | None = None
    series: int | str | None = None
    recursive: bool = False
    dtype: str | None = None


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """What a model does, whatever the controls say."""

    axes: str = "YX"
    method: str = "auto"
    footprints: tuple[str, ...] = ("none",)
    time_context: int | None = 0
    """None for means of all frames."""
    causal: bool = False
    corrects_flaws: bool | None = True
    """None for a model from before there were corrections."""


# Orders. The child runs one at a time, and ends each with ``Done``.


@dataclass(frozen=True, kw_only=True)
class Train:
    """Train a model, and denoise one image with it."""

    images: list[n2v.Image | Path]
    """Layers, or a folder. So is ``validation``."""
    validation: list[n2v.Image | Path]
    region: n2v.Image | None
    folders: FolderOptions
    model: Path | None
    """A model to train further."""
    shown: n2v.Image | None
    """The image to preview, and to denoise at the end."""
    mask: n2v.Image | None = None
    """Of the image that is shown. So are ``pair`` and ``targets``."""
    pair: n2v.Image | None = None
    targets: n2v.Image | None = None
    view: Region
    """Empty for no previews."""
    training: TrainingOptions
    prediction: PredictionOptions

    @property
    def starts_trained(self) -> bool:
        """Whether it starts from the weights that come with n2v, which can give a first picture at once."""
        return self.model is None and self.training.method == "auto"


@dataclass(frozen=True, kw_only=True)
class Apply:
    """Denoise one image."""

    model: Path
    image: n2v.Image
    mask: n2v.Image | None = None
    pair: n2v.Image | None = None
    prediction: PredictionOptions


@dataclass(frozen=True, kw_only=True)
class ApplyToFolder:
    """Denoise the files of a folder into another."""

    model: Path
    folder: Path
    output: Path
    mask: n2v.Image | None = None
    folders: FolderOptions
    prediction: PredictionOptions


@dataclass(frozen=True)
class Inspect:
    """Describe an image's noise."""

    image: n2v.Image
    mask: n2v.Image | None = None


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
    smooth: bool


@dataclass(frozen=True, kw_only=True)
class SaveImage:
    """Write an image."""

    image: n2v.Image
    path: Path
    dtype: str = "same"


@dataclass(frozen=True, kw_only=True)
class SaveTable:
    """Measure marked objects in a result and in its input."""

    noisy: n2v.Image
    denoised: n2v.Image
    mask: n2v.Image | None
    marks: n2v.Image | list[Outline]
    place: dict[str, int]
    """Where the sliders are."""
    path: Path


@dataclass(frozen=True, kw_only=True)
class Report:
    """Write the report on a result."""

    noisy: n2v.Image
    denoised: n2v.Image
    mask: n2v.Image | None
    pair: n2v.Image | None
    model: Path
    path: Path


Order = Train | Apply | ApplyToFolder | Inspect | Load | Save | Export | SaveImage | SaveTable | Report


@dataclass(frozen=True)
class FirstPicture:
    """Preview a crop with the starting weights. It goes ahead of a training, whose images may take long to write."""

    crop: n2v.Image
    region: Region


# Controls, which act on the job that is running.


@dataclass(frozen=True)
class StopTraining:
    """End the training, and go on with what it has learnt."""


@dataclass(frozen=True)
class CancelJob:
    """End the job."""


@dataclass(frozen=True)
class ViewMoved:
    """Preview another region."""

    view: Region


Control = StopTraining | CancelJob | ViewMoved


# Events. ``n2v.Progress`` is one too.


class Line(NamedTuple):
    """Something that the dock says."""

    kind: str
    """A verdict, or another of those that ``findings`` puts in order."""
    text: str
    place: tuple[tuple[str, int], ...] = ()
    """Where it shows most: an index along some axes."""


CANCELLED = Line("stopped", "Cancelled.")


@dataclass(frozen=True)
class Status:
    """What is being done, and how much of it if that is known."""

    text: str
    fraction: float | None = None


@dataclass(frozen=True)
class NewPreview:
    """A region of the shown image, denoised with the weights so far."""

    pixels: Any
    region: Region


@dataclass(frozen=True)
class ModelReady:
    """The new model. It lives in a file, so that it survives the child."""

    path: Path
    description: str
    is_trained: bool
    settings: ModelSettings = field(default_factory=ModelSettings)


@dataclass(frozen=True)
class ModelSaved:
    """The model is in the user's file."""

    path: Path


@dataclass(frozen=True)
class FileDone:
    """A row of the table of a folder's files."""

    name: str
    outcome: str
    """A verdict, ``failed`` or ``skipped``."""
    details: str
    written: n2v.FileResult | None = None
    """None unless this run has written its result."""


@dataclass(frozen=True)
class CheckSummary:
    """The fields of an ``n2v.Check`` that the dock shows."""

    verdict: str
    headline: str
    reasons: list[str] = field(default_factory=list)
    remedy: n2v.Notice | None = None
    details: list[Any] = field(default_factory=list)


class Levels(NamedTuple):
    """Of one channel."""

    low: float
    high: float
    """Its range, before and after."""
    bright: float
    """What the brightest plane of the result needs as white."""


@dataclass(frozen=True)
class ResultWritten:
    """A denoised image, as the child leaves it. napari's end turns it into ``ResultLoaded``."""

    path: Path
    found: CheckSummary
    levels: list[Levels]
    checking_seconds: float


@dataclass(frozen=True)
class ResultLoaded:
    """A denoised image, as a NumPy or Dask array that is ready to be a layer."""

    pixels: Any
    record: dict[str, Any]
    found: CheckSummary
    levels: list[Levels] = field(default_factory=list)
    checking_seconds: float = 0.0


@dataclass(frozen=True)
class Done:
    """The job has ended, well or not."""


Event = (
    n2v.Progress | Line | Status | NewPreview | ModelReady | ModelSaved | FileDone | ResultWritten | ResultLoaded | Done
)


def as_control(option: str, value: object) -> str | None:
    """An option of n2v as the dock has it, for ``Notice.spelt_by``. None if the dock lacks it."""
    control = CONTROLS.get(option)
    if control is None or value is None or option == "only_channels":  # a layer has no number
        return control
    if option == "smooth":  # the advice is to leave it out
        return control
    if option == "dtype" and value not in RESULT_TYPES:
        value = "same"  # which holds whatever the input does
    if isinstance(value, bool):
        return f"{control} {'ticked' if value else 'unticked'}"
    return f"'{RESULT_TYPES.get(str(value), value)}' under {control}"


@contextmanager
def naming_controls() -> Iterator[None]:
    """Turn errors and warnings into text at once. napari shows them later, when they would name Python's options."""
    with n2v.Notice.spelt_by(as_control):
        try:
            with warnings.catch_warnings(record=True) as caught:
                yield
        except n2v.N2VError as error:
            raise type(error)(str(error)) from None
        for warning in caught:
            warnings.warn(str(warning.message), warning.category, stacklevel=3)


def reopened(path: Path, description: dict[str, Any]) -> n2v.Image:
    """The image that the child gets for one in a job."""
    return n2v.Image(n2v.read(path, axes=description["axes"]).data, **description)


def receive(pipe: IO[bytes]) -> Iterator[Any]:
    """The messages from a pipe, until the other process closes it or dies."""
    while True:
        try:
            yield pickle.load(pipe)
        except (EOFError, pickle.UnpicklingError):  # the second is a message that was cut short
            return
