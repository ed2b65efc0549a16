"""Reading the OME-XML of an OME-TIFF."""

from __future__ import annotations

from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from n2v.imaging.metadata import Channel
from n2v.imaging.units import convert_position, convert_step
from n2v.io.formats.base import Series
from n2v.io.formats.note import apply_note, is_note
from n2v.io.formats.tiff.dialect import Dialect, Source, set_origin, skipping_odd_entry
from n2v.io.formats.tiff.pages import PageSet

# For each axis, the attribute of <Pixels> with its step, and the unit that the schema gives it by default.
STEP_ATTRIBUTES = {
    "Z": ("PhysicalSizeZ", "um"),
    "Y": ("PhysicalSizeY", "um"),
    "X": ("PhysicalSizeX", "um"),
    "T": ("TimeIncrement", "s"),
}
NOTE_NAMESPACE = "n2v"  # of the comment that holds the note

_NANOMETRES_PER_MICROMETRE = 1e3
_STAGE_UNIT = "reference frame"  # the schema's default for positions. Programs that leave it so mean micrometres.


def image_elements(file: Any, found: list[PageSet]) -> list[Element | None]:
    """The <Image> of each image that tifffile found through the OME-XML, with the note's comment moved into it."""
    if not found or found[0].kind != "ome":
        return [None] * len(found)
    root = ElementTree.fromstring(file.ome_metadata)
    notes = root.iterfind(f"{{*}}StructuredAnnotations/{{*}}CommentAnnotation[@Namespace='{NOTE_NAMESPACE}']")
    note_by_id = {note.get("ID"): note for note in notes}
    elements = [image for image in root.iterfind("{*}Image") if image.find("{*}Pixels/{*}TiffData") is not None]
    for image in elements:
        references = [reference.get("ID") for reference in image.iterfind("{*}AnnotationRef")]
        image.extend([note_by_id[reference] for reference in references if reference in note_by_id])
    if len(elements) == len(found):
        return list(elements)
    remaining = iter(elements)  # tifffile skips the images of which no plane was written
    return [next((image for image in remaining if image.get("Name", "") == pages.name), None) for pages in found]


def _describe(source: Source, series: Series) -> None:
    image = source.ome_image
    assert image is not None
    pixels = image.find("{*}Pixels")
    assert pixels is not None  # tifffile made the series from it
    for axis, (attribute, default_unit) in STEP_ATTRIBUTES.items():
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
