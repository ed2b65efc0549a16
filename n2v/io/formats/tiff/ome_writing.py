"""Writing OME-TIFF."""

from __future__ import annotations

import json
import uuid
from datetime import datetime

import numpy as np

from n2v.errors import InputError
from n2v.imaging.axes import axis_order
from n2v.imaging.image import Image
from n2v.imaging.metadata import Channel, Description
from n2v.io.formats.base import Output
from n2v.io.formats.note import description, ome_axes_and_note, printable, shown_text
from n2v.io.formats.tiff.dialect import Layout
from n2v.io.formats.tiff.ome import NOTE_NAMESPACE, STEP_ATTRIBUTES
from n2v.io.formats.tiff.tags import is_rgb, standard_tags

_MISSING_TYPES = ("float16", "int64", "uint64")
_MICROMETRE = "\N{MICRO SIGN}m"

# What the OME-XML and the tags hold, so that the note need not.
_STORED = ("origin", "times", "acquired", "info", "min_is_white")
_STORED_OF_CHANNELS = ("colour", "excitation", "emission", "exposure")

_Attributes = dict[str, object]


def can_hold(output: Output) -> bool:
    """Whether the OME model has the output's type of pixels, and a free axis for any samples."""
    return output.dtype.name not in _MISSING_TYPES and not set("STZ") <= set(output.image.axes)


def check(output: Output) -> None:
    """Raise if OME-TIFF cannot hold the output."""
    ome_axes_and_note(output)  # raises if the axes do not fit
    if output.dtype.name in _MISSING_TYPES:
        raise InputError(f"{output.path}: OME-TIFF cannot hold {output.dtype} pixels. Use --dtype float32")


def layout(output: Output) -> Layout:
    """An OME-TIFF with the planes last, and the note as a comment."""
    image = output.image
    entries = description(image)
    rgb = is_rgb(image)
    axes, note = ome_axes_and_note(output, omit=_STORED if rgb else _STORED + _STORED_OF_CHANNELS)
    note["sizes"] = image.sizes
    note["alpha"] = image.alpha
    if rgb:
        axes = axes.replace("C", "S")  # tifffile's letter for colour
        entries.pop("channels", None)  # the colours share one <Channel>
    order = axis_order(axes, "YXS")
    sizes = {axes[axis]: image.shape[axis] for axis in order}
    metadata: dict[str, object] = {
        "axes": "".join(sizes),
        "CommentAnnotation": {"Namespace": NOTE_NAMESPACE, "Value": json.dumps(note)},
        "Plane": _planes(image, entries, sizes),
    }
    for axis, (attribute, _) in STEP_ATTRIBUTES.items():
        metadata[attribute] = image.scale.get(axis)
    if text := shown_text(image):
        metadata["Description"] = "\n".join(printable(line) for line in text.splitlines())
    if "acquired" in entries:
        metadata["AcquisitionDate"] = datetime.fromisoformat(entries["acquired"]).isoformat()
    if not rgb:
        metadata["Channel"] = _channels(image, entries)
    metadata["UUID"] = uuid.uuid4().urn  # tifffile's own would hold the computer's network address
    return Layout(order=order, metadata=metadata, tags=standard_tags(image), ome=True)


def _channels(image: Image, entries: Description) -> list[_Attributes]:
    elements = []
    for index, channel in enumerate(entries.get("channels") or [Channel()] * image.sizes.get("C", 1)):
        element: _Attributes = {
            "ExcitationWavelength": channel.get("excitation"),
            "EmissionWavelength": channel.get("emission"),
        }
        if image.channel_names:
            element["Name"] = printable(image.channel_names[index])
        if "colour" in channel:
            element["Color"] = int.from_bytes(bytes.fromhex(channel["colour"] + "FF"), signed=True)
        elements.append(element)
    return elements


def _planes(image: Image, entries: Description, sizes: dict[str, int]) -> list[_Attributes] | None:
    """The position, time and exposure of each plane in the order of the file, if any of them is known."""
    channels = entries.get("channels", [])
    if "origin" not in entries and "times" not in entries and not any("exposure" in channel for channel in channels):
        return None
    outer = {axis: length for axis, length in sizes.items() if axis not in "YXS"}
    places = (dict(zip(outer, index, strict=True)) for index in np.ndindex(*outer.values()))
    return [_plane(image, entries, place) for place in places]


def _plane(image: Image, entries: Description, place: dict[str, int]) -> _Attributes:
    element: _Attributes = {}
    for axis, start in entries.get("origin", {}).items():
        steps = place.get(axis, 0) if axis in image.axes else 0
        if steps == 0 or axis in image.scale:
            element[f"Position{axis}"] = start + steps * image.scale.get(axis, 0)
            element[f"Position{axis}Unit"] = _MICROMETRE
    if "times" in entries:
        element["DeltaT"] = entries["times"][place["T"] if "T" in image.axes else 0]
    if "channels" in entries:
        element["ExposureTime"] = entries["channels"][place.get("C", 0)].get("exposure")
    return element
