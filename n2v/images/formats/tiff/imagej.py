"""ImageJ's hyperstacks."""

from __future__ import annotations

import json
import math
from typing import Any

from n2v.images.formats.base import Output, Series
from n2v.images.formats.note import apply_note, make_note
from n2v.images.formats.tiff.dialect import Dialect, Layout, Source, needs_bigtiff
from n2v.images.formats.tiff.tags import unitless_steps
from n2v.images.units import convert_step

_AXES = "TZCYX"  # the only order that ImageJ knows
_TYPES = ("uint8", "uint16", "int16", "float32")


def _describe(source: Source, series: Series) -> None:
    info = source.file.imagej_metadata or {}
    steps = {**unitless_steps(source.series.keyframe), "Z": info.get("spacing")}
    for axis, unitless in steps.items():
        unit = info.get(f"{axis.lower()}unit", info.get("unit"))
        step = convert_step(axis, unitless, unit)
        if step:
            series.scale[axis] = step
    series.scale["T"] = convert_step("T", info.get("finterval"), info.get("tunit", "s"))
    series.channel_names = _channel_names(info)
    apply_note(series, info.get("Info"))


def _channel_names(info: dict[str, Any]) -> tuple[str, ...]:
    """ImageJ labels planes, not channels. Labels that repeat with the channels are their names."""
    labels = info.get("Labels", [])
    channels = info.get("channels", 1)
    if not isinstance(labels, list) or channels <= 1:
        return ()
    names = labels[:channels]
    repeats = len(labels) // channels
    return tuple(names) if labels == names * repeats else ()


DIALECT = Dialect(matches=lambda source: source.file.is_imagej, describe=_describe)


def can_hold(output: Output) -> bool:
    """Whether ImageJ knows the output's axis order and type, and a file of its size."""
    axes = output.image.axes
    in_order = axes == "".join(axis for axis in _AXES if axis in axes)
    return in_order and output.dtype.name in _TYPES and not needs_bigtiff(output)


def layout(output: Output) -> Layout:
    """A hyperstack, with the note as its Info."""
    image = output.image
    scale = image.scale
    metadata: dict[str, object] = {
        "axes": image.axes,
        "Info": json.dumps(make_note(image)),
        "spacing": scale.get("Z"),
        "finterval": scale.get("T"),
    }
    if any(axis in scale for axis in "ZYX"):
        metadata["unit"] = "um"
    if "C" in image.axes:
        metadata["mode"] = "composite"
        if image.channel_names:
            planes = math.prod(image.shape[:-2])
            metadata["Labels"] = list(image.channel_names) * (planes // image.sizes["C"])
    pixels_per_unit = tuple(1 / scale.get(axis, 1) for axis in "XY")
    return Layout(order=list(range(image.ndim)), metadata=metadata, tags={"resolution": pixels_per_unit}, imagej=True)
