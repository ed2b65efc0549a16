"""Writing ImageJ's hyperstacks."""

from __future__ import annotations

import json
import math
import unicodedata
from dataclasses import dataclass, field

import numpy as np

from n2v.imaging.axes import axis_order
from n2v.imaging.calibration import shows_curve
from n2v.imaging.image import Image
from n2v.imaging.metadata import Calibration, Channel, reorder_labels
from n2v.io.formats.base import Output
from n2v.io.formats.note import description, make_note, printable, shown_text
from n2v.io.formats.tiff import luts
from n2v.io.formats.tiff.dialect import Layout, needs_bigtiff
from n2v.io.formats.tiff.imagej import NOTE_PROPERTY, names_in_labels
from n2v.io.formats.tiff.tags import is_interleaved, is_rgb

_AXES = "TZCYXS"  # the only order that ImageJ knows. S is tifffile's letter for the colours of an RGB pixel
_TYPES = ("uint8", "uint16", "int16", "float32")
_NO_UNIT = "Gray Value"  # ImageJ's word for it. Without a unit, it ignores the curve.
_BYTE_RANGE = [0.0, 255.0]


@dataclass
class _Header:
    """What is to be written, as it is collected."""

    metadata: dict[str, object] = field(default_factory=dict)
    tags: dict[str, object] = field(default_factory=dict)
    stored: set[str] = field(default_factory=set)
    """The entries of the description that have found a place, and so stay out of the note."""


def can_hold(output: Output) -> bool:
    """Whether ImageJ has room for the output's axes, and knows its type and a file of its size."""
    return _samples_axis(output.image) is not None and output.dtype.name in _TYPES and not needs_bigtiff(output)


def _samples_axis(image: Image) -> str | None:
    """ImageJ has no S, so it is stored along a free T or Z. Empty if that is not needed, None if both are taken."""
    if image.sizes.get("S", 1) == 1:
        return ""
    return next((axis for axis in "TZ" if image.sizes.get(axis, 1) == 1), None)


def _is_packed(output: Output) -> bool:
    """Whether the output is of ImageJ's RGB type, which has 8 bits and no curve. Other colours become channels."""
    return is_rgb(output.image) and output.dtype == np.uint8 and "calibration" not in output.image.metadata


def layout(output: Output) -> Layout:
    """A hyperstack, with the note as one of its properties."""
    image = output.image
    entries = description(image)
    samples_axis = _samples_axis(image)
    packed = _is_packed(output)
    letters = {"S": samples_axis or "T", "C": "S" if packed else "C"}
    stored_axes = "".join(letters.get(axis, axis) for axis in image.axes)
    sizes = {axis: length for axis, length in zip(stored_axes, image.shape, strict=True) if length > 1}
    order = axis_order(stored_axes, _AXES)
    header = _Header(stored={"info"})
    header.metadata = {"axes": _AXES, "Info": shown_text(image), "finterval": image.scale.get("T")}
    _add_space(header, image, "Z" in sizes, entries.get("origin", {}))
    if packed:
        header.tags["photometric"] = "rgb"
    else:
        _add_channels(header, output, "".join(image.axes[axis] for axis in order))
    note = make_note(image, omit=header.stored)
    note["sizes"] = image.sizes
    note["alpha"] = image.alpha
    if samples_axis:
        note["samples_axis"] = samples_axis
    header.metadata["Properties"] = {NOTE_PROPERTY: json.dumps(note)}
    shape = [sizes.get(axis, 1) for axis in _AXES]
    return Layout(order=order, shape=shape, metadata=header.metadata, tags=header.tags, imagej=True)


def _add_channels(header: _Header, output: Output, stored_order: str) -> None:
    """Say how the channels are labelled and shown, and what their values stand for."""
    image = output.image
    entries = description(image)
    header.tags["photometric"] = "miniswhite" if entries.get("min_is_white") else "minisblack"
    if image.sizes.get("C", 1) > 1:
        header.metadata["mode"] = "composite"
    labels = entries.get("labels", [])
    _add_labels(header, image, labels and reorder_labels(labels, image.sizes, stored_order))
    if channels := entries.get("channels") or _picture_channels(image):
        _add_tables(header, channels, output.dtype)
        _add_ranges(header, channels)
    if "calibration" in entries:
        _add_calibration(header, entries["calibration"], output.dtype)
    if "colormap" not in header.tags:
        header.stored.add("min_is_white")


def _picture_channels(image: Image) -> list[Channel]:
    """Channels that add up to a picture's colours. ImageJ would stretch each by itself, and show alpha as light."""
    if is_rgb(image):
        colours = ["FF0000", "00FF00", "0000FF"]
    elif is_interleaved(image) and image.alpha and image.sizes["C"] == 2:
        colours = ["FFFFFF"]
    else:
        return []
    shown = Channel(display_range=_BYTE_RANGE) if image.dtype == np.uint8 else Channel()
    return [shown | Channel(colour=colour) for colour in colours + ["000000"] * image.alpha]


def _add_space(header: _Header, image: Image, has_slices: bool, origin: dict[str, float]) -> None:
    scale = image.scale
    header.tags["resolution"] = tuple(1 / scale.get(axis, 1) for axis in "XY")
    header.metadata["spacing"] = scale.get("Z")
    units = {axis: "um" if axis in scale else "pixel" for axis in ("ZYX" if has_slices or "Z" in image.axes else "YX")}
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
        planes = math.prod(length for axis, length in image.sizes.items() if axis not in "YX")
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
