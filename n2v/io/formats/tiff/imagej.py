"""Reading and writing ImageJ's hyperstacks."""

from __future__ import annotations

import json
import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from n2v.imaging.axes import axis_order
from n2v.imaging.calibration import convert_step, shows_curve
from n2v.imaging.image import Image
from n2v.imaging.lazy import ArrangedArray
from n2v.imaging.metadata import LUT_LEVELS, Calibration, Channel, StandIns, reorder_labels
from n2v.io.formats.base import Output, Series, skipping_odd_entry
from n2v.io.formats.note import apply_note, description, is_note, make_note, printable, restore_lines, shown_text
from n2v.io.formats.tiff.dialect import (
    Dialect,
    TiffImage,
    TiffLayout,
    fits_classic_tiff,
    is_interleaved,
    is_rgb,
    set_origin,
    set_step,
    unitless_steps,
)
from n2v.io.formats.tiff.pages import PageSet, light_pages, missing_planes, stack_of, stopped_notice

_NOTE_PROPERTY = "n2v"  # among the image's properties, which ImageJ keeps when it saves

_COLOUR_MAP_FACTOR = 256  # TIFF's ColorMap has 16 bits, of which ImageJ uses the upper 8

_AXES = "TZCYXS"  # the only order that ImageJ knows. S is tifffile's letter for the colours of an RGB pixel
_TYPES = ("uint8", "uint16", "int16", "float32")
_NO_UNIT = "Gray Value"  # ImageJ's word for it. Without a unit, it ignores the curve.
_BYTE_RANGE = [0.0, 255.0]


def arrange_stopped(path: Path, file: Any) -> list[PageSet]:
    """The whole time points or slices, if the header claims more pages than the file has. Otherwise none."""
    if not file.is_imagej or file.is_ome or file.is_mmstack or file.is_shaped or not file.pages.is_multipage:
        return []
    info = file.imagej_metadata or {}
    first = file.pages.first
    sizes = {"T": info.get("frames", 1), "Z": info.get("slices", 1), "C": info.get("channels", 1)}
    if info.get("order", "czt") != "czt" or (first.samplesperpixel > 1 and sizes["C"] > 1):
        return []
    if math.prod(sizes.values()) == 1:
        sizes = {"I": info.get("images", 1)}
    planned = math.prod(sizes.values())
    # ImageJ stores all pixels before the tags of the second page. Then there is no need to count the pages.
    if first.is_final and first.dataoffsets[0] + planned * first.nbytes <= file.pages[1].offset:
        return []
    if len(file.pages) >= planned:
        return []
    axis = next(axis for axis, length in sizes.items() if length > 1)
    pages_per_step = planned // sizes[axis]
    whole = len(file.pages) // pages_per_step
    if whole == 0 or axis == "C":
        raise missing_planes(path)
    found = stack_of(light_pages(file)[: whole * pages_per_step], sizes | {axis: whole}, "imagej")
    return [replace(found, notices=(stopped_notice(whole, sizes[axis], axis),))]


def _describe(source: TiffImage, series: Series) -> None:
    info = source.file.imagej_metadata or {}
    is_picture = "S" in source.pages.axes and not _is_composite(source, info)
    if not is_picture and series.axes.endswith("YXC"):
        planar = series.axes.replace("YXC", "CYX")
        series.data = ArrangedArray(series.data, series.axes, planar)
        series.metadata["stored_axes"] = series.axes
        series.axes = planar
    text = info.get("Info", "")
    from_release_1 = is_note(text)  # which left its note there, and no spacing where it knew none
    if not from_release_1:
        series.metadata["info"] = text
    default_spacing = None if from_release_1 or "Z" not in series.axes else 1  # ImageJ does not write a spacing of 1
    _describe_space(source, series, info, default_spacing)
    with skipping_odd_entry():
        _describe_labels(series, info)
    if not is_picture:  # ImageJ has neither tables nor curves for colour pictures
        with skipping_odd_entry():
            _describe_channels(source, series, info)
        with skipping_odd_entry():
            _describe_calibration(series, info)
    apply_note(series, text if from_release_1 else info.get("Properties", {}).get(_NOTE_PROPERTY))
    with skipping_odd_entry():
        _describe_kymograph(source, series, info)


def _describe_kymograph(source: TiffImage, series: Series, info: dict[str, Any]) -> None:
    """A picture whose one side is calibrated in time is a line scan."""
    steps = unitless_steps(source.pages.keyframe)
    units = {axis: info.get(f"{axis.lower()}unit", info.get("unit")) for axis in steps}
    seconds = {axis: step for axis in steps if (step := convert_step("T", steps[axis], units[axis]))}
    if len(seconds) != 1:
        return
    [(side, interval)] = seconds.items()
    if "T" not in series.axes:
        restore_lines(series, StandIns(Y="T", X="X") if side == "Y" else StandIns(Y="X", X="T"))
    if "Y" not in series.axes and not series.scale.get("T"):
        series.scale["T"] = interval


def _is_composite(source: TiffImage, info: dict[str, Any]) -> bool:
    """Whether a pixel's samples are channels. ImageJ saves some composites of 16 bits so, and its RGB type has 8."""
    pages = source.pages
    return "C" not in pages.axes and pages.keyframe.samplesperpixel == info.get("channels") and pages.dtype != np.uint8


def _describe_space(source: TiffImage, series: Series, info: dict[str, Any], default_spacing: float | None) -> None:
    steps = {**unitless_steps(source.pages.keyframe), "Z": info.get("spacing", default_spacing)}
    for axis, step in steps.items():
        unit = info.get(f"{axis.lower()}unit", info.get("unit"))
        set_step(series, axis, step, unit)
        zero_at = info.get(f"{axis.lower()}origin")  # in pixels
        counts_upwards = axis == "Y" and info.get("inverty")
        if step and zero_at is not None and not counts_upwards:
            with skipping_odd_entry():
                set_origin(series, axis, -float(zero_at) * step, unit)
    set_step(series, "T", info.get("finterval"), info.get("tunit", "s"))


def _names_in_labels(labels: Sequence[str], channels: int) -> tuple[str, ...]:
    """ImageJ labels planes, not channels. Labels that repeat with the channels are their names."""
    names = list(labels[:channels])
    repeats = len(labels) // channels
    return tuple(names) if channels > 1 and list(labels) == names * repeats else ()


def _describe_labels(series: Series, info: dict[str, Any]) -> None:
    labels = info.get("Labels", [])
    if isinstance(labels, str):
        labels = [labels]
    series.channel_names = _names_in_labels(labels, info.get("channels", 1))
    if labels and not series.channel_names:
        planes = math.prod(series.data.shape[: series.axes.index("Y")])
        unlabelled = [""] * (planes - len(labels))  # ImageJ stops at the last plane that has a label
        series.metadata["labels"] = labels[:planes] + unlabelled


def _describe_channels(source: TiffImage, series: Series, info: dict[str, Any]) -> None:
    channels = [Channel() for _ in range(dict(zip(series.axes, series.data.shape, strict=True)).get("C", 1))]
    with skipping_odd_entry():
        for channel, table in zip(channels, _tables(source, info, len(channels)), strict=False):
            channel.update(_from_table(table))
    with skipping_odd_entry():
        for channel, limits in zip(channels, _ranges(info, len(channels)), strict=False):
            channel["display_range"] = limits
    series.metadata["channels"] = channels


def _tables(source: TiffImage, info: dict[str, Any], channels: int) -> np.ndarray:
    colour_map = source.pages.keyframe.colormap
    if channels == 1 and np.shape(colour_map) == (3, LUT_LEVELS):
        return np.array([colour_map // _COLOUR_MAP_FACTOR])
    return np.reshape(info.get("LUTs", ()), (-1, 3, LUT_LEVELS))


def _ranges(info: dict[str, Any], channels: int) -> list[list[float]]:
    if channels == 1 and "min" in info and "max" in info:
        return [[info["min"], info["max"]]]
    return np.reshape(info.get("Ranges", ()), (-1, 2)).tolist()


def _describe_calibration(series: Series, info: dict[str, Any]) -> None:
    if "cf" not in info or series.data.dtype.kind == "f":  # ImageJ ignores the curve of a 32-bit image
        return
    keys = takewhile(info.__contains__, (f"c{number}" for number in count()))
    coefficients = [info[key] for key in keys]
    series.metadata["calibration"] = Calibration(
        function=info["cf"], coefficients=coefficients, unit=str(info.get("vunit", ""))
    )


DIALECT = Dialect(matches=lambda source: source.file.is_imagej, describe=_describe)


def _ramp(colour: str) -> np.ndarray:
    brightest = list(bytes.fromhex(colour))
    return np.linspace(0, brightest, LUT_LEVELS, axis=1).round().astype(np.uint8)


def _from_table(table: np.ndarray) -> Channel:
    """The colour if the table rises evenly from black to it, apart from rounding, and otherwise the table."""
    colour = bytes(table[:, -1].tolist()).hex().upper()
    is_ramp = np.abs(table.astype(int) - _ramp(colour)).max() <= 1
    return Channel(colour=colour) if is_ramp else Channel(lut=table.tolist())


def _to_table(channel: Channel) -> np.ndarray | None:
    """Red, green and blue at each level, if the channel has a table or a colour."""
    if "lut" in channel:
        return np.array(channel["lut"], np.uint8)
    return _ramp(channel["colour"]) if "colour" in channel else None


@dataclass
class _Header:
    """What is to be written, as it is collected."""

    metadata: dict[str, object] = field(default_factory=dict)
    tags: dict[str, object] = field(default_factory=dict)
    stored: set[str] = field(default_factory=set)
    """The entries of the description that have found a place, and so stay out of the note."""


def can_hold(output: Output) -> bool:
    """Whether ImageJ has room for the output's axes, and knows its type. The size of a stack is no limit."""
    sizes = output.image.sizes
    plane_bytes = sizes["Y"] * sizes["X"] * (sizes["C"] if _is_packed(output) else 1) * output.dtype.itemsize
    return _samples_axis(output.image) is not None and output.dtype.name in _TYPES and fits_classic_tiff(plane_bytes)


def _samples_axis(image: Image) -> str | None:
    """ImageJ has no S, so it is stored along a free T or Z. Empty if that is not needed, None if both are taken."""
    if image.sizes.get("S", 1) == 1:
        return ""
    return next((axis for axis in "TZ" if image.sizes.get(axis, 1) == 1), None)


def _is_packed(output: Output) -> bool:
    """Whether the output is of ImageJ's RGB type, which has 8 bits and no curve. Other colours become channels."""
    return is_rgb(output.image) and output.dtype == np.uint8 and "calibration" not in output.image.metadata


def layout(output: Output) -> TiffLayout:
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
    header.metadata["Properties"] = {_NOTE_PROPERTY: json.dumps(note)}
    # ImageJ reads no BigTIFF. In a large stack only the first plane has tags, and the others follow it without a gap.
    header.tags["truncate"] = not fits_classic_tiff(output.nbytes)
    shape = [sizes.get(axis, 1) for axis in _AXES]
    return TiffLayout(order=order, shape=shape, metadata=header.metadata, tags=header.tags, imagej=True)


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
    header.metadata["spacing"] = scale.get("Z")
    units = {axis: "um" if axis in scale else "pixel" for axis in ("ZYX" if has_slices or "Z" in image.axes else "YX")}
    steps = dict(scale)
    if (stand_ins := image.metadata.get("stand_ins")) and (interval := stand_ins.get("interval")):
        side = "Y" if stand_ins["Y"] == "T" else "X"
        steps[side], units[side] = interval, "sec"
    header.tags["resolution"] = tuple(1 / steps.get(axis, 1) for axis in "XY")
    if set(units.values()) != {"pixel"}:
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
    would_replace_names = image.channel_names and _names_in_labels(labels, channels)
    if labels and not would_replace_names:
        header.metadata["Labels"] = labels
        header.stored.add("labels")
    elif image.channel_names and channels > 1:
        planes = math.prod(length for axis, length in image.sizes.items() if axis not in "YX")
        header.metadata["Labels"] = [printable(name) for name in image.channel_names] * (planes // channels)


def _add_tables(header: _Header, channels: list[Channel], dtype: np.dtype) -> None:
    tables = [table for table in map(_to_table, channels) if table is not None]
    if len(tables) < len(channels):
        return
    if len(tables) > 1:
        header.metadata["LUTs"] = tables
    elif dtype != np.int16:  # for which tifffile writes no table
        header.tags["colormap"] = tables[0].astype(np.uint16) * _COLOUR_MAP_FACTOR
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
