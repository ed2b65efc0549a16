"""Reading TIFF in its dialects: ImageJ, OME, LSM, Micro-Manager and plain."""

from __future__ import annotations

import json
import logging
import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from n2v.errors import InputError
from n2v.images.axes import from_foreign
from n2v.images.lazy import CACHE, Mapped, Planes, Series, check_claim, convert_step

_DAMAGE = re.compile(
    r"invalid (page )?offset|corrupt|failed to reshape|missing \d+ (frame|page)|does not match|circular"
)
_JPEG = (6, 7, 33007, 34892)


@contextmanager
def _strict(path: Path) -> Iterator[None]:
    """tifffile logs damage and goes on with fewer planes, or zeros. Here that is an error."""
    found: list[str] = []

    def collect(record: logging.LogRecord) -> bool:
        if _DAMAGE.search(record.getMessage()):
            found.append(re.sub(r"<[^>]*> ?", "", record.getMessage()))
        return False

    logger = logging.getLogger("tifffile")
    logger.addFilter(collect)
    try:
        yield
    finally:
        logger.removeFilter(collect)
    if found:
        raise InputError(f"{path}: truncated, damaged or incomplete TIFF ({found[0]})")


def open_tiff(path: Path, closing: ExitStack) -> list[Series]:
    with _strict(path):
        tif = closing.enter_context(tifffile.TiffFile(path))
        master = re.search(r'MetadataFile="([^"/\\]+\.tiff?)"', tif.ome_metadata or "")
        if master and (path.parent / master[1]).is_file():  # one part of a set that another file describes
            path = path.parent / master[1]
            tif = closing.enter_context(tifffile.TiffFile(path))
        found = [s for s in tif.series if not s.keyframe.is_reduced] or list(tif.series)
        # Pages of halving sizes are taken for a pyramid by tifffile, even where the file does not say so.
        found = [
            level
            for s in found
            for level in (s.levels if s.kind == "generic" else [s])
            if level is s or not level.keyframe.is_reduced
        ]
        ome = ElementTree.fromstring(tif.ome_metadata).findall("{*}Image") if found and found[0].kind == "ome" else []
        return [_series(path, tif, s, ome[i] if i < len(ome) else None) for i, s in enumerate(found)]


def _series(path: Path, tif: Any, source: Any, ome: ElementTree.Element | None) -> Series:
    page = source.keyframe
    axes = "".join("R" if old in "RM" else new for old, new in zip(source.axes, from_foreign(source.axes), strict=True))
    series = Series(_pixels(path, source), axes, source.name or "", _resolution(page))
    # tifffile marks the fourth of any four channels as alpha, so only 8-bit pictures are believed.
    extra = tuple(page.extrasamples)
    series.alpha = source.axes.endswith("S") and source.dtype == np.uint8 and extra in ((1,), (2,))
    series.metadata = {"jpeg": page.compression in _JPEG, "palette": page.photometric == 3 and not tif.is_imagej}
    if source.is_multifile:
        series.metadata["files"] = sorted({p.parent.filehandle.path for p in source.pages})
    if ome is not None:
        _describe_ome(series, ome)
    elif tif.is_lsm:
        _describe_lsm(series, tif.lsm_metadata)
    elif tif.is_imagej:
        _describe_imagej(series, page, tif.imagej_metadata or {})
    elif source.kind == "shaped":
        record: dict[str, Any] = next((m for m in tif.shaped_metadata or () if "n2v" in m), {})
        series.scale.update(record.get("scale", {}))
        series.channel_names = tuple(record.get("channel_names", ()))
        _restore(series, json.dumps(record))
    if tif.is_micromanager or tif.is_ndtiff:
        summary = (tif.micromanager_metadata or {}).get("Summary", {})
        size = summary.get("PixelSize_um")
        steps = {"X": size, "Y": size, "Z": summary.get("z-step_um"), "T": (summary.get("Interval_ms") or 0) / 1e3}
        series.scale = {**{a: abs(s) for a, s in steps.items() if s}, **(series.scale if ome is not None else {})}
        series.channel_names = series.channel_names or tuple(summary.get("ChNames", ()))
    return series


def _pixels(path: Path, source: Any) -> Any:
    key = source.keyframe
    if source.dataoffset is not None and not source.is_multifile and source.transform is None:
        return Mapped(path, source.dataoffset, source.shape, source.dtype.newbyteorder(source.parent.byteorder))
    pages = list(source.pages)
    if any(page is None for page in pages) or len(pages) * key.size != math.prod(source.shape):
        raise InputError(f"{path}: planes are missing. Is the file truncated, or a file of its set absent?")
    for page in pages:
        ends = (offset + count for offset, count in zip(page.dataoffsets, page.databytecounts, strict=True))
        if max(ends) > page.parent.filehandle.size:
            raise InputError(f"{path}: truncated: the pixel data runs past the end of the file")
    piece = math.prod(key.chunks) * source.dtype.itemsize
    check_claim(path, piece, stored=max(max(page.databytecounts) for page in pages), ratio=40_000)
    if len(key.dataoffsets) < math.prod(key.chunked):
        raise InputError(f"{path}: damaged: the header claims a size of {key.shape}, but the data is not there")
    if key.nbytes > 2 * CACHE and len(key.dataoffsets) > 1:
        with suppress(ImportError, ValueError):  # with zarr, a huge plane is read tile by tile
            import zarr

            return zarr.open(source.aszarr(level=0), mode="r")
    check_claim(path, key.nbytes)
    plane_ndim = next(n for n in range(1, source.ndim + 1) if math.prod(source.shape[-n:]) == key.size)
    outer = source.shape[:-plane_ndim]

    def read(index: tuple[int, ...]) -> np.ndarray:
        page = pages[int(np.ravel_multi_index(index, outer)) if outer else 0]
        with _strict(path), ExitStack() as reopened:
            if page.parent.filehandle.closed:
                page.parent.filehandle.open()
                reopened.callback(page.parent.filehandle.close)
            plane = page.asarray()
        return np.asarray(source.transform(plane) if source.transform else plane)

    return Planes(source.shape, source.dtype, plane_ndim, read)


def _steps(page: Any) -> dict[str, float]:
    tags = {axis: page.tags.valueof(f"{axis}Resolution") for axis in "YX"}
    return {axis: tag[1] / tag[0] for axis, tag in tags.items() if isinstance(tag, tuple) and tag[0]}


def _resolution(page: Any) -> dict[str, Any]:
    unit = {2: "inch", 3: "cm", 4: "mm", 5: "um"}.get(page.tags.valueof("ResolutionUnit"))
    steps = {axis: convert_step(axis, step, unit) for axis, step in _steps(page).items()}
    # Up to 1200 dots per inch is a printing size, not a calibration.
    return {axis: step for axis, step in steps.items() if step and (unit != "inch" or step < 21)}


def _describe_imagej(series: Series, page: Any, info: dict[str, Any]) -> None:
    steps = {**_steps(page), "Z": info.get("spacing")}
    for axis, step in steps.items():
        if found := convert_step(axis, step, info.get(f"{axis.lower()}unit", info.get("unit"))):
            series.scale[axis] = found
    series.scale["T"] = convert_step("T", info.get("finterval"), info.get("tunit", "s"))
    labels, count = info.get("Labels", []), info.get("channels", 1)
    if isinstance(labels, list) and count > 1 and labels == labels[:count] * (len(labels) // count):
        series.channel_names = tuple(labels[:count])
    _restore(series, info.get("Info"))


def _describe_ome(series: Series, image: ElementTree.Element) -> None:
    pixels = image.find("{*}Pixels")
    assert pixels is not None
    for axis in "ZYX":
        size, unit = pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "um")
        series.scale[axis] = convert_step(axis, size, unit)
    series.scale["T"] = convert_step("T", pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))
    names = tuple(channel.get("Name", "") for channel in pixels.findall("{*}Channel"))
    series.channel_names = names if any(names) else ()
    _restore(series, image.findtext("{*}Description"))


def _describe_lsm(series: Series, info: dict[str, Any]) -> None:
    series.axes = series.axes.replace("?", "R")  # positions and tiles
    series.scale = {axis: convert_step(axis, info.get(f"VoxelSize{axis}"), "m") for axis in "ZYX"}
    series.scale["T"] = info.get("TimeIntervall")
    series.channel_names = tuple((info.get("ChannelColors") or {}).get("ColorNames", ()))


def _restore(series: Series, text: Any) -> None:
    """Take up the record that n2v leaves in the files it writes."""
    with suppress(ValueError, TypeError, KeyError):
        record = json.loads(text)
        series.metadata["n2v"] = dict(record["n2v"])
        series.metadata["samples_axis"] = record.get("samples_axis")
        series.channel_names = series.channel_names or tuple(record.get("channel_names", ()))
