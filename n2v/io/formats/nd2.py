"""Nikon ND2, read through the nd2 package."""

from __future__ import annotations

import math
import re
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from n2v.errors import require
from n2v.imaging.axes import from_foreign
from n2v.imaging.calibration import MILLISECONDS_PER_SECOND, convert_step
from n2v.imaging.lazy import section
from n2v.imaging.metadata import Metadata
from n2v.imaging.pieces import PlaneArray, PlaneIndex, plane_number
from n2v.io.formats.base import (
    DEFLATE_RATIO,
    Entries,
    Format,
    Series,
    Steps,
    add_notice,
    check_claim,
    describe,
    hex_colour,
)

_FRAME_AXES = "CYXS"  # a frame holds all channels and colours

# The library maps the file, and the pages that were read count as memory in use until it is reopened.
_FRAMES_PER_OPENING = 16  # roughly; chosen, not tuned

_FRAME_CHUNK = re.compile(rb"ImageDataSeq\|(\d+)!")
_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNIX_EPOCH_AS_JULIAN_DAY = 2440587.5
_EXPOSURE = re.compile(r"^\s*Exposure: ([\d.,]+) (\w+)", re.MULTILINE)  # in the text about a camera's settings


def _open(path: Path, closing: ExitStack) -> list[Series]:
    nd2 = require("nd2", f"{path}: reading ND2")
    file = closing.enter_context(nd2.ND2File(path))
    letters = "".join(file.sizes)
    frame_ndim = len([axis for axis in letters if axis in _FRAME_AXES])
    outer_shape = file.shape[:-frame_ndim]
    frame_bytes = math.prod(file.shape[-frame_ndim:]) * file.dtype.itemsize
    check_claim(path, frame_bytes, stored=path.stat().st_size, ratio=DEFLATE_RATIO)

    is_bgr = "S" in letters and not getattr(file, "is_legacy", False)  # the old JPEG 2000 files decode to red first

    def read_frame(index: PlaneIndex) -> np.ndarray:
        frame = np.array(file.read_frame(plane_number(index, outer_shape)))
        if (sum(index) + 1) % _FRAMES_PER_OPENING == 0:
            file.close()
            file.open()
        return frame[..., ::-1] if is_bgr else frame

    channels = getattr(file.metadata, "channels", None) or []
    axes = from_foreign(letters.replace("P", ""))
    steps = _voxel_size(file, channels) | _frame_interval(file)
    names = tuple(entry.channel.name for entry in channels)
    outer_sizes = dict(zip(letters, outer_shape, strict=False))
    is_stored = _stored_frames(path, file, outer_shape)
    found = []
    for position in range(outer_sizes.get("P", 1)):
        own = is_stored[tuple(position if axis == "P" else slice(None) for axis in outer_sizes)]
        if not own.any():  # the acquisition never came here
            continue
        notices = Metadata()
        sizes = outer_sizes | _acquired_sizes(own, [axis for axis in outer_sizes if axis != "P"], notices)
        data = PlaneArray((*sizes.values(), *file.shape[-frame_ndim:]), file.dtype, frame_ndim, read_frame)
        series = Series(
            section(data, letters.index("P"), position) if "P" in letters else data,
            axes,
            name=f"position {position}" if "P" in letters else "",
            scale=steps,
            channel_names=names,
            metadata=_describe(file, channels, outer_sizes, position, sizes.get("T", 0), steps) | notices,
        )
        found.append(series)
    return found


def _stored_frames(path: Path, file: Any, shape: tuple[int, ...]) -> np.ndarray:
    """A flag for each planned frame. The library gives zeros for one that is absent, and only its index tells."""
    chunks = getattr(getattr(file, "_rdr", None), "chunkmap", None)  # which is private to it
    if chunks is None or file.is_legacy:  # it raises for a frame that an old file lacks
        return np.ones(shape, bool)
    size = path.stat().st_size
    is_stored = np.zeros(math.prod(shape), bool)
    for name, (start, length) in chunks.items():
        if (frame := _FRAME_CHUNK.fullmatch(name)) and int(frame[1]) < len(is_stored):
            is_stored[int(frame[1])] = start + length <= size
    return is_stored.reshape(shape)


def _acquired_sizes(is_stored: np.ndarray, axes: list[str], notices: Metadata) -> dict[str, int]:
    """How far each axis got, without a last time point that has fewer frames than every other."""
    planned = is_stored.size
    sizes = {axis: int(places.max()) + 1 for axis, places in zip(axes, np.argwhere(is_stored).T, strict=True)}
    if sizes.get("T", 1) > 1:
        counts = np.bincount(np.argwhere(is_stored)[:, axes.index("T")])
        sizes["T"] -= int(counts[-1] < counts[:-1].min())
    kept = is_stored[tuple(map(slice, sizes.values()))]
    if kept.size < planned:
        message = f"the acquisition was stopped early, so only the first {kept.size} of {planned} frames are read"
        add_notice(notices, "stopped", message)
    if absent := np.count_nonzero(~kept):
        add_notice(
            notices, "missing_planes", f"{absent} of {kept.size} frames were not acquired, and are read as zeros"
        )
    return sizes


def _describe(
    file: Any, channels: list[Any], outer_sizes: dict[str, int], position: int, time_points: int, steps: Steps
) -> Metadata:
    def first_frame(time: int) -> Any:
        """What is recorded with the first frame of a time point at this stage position."""
        place = {"P": position, "T": time}
        index = tuple(place.get(axis, 0) for axis in outer_sizes)
        return file.frame_metadata(plane_number(index, tuple(outer_sizes.values()))).channels[0]

    def times() -> list[float]:
        stamps = (first_frame(time).time for time in range(time_points))
        return [stamp.relativeTimeMs / MILLISECONDS_PER_SECOND for stamp in stamps]

    return describe(
        lambda: {"channels": [] if file.is_rgb else _channels(file, channels)},
        lambda: {"origin": _origin(first_frame(0).position.stagePositionUm, file.sizes, steps)},
        lambda: {"acquired": _start(first_frame(0).time)},
        lambda: {"times": times()},
    )


def _channels(file: Any, channels: list[Any]) -> list[Entries]:
    stated = _EXPOSURE.findall(file.text_info.get("capturing", ""))
    exposures = [convert_step("T", number.replace(",", "."), unit) for number, unit in stated]
    if len(exposures) != len(channels):
        exposures = [None] * len(channels)
    return [
        {
            "colour": hex_colour((entry.channel.color.r, entry.channel.color.g, entry.channel.color.b)),
            "excitation": entry.channel.excitationLambdaNm,
            "emission": entry.channel.emissionLambdaNm,
            "exposure": exposure,
        }
        for entry, exposure in zip(channels, exposures, strict=True)
    ]


def _origin(stage: Any, sizes: dict[str, int], steps: Steps) -> Entries:
    """The stage position is that of the frame's centre."""
    origin = {"Z": stage.z}
    for axis, centre in {"Y": stage.y, "X": stage.x}.items():
        origin[axis] = centre - sizes[axis] / 2 * (steps.get(axis) or 0)
    return origin if any(stage) else {}


def _start(stamp: Any) -> str | None:
    days = stamp.absoluteJulianDayNumber - _UNIX_EPOCH_AS_JULIAN_DAY
    if days <= 0:  # not recorded
        return None
    return (_UNIX_EPOCH + timedelta(days=days, milliseconds=-stamp.relativeTimeMs)).isoformat(timespec="seconds")


def _voxel_size(file: Any, channels: list[Any]) -> Steps:
    """The library gives a size along every axis; the channels tell which of them were calibrated."""
    if not channels:
        return {}
    sizes = zip("XYZ", file.voxel_size(), channels[0].volume.axesCalibrated, strict=True)
    return {axis: step for axis, step, calibrated in sizes if calibrated}


def _frame_interval(file: Any) -> Steps:
    steps: Steps = {}
    for loop in file.experiment:
        if loop.type == "TimeLoop":
            period = loop.parameters
        elif loop.type == "NETimeLoop":  # several phases, of which the first stands for all
            period = loop.parameters.periods[0]
        else:
            continue
        milliseconds = period.periodMs or period.periodDiff.avg or 0  # as planned, or else as measured
        steps["T"] = milliseconds / MILLISECONDS_PER_SECOND
    return steps


FORMAT = Format(suffixes=(".nd2",), open=_open)
