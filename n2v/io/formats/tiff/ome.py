"""Reading and writing OME-TIFF. A set of files has its description in one of them, or in a companion file."""

from __future__ import annotations

import json
import uuid
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import tifffile

from n2v.errors import InputError, Notice
from n2v.imaging.axes import axis_order
from n2v.imaging.calibration import convert_position, convert_step
from n2v.imaging.image import Image
from n2v.imaging.metadata import Channel, Description
from n2v.io.formats.base import Output, Series, skipping_odd_entry
from n2v.io.formats.note import apply_note, description, is_note, ome_axes_and_note, printable, shown_text
from n2v.io.formats.tiff.dialect import Dialect, TiffImage, TiffLayout, is_rgb, set_origin, standard_tags
from n2v.io.formats.tiff.pages import PageSet

COMPANION_SUFFIX = ".ome"
_XML_SUFFIXES = (COMPANION_SUFFIX, ".xml")

# For each axis, the attribute of <Pixels> with its step, and the unit that the schema gives it by default.
_STEP_ATTRIBUTES = {
    "Z": ("PhysicalSizeZ", "um"),
    "Y": ("PhysicalSizeY", "um"),
    "X": ("PhysicalSizeX", "um"),
    "T": ("TimeIncrement", "s"),
}
_NOTE_NAMESPACE = "n2v"  # of the comment that holds the note

_NANOMETRES_PER_MICROMETRE = 1e3
_STAGE_UNIT = "reference frame"  # the schema's default for positions. Programs that leave it so mean micrometres.

_MISSING_TYPES = ("float16", "int64", "uint64")
_MICROMETRE = "\N{MICRO SIGN}m"

# What the OME-XML and the tags hold, so that the note need not.
_STORED = ("origin", "times", "acquired", "info", "min_is_white")
_STORED_OF_CHANNELS = ("colour", "excitation", "emission", "exposure")

_Attributes = dict[str, object]


@dataclass(frozen=True)
class Root:
    """An open TIFF, through which all images of its set are found."""

    file: Any
    """The ``TiffFile``."""
    paths: tuple[Path, ...]
    """The files that were read to get there."""
    notices: tuple[Notice, ...] = ()


def open_root(path: Path, closing: ExitStack) -> Root:
    """Open a TIFF or a companion file. A part that only points to its set's description is followed there."""
    if path.suffix.lower() == COMPANION_SUFFIX:
        return Root(_open_described(path, closing), (path,))
    file = closing.enter_context(tifffile.TiffFile(path))
    name = _description_name(file)
    if name is None:
        return Root(file, (path,))
    described_in = path.parent / Path(name).name
    if described_in.is_file():
        root = _open_described(described_in, closing)
        if root.is_ome and path.name in _part_names(ElementTree.fromstring(root.ome_metadata)):
            return Root(root, (path, described_in))
    message = f"this is a part of a set, and is read alone: its description {name} is absent or does not list it"
    return Root(file, (path,), (Notice("set", message),))


def _description_name(file: Any) -> str | None:
    text = file.ome_metadata or ""
    if "BinaryOnly" not in text:
        return None
    pointer = ElementTree.fromstring(text).find("{*}BinaryOnly")
    return None if pointer is None else pointer.get("MetadataFile")


def _part_names(xml: ElementTree.Element) -> list[str]:
    return [uuid.get("FileName", "") for uuid in xml.iterfind("{*}Image/{*}Pixels/{*}TiffData/{*}UUID")]


def _open_described(description: Path, closing: ExitStack) -> Any:
    """A ``TiffFile`` that has the OME-XML in ``description``, which is a TIFF or a companion file."""
    if description.suffix.lower() not in _XML_SUFFIXES:
        return closing.enter_context(tifffile.TiffFile(description))
    xml = ElementTree.parse(description).getroot()
    names = _part_names(xml)
    if not names:
        raise InputError(f"{description}: this OME file names no TIFF files, so it is not the companion of a set")
    first = description.parent / names[0]
    if not first.is_file():
        raise InputError(f"{description}: planes are missing: {names[0]}, a file of its set, is absent")
    text = ElementTree.tostring(xml, encoding="unicode")
    # The parts' own headers describe only themselves, and tifffile would prefer some of them.
    return closing.enter_context(tifffile.TiffFile(first, omexml=text, is_shaped=False, is_mmstack=False))


def image_elements(file: Any, found: list[PageSet]) -> list[Element | None]:
    """The <Image> of each image that tifffile found through the OME-XML, with the note's comment moved into it."""
    if not found or found[0].kind != "ome":
        return [None] * len(found)
    root = ElementTree.fromstring(file.ome_metadata)
    notes = root.iterfind(f"{{*}}StructuredAnnotations/{{*}}CommentAnnotation[@Namespace='{_NOTE_NAMESPACE}']")
    note_by_id = {note.get("ID"): note for note in notes}
    elements = [image for image in root.iterfind("{*}Image") if image.find("{*}Pixels/{*}TiffData") is not None]
    for image in elements:
        references = [reference.get("ID") for reference in image.iterfind("{*}AnnotationRef")]
        image.extend([note_by_id[reference] for reference in references if reference in note_by_id])
    if len(elements) == len(found):
        return list(elements)
    remaining = iter(elements)  # tifffile skips the images of which no plane was written
    return [next((image for image in remaining if image.get("Name", "") == pages.name), None) for pages in found]


def _describe(source: TiffImage, series: Series) -> None:
    image = source.ome_image
    assert image is not None
    pixels = image.find("{*}Pixels")
    assert pixels is not None  # tifffile made the series from it
    for axis, (attribute, default_unit) in _STEP_ATTRIBUTES.items():
        unit = pixels.get(f"{attribute}Unit", default_unit)
        with skipping_odd_entry():
            series.scale[axis] = convert_step(axis, pixels.get(attribute), unit)
    channels = pixels.findall("{*}Channel")
    names = tuple(channel.get("Name", "") for channel in channels)
    series.channel_names = names if any(names) else ()
    series.metadata["acquired"] = image.findtext("{*}AcquisitionDate", "").strip()
    planes = {}
    for plane in pixels.iterfind("{*}Plane"):
        with skipping_odd_entry():
            planes[_place(plane)] = plane
    if "S" not in source.pages.axes:  # the samples of a colour picture share one <Channel>
        series.metadata["channels"] = [
            _channel(channel, planes.get((0, 0, index))) for index, channel in enumerate(channels)
        ]
    _describe_origin(series, planes)
    with skipping_odd_entry():
        _describe_times(series, planes)
    text = image.findtext("{*}Description", "")
    if is_note(text):  # where release 1 left it
        apply_note(series, text)
    else:
        series.metadata["info"] = text
        apply_note(series, image.findtext("{*}CommentAnnotation/{*}Value"))


def _place(plane: Element) -> tuple[int, ...]:
    return tuple(int(plane.get(f"The{axis}", 0)) for axis in "TZC")


def _seconds(plane: Element | None, attribute: str) -> float | None:
    if plane is None:
        return None
    return convert_position("T", plane.get(attribute), plane.get(f"{attribute}Unit", "s"))


def _nanometres(channel: Element, attribute: str) -> float:
    """The wavelength, or 0 if there is none."""
    unit = channel.get(f"{attribute}Unit", "nm")
    factor = (convert_step("X", 1, unit) or 0) * _NANOMETRES_PER_MICROMETRE
    return float(channel.get(attribute, 0)) * factor


def _channel(element: Element, first_plane: Element | None) -> Channel:
    """Numbers that are not known are entered as 0, and dropped later."""
    channel = Channel()
    with skipping_odd_entry():
        channel["excitation"] = _nanometres(element, "ExcitationWavelength")
    with skipping_odd_entry():
        channel["emission"] = _nanometres(element, "EmissionWavelength")
    with skipping_odd_entry():
        channel["exposure"] = _seconds(first_plane, "ExposureTime") or 0
    with skipping_odd_entry():
        rgba = int(element.attrib["Color"]) % 2**32  # stored with a sign
        channel["colour"] = rgba.to_bytes(4)[:3].hex().upper()
    return channel


def _position(plane: Element | None, axis: str) -> float | None:
    if plane is None:
        return None
    unit = plane.get(f"Position{axis}Unit", _STAGE_UNIT)
    with skipping_odd_entry():
        return convert_position(axis, plane.get(f"Position{axis}"), "um" if unit == _STAGE_UNIT else unit)
    return None


def _describe_origin(series: Series, planes: dict[tuple[int, ...], Element]) -> None:
    first = planes.get((0, 0, 0))
    for axis in "YX":
        set_origin(series, axis, _position(first, axis), "um")
    start = _position(first, "Z")
    following = _position(planes.get((0, 1, 0)), "Z")
    # Steps are positive, so an origin would put the other slices of a stack that runs downwards in wrong places.
    runs_downwards = start is not None and following is not None and following < start
    if not runs_downwards:
        set_origin(series, "Z", start, "um")


def _describe_times(series: Series, planes: dict[tuple[int, ...], Element]) -> None:
    count = dict(zip(series.axes, series.data.shape, strict=True)).get("T", 1)
    times = [_seconds(planes.get((index, 0, 0)), "DeltaT") for index in range(count)]
    known = [time for time in times if time is not None]
    if len(known) == count:
        series.metadata["times"] = known


DIALECT = Dialect(matches=lambda source: source.ome_image is not None, describe=_describe)


def can_hold(output: Output) -> bool:
    """Whether the OME model has the output's type of pixels, and a free axis for any samples."""
    return output.dtype.name not in _MISSING_TYPES and not set("STZ") <= set(output.image.axes)


def check(output: Output) -> None:
    """Raise if OME-TIFF cannot hold the output."""
    ome_axes_and_note(output)  # raises if the axes do not fit
    if output.dtype.name in _MISSING_TYPES:
        facts = f"{output.path}: OME-TIFF cannot hold {output.dtype} pixels"
        raise InputError(Notice("dtype", facts, "Use {}", "dtype", "float32"))


def layout(output: Output) -> TiffLayout:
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
        "CommentAnnotation": {"Namespace": _NOTE_NAMESPACE, "Value": json.dumps(note)},
        "Plane": _plane_elements(image, entries, sizes),
    }
    for axis, (attribute, _) in _STEP_ATTRIBUTES.items():
        metadata[attribute] = image.scale.get(axis)
    if text := shown_text(image):
        metadata["Description"] = "\n".join(printable(line) for line in text.splitlines())
    if "acquired" in entries:
        metadata["AcquisitionDate"] = datetime.fromisoformat(entries["acquired"]).isoformat()
    if not rgb:
        metadata["Channel"] = _channel_elements(image, entries)
    metadata["UUID"] = uuid.uuid4().urn  # tifffile's own would hold the computer's network address
    return TiffLayout(order=order, metadata=metadata, tags=standard_tags(image), ome=True)


def _channel_elements(image: Image, entries: Description) -> list[_Attributes]:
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


def _plane_elements(image: Image, entries: Description, sizes: dict[str, int]) -> list[_Attributes] | None:
    """The position, time and exposure of each plane in the order of the file, if any of them is known."""
    channels = entries.get("channels", [])
    if "origin" not in entries and "times" not in entries and not any("exposure" in channel for channel in channels):
        return None
    outer = {axis: length for axis, length in sizes.items() if axis not in "YXS"}
    places = (dict(zip(outer, index, strict=True)) for index in np.ndindex(*outer.values()))
    return [_plane_element(image, entries, place) for place in places]


def _plane_element(image: Image, entries: Description, place: dict[str, int]) -> _Attributes:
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
