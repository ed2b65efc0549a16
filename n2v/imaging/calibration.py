"""What a file's numbers stand for: the units of its steps, and ImageJ's curves for its pixel values.

Our units are micrometres and seconds. n2v computes with the pixels as the microscope's file has them. Viewers apply
no curve to floats, so a float file gets the values themselves where the curve is a line, as in ImageJ's signed 16-bit
images, and n2v undoes that line when it reads the file.
"""

from __future__ import annotations

import unicodedata
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from n2v.errors import Notice, warn
from n2v.imaging.image import Image
from n2v.imaging.lazy import Key, LazyArray, PixelArray, piece_shape
from n2v.imaging.metadata import Calibration, Channel, Metadata, description_of

# Each unit's size in ours, with its symbols and then its names, as `_normalised` leaves them.
_MICROMETRES = {
    1e6: ("m", "meter", "metre"),
    25400.0: ("in", "inch", "inches"),
    1e4: ("cm", "centimeter", "centimetre"),
    1e3: ("mm", "millimeter", "millimetre"),
    1.0: ("um", "micron", "micrometer", "micrometre"),
    1e-3: ("nm", "nanometer", "nanometre"),
    1e-4: ("a", "å", "ang", "angstrom", "angstroem", "ångström"),
    1e-6: ("pm", "picometer", "picometre"),
}
_SECONDS = {
    86400.0: ("d", "day"),
    3600.0: ("h", "hr", "hour"),
    60.0: ("min", "minute"),
    1.0: ("s", "sec", "second"),
    1e-3: ("ms", "msec", "millisec", "millisecond"),
    1e-6: ("us", "usec", "microsec", "microsecond"),
    1e-9: ("ns", "nsec", "nanosecond"),
}

# ImageJ writes letters beyond ASCII as escapes.
_RESPELLINGS = {"\N{GREEK SMALL LETTER MU}": "u", "\\u00b5": "u", "\\u03bc": "u", "\\u00c5": "å", "\\u212b": "å"}

MICROMETRES_PER_CENTIMETRE = 1e4
MICROMETRES_PER_ANGSTROM = 1e-4
MILLISECONDS_PER_SECOND = 1e3

_STRAIGHT_LINE = 0  # ImageJ's number for it
_LARGEST_PIXEL = 2**16 - 1  # ImageJ has curves for up to 16 bits
# A float must tell this many values apart within one grey level. A choice, which a line through zero meets fourfold.
_STEPS_PER_LEVEL = 32


def convert_step(axis: str, step: float | str | None, unit: str | None) -> float | None:
    """A step in micrometres (seconds for T), or None if it or its unit is unknown."""
    if step is None:
        return None
    units = _SECONDS if axis == "T" else _MICROMETRES
    spelling = _normalised(str(unit))
    for size, spellings in units.items():
        plurals = [name + "s" for name in spellings if len(name) > 1]  # "ms" is not metres
        if spelling in spellings or spelling in plurals:
            return abs(float(step)) * size
    return None


def convert_position(axis: str, position: float | str | None, unit: str | None) -> float | None:
    """Like ``convert_step``, for a coordinate, which keeps its sign."""
    size = convert_step(axis, 1, unit)
    if position is None or size is None:
        return None
    return float(position) * size


def _normalised(unit: str) -> str:
    """Lower case, with one form for the letters that Unicode has twice: the micro and the angstrom sign."""
    spelling = unicodedata.normalize("NFKC", unit).strip().lower()
    for old, new in _RESPELLINGS.items():
        spelling = spelling.replace(old, new)
    return spelling


class StraightLine(NamedTuple):
    """``offset + slope * pixel``."""

    offset: float
    slope: float

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """The values, in double precision."""
        return self.offset + self.slope * pixels.astype(np.float64)

    def inverse(self) -> StraightLine:
        """The line that undoes this one."""
        return StraightLine(-self.offset / self.slope, 1 / self.slope)


def shows_curve(dtype: np.dtype) -> bool:
    """Whether ImageJ applies a file's curve to pixels of this type."""
    return dtype.name in ("uint8", "uint16")


def line_of(calibration: Calibration, dtype: np.dtype) -> StraightLine | None:
    """The calibration as a line, if it is one and pixels of this type can go along it and back."""
    coefficients = calibration["coefficients"]
    if calibration["function"] != _STRAIGHT_LINE or len(coefficients) < len(StraightLine._fields):
        return None
    line = StraightLine(coefficients[0], coefficients[1])
    return line if line.slope != 0 and dtype.name in ("float32", "float64") else None


def _line_to_apply(calibration: Calibration, dtype: np.dtype) -> StraightLine | None:
    """The calibration as a line, unless its offset is so large that this type would round the detail away."""
    line = line_of(calibration, dtype)
    if line is None:
        return None
    largest = max(abs(line.offset), abs(line.offset + line.slope * _LARGEST_PIXEL))
    spacing = largest * float(np.finfo(dtype).eps)
    return line if spacing * _STEPS_PER_LEVEL <= abs(line.slope) else None


def as_shown(image: Image, dtype: np.dtype) -> tuple[Image, StraightLine | None]:
    """The image as a file of this type describes it, and the line that its pixels must go through on the way."""
    calibration = description_of(image.metadata).get("calibration")
    line = None if calibration is None else _line_to_apply(calibration, dtype)
    if calibration is None or line is None:
        return image, None
    metadata = _with_ranges_moved(image.metadata, line)
    metadata["calibration"] = {**calibration, "applied": True}
    return replace(image, metadata=metadata), line


def warn_of_hidden_calibration(path: Path, image: Image) -> None:
    """Warn, if the image has a calibration, that viewers of this output will not apply it."""
    calibration = description_of(image.metadata).get("calibration")
    if calibration is None:
        return
    facts = (
        f"{path}: viewers will show the stored pixels, and not the calibrated values that ImageJ shows for the input "
        f"(coefficients {calibration['coefficients']})"
    )
    if _line_to_apply(calibration, np.dtype("float32")) is None:
        warn(Notice("calibration", facts, "Write a .tif with {} to see those", "dtype", "same"))
    else:
        warn(Notice("calibration", facts, "Write with {} to see those", "dtype", "float32"))


def as_measured(data: PixelArray, metadata: Metadata) -> tuple[PixelArray, Metadata]:
    """Undo ``as_shown``, for the pixels and metadata in a file."""
    calibration = metadata.get("calibration")
    if calibration is None or not calibration.pop("applied", False):
        return data, metadata
    line = line_of(calibration, np.dtype(data.dtype))
    if line is None:  # another program has changed the type since
        del metadata["calibration"]
        return data, metadata
    pixels = LazyArray(data.shape, data.dtype, partial(_through, line.inverse(), data), piece_shape(data))
    return pixels, _with_ranges_moved(metadata, line.inverse())


def _with_ranges_moved(metadata: Metadata, line: StraightLine) -> Metadata:
    moved = metadata.copy()
    channels: list[Channel] = description_of(metadata).get("channels", [])
    for channel in channels:
        if "display_range" in channel:
            channel["display_range"] = line(np.array(channel["display_range"])).tolist()
    if channels:
        moved["channels"] = channels
    return moved


def _through(line: StraightLine, source: PixelArray, key: Key) -> np.ndarray:
    return line(np.asarray(source[key]))
