"""Lazy access to the pixels of a TIFF, however they are stored, and noticing the damage that tifffile only logs."""

from __future__ import annotations

import logging
import math
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from n2v.errors import InputError
from n2v.imaging.lazy import LazyArray, MappedArray, PixelArray
from n2v.imaging.pieces import PlaneArray, PlaneIndex, plane_number
from n2v.io.formats.base import ANY_CODEC_RATIO, check_claim, check_decodable
from n2v.io.formats.tiff.pages import PageSet, open_handle

HUGE_PAGE_BYTES = 64 * 2**20  # a larger page is decoded in parts where possible. A choice: 4096 x 4096 in float32

# Every message that is not listed here counts as damage, so a new one can never let wrong pixels pass.
_HARMLESS = (
    # Metadata that could not be parsed, and that does not say where the pixels are.
    r"coercing invalid ASCII",
    r"read_(uic|lsm|tvips|json|utf8|colormap|micromanager|bytes|tags)",
    r"(imagej|olympus_ini|fluoview|scanimage_artist|eer_xml)_metadata",
    r"(andor|epics|nuvu|ndpi)_tags|get_resolution|STK Datetime",
    r"GDAL_NODATA|GeoKeyDirectoryTag|invalid self\.subfiletype",
    # Slips of the writing program, which tifffile corrects.
    r"correcting LSM bitspersample|ignoring predictor|missing (data )?ByteCounts tag|incorrect Strip\w+ count",
    r"OME series expected \d+ frames, got|OME series level \d+ is empty",
    # The axes stay unnamed, which has a notice of its own.
    r"OME series raised ParseError|shaped series axes do not match|NDTiff\.index not found",
    # Planes that were never written. They are absent from the list of pages, which is checked later.
    r"(OME series|ImageJ series|MMStack) is missing \d+ (frames|pages)",
    r"OME series contains (index out of range|invalid TiffData index)",
    r"MMStack series is missing files|MMStack file name is invalid",
)
_HARMLESS_MESSAGE = re.compile("|".join(_HARMLESS))

# The tags that say how large a page is, where it lies and how it is coded, and the description, which has the axes.
_VITAL_TAGS = {256, 257, 258, 259, 266, 270, 273, 277, 278, 279, 284, 317, 322, 323, 324, 325, 339, 347, 32997, 33629}
_TAG_CODE = re.compile(r"tifffile\.TiffTag (\d+)")

_OBJECT_NAME = re.compile(r"<[^>]*> ?")  # such as <tifffile.TiffPages @8>, which tells a user nothing

_listening = threading.RLock()


def lazy_pixels(path: Path, found: PageSet) -> PixelArray:
    """The pixels of an image of which no page is absent."""
    keyframe = found.keyframe
    if found.offset is not None:
        file = keyframe.parent  # in a set, not always the one that was opened
        stored_dtype = found.dtype.newbyteorder(file.byteorder)
        return MappedArray(Path(file.filehandle.path), found.offset, found.shape, stored_dtype)
    _check_pieces(path, found)
    if found.whole is not None and keyframe.nbytes > HUGE_PAGE_BYTES and len(keyframe.dataoffsets) > 1:
        with suppress(ImportError, ValueError):  # without a zarr that fits tifffile, whole pages must do
            return _part_by_part(path, found)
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


def _part_by_part(path: Path, found: PageSet) -> LazyArray:
    """Huge pages, of which zarr decodes only the strips or tiles that are asked for."""
    import zarr

    store = found.whole.aszarr() if found.whole is found.keyframe else found.whole.aszarr(level=0)
    array = zarr.open_array(store, mode="r")
    if array.shape != found.shape:
        raise ValueError("the page has other axes than the image")
    return LazyArray(found.shape, found.dtype, refusing_damage(path)(array.__getitem__), array.chunks)


def _page_by_page(path: Path, found: PageSet) -> PlaneArray:
    outer_shape = found.outer_shape

    def read_page(index: PlaneIndex) -> np.ndarray:
        page = found.pages[plane_number(index, outer_shape)]
        with refusing_damage(path), open_handle(page):
            plane = page.asarray()
        return found.transform(plane) if found.transform else plane

    return PlaneArray(found.shape, found.dtype, len(found.shape) - len(outer_shape), read_page)


def _is_harmless(message: str) -> bool:
    if _HARMLESS_MESSAGE.search(message):
        return True
    tag = _TAG_CODE.search(message)
    return tag is not None and int(tag[1]) not in _VITAL_TAGS


@contextmanager
def _overheard() -> Iterator[list[logging.LogRecord]]:
    """Collect tifffile's warnings and errors, from all its threads, in place of logging them.

    A filter or a handler hears nothing once the user has raised a level or disabled logging, so the two methods
    that decide are overridden on the logger itself.
    """
    records: list[logging.LogRecord] = []
    attributes = vars(logging.getLogger("tifffile"))
    overrides = {"isEnabledFor": lambda level: level >= logging.WARNING, "handle": records.append}
    with _listening:
        earlier = {name: attributes[name] for name in overrides if name in attributes}
        attributes.update(overrides)
        try:
            yield records
        finally:
            for name in overrides:
                del attributes[name]
            attributes.update(earlier)


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """Make it an error when tifffile logs damage and goes on with fewer planes, or with zeros."""
    with _overheard() as records:
        yield
    for record in records:
        message = record.getMessage()
        if not _is_harmless(message):
            raise InputError(f"{path}: truncated, damaged or incomplete TIFF ({_OBJECT_NAME.sub('', message)})")
