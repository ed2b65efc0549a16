"""Writing ImageJ's hyperstacks."""

from __future__ import annotations

import json
import math
import unicodedata
from dataclasses import dataclass, field

import numpy as np

from n2v.images.calibration import shows_curve
from n2v.images.formats.base import Output
from n2v.images.formats.note import description, make_note, printable
from n2v.images.formats.tiff import luts
from n2v.images.formats.tiff.dialect import Layout, needs_bigtiff
from n2v.images.formats.tiff.imagej import NOTE_PROPERTY, names_in_labels
from n2v.images.formats.tiff.tags import photometric
from n2v.images.image import Image
from n2v.images.metadata import Calibration, Channel

_AXES = "TZCYX"  # the only order that ImageJ knows
_TYPES = ("uint8", "uint16", "int16", "float32")
_NO_UNIT = "Gray Value"  # ImageJ's word for it. Without a unit, it ignores the curve.


@dataclass
class _Header:
    """What is to be written, as it is collected."""

    metadata: dict[str, object] = field(default_factory=dict)
    tags: dict[str, object] = field(default_factory=dict)
    stored: set[str] = field(default_factory=set)
    """The entries of the description that have found a place, and so stay out of the note."""


def can_hold(output: Output) -> bool:
    """Whether ImageJ knows the output's axis order and type, and a file of its size."""
    return _stored_axes(output.image) is not None and output.dtype.name in _TYPES and not needs_bigtiff(output)


def _stored_axes(image: Image) -> str | None:
    """The letters in the file, with S as a free T or Z, if ImageJ can hold the axes in their order.

    Readers drop its axes of length 1, and a script that loads a result expects the input's shape.
    """
    if not image.axes.endswith("YX") or 1 in image.shape:
        return None
    for candidate in (image.axes, *(image.axes.replace("S", free) for free in "TZ" if free not in image.axes)):
        if candidate == "".join(axis for axis in _AXES if axis in candidate):
            return candidate
    return None


def layout(output: Output) -> Layout:
    """A hyperstack, with the note as one of its properties."""
    image = output.image
    entries = description(image)
    axes = _stored_axes(image)
    assert axes is not None
    header = _Header(stored={"info"})
    header.metadata = {"axes": axes, "Info": entries.get("info"), "finterval": image.scale.get("T")}
    header.tags["photometric"] = photometric(image)
    if "C" in axes:
        header.metadata["mode"] = "composite"
    _add_space(header, image, axes, entries.get("origin", {}))
    _add_labels(header, image, entries.get("labels", []))
    if "channels" in entries:
        _add_tables(header, entries["channels"], output.dtype)
        _add_ranges(header, entries["channels"])
    if "calibration" in entries:
        _add_calibration(header, entries["calibration"], output.dtype)
    if "colormap" not in header.tags:
        header.stored.add("min_is_white")
    note = make_note(image, omit=header.stored)
    if "S" in image.axes:
        note["samples_axis"] = axes[image.axes.index("S")]
    header.metadata["Properties"] = {NOTE_PROPERTY: json.dumps(note)}
    return Layout(order=list(range(image.ndim)), metadata=header.metadata, tags=header.tags, imagej=True)


def _add_space(header: _Header, image: Image, stored_axes: str, origin: dict[str, float]) -> None:
    scale = image.scale
    header.tags["resolution"] = tuple(1 / scale.get(axis, 1) for axis in "XY")
    header.metadata["spacing"] = scale.get("Z")
    units = {axis: "um" if axis in scale else "pixel" for axis in "ZYX" if axis in stored_axes}
    if "um" in units.values():
        header.metadata["unit"] = units["X"]
        for axis, unit in units.items():
            if unit != units["X"]:
                header.metadata[f"{axis.lower()}unit"] = unit
    for axis, position in origin.items():
        if axis in scale:  # ImageJ states which pixel is at zero
            header.metadata[f"{axis.lower()}origin"] = -position / scale[axis]
    if origin.keys() <= scale.keys():
        header.stored.add("origin")


def _add_labels(header: _Header, image: Image, labels: list[str]) -> None:
    channels = image.sizes.get("C", 1)
    would_replace_names = image.channel_names and names_in_labels(labels, channels)
    if labels and not would_replace_names:
        header.metadata["Labels"] = labels
        header.stored.add("labels")
    elif image.channel_names and channels > 1:
        planes = math.prod(image.shape[:-2])
        header.metadata["Labels"] = [printable(name) for name in image.channel_names] * (planes // channels)


def _add_tables(header: _Header, channels: list[Channel], dtype: np.dtype) -> None:
    tables = [table for table in map(luts.to_table, channels) if table is not None]
    if len(tables) < len(channels):
        return
    if len(tables) > 1:
        header.metadata["LUTs"] = tables
    elif dtype != np.int16:  # for which tifffile writes no table
        header.tags["colormap"] = tables[0].astype(np.uint16) * luts.COLOUR_MAP_FACTOR
    else:
        return
    header.stored |= {"colour", "lut"}


def _add_ranges(header: _Header, channels: list[Channel]) -> None:
    ranges = [channel["display_range"] for channel in channels if "display_range" in channel]
    if len(ranges) < len(channels):
        return
    header.metadata["min"], header.metadata["max"] = ranges[0]
    if len(ranges) > 1:
        header.metadata["Ranges"] = tuple(limit for limits in ranges for limit in limits)
    header.stored.add("display_range")


def _add_calibration(header: _Header, calibration: Calibration, dtype: np.dtype) -> None:
    unit = _ascii(calibration["unit"]) or _NO_UNIT
    if calibration.get("applied"):
        header.metadata["vunit"] = unit
    elif shows_curve(dtype):
        header.metadata["cf"] = calibration["function"]
        header.metadata |= {f"c{number}": value for number, value in enumerate(calibration["coefficients"])}
        header.metadata["vunit"] = unit
        header.stored.add("calibration")


def _ascii(text: str) -> str:
    """``text`` for one line of ImageJ's header, which is ASCII."""
    plain = unicodedata.normalize("NFKC", printable(text)).replace("\N{GREEK SMALL LETTER MU}", "u")
    return plain.encode("ascii", "replace").decode()
