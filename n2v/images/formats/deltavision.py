"""DeltaVision, a relative of MRC. The mrc package reads the header, and the pixels are mapped."""

from __future__ import annotations

import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from n2v.errors import InputError, require
from n2v.images.formats.base import Format, Series, Steps
from n2v.images.formats.describing import Entries, describe
from n2v.images.lazy import MappedArray, plane_number

_HEADER_BYTES = 1024


def _open(path: Path, closing: ExitStack) -> list[Series]:
    mrc = require("mrc", f"{path}: reading DeltaVision")
    with mrc.DVFile(path) as file:
        header = file.hdr
    counts = {"T": max(header.nt, 1), "C": max(header.nc, 1), "Z": header.nz}
    if math.prod(counts.values()) != header.n_sections:
        raise InputError(
            f"{path}: incomplete or damaged: {header.n_sections} planes do not make {counts['T']} time points "
            f"of {counts['C']} channels"
        )
    outer = {axis: counts[axis] for axis in header.sequence_order if counts[axis] > 1}
    shape = (*outer.values(), header.height, header.width)

    def record(axis: str, index: int) -> Any:
        """What the extended header says of the plane at this index along one axis, and first along the others."""
        place = tuple(index if other == axis else 0 for other in outer)
        return file.ext_hdr.frame(plane_number(place, tuple(outer.values())))

    wavelengths = [getattr(header, f"wave{channel + 1}", 0) for channel in range(counts["C"])]
    metadata = describe(lambda: {"channels": [{"emission": wavelength} for wavelength in wavelengths]})
    if file.dtype.isnative and _has_records(header):  # the library reads them in this computer's byte order
        metadata |= describe(
            lambda: {"channels": [_channel(record("C", index), wave) for index, wave in enumerate(wavelengths)]},
            lambda: {"times": [record("T", time).timeStampSeconds for time in range(outer.get("T", 0))]},
            lambda: {"origin": _origin(record("Z", 0))},
        )
    steps: Steps = {"Z": header.dz, "Y": header.dy, "X": header.dx}  # micrometres
    if times := metadata.get("times"):
        steps["T"] = (times[-1] - times[0]) / (len(times) - 1)
    series = Series(
        MappedArray(path, _HEADER_BYTES + header.ext_hdr_len, shape, file.dtype),
        "".join(outer) + "YX",
        scale=steps,
        channel_names=tuple(f"{wavelength} nm" for wavelength in wavelengths) if all(wavelengths) else (),
        metadata=metadata,
    )
    return [series]


def _has_records(header: Any) -> bool:
    """Whether the extended header has the layout that the microscope's software writes."""
    return header.ext_hdr_len > 0 and (header.n_ints, header.n_floats) == (8, 32)


def _channel(record: Any, wavelength: int) -> Entries:
    return {"excitation": record.exWavelen, "emission": record.emWavelen or wavelength, "exposure": record.expTime}


def _origin(record: Any) -> Entries:
    stage = {"Z": record.stageZCoord, "Y": record.stageYCoord, "X": record.stageXCoord}
    return stage if any(stage.values()) else {}


FORMAT = Format(suffixes=(".dv", ".r3d"), open=_open)
