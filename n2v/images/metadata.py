"""The entries of ``Image.metadata``. They are plain dictionaries, so users may add entries of their own."""

from __future__ import annotations

from typing import TypedDict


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
    tta: bool
    dtype: str
    axes: str
    source: list[str | int | None] | None
    """The input file's name, size, time of last change and series."""


class Metadata(TypedDict, total=False):
    """What is known of an image besides its axes, calibration and channel names. Any entry may be absent."""

    n2v: ResultRecord
    """How this result was made. It is the only entry that is saved with the image."""
    axes_guessed: bool
    """Whether the axes were assumed, because neither the file nor the user named them."""
    series: int | None
    """Which image of its file this is, counted from 0. None if the file holds only one."""
    files: list[str]
    """The paths of all files of the set, if the pixels are spread over several."""
    jpeg: bool
    """Whether the pixels were compressed as JPEG, which distorts the noise."""
    palette: bool
    """Whether the pixels are indices into a table of colours."""
    samples_axis: str | None
    """The axis, T or Z, under which n2v stored S in a format that has no such axis."""
