"""OME-TIFF, in one file or in a set."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from n2v.errors import InputError
from n2v.images.axes import axis_order
from n2v.images.formats.base import Output, Series
from n2v.images.formats.note import apply_note, ome_axes_and_note
from n2v.images.formats.tiff.dialect import Dialect, Layout, Source
from n2v.images.formats.tiff.tags import is_rgb, standard_tags
from n2v.images.units import convert_step

# For each axis, the attribute of <Pixels> with its step, and the unit that the schema gives it by default.
_STEP_ATTRIBUTES = {
    "Z": ("PhysicalSizeZ", "um"),
    "Y": ("PhysicalSizeY", "um"),
    "X": ("PhysicalSizeX", "um"),
    "T": ("TimeIncrement", "s"),
}
_MISSING_TYPES = ("float16", "int64", "uint64")
_MASTER_NAME = re.compile(r'MetadataFile="([^"/\\]+\.tiff?)"')  # a TIFF in the same folder


def master_file(path: Path, file: Any) -> Path | None:
    """The file that describes the whole set, if this ``TiffFile`` is a part that only points to it."""
    match = _MASTER_NAME.search(file.ome_metadata or "")
    if match is None:
        return None
    master = path.parent / match[1]
    return master if master.is_file() else None


def image_elements(file: Any) -> dict[int, ElementTree.Element]:
    """The <Image> elements of a ``TiffFile``, by the index of their series."""
    root = ElementTree.fromstring(file.ome_metadata)
    return dict(enumerate(root.findall("{*}Image")))


def _describe(source: Source, series: Series) -> None:
    assert source.ome_image is not None
    pixels = source.ome_image.find("{*}Pixels")
    assert pixels is not None  # tifffile made the series from it
    for axis, (attribute, default_unit) in _STEP_ATTRIBUTES.items():
        unit = pixels.get(f"{attribute}Unit", default_unit)
        series.scale[axis] = convert_step(axis, pixels.get(attribute), unit)
    names = tuple(channel.get("Name", "") for channel in pixels.findall("{*}Channel"))
    series.channel_names = names if any(names) else ()
    apply_note(series, source.ome_image.findtext("{*}Description"))


DIALECT = Dialect(matches=lambda source: source.ome_image is not None, describe=_describe)


def has_type(dtype: np.dtype) -> bool:
    """Whether the OME model has this type of pixels."""
    return dtype.name not in _MISSING_TYPES


def check(output: Output) -> None:
    """Raise if OME-TIFF cannot hold the output."""
    ome_axes_and_note(output)  # raises if the axes do not fit
    if not has_type(output.dtype):
        raise InputError(f"{output.path}: OME-TIFF cannot hold {output.dtype} pixels. Use --dtype float32")


def layout(output: Output) -> Layout:
    """An OME-TIFF with the planes last, and the note as its description."""
    image = output.image
    axes, note = ome_axes_and_note(output)
    rgb = is_rgb(image)
    if rgb:
        axes = axes.replace("C", "S")  # tifffile's letter for colour
    order = axis_order(axes, "YXS")
    metadata: dict[str, object] = {
        "axes": "".join(axes[axis] for axis in order),
        "Description": json.dumps(note),
    }
    for axis, (attribute, _) in _STEP_ATTRIBUTES.items():
        metadata[attribute] = image.scale.get(axis)
    if image.channel_names and not rgb:
        metadata["Channel"] = {"Name": list(image.channel_names)}
    return Layout(order=order, metadata=metadata, tags=standard_tags(image), ome=True)
