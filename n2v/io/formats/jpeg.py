"""JPEG, read through Pillow. It is never written, since it changes the values."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from n2v.imaging.lazy import PlaneArray
from n2v.io.formats.base import Format, Series
from n2v.io.formats.limits import DEFLATE_RATIO, check_claim

_MAX_RATIO = DEFLATE_RATIO  # not derived for JPEG, but far above what a picture of anything compresses by


def _open(path: Path, closing: ExitStack) -> list[Series]:
    from PIL.JpegImagePlugin import JpegImageFile

    picture = closing.enter_context(JpegImageFile(path))
    channels = len(picture.getbands())
    check_claim(path, picture.height * picture.width * channels, stored=path.stat().st_size, ratio=_MAX_RATIO)
    sizes = {"Y": picture.height, "X": picture.width}
    if channels > 1:
        sizes["C"] = channels
    data = PlaneArray(tuple(sizes.values()), np.uint8, len(sizes), lambda _: np.asarray(picture))
    return [Series(data, "".join(sizes), metadata={"jpeg": True})]


FORMAT = Format(suffixes=(".jpg", ".jpeg"), open=_open)
