"""Nikon ND2, read through the nd2 package."""

from __future__ import annotations

import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from n2v.errors import require
from n2v.images.axes import from_foreign
from n2v.images.formats.base import Format, Series, Steps
from n2v.images.formats.limits import DEFLATE_RATIO, check_claim
from n2v.images.lazy import PlaneArray, PlaneIndex, plane_number
from n2v.images.units import MILLISECONDS_PER_SECOND

_FRAME_AXES = "CYXS"  # a frame holds all channels and colours

# The library maps the file, and the pages that were read count as memory in use until it is reopened.
_FRAMES_PER_OPENING = 16  # roughly; chosen, not tuned


def _open(path: Path, closing: ExitStack) -> list[Series]:
    nd2 = require("nd2", f"{path}: reading ND2")
    file = closing.enter_context(nd2.ND2File(path))
    letters = "".join(file.sizes)
    frame_ndim = len([axis for axis in letters if axis in _FRAME_AXES])
    outer_shape = file.shape[:-frame_ndim]
    frame_bytes = math.prod(file.shape[-frame_ndim:]) * file.dtype.itemsize
    check_claim(path, frame_bytes, stored=path.stat().st_size, ratio=DEFLATE_RATIO)

    def read_frame(index: PlaneIndex) -> np.ndarray:
        frame = np.array(file.read_frame(plane_number(index, outer_shape)))
        if (sum(index) + 1) % _FRAMES_PER_OPENING == 0:
            file.close()
            file.open()
        return frame

    channels = getattr(file.metadata, "channels", None) or []
    series = Series(
        PlaneArray(file.shape, file.dtype, frame_ndim, read_frame),
        from_foreign(letters, positions="P"),
        scale=_voxel_size(file, channels) | _frame_interval(file),
        channel_names=tuple(entry.channel.name for entry in channels),
    )
    return [series]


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
