"""Zeiss LSM."""

from __future__ import annotations

from n2v.imaging.axes import POSITION, UNKNOWN
from n2v.imaging.metadata import Channel
from n2v.imaging.units import convert_step
from n2v.io.formats.base import Series
from n2v.io.formats.tiff.dialect import Dialect, Source, skipping_odd_entry


def _describe(source: Source, series: Series) -> None:
    info = source.file.lsm_metadata
    series.axes = series.axes.replace(UNKNOWN, POSITION)  # the only other axes of an LSM are positions and tiles
    with skipping_odd_entry():
        series.scale = {axis: convert_step(axis, info.get(f"VoxelSize{axis}"), "m") for axis in "ZYX"}
    series.scale["T"] = info.get("TimeIntervall")  # spelled so in the format
    colours = info.get("ChannelColors") or {}
    with skipping_odd_entry():
        series.channel_names = tuple(colours.get("ColorNames", ()))
    with skipping_odd_entry():
        series.metadata["channels"] = [
            Channel(colour=bytes(rgba[:3]).hex().upper()) for rgba in colours.get("Colors", ())
        ]
    stamps = info.get("TimeStamps", ())
    series.metadata["times"] = [stamp - stamps[0] for stamp in stamps]


DIALECT = Dialect(matches=lambda source: source.file.is_lsm, describe=_describe)
