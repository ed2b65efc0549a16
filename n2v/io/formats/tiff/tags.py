"""The standard TIFF tags for pixel size and colour, which all dialects share."""

from __future__ import annotations

from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from n2v.imaging.image import Image
from n2v.imaging.units import MICROMETRES_PER_CENTIMETRE, convert_step
from n2v.io.formats.base import Series, Steps
from n2v.io.formats.tiff.dialect import Source

_UNITS = {RESUNIT.INCH: "inch", RESUNIT.CENTIMETER: "cm", RESUNIT.MILLIMETER: "mm", RESUNIT.MICROMETER: "um"}
_JPEG_CODECS = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)

# In micrometres, just under a dot at 1200 per inch. A coarser step in inches is a printing size, not a calibration.
_FINEST_PRINTED_DOT = 21


def unitless_steps(page: Any) -> dict[str, float]:
    """The pixel size along Y and X, in whichever unit the file means."""
    steps = {}
    for axis in "YX":
        resolution = page.tags.valueof(f"{axis}Resolution")
        if isinstance(resolution, tuple) and resolution[0] != 0:
            pixels, length = resolution[:2]
            steps[axis] = length / pixels
    return steps


def describe(source: Source, series: Series) -> None:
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


def _has_alpha(source: Source) -> bool:
    """Whether the last channel is transparency.

    tifffile marks the fourth of any four channels so when it writes, so only 8-bit pictures are believed.
    """
    found = source.pages
    extra_samples = tuple(found.keyframe.extrasamples)
    marked = extra_samples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    return marked and found.axes.endswith("S") and found.dtype == np.uint8


def _is_palette(source: Source) -> bool:
    """Whether the pixels are indices of colours. In ImageJ's files they are intensities, and the table is a LUT."""
    return source.pages.keyframe.photometric == PHOTOMETRIC.PALETTE and not source.file.is_imagej


def is_interleaved(image: Image) -> bool:
    """Whether each pixel has several channels side by side."""
    return image.axes.endswith("YXC") and image.sizes["C"] > 1


def is_rgb(image: Image) -> bool:
    """Whether the image is to be stored as a colour picture, with or without transparency."""
    channels = 4 if image.alpha else 3
    return is_interleaved(image) and image.sizes["C"] == channels


def photometric(image: Image) -> str:
    """How the values are to be shown, in tifffile's words."""
    if is_rgb(image):
        return "rgb"
    return "miniswhite" if image.metadata.get("min_is_white") is True else "minisblack"


def standard_tags(image: Image) -> dict[str, object]:
    """The arguments of ``TiffWriter.write`` for colour and pixel size."""
    tags: dict[str, object] = {"photometric": photometric(image)}
    if "X" in image.scale and "Y" in image.scale:
        tags["resolution"] = tuple(MICROMETRES_PER_CENTIMETRE / image.scale[axis] for axis in "XY")
        tags["resolutionunit"] = "centimeter"
    return tags
