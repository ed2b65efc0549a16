"""Lazy access to the pixels of a TIFF, however they are stored."""

from __future__ import annotations

import math
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from n2v.errors import InputError
from n2v.images.formats.limits import ANY_CODEC_RATIO, check_claim, check_decodable
from n2v.images.formats.tiff.damage import refusing_damage
from n2v.images.lazy import CACHE_BYTES, MappedArray, PixelArray, PlaneArray, PlaneIndex, plane_number

_HUGE_PAGE_BYTES = 2 * CACHE_BYTES  # a larger page is decoded in parts where possible; the factor is a choice


def lazy_pixels(path: Path, series: Any) -> PixelArray:
    """The pixels of a ``TiffPageSeries``."""
    in_one_run = series.dataoffset is not None and not series.is_multifile and series.transform is None
    if in_one_run:
        stored_dtype = series.dtype.newbyteorder(series.parent.byteorder)
        return MappedArray(path, series.dataoffset, series.shape, stored_dtype)
    pages = list(series.pages)
    _check_complete(path, series, pages)
    keyframe = series.keyframe
    if keyframe.nbytes > _HUGE_PAGE_BYTES and len(keyframe.dataoffsets) > 1:
        with suppress(ImportError, ValueError):  # without a zarr that fits tifffile, whole pages must do
            import zarr

            return zarr.open(series.aszarr(level=0), mode="r")
    check_decodable(path, keyframe.nbytes)
    return _page_by_page(path, series, pages)


def _check_complete(path: Path, series: Any, pages: list[Any]) -> None:
    """Refuse a series whose pages, or their strips or tiles, are not all there."""
    keyframe = series.keyframe
    if any(page is None for page in pages) or len(pages) * keyframe.size != math.prod(series.shape):
        raise InputError(f"{path}: planes are missing. Is the file truncated, or a file of its set absent?")
    for page in pages:
        pieces = zip(page.dataoffsets, page.databytecounts, strict=True)
        if max(offset + length for offset, length in pieces) > page.parent.filehandle.size:
            raise InputError(f"{path}: truncated: the pixel data runs past the end of the file")
    piece_bytes = math.prod(keyframe.chunks) * series.dtype.itemsize
    largest_stored = max(max(page.databytecounts) for page in pages)
    check_claim(path, piece_bytes, stored=largest_stored, ratio=ANY_CODEC_RATIO)
    if len(keyframe.dataoffsets) < math.prod(keyframe.chunked):
        raise InputError(f"{path}: damaged: the header claims a size of {keyframe.shape}, but the data is not there")


def _page_by_page(path: Path, series: Any, pages: list[Any]) -> PlaneArray:
    # A page holds the last axes of the series: as many as it takes to reach its number of values.
    page_ndim = next(
        ndim for ndim in range(1, series.ndim + 1) if math.prod(series.shape[-ndim:]) == series.keyframe.size
    )
    outer_shape = series.shape[:-page_ndim]

    def read_page(index: PlaneIndex) -> np.ndarray:
        page = pages[plane_number(index, outer_shape)]
        handle = page.parent.filehandle
        with refusing_damage(path), ExitStack() as closing:
            if handle.closed:  # as the other files of a set are
                handle.open()
                closing.callback(handle.close)
            plane = page.asarray()
        return series.transform(plane) if series.transform else plane

    return PlaneArray(series.shape, series.dtype, page_ndim, read_page)
