"""The pixel size and stage position that instruments' programs store in tags of their own."""

from __future__ import annotations

from datetime import datetime

from n2v.imaging.metadata import Channel
from n2v.imaging.units import convert_step
from n2v.io.formats.base import Series
from n2v.io.formats.describing import keep_as_text
from n2v.io.formats.tiff.dialect import Dialect, Source, set_origin, set_step, skipping_odd_entry

# The tags in which DigitalMicrograph stores each axis' unit, origin and step.
_GATAN_TAGS = {"X": (65003, 65006, 65009), "Y": (65004, 65007, 65010)}


def _metaseries(source: Source, series: Series) -> None:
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


def _stk(source: Source, series: Series) -> None:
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


def _fei(source: Source, series: Series) -> None:
    info = source.file.fei_metadata
    scan = info.get("Scan", {})
    set_step(series, "Y", scan.get("PixelHeight"), "m")
    set_step(series, "X", scan.get("PixelWidth"), "m")
    for axis in "ZYX":
        set_origin(series, axis, info.get("Stage", {}).get(f"Stage{axis}"), "m")


def _zeiss_sem(source: Source, series: Series) -> None:
    info = source.file.sem_metadata
    _, step, unit = info.get("ap_image_pixel_size") or info["ap_pixel_size"]
    for axis in "YX":
        set_step(series, axis, step, unit)


def _olympus_sis(source: Source, series: Series) -> None:
    info = source.file.sis_metadata
    for axis in "YX":
        step = info[f"pixelsize{axis.lower()}"]
        if step != 1:  # one metre stands for "not calibrated"
            set_step(series, axis, step, "m")


def _fluoview(source: Source, series: Series) -> None:
    for name, _, _, step, unit in source.file.fluoview_metadata["Dimensions"]:
        axis = "T" if name.upper() == "TIME" else name.upper()
        if axis in ("T", "Z", "Y", "X"):
            set_step(series, axis, step, unit)


def _gatan(source: Source, series: Series) -> None:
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
