"""Micro-Manager's stacks and NDTiff, which hold a summary of the acquisition."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from n2v.imaging.metadata import Channel
from n2v.imaging.units import MILLISECONDS_PER_SECOND
from n2v.io.formats.base import Series, Steps
from n2v.io.formats.tiff.dialect import Dialect, Source, skipping_odd_entry
from n2v.io.formats.tiff.pages import stopped_notice

_RGB_BITS = 0xFFFFFF  # of Java's colours, which have the opacity in front


def index_path(file: Any) -> Path:
    """The file that lists the planes of an NDTiff."""
    return Path(file.filehandle.dirname, "NDTiff.index")


def _matches(source: Source) -> bool:
    return source.file.is_micromanager or source.file.is_ndtiff


def _describe(source: Source, series: Series) -> None:
    summary = (source.file.micromanager_metadata or {}).get("Summary", {})
    with skipping_odd_entry():
        _notice_shortfall(summary, series)
    steps = _planned_steps(summary)
    if source.ome_image is not None:  # the OME-XML goes before the summary, and the summary before all else
        steps |= {axis: step for axis, step in series.scale.items() if step}
    series.scale = steps
    with skipping_odd_entry():
        series.channel_names = series.channel_names or _indexed_names(source) or tuple(summary.get("ChNames", ()))
    if "ChColors" in summary and not any(series.metadata.get("channels", ())):
        series.metadata["channels"] = [Channel(colour=f"{colour & _RGB_BITS:06X}") for colour in summary["ChColors"]]


def _planned_steps(summary: dict[str, Any]) -> Steps:
    steps: Steps = {}
    for axis, key in {"X": "PixelSize_um", "Y": "PixelSize_um", "Z": "z-step_um", "T": "Interval_ms"}.items():
        with skipping_odd_entry():
            step = abs(float(summary[key]))  # negative for a stack that was taken downwards
            if step:
                steps[axis] = step / MILLISECONDS_PER_SECOND if axis == "T" else step
    return steps


def _notice_shortfall(summary: dict[str, Any], series: Series) -> None:
    """Tifffile fits the shape to the planes that are there, so only the summary tells that more were planned."""
    if "notices" in series.metadata:
        return
    sizes = dict(zip(series.axes, series.data.shape, strict=True))
    if "T" not in sizes and any(axis not in "ZCRYX" for axis in sizes):  # the time points are not known
        return
    for axis, key in {"T": "Frames", "Z": "Slices"}.items():
        planned = int(summary.get(key, 1))
        if sizes.get(axis, 1) < planned:
            series.metadata["notices"] = [stopped_notice(sizes.get(axis, 1), planned, axis)]
            return


def _indexed_names(source: Source) -> tuple[str, ...]:
    """An NDTiff has the names of its channels in its index, with each plane."""
    found = source.pages
    if found.kind != "ndtiff":
        return ()
    entries = tifffile.read_ndtiff_index(index_path(source.file))
    name_at = {(file, offset): place.get("channel") for place, file, offset, *_ in entries}
    numbers = np.arange(len(found.pages)).reshape(found.outer_shape)
    outer_axes = found.axes[: numbers.ndim]
    along_channels = np.atleast_1d(numbers[tuple(slice(None) if axis == "C" else 0 for axis in outer_axes)])
    pages = [found.pages[number] for number in along_channels]
    names = [name_at.get((page.parent.filename, page.dataoffsets[0])) for page in pages]
    return tuple(map(str, names)) if all(isinstance(name, str) for name in names) else ()


DIALECT = Dialect(matches=_matches, describe=_describe)
