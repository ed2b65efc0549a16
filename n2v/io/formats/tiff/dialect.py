"""What all dialects of TIFF share, such as the standard tags for pixel size and colour, and tifffile's own dialect.

tifffile calls that one "shaped". It holds any axes in any order, and any JSON.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from n2v.imaging.calibration import MICROMETRES_PER_CENTIMETRE, convert_position, convert_step
from n2v.imaging.image import Image
from n2v.io.formats.base import Output, Series, Steps, skipping_odd_entry
from n2v.io.formats.note import apply_note, is_note, make_note
from n2v.io.formats.tiff.pages import PageSet

# A classic TIFF has 32-bit offsets, and 64 MiB of its 4 GiB are left for tags and metadata.
CLASSIC_TIFF_BYTES = 2**32 - 2**26

_UNITS = {RESUNIT.INCH: "inch", RESUNIT.CENTIMETER: "cm", RESUNIT.MILLIMETER: "mm", RESUNIT.MICROMETER: "um"}
_JPEG_CODECS = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)

# In micrometres, just under a dot at 1200 per inch. A coarser step in inches is a printing size, not a calibration.
_FINEST_PRINTED_DOT = 21


@dataclass(frozen=True)
class TiffImage:
    """One image of an open TIFF."""

    file: Any
    """The ``TiffFile``."""
    pages: PageSet
    ome_image: Element | None
    """Its element in the OME-XML, if that is how tifffile found it."""


@dataclass(frozen=True)
class Dialect:
    """One program's way to store metadata in a TIFF."""

    matches: Callable[[TiffImage], bool]
    describe: Callable[[TiffImage, Series], None]
    """Enters the metadata in a series that already has what the standard tags say.

    Entries of the description that are wrong or empty are dropped afterwards.
    """


@dataclass(frozen=True, kw_only=True)
class TiffLayout:
    """How a dialect stores an output."""

    order: list[int]
    """The transposition from the image's axes to the stored ones."""
    shape: list[int] | None = None
    """The shape that the file states, if it has other axes of length 1 than the transposed image."""
    metadata: dict[str, object]
    """For tifffile to write in the dialect's form. Entries that are None are left out."""
    tags: dict[str, object] = field(default_factory=dict)
    """Further arguments of ``TiffWriter.write``."""
    imagej: bool = False
    ome: bool = False


def fits_classic_tiff(size: int) -> bool:
    """Whether a classic TIFF can point to so many bytes of pixels."""
    return size <= CLASSIC_TIFF_BYTES


def set_step(series: Series, axis: str, step: float | str | None, unit: str | None) -> None:
    """Enter the step along an axis, if it and its unit are known."""
    with skipping_odd_entry():
        converted = convert_step(axis, step or None, unit)
        if converted:
            series.scale[axis] = converted


def set_origin(series: Series, axis: str, position: float | str | None, unit: str | None) -> None:
    """Enter the position along an axis, if it and its unit are known."""
    with skipping_odd_entry():
        converted = convert_position(axis, position, unit)
        if converted is not None:
            series.metadata.setdefault("origin", {})[axis] = converted


def unitless_steps(page: Any) -> dict[str, float]:
    """The pixel size along Y and X, in whichever unit the file means."""
    steps = {}
    for axis in "YX":
        resolution = page.tags.valueof(f"{axis}Resolution")
        if isinstance(resolution, tuple) and resolution[0] != 0:
            pixels, length = resolution[:2]
            steps[axis] = length / pixels
    return steps


def describe_tags(source: TiffImage, series: Series) -> None:
    """Enter what the standard tags say."""
    keyframe = source.pages.keyframe
    series.scale = _pixel_size(keyframe)
    series.alpha = _has_alpha(source)
    series.metadata["jpeg"] = keyframe.compression in _JPEG_CODECS
    series.metadata["palette"] = _is_palette(source)
    if keyframe.tags.valueof("PhotometricInterpretation") == PHOTOMETRIC.MINISWHITE:
        series.metadata["min_is_white"] = True


def _pixel_size(page: Any) -> Steps:
    """The pixel size along Y and X, if the tags hold a calibration."""
    unit = _UNITS.get(page.tags.valueof("ResolutionUnit"))
    steps: Steps = {}
    for axis, unitless in unitless_steps(page).items():
        step = convert_step(axis, unitless, unit)
        if step and (unit != "inch" or step < _FINEST_PRINTED_DOT):
            steps[axis] = step
    return steps


def _has_alpha(source: TiffImage) -> bool:
    """Whether the last channel is transparency.

    tifffile marks the fourth of any four channels so when it writes, so only 8-bit pictures are believed.
    """
    found = source.pages
    extra_samples = tuple(found.keyframe.extrasamples)
    marked = extra_samples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    return marked and found.axes.endswith("S") and found.dtype == np.uint8


def _is_palette(source: TiffImage) -> bool:
    """Whether the pixels are indices of colours. In ImageJ's files they are intensities, and the table is a LUT."""
    return source.pages.keyframe.photometric == PHOTOMETRIC.PALETTE and not source.file.is_imagej


def is_interleaved(image: Image) -> bool:
    """Whether each pixel has several channels side by side."""
    return image.axes.endswith("YXC") and image.sizes["C"] > 1


def is_rgb(image: Image) -> bool:
    """Whether the image is to be stored as a colour picture, with or without transparency."""
    channels = 4 if image.alpha else 3
    return is_interleaved(image) and image.sizes["C"] == channels


def _photometric(image: Image) -> str:
    """How the values are to be shown, in tifffile's words."""
    if is_rgb(image):
        return "rgb"
    return "miniswhite" if image.metadata.get("min_is_white") is True else "minisblack"


def standard_tags(image: Image) -> dict[str, object]:
    """The arguments of ``TiffWriter.write`` for colour and pixel size."""
    tags: dict[str, object] = {"photometric": _photometric(image)}
    if "X" in image.scale and "Y" in image.scale:
        tags["resolution"] = tuple(MICROMETRES_PER_CENTIMETRE / image.scale[axis] for axis in "XY")
        tags["resolutionunit"] = "centimeter"
    return tags


def _describe_shaped(source: TiffImage, series: Series) -> None:
    """The dialect has no calibration of its own, so only a file that n2v wrote has anything to add."""
    entries = json.loads(source.pages.keyframe.shaped_description)
    if is_note(entries):
        apply_note(series, entries)
        for axis, step in entries.get("scale", {}).items():
            with skipping_odd_entry():
                series.scale[axis] = float(step)


SHAPED = Dialect(matches=lambda source: source.pages.kind == "shaped", describe=_describe_shaped)


def shaped_layout(output: Output) -> TiffLayout:
    """The axes as they are, with the calibration and the note in the description."""
    image = output.image
    letters = image.axes.replace("S", "Q")  # for tifffile, Q is an axis without a meaning and S is colour
    tags = standard_tags(image)
    if is_interleaved(image):
        letters = letters.replace("C", "S")
        colours = 3 if is_rgb(image) else 1
        extra_kind = EXTRASAMPLE.UNASSALPHA if image.alpha else EXTRASAMPLE.UNSPECIFIED
        tags["planarconfig"] = "contig"
        tags["extrasamples"] = [extra_kind] * (image.sizes["C"] - colours)
    metadata = {"axes": letters, "scale": dict(image.scale), **make_note(image, omit=["min_is_white"])}
    return TiffLayout(order=list(range(image.ndim)), metadata=metadata, tags=tags)
