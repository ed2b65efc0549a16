"""Reading ImageJ's hyperstacks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from n2v.imaging.conversion import ArrangedArray
from n2v.imaging.metadata import LUT_LEVELS, Calibration, Channel
from n2v.io.formats.base import Series
from n2v.io.formats.note import apply_note, is_note
from n2v.io.formats.tiff import luts
from n2v.io.formats.tiff.dialect import Dialect, Source, set_origin, set_step, skipping_odd_entry
from n2v.io.formats.tiff.pages import PageSet, light_pages, missing_planes, stack_of, stopped_notice
from n2v.io.formats.tiff.tags import unitless_steps

NOTE_PROPERTY = "n2v"  # among the image's properties, which ImageJ keeps when it saves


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


def _describe(source: Source, series: Series) -> None:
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
    apply_note(series, text if from_release_1 else info.get("Properties", {}).get(NOTE_PROPERTY))


def _is_composite(source: Source, info: dict[str, Any]) -> bool:
    """Whether a pixel's samples are channels. ImageJ saves some composites of 16 bits so, and its RGB type has 8."""
    pages = source.pages
    return "C" not in pages.axes and pages.keyframe.samplesperpixel == info.get("channels") and pages.dtype != np.uint8


def _describe_space(source: Source, series: Series, info: dict[str, Any], default_spacing: float | None) -> None:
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


def names_in_labels(labels: Sequence[str], channels: int) -> tuple[str, ...]:
    """ImageJ labels planes, not channels. Labels that repeat with the channels are their names."""
    names = list(labels[:channels])
    repeats = len(labels) // channels
    return tuple(names) if channels > 1 and list(labels) == names * repeats else ()


def _describe_labels(series: Series, info: dict[str, Any]) -> None:
    labels = info.get("Labels", [])
    if isinstance(labels, str):
        labels = [labels]
    series.channel_names = names_in_labels(labels, info.get("channels", 1))
    if labels and not series.channel_names:
        planes = math.prod(series.data.shape[: series.axes.index("Y")])
        unlabelled = [""] * (planes - len(labels))  # ImageJ stops at the last plane that has a label
        series.metadata["labels"] = labels[:planes] + unlabelled


def _describe_channels(source: Source, series: Series, info: dict[str, Any]) -> None:
    channels = [Channel() for _ in range(dict(zip(series.axes, series.data.shape, strict=True)).get("C", 1))]
    with skipping_odd_entry():
        for channel, table in zip(channels, _tables(source, info, len(channels)), strict=False):
            channel.update(luts.from_table(table))
    with skipping_odd_entry():
        for channel, limits in zip(channels, _ranges(info, len(channels)), strict=False):
            channel["display_range"] = limits
    series.metadata["channels"] = channels


def _tables(source: Source, info: dict[str, Any], channels: int) -> np.ndarray:
    colour_map = source.pages.keyframe.colormap
    if channels == 1 and np.shape(colour_map) == (3, LUT_LEVELS):
        return np.array([colour_map // luts.COLOUR_MAP_FACTOR])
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
