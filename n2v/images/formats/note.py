"""The note that n2v leaves in the files it writes, for what their formats have no field for."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import NotRequired, TypedDict, cast

from n2v.errors import InputError
from n2v.images.formats.base import Output, Series
from n2v.images.image import Image
from n2v.images.metadata import ResultRecord


class Note(TypedDict):
    """It is stored as JSON, and files of every release hold these keys."""

    n2v: ResultRecord
    channel_names: tuple[str, ...]
    samples_axis: NotRequired[str]


def make_note(image: Image) -> Note:
    """The note for a format that stores the axes as they are."""
    return Note(n2v=image.metadata.get("n2v", {}), channel_names=image.channel_names)


def ome_axes_and_note(output: Output) -> tuple[str, Note]:
    """The OME formats have no axis of independent samples, so S is stored as a free T or Z, and noted."""
    axes = output.image.axes
    note = make_note(output.image)
    if "S" not in axes:
        return axes, note
    free = [axis for axis in "TZ" if axis not in axes]
    if not free:
        raise InputError(f"{output.path}: the OME formats cannot hold the axes {axes}. Use a plain .tif")
    note["samples_axis"] = free[0]
    return axes.replace("S", free[0]), note


def apply_note(series: Series, text: str | None) -> None:
    """Add to ``series`` what the note in ``text`` says. Other programs' text is ignored."""
    with suppress(ValueError, TypeError, KeyError):
        note = json.loads(text or "")
        series.metadata["n2v"] = cast(ResultRecord, dict(note["n2v"]))
        series.metadata["samples_axis"] = note.get("samples_axis")
        series.channel_names = series.channel_names or tuple(note.get("channel_names", ()))
