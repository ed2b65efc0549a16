"""Micro-Manager's stacks and NDTiff, which hold a summary of the acquisition."""

from __future__ import annotations

from n2v.images.formats.base import Series, Steps
from n2v.images.formats.tiff.dialect import Dialect, Source
from n2v.images.units import MILLISECONDS_PER_SECOND


def _matches(source: Source) -> bool:
    return source.file.is_micromanager or source.file.is_ndtiff


def _describe(source: Source, series: Series) -> None:
    summary = (source.file.micromanager_metadata or {}).get("Summary", {})
    planned = {
        "X": summary.get("PixelSize_um"),
        "Y": summary.get("PixelSize_um"),
        "Z": summary.get("z-step_um"),  # negative for a stack that was taken downwards
        "T": (summary.get("Interval_ms") or 0) / MILLISECONDS_PER_SECOND,
    }
    steps: Steps = {axis: abs(step) for axis, step in planned.items() if step}
    if source.ome_image is not None:  # the OME-XML goes before the summary, and the summary before all else
        steps |= series.scale
    series.scale = steps
    series.channel_names = series.channel_names or tuple(summary.get("ChNames", ()))


DIALECT = Dialect(matches=_matches, describe=_describe)
