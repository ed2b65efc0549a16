"""The entries of ``Image.metadata``. They are plain dictionaries, so users may add entries of their own."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Annotated, NotRequired, cast

import numpy as np
from pydantic import AfterValidator, Field, FiniteFloat, OnErrorOmit, TypeAdapter
from typing_extensions import TypedDict  # before Python 3.12, pydantic cannot check that of typing

from n2v.errors import Notice

LUT_LEVELS = 256


def _check_date(text: str) -> str:
    datetime.fromisoformat(text)
    return text


_Date = Annotated[str, AfterValidator(_check_date)]
_Colour = Annotated[str, Field(pattern="^[0-9A-Fa-f]{6}$")]
_Byte = Annotated[int, Field(ge=0, le=255)]
_Levels = Annotated[list[_Byte], Field(min_length=LUT_LEVELS, max_length=LUT_LEVELS)]
_Lut = Annotated[list[_Levels], Field(min_length=3, max_length=3)]
_Range = Annotated[list[FiniteFloat], Field(min_length=2, max_length=2)]
_Positive = Annotated[FiniteFloat, Field(gt=0)]
_SpatialAxis = Annotated[str, Field(pattern="^[ZYX]$")]


class ResultRecord(TypedDict, total=False):
    """How a result was made. It is stored in the result's file, and tells a resumed batch what is finished."""

    version: str
    model: str
    """The model's fingerprint."""
    method: str
    footprints: list[str]
    steps: int | None
    settings: dict[str, object]
    """The fields of ``Config`` as they were used, and ``seed``. Empty for a model of 0.3.x."""
    history: list[dict[str, float]]
    smooth: bool
    tta: bool
    mask: str | None
    """A digest of the mask."""
    only_channels: list[int] | None
    """The channels that were denoised, unless all were."""
    dtype: str
    axes: str
    source: list[str | int | None] | None
    """The input file's name, size, time of last change and series."""
    source_state: str | None
    """A digest of the same for every file or chunk of the input. Release 1 did not record it."""
    pair: str
    """The name of the second exposure, if the result estimates the mean of two."""


class Channel(TypedDict, total=False):
    """How one channel was acquired, and how it is shown. Its name is in ``Image.channel_names``."""

    colour: OnErrorOmit[_Colour]
    """As RRGGBB."""
    lut: OnErrorOmit[_Lut]
    """Red, green and blue at each of 256 levels, as three lists. Only for a table that ``colour`` does not describe."""
    display_range: OnErrorOmit[_Range]
    """The pixel values that are shown darkest and brightest."""
    excitation: OnErrorOmit[_Positive]
    emission: OnErrorOmit[_Positive]
    """Wavelengths, in nanometres."""
    exposure: OnErrorOmit[_Positive]
    """In seconds."""


class Calibration(TypedDict):
    """What pixel values stand for, as ImageJ states it. An ``Image`` has the pixels before that conversion."""

    function: int
    """ImageJ's number for the curve. 0 is the line ``coefficients[0] + coefficients[1] * pixel``."""
    coefficients: list[FiniteFloat]
    unit: str
    applied: NotRequired[bool]
    """Only in a file's note: its pixels are the values already."""


class Description(TypedDict, total=False):
    """What a file says about its image. A result is the input with new pixels, so it keeps all of this."""

    origin: OnErrorOmit[dict[OnErrorOmit[_SpatialAxis], OnErrorOmit[FiniteFloat]]]
    """Where the first pixel lies along Z, Y and X, in micrometres: the stage position."""
    channels: OnErrorOmit[list[Channel]]
    """One for each index along C, or one for an image without that axis."""
    times: OnErrorOmit[list[FiniteFloat]]
    """For each index along T, the seconds since the acquisition began."""
    acquired: OnErrorOmit[_Date]
    """When it began, in ISO 8601."""
    labels: OnErrorOmit[list[str]]
    """One for each plane, in the order of the image's axes other than Y and X."""
    info: OnErrorOmit[str]
    """Free text, such as ImageJ's Info."""
    calibration: OnErrorOmit[Calibration]
    min_is_white: OnErrorOmit[bool]
    """Whether low values are shown bright."""


class StandIns(TypedDict):
    """What the sides of a picture stand for, where an image without Y is stored as one."""

    Y: Annotated[str, Field(pattern="^[STZX]?$")]
    """Empty if the picture's one row is no axis of the image."""
    X: Annotated[str, Field(pattern="^[STZX]$")]
    lines: NotRequired[int]
    """The length of T, for which the next two hold."""
    interval: NotRequired[float | None]
    times: NotRequired[list[float] | None]


class Metadata(Description, total=False):
    """What is known of an image besides its axes, calibration and channel names. Any entry may be absent."""

    n2v: ResultRecord
    """How this result was made."""
    notices: list[Notice]
    """What the reader had to assume or leave out, such as the last frames of an acquisition that was stopped."""
    leaves_out: bool
    """Whether the file may hold planes that are no part of the image, such as a scanner's flyback."""
    axes_guessed: bool
    """Whether the axes were assumed, because neither the file nor the user named them."""
    samples_assumed: bool
    """Whether the planes along S are independent only by a guess or a format's custom. A copy keeps this."""
    series: int | None
    """Which image of its file this is, counted from 0. None if the file holds only one."""
    files: list[str]
    """The paths of all files of the set, if the pixels are spread over several."""
    jpeg: bool
    """Whether the pixels were compressed as JPEG, which distorts the noise."""
    palette: bool
    """Whether the pixels are indices into a table of colours."""
    spectra: bool
    """Whether each row is a spectrum."""
    stand_ins: StandIns
    """Only while an image without Y is being written."""
    bottom_up: bool | None
    """Whether the first row is the one that viewers show at the bottom, as in MRC. None if that is unknown."""
    stored_axes: str
    """The axes as other programs read them from the file, where n2v gives them in another order."""
    samples_axis: str | None
    """The axis, T or Z, under which n2v stored S in a format that has no such axis."""


def is_bottom_up(metadata: Metadata) -> bool | None:
    """Whether viewers show an image's first row at the bottom. None for an array, which may have come from anywhere."""
    is_from_file = "series" in metadata
    return metadata.get("bottom_up", False if is_from_file else None)


def are_samples_assumed(metadata: Metadata) -> bool:
    """Whether no user has said that the planes along S are independent."""
    return bool(metadata.get("axes_guessed") or metadata.get("samples_assumed"))


def for_result(source: Metadata, record: ResultRecord) -> Metadata:
    """The metadata of a result: its source's description and order of rows, and how it was made."""
    described = {key: value for key, value in source.items() if key in Description.__annotations__}
    described["samples_assumed"] = are_samples_assumed(source)
    return cast(Metadata, {**described, "bottom_up": is_bottom_up(source), "n2v": record})


@cache
def _checker() -> TypeAdapter[Description]:
    return TypeAdapter(Description)


def description_of(metadata: Mapping[str, object]) -> Description:
    """A copy of the entries that describe the image, as plain data, without any that are wrong or say nothing."""
    description = _checker().validate_python(dict(metadata))
    if not any(description.get("channels", ())):
        description.pop("channels", None)
    if not any(description.get("labels", ())):
        description.pop("labels", None)
    return cast(Description, {key: value for key, value in description.items() if value})


def without_faults(metadata: Metadata) -> Metadata:
    """The metadata without the entries of the description that are wrong or say nothing."""
    others = {key: value for key, value in metadata.items() if key not in Description.__annotations__}
    return cast(Metadata, {**others, **description_of(metadata)})


def without_misfits(metadata: Metadata, sizes: Mapping[str, int]) -> Metadata:
    """The metadata without the lists that are too long or too short for an image of these sizes."""
    lengths = {
        "channels": sizes.get("C", 1),
        "times": sizes.get("T", 1),
        "labels": math.prod(length for axis, length in sizes.items() if axis not in "YX"),
    }
    misfits = {
        key
        for key, value in metadata.items()
        if key in lengths and isinstance(value, list) and len(value) != lengths[key]
    }
    if not misfits:
        return metadata
    return cast(Metadata, {key: value for key, value in metadata.items() if key not in misfits})


def for_new_axes(metadata: Metadata, old: str, new: str) -> Metadata:
    """The metadata that stays true when the axes ``old`` are called ``new``."""
    kept = metadata.copy()
    moved = {axis for axis in "TCZYX" if old.find(axis) != new.find(axis)}
    if "C" in moved:
        kept.pop("channels", None)
    if "T" in moved:
        kept.pop("times", None)
    if "Y" in moved:
        kept["bottom_up"] = None
    if new != old:
        kept.pop("stored_axes", None)
    if {old.find("Y"), old.find("X")} != {new.find("Y"), new.find("X")}:
        kept.pop("labels", None)
    origin = kept.get("origin")
    if isinstance(origin, dict):
        kept["origin"] = {axis: place for axis, place in origin.items() if axis not in moved or axis not in old}
    return kept


def reorder_labels(labels: Sequence[str], sizes: Mapping[str, int], axes: str) -> list[str]:
    """The labels of an image of these ``sizes``, for the same image with its axes in the order ``axes``."""
    outer = [axis for axis, length in sizes.items() if axis not in "YX" and length > 1]
    grid = np.array(labels, object).reshape([sizes[axis] for axis in outer])
    order = [outer.index(axis) for axis in axes if axis in outer]
    return list(grid.transpose(order).flat)
