"""PNG, read at its stored values and written with 8 or 16 bits."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from n2v.errors import InputError
from n2v.images.axes import MAX_COLOURS, axis_order
from n2v.images.block_writer import Writer
from n2v.images.formats.base import Format, Output, Saver, Series
from n2v.images.formats.limits import DEFLATE_RATIO, check_claim, check_decodable
from n2v.images.lazy import PlaneArray

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_SIZE_FIELDS = slice(16, 26)  # width, height, bit depth and colour type, at the start of the first chunk
_HEAD_BYTES = 4096  # how far to look for the chunk that announces an animation


class _ColourType(IntEnum):
    """The codes of the PNG specification."""

    GREY = 0
    RGB = 2
    PALETTE = 3
    GREY_ALPHA = 4
    RGB_ALPHA = 6


_CHANNELS: dict[int, int] = {
    _ColourType.GREY: 1,
    _ColourType.RGB: 3,
    _ColourType.PALETTE: 1,
    _ColourType.GREY_ALPHA: 2,
    _ColourType.RGB_ALPHA: 4,
}


class _Header(NamedTuple):
    width: int
    height: int
    bits: int
    colour_type: int

    @property
    def channels(self) -> int:
        return _CHANNELS[self.colour_type]


def _open(path: Path, closing: ExitStack) -> list[Series]:
    header = _read_header(path)
    dtype = np.dtype(np.uint16 if header.bits == 16 else np.uint8)
    values = header.width * header.height * header.channels
    check_claim(path, values * header.bits // 8, stored=path.stat().st_size, ratio=DEFLATE_RATIO)
    check_decodable(path, values * dtype.itemsize)  # larger, where a value has fewer than 8 bits
    sizes = {"Y": header.height, "X": header.width}
    if header.channels > 1:
        sizes["C"] = header.channels
    series = Series(
        PlaneArray(tuple(sizes.values()), dtype, len(sizes), lambda _: _decode(path, header)),
        "".join(sizes),
        alpha=header.colour_type in (_ColourType.GREY_ALPHA, _ColourType.RGB_ALPHA),
        metadata={"palette": header.colour_type == _ColourType.PALETTE},
    )
    return [series]


def _read_header(path: Path) -> _Header:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if not head.startswith(_SIGNATURE):
        raise InputError(f"{path}: not a PNG file")
    before_pixels = head.partition(b"IDAT")[0]
    if b"acTL" in before_pixels:
        raise InputError(f"{path}: an animated PNG holds several images. Save them as a TIFF stack")
    return _Header(*struct.unpack(">IIBB", head[_SIZE_FIELDS]))


def _decode(path: Path, header: _Header) -> np.ndarray:
    """Pillow keeps a palette's indices, and imagecodecs keeps 16-bit colour, so each is used for that."""
    import imagecodecs
    from PIL.PngImagePlugin import PngImageFile

    with PngImageFile(path) as picture:
        picture.verify()
    if header.colour_type == _ColourType.PALETTE:
        with PngImageFile(path) as picture:
            return np.asarray(picture)
    decoded = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
    pixels = decoded[..., : header.channels]  # without the alpha that libpng makes of a transparent colour
    if header.bits < 8:  # libpng stretches such values to fill a byte
        stretch = 255 // (2**header.bits - 1)
        return pixels // stretch
    return pixels


def _check(output: Output) -> None:
    image = output.image
    one_plane = all(length == 1 for axis, length in image.sizes.items() if axis not in "YXC")
    few_channels = image.sizes.get("C", 1) <= MAX_COLOURS
    if not (one_plane and few_channels and output.dtype.name in ("uint8", "uint16")):
        raise InputError(
            f"{output.path}: PNG cannot hold {output.dtype} pixels with axes {image.axes} {image.shape}. Use .tif"
        )


@contextmanager
def _create(path: Path, output: Output) -> Iterator[Writer]:
    """A PNG is encoded at once, so the blocks are gathered in memory."""
    import imagecodecs

    image = output.image
    order = axis_order(image.axes, "STZYXC")
    pixels = np.empty([image.shape[axis] for axis in order], output.dtype)
    yield Writer(pixels.__setitem__, output.dtype, order)
    plane = pixels.reshape(image.sizes["Y"], image.sizes["X"], -1)
    if plane.shape[-1] == 1:
        plane = plane[..., 0]
    path.write_bytes(imagecodecs.png_encode(plane))


FORMAT = Format(
    suffixes=(".png",),
    open=_open,
    savers=(Saver(endings=(".png",), create=_create, check=_check, holds_floats=False, compresses=True),),
)
