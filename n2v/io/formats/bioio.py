"""Any other format, through bioio, if the user has installed it and a plugin for the file's suffix."""

from __future__ import annotations

import math
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from n2v.errors import InputError, require
from n2v.imaging.axes import from_foreign
from n2v.imaging.lazy import LazyArray
from n2v.io.formats.base import Format, Series, Steps, check_decodable

_PLUGINS = {
    "bioio-imageio": (".bmp", ".gif", ".webp", ".avi", ".mp4", ".mov"),
    "bioio-sldy": (".sldy", ".dir"),
    "bioio-bioformats": (".oib", ".oif", ".oir", ".vsi", ".zvi", ".lei", ".ics", ".ids", ".nd", ".svs", ".ndpi"),
}


def has_plugin_for(path: Path) -> bool:
    """Whether bioio is installed, with a plugin that claims this file's suffix."""
    if find_spec("bioio") is None:
        return False
    plugins = require("bioio.plugins", f"{path}: reading this format", "bioio")
    return path.name.lower().endswith(tuple(plugins.get_plugins(use_cache=True)))


def advice(suffix: str) -> str:
    """What to install for a suffix that nothing here reads."""
    for plugin, suffixes in _PLUGINS.items():
        if suffix in suffixes:
            return f"To read {suffix}, run: pip install bioio {plugin}"
    return "Other formats need bioio and one of its plugins; bioio-bioformats reads the most"


def _open(path: Path, closing: ExitStack) -> list[Series]:
    bioio = require("bioio", f"{path}: reading this format")
    errors = require("bioio_base.exceptions", f"{path}: reading this format", "bioio")
    try:
        image = bioio.BioImage(path)
    except errors.UnsupportedFileFormatError as error:
        raise InputError(f"{path}: damaged, or of a kind that the installed bioio plugins cannot read") from error
    return [_series(path, image, scene) for scene in range(len(image.scenes))]


def _series(path: Path, image: Any, scene: int) -> Series:
    image.set_scene(scene)
    stored = image.xarray_dask_data
    # bioio gives every image T, C and Z.
    pixels = stored.squeeze([dim for dim, length in stored.sizes.items() if length == 1 and dim not in "YX"])
    array = pixels.data
    check_decodable(path, math.prod(array.chunksize) * array.dtype.itemsize)
    # Parts are computed at once and in this thread, whichever scheduler the user has set up.
    data = LazyArray(array.shape, array.dtype, lambda key: array[key].compute(scheduler="synchronous"), array.chunksize)
    steps: Steps = dict(image.physical_pixel_sizes._asdict())  # micrometres
    with suppress(AttributeError, NotImplementedError):  # most plugins give none
        steps["T"] = image.time_interval.total_seconds()
    colours = pixels.sizes.get("S", 0)
    return Series(
        data,
        from_foreign("".join(pixels.dims), positions="M"),  # M counts the tiles of a mosaic
        name=image.current_scene,
        scale=steps,
        channel_names=tuple(map(str, image.channel_names)) if "C" in pixels.dims and not colours else (),
        alpha=colours == len("RGBA"),
    )


FORMAT = Format(suffixes=(), open=_open, only_when_named=True)
