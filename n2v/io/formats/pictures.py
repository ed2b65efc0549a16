"""PNG, read at its stored values and written with 8 or 16 bits, and JPEG, which is never written since it is lossy.

PNG's field for a pixel size is not used: most programs put a screen's resolution there, and lay out pages by it.
"""

from __future__ import annotations

import io
import json
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from n2v.errors import InputError
from n2v.imaging.axes import MAX_COLOURS, axis_order
from n2v.imaging.pieces import PlaneArray
from n2v.io.block_writer import Writer
from n2v.io.formats.base import DEFLATE_RATIO, Format, Output, Saver, Series, check_claim, check_decodable
from n2v.io.formats.note import apply_note, make_note

_JPEG_RATIO = DEFLATE_RATIO  # not derived for JPEG, but far above what a picture of anything compresses by

_SIZE_FIELDS = struct.Struct(">16xIIBB")  # width, height, bit depth and colour type, in the first chunk
_FIRST_CHUNK_END = 33
_NOTE_KEYWORD = "n2v"

# PNG's codes for its colour types.
_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGB_ALPHA = 0, 2, 3, 4, 6
_CHANNELS = {_GREY: 1, _RGB: 3, _PALETTE: 1, _GREY_ALPHA: 2, _RGB_ALPHA: 4}


def _open_jpeg(path: Path, closing: ExitStack) -> list[Series]:
    from PIL.JpegImagePlugin import JpegImageFile

    picture = closing.enter_context(JpegImageFile(path))
    channels = len(picture.getbands())
    check_claim(path, picture.height * picture.width * channels, stored=path.stat().st_size, ratio=_JPEG_RATIO)
    sizes = {"Y": picture.height, "X": picture.width}
    if channels > 1:
        sizes["C"] = channels
    data = PlaneArray(tuple(sizes.values()), np.uint8, len(sizes), lambda _: np.asarray(picture))
    return [Series(data, "".join(sizes), metadata={"jpeg": True})]


class _Header(NamedTuple):
    width: int
    height: int
    bits: int
    colour_type: int

    @property
    def channels(self) -> int:
        return _CHANNELS[self.colour_type]


def _open_png(path: Path, closing: ExitStack) -> list[Series]:
    header, note = _read_head(path)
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
        alpha=header.colour_type in (_GREY_ALPHA, _RGB_ALPHA),
        metadata={"palette": header.colour_type == _PALETTE},
    )
    apply_note(series, note)
    return [series]


def _read_head(path: Path) -> tuple[_Header, str | None]:
    """The header, whose bit depth Pillow does not tell, and our note if there is one."""
    from PIL.PngImagePlugin import PngImageFile

    with path.open("rb") as file:
        header = _Header(*_SIZE_FIELDS.unpack(file.read(_SIZE_FIELDS.size)))
    with PngImageFile(path) as picture:
        if picture.is_animated:
            raise InputError(f"{path}: an animated PNG holds several images. Save them as a TIFF stack")
        return header, picture.info.get(_NOTE_KEYWORD)


def _decode(path: Path, header: _Header) -> np.ndarray:
    """Pillow keeps a palette's indices, and imagecodecs keeps 16-bit colour, so each is used for that."""
    import imagecodecs
    from PIL.PngImagePlugin import PngImageFile

    with PngImageFile(path) as picture:
        picture.verify()
    if header.colour_type == _PALETTE:
        with PngImageFile(path) as picture:
            return np.asarray(picture)
    decoded = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
    pixels = decoded[..., : header.channels]  # without the alpha that libpng makes of a transparent colour
    if header.bits < 8:  # libpng stretches such values to fill a byte
        stretch = 255 // (2**header.bits - 1)
        return pixels // stretch
    return pixels


def _check_png(output: Output) -> None:
    image = output.image
    one_plane = all(length == 1 for axis, length in image.sizes.items() if axis not in "YXC")
    few_channels = image.sizes.get("C", 1) <= MAX_COLOURS
    if not (one_plane and few_channels and output.dtype.name in ("uint8", "uint16")):
        raise InputError(
            f"{output.path}: PNG cannot hold {output.dtype} pixels with axes {image.axes} {image.shape}. Use .tif"
        )


@contextmanager
def _create_png(path: Path, output: Output) -> Iterator[Writer]:
    """A PNG is encoded at once, so the blocks are gathered in memory."""
    import imagecodecs

    image = output.image
    order = axis_order(image.axes, "STZYXC")
    pixels = np.empty([image.shape[axis] for axis in order], output.dtype)
    yield Writer(pixels.__setitem__, output.dtype, order)
    plane = pixels.reshape(image.sizes["Y"], image.sizes["X"], -1)
    if plane.shape[-1] == 1:
        plane = plane[..., 0]
    encoded = bytes(imagecodecs.png_encode(plane))
    note = make_note(image)
    text = _text_chunk(json.dumps(note)) if any(note.values()) else b""
    path.write_bytes(encoded[:_FIRST_CHUNK_END] + text + encoded[_FIRST_CHUNK_END:])


def _text_chunk(note: str) -> bytes:
    from PIL.PngImagePlugin import putchunk

    chunk = io.BytesIO()
    putchunk(chunk, b"tEXt", f"{_NOTE_KEYWORD}\0{note}".encode("ascii"))
    return chunk.getvalue()


PNG = Format(
    suffixes=(".png",),
    open=_open_png,
    savers=(Saver(endings=(".png",), create=_create_png, check=_check_png, holds_floats=False, compresses=True),),
)
JPEG = Format(suffixes=(".jpg", ".jpeg"), open=_open_jpeg)
