"""Reading PNG and JPEG at their stored values."""

from __future__ import annotations

import struct
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from n2v.errors import InputError
from n2v.images.lazy import Planes, Series, check_claim

_PALETTE = 3
_SAMPLES = {0: 1, 2: 3, _PALETTE: 1, 4: 2, 6: 4}


def open_png(path: Path, closing: ExitStack) -> list[Series]:
    with path.open("rb") as file:
        header = file.read(4096)
    if not header.startswith(b"\x89PNG\r\n\x1a\n"):
        raise InputError(f"{path}: not a PNG file")
    if b"acTL" in header.partition(b"IDAT")[0]:
        raise InputError(f"{path}: an animated PNG holds several images. Save them as a TIFF stack")
    width, height, depth, kind = struct.unpack(">IIBB", header[16:26])
    samples = _SAMPLES[kind]
    check_claim(path, width * height * samples * depth // 8, stored=path.stat().st_size, ratio=1100)
    check_claim(path, width * height * samples * max(1, depth // 8))

    def decode(_: tuple[int, ...]) -> np.ndarray:
        import imagecodecs
        from PIL import PngImagePlugin

        with PngImagePlugin.PngImageFile(path) as picture:
            picture.verify()
        if kind == _PALETTE:
            with PngImagePlugin.PngImageFile(path) as picture:
                return np.asarray(picture)
        pixels = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))[..., :samples]
        return pixels // (255 // (2**depth - 1)) if depth < 8 else pixels  # libpng stretches few bits to 8

    shape = (height, width, samples)[: 2 + (samples > 1)]
    data = Planes(shape, np.uint16 if depth == 16 else np.uint8, len(shape), decode)
    return [Series(data, "YXC"[: len(shape)], alpha=samples in (2, 4), metadata={"palette": kind == _PALETTE})]


def open_jpeg(path: Path, closing: ExitStack) -> list[Series]:
    from PIL import JpegImagePlugin

    picture = closing.enter_context(JpegImagePlugin.JpegImageFile(path))
    samples = len(picture.getbands())
    check_claim(path, picture.height * picture.width * samples, stored=path.stat().st_size, ratio=1100)
    shape = (picture.height, picture.width, samples)[: 2 + (samples > 1)]
    data = Planes(shape, np.uint8, len(shape), lambda _: np.asarray(picture))
    return [Series(data, "YXC"[: len(shape)], metadata={"jpeg": True})]
