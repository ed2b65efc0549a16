"""Lazy access to the pixels of a TIFF, however they are stored."""

from __future__ import annotations

import math
from contextlib import suppress
from pathlib import Path

import numpy as np

from n2v.errors import InputError
from n2v.imaging.lazy import CACHE_BYTES, Key, MappedArray, PixelArray, PlaneArray, PlaneIndex, plane_number
from n2v.io.formats.limits import ANY_CODEC_RATIO, check_claim, check_decodable
from n2v.io.formats.tiff.damage import refusing_damage
from n2v.io.formats.tiff.pages import PageSet, open_handle

_HUGE_PAGE_BYTES = 2 * CACHE_BYTES  # a larger page is decoded in parts where possible; the factor is a choice


class _PartsArray:
    """Huge pages, of which zarr decodes only the strips or tiles that are asked for."""

    def __init__(self, path: Path, found: PageSet) -> None:
        import zarr

        store = found.whole.aszarr() if found.whole is found.keyframe else found.whole.aszarr(level=0)
        self._array = zarr.open_array(store, mode="r")
        if self._array.shape != found.shape:
            raise ValueError("the page has other axes than the image")
        self.shape = found.shape
        self.dtype = found.dtype
        self.chunks = self._array.chunks
        self._path = path

    def __getitem__(self, key: Key) -> np.ndarray:
        with refusing_damage(self._path):
            return np.asarray(self._array[key])


def lazy_pixels(path: Path, found: PageSet) -> PixelArray:
    """The pixels of an image of which no page is absent."""
    keyframe = found.keyframe
    if found.offset is not None:
        file = keyframe.parent  # in a set, not always the one that was opened
        stored_dtype = found.dtype.newbyteorder(file.byteorder)
        return MappedArray(Path(file.filehandle.path), found.offset, found.shape, stored_dtype)
    _check_pieces(path, found)
    if found.whole is not None and keyframe.nbytes > _HUGE_PAGE_BYTES and len(keyframe.dataoffsets) > 1:
        with suppress(ImportError, ValueError):  # without a zarr that fits tifffile, whole pages must do
            return _PartsArray(path, found)
    check_decodable(path, keyframe.nbytes)
    return _page_by_page(path, found)


def _check_pieces(path: Path, found: PageSet) -> None:
    """Refuse an image whose strips or tiles are not all there."""
    keyframe = found.keyframe
    piece_count = math.prod(keyframe.chunked)
    for page in found.pages:
        if len(page.dataoffsets) < piece_count:
            raise InputError(
                f"{path}: damaged: the header claims a size of {keyframe.shape}, but the data is not there"
            )
        file_size = page.parent.filehandle.size
        for offset, length in zip(page.dataoffsets, page.databytecounts, strict=True):
            if offset + length > file_size:
                raise InputError(f"{path}: truncated: the pixel data runs past the end of the file")
            blank_tile = keyframe.is_tiled and offset == length == 0  # as slide scanners store the background
            if 0 in (offset, length) and not blank_tile:
                raise InputError(f"{path}: truncated or damaged: a part of the pixel data was never written")
    piece_bytes = math.prod(keyframe.chunks) * found.dtype.itemsize
    largest_stored = max(max(page.databytecounts) for page in found.pages)
    check_claim(path, piece_bytes, stored=largest_stored, ratio=ANY_CODEC_RATIO)


def _page_by_page(path: Path, found: PageSet) -> PlaneArray:
    outer_shape = found.outer_shape

    def read_page(index: PlaneIndex) -> np.ndarray:
        page = found.pages[plane_number(index, outer_shape)]
        with refusing_damage(path), open_handle(page):
            plane = page.asarray()
        return found.transform(plane) if found.transform else plane

    return PlaneArray(found.shape, found.dtype, len(found.shape) - len(outer_shape), read_page)
