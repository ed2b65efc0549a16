"""The pixel size, stage position and channels that instruments' programs store in tags of their own."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from n2v.imaging.axes import POSITION, UNKNOWN
from n2v.imaging.calibration import MILLISECONDS_PER_SECOND, convert_step
from n2v.imaging.metadata import Channel
from n2v.io.formats.base import Series, Steps, keep_as_text, skipping_odd_entry
from n2v.io.formats.tiff.dialect import Dialect, TiffImage, set_origin, set_step
from n2v.io.formats.tiff.pages import stopped_notice

# The tags in which DigitalMicrograph stores each axis' unit, origin and step.
_GATAN_TAGS = {"X": (65003, 65006, 65009), "Y": (65004, 65007, 65010)}

_RGB_BITS = 0xFFFFFF  # of Java's colours, which have the opacity in front


def _metaseries(source: TiffImage, series: Series) -> None:
    """MetaMorph's and ImageXpress' XML."""
    plane = source.file.metaseries_metadata["PlaneInfo"]
    if plane.get("spatial-calibration-state"):
        for axis in "YX":
            step = plane.get(f"spatial-calibration-{axis.lower()}")
            set_step(series, axis, step, plane.get("spatial-calibration-units"))
    for axis, key in {"Z": "z-position", "Y": "stage-position-y", "X": "stage-position-x"}.items():
        set_origin(series, axis, plane.get(key), "um")
    started = plane.get("acquisition-time-local")
    if isinstance(started, datetime):
        series.metadata["acquired"] = started.isoformat()
    channel = Channel(emission=plane.get("wavelength"), display_range=[plane.get("scale-min"), plane.get("scale-max")])
    series.metadata["channels"] = [channel]
    amount, unit = plane.get("Exposure Time", "0 s").split()
    channel["exposure"] = convert_step("T", amount, unit) or 0


def _stk(source: TiffImage, series: Series) -> None:
    """MetaMorph's stacks."""
    info = source.file.stk_metadata
    if info.get("SpatialCalibration", True):
        unit = info.get("CalibrationUnits")
        for axis in "YX":
            set_step(series, axis, info.get(f"{axis}Calibration"), unit)
        with skipping_odd_entry():
            set_step(series, "Z", info["ZDistance"][0], unit)
    with skipping_odd_entry():
        for axis, position in zip("XY", info["StagePosition"][0], strict=True):
            set_origin(series, axis, position, "um")
    moments = info["DatetimeCreated"].astype("datetime64[ms]").tolist()
    series.metadata["acquired"] = moments[0].isoformat()
    if "T" in series.axes:
        times = [(moment - moments[0]).total_seconds() for moment in moments]
        series.metadata["times"] = times
        series.scale["T"] = times[-1] / (len(times) - 1)


def _fei(source: TiffImage, series: Series) -> None:
    info = source.file.fei_metadata
    scan = info.get("Scan", {})
    set_step(series, "Y", scan.get("PixelHeight"), "m")
    set_step(series, "X", scan.get("PixelWidth"), "m")
    for axis in "ZYX":
        set_origin(series, axis, info.get("Stage", {}).get(f"Stage{axis}"), "m")


def _zeiss_sem(source: TiffImage, series: Series) -> None:
    info = source.file.sem_metadata
    _, step, unit = info.get("ap_image_pixel_size") or info["ap_pixel_size"]
    for axis in "YX":
        set_step(series, axis, step, unit)


def _olympus_sis(source: TiffImage, series: Series) -> None:
    info = source.file.sis_metadata
    for axis in "YX":
        step = info[f"pixelsize{axis.lower()}"]
        if step != 1:  # one metre stands for "not calibrated"
            set_step(series, axis, step, "m")


def _fluoview(source: TiffImage, series: Series) -> None:
    for name, _, _, step, unit in source.file.fluoview_metadata["Dimensions"]:
        axis = "T" if name.upper() == "TIME" else name.upper()
        if axis in ("T", "Z", "Y", "X"):
            set_step(series, axis, step, unit)


def _gatan(source: TiffImage, series: Series) -> None:
    for axis, codes in _GATAN_TAGS.items():
        unit, origin, step = map(source.pages.keyframe.tags.valueof, codes)
        set_step(series, axis, step, unit)
        set_origin(series, axis, origin, unit)
        if unit and convert_step(axis, 1, unit) is None:
            keep_as_text(series.metadata, axis, step, origin or 0, unit)


DIALECTS = (
    Dialect(matches=lambda source: source.file.is_metaseries, describe=_metaseries),
    Dialect(matches=lambda source: source.file.is_stk, describe=_stk),
    Dialect(matches=lambda source: source.file.is_fei, describe=_fei),
    Dialect(matches=lambda source: source.file.is_sem, describe=_zeiss_sem),
    Dialect(matches=lambda source: source.pages.keyframe.is_sis, describe=_olympus_sis),
    Dialect(matches=lambda source: source.file.is_fluoview, describe=_fluoview),
    Dialect(matches=lambda source: _GATAN_TAGS["X"][0] in source.pages.keyframe.tags, describe=_gatan),
)


def _lsm(source: TiffImage, series: Series) -> None:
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


LSM = Dialect(matches=lambda source: source.file.is_lsm, describe=_lsm)


def ndtiff_index(file: Any) -> Path:
    """The file that lists the planes of an NDTiff."""
    return Path(file.filehandle.dirname, "NDTiff.index")


def _matches(source: TiffImage) -> bool:
    return source.file.is_micromanager or source.file.is_ndtiff


def _micromanager(source: TiffImage, series: Series) -> None:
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


def _indexed_names(source: TiffImage) -> tuple[str, ...]:
    """An NDTiff has the names of its channels in its index, with each plane."""
    found = source.pages
    if found.kind != "ndtiff":
        return ()
    entries = tifffile.read_ndtiff_index(ndtiff_index(source.file))
    name_at = {(file, offset): place.get("channel") for place, file, offset, *_ in entries}
    numbers = np.arange(len(found.pages)).reshape(found.outer_shape)
    outer_axes = found.axes[: numbers.ndim]
    along_channels = np.atleast_1d(numbers[tuple(slice(None) if axis == "C" else 0 for axis in outer_axes)])
    pages = [found.pages[number] for number in along_channels]
    names = [name_at.get((page.parent.filename, page.dataoffsets[0])) for page in pages]
    return tuple(map(str, names)) if all(isinstance(name, str) for name in names) else ()


MICROMANAGER = Dialect(matches=_matches, describe=_micromanager)
