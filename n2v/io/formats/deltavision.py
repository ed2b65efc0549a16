"""DeltaVision, a relative of MRC. The mrc package reads the header, and the pixels are mapped."""

from __future__ import annotations

import math
import struct
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from n2v.errors import InputError, require
from n2v.imaging.axes import POSITION, axis_order
from n2v.imaging.lazy import MappedArray, PixelArray
from n2v.imaging.pieces import PlaneArray
from n2v.io.formats.base import Entries, Format, Series, describe

_HEADER_BYTES = 1024
_MARK_AT = 96
_LITTLE_ENDIAN_MARK = b"\xa0\xc0"

# Newer files count their stage positions, as "panels", where older ones have titles.
_TYPE_WITH_PANELS = 100
_PANELS_AT = 880

# The order of the sections, slowest axis first, by the header's number for it. R stands for the positions.
_ORDERS = "RCTZ RTZC RTCZ TCRZ TRCZ TRZC ZTRC ZTCR ZCTR TCZR TZCR TZRC ZRTC ZRCT ZCRT"

# What the microscope's software notes for each section: 8 integers and 32 floats, of which these are used.
_RECORD_COUNTS = (8, 32)
_RECORD_FIELDS = {"time": 1, "X": 2, "Y": 3, "Z": 4, "exposure": 8, "excitation": 10, "emission": 11}

# A stage that moved by less of the field's side is still at its position. A choice: tiles overlap by half at most,
# while drift and tracking move far less from one time point to the next.
_SAME_PLACE = 0.25


def _open(path: Path, closing: ExitStack) -> list[Series]:
    mrc = require("mrc", f"{path}: reading DeltaVision")
    with mrc.DVFile(path) as file:
        header = file.hdr
    with path.open("rb") as stream:
        head = stream.read(_HEADER_BYTES + header.ext_hdr_len)
    byte_order = "<" if head.startswith(_LITTLE_ENDIAN_MARK, _MARK_AT) else ">"
    panels = _panels(header, head, byte_order)
    records = _records(header, head, byte_order)
    order = dict(enumerate(_ORDERS.split())).get(header.img_seq, "RCTZ")
    positions = _sections(path, header, order, max(panels, 1))
    if not panels and records is not None:
        positions = _positions_among_times(positions[0], records, header)

    def pixels(sections: np.ndarray) -> PixelArray:
        plane = (header.height, header.width)
        if len(positions) == 1:
            return MappedArray(path, len(head), (*sections.shape, *plane), file.dtype)
        stored = MappedArray(path, len(head), (header.n_sections, *plane), file.dtype)
        return PlaneArray((*sections.shape, *plane), file.dtype, len(plane), lambda index: stored[sections[index]])

    found = []
    for number, sections in enumerate(positions):
        sizes = dict(zip("TCZ", sections.shape, strict=True))
        axes = "".join(axis for axis in order if sizes.get(axis, 1) > 1) + "YX"
        name = f"position {number}" if len(positions) > 1 else ""
        series = Series(pixels(sections.transpose(axis_order("TCZ", order)).squeeze()), axes, name=name)
        _describe(series, header, None if records is None else records[sections])
        found.append(series)
    return found


def _panels(header: Any, head: bytes, byte_order: str) -> int:
    """The number of positions that the header states, or 0. Some programs keep the type, but write a title there."""
    (count,) = struct.unpack_from(f"{byte_order}i", head, _PANELS_AT)
    return count if header.img_type == _TYPE_WITH_PANELS and 0 < count <= header.n_sections else 0


def _records(header: Any, head: bytes, byte_order: str) -> np.ndarray | None:
    """A record for each section, if the extended header has the layout that the microscope's software writes."""
    integers, floats = _RECORD_COUNTS
    layout = np.dtype(
        {
            "names": list(_RECORD_FIELDS),
            "formats": [f"{byte_order}f4"] * len(_RECORD_FIELDS),
            "offsets": [4 * (integers + place) for place in _RECORD_FIELDS.values()],
            "itemsize": 4 * (integers + floats),
        }
    )
    if (header.n_ints, header.n_floats) != _RECORD_COUNTS or header.ext_hdr_len < header.n_sections * layout.itemsize:
        return None
    return np.frombuffer(head, layout, header.n_sections, _HEADER_BYTES)


def _sections(path: Path, header: Any, order: str, panels: int) -> list[np.ndarray]:
    """For each panel, the numbers of its sections along T, C and Z."""
    counts = {POSITION: panels, "T": max(header.nt, 1), "C": max(header.nc, 1)}
    counts["Z"], left_over = divmod(header.n_sections, math.prod(counts.values()))
    if left_over:
        raise InputError(
            f"{path}: incomplete or damaged: {header.n_sections} planes do not make {counts['T']} time points "
            f"of {counts['C']} channels at {panels} position(s)"
        )
    numbers = np.arange(header.n_sections).reshape([counts[axis] for axis in order])
    return list(numbers.transpose(axis_order(order, POSITION + "TCZ")))


def _positions_among_times(sections: np.ndarray, records: np.ndarray, header: Any) -> list[np.ndarray]:
    """Older files list each visit of a position as a time point, and only the stage's coordinates tell them apart."""
    reach = _SAME_PLACE * min(header.width * header.dx, header.height * header.dy)
    places = [(float(record["X"]), float(record["Y"])) for record in records[sections[:, 0, 0]]]
    if not reach > 0 or not np.isfinite(places).all():
        return [sections]
    visits: list[list[int]] = []
    for time, place in enumerate(places):
        distances = [math.dist(place, places[times[-1]]) for times in visits]
        if distances and min(distances) < reach:
            visits[distances.index(min(distances))].append(time)
        else:
            visits.append([time])
    return [sections[times] for times in visits]


def _describe(series: Series, header: Any, records: np.ndarray | None) -> None:
    """Enter what the header says, and the records of the series' sections, which have the axes T, C and Z."""
    wavelengths = [getattr(header, f"wave{channel + 1}", 0) for channel in range(max(header.nc, 1))]
    metadata = describe(lambda: {"channels": [{"emission": wavelength} for wavelength in wavelengths]})
    if records is not None:
        metadata |= describe(
            lambda: {"channels": list(map(_channel, records[0, :, 0], wavelengths))},
            lambda: {"times": records["time"][:, 0, 0].tolist() if len(records) > 1 else []},
            lambda: {"origin": _origin(records[0, 0, 0])},
        )
    series.metadata = {**metadata, "bottom_up": True}
    series.scale = {"Z": header.dz, "Y": header.dy, "X": header.dx}  # micrometres
    if times := metadata.get("times"):
        series.scale["T"] = (times[-1] - times[0]) / (len(times) - 1)
    if all(wavelengths):
        series.channel_names = tuple(f"{wavelength} nm" for wavelength in wavelengths)


def _channel(record: np.void, wavelength: int) -> Entries:
    entries = {name: float(record[name]) for name in ("excitation", "emission", "exposure")}
    return entries | {"emission": entries["emission"] or wavelength}


def _origin(record: np.void) -> Entries:
    stage = {axis: float(record[axis]) for axis in "ZYX"}
    return stage if any(stage.values()) else {}


FORMAT = Format(suffixes=(".dv", ".r3d"), open=_open)
