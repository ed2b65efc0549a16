"""Opening a file of any supported format as lazy images."""

from __future__ import annotations

import atexit
import importlib
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from n2v.errors import FileError, InputError, MissingFileError, N2VError
from n2v.files import PathLike, is_zarr
from n2v.images.axes import check_axes, fill_unknown
from n2v.images.image import Image, relabel
from n2v.images.lazy import Position, Series

_READERS = {
    **dict.fromkeys((".tif", ".tiff", ".btf", ".tf8", ".tf2", ".lsm", ".stk"), ("tiff", "open_tiff")),
    ".png": ("picture", "open_png"),
    **dict.fromkeys((".jpg", ".jpeg"), ("picture", "open_jpeg")),
    ".zarr": ("ome_zarr", "open_zarr"),
    ".czi": ("vendor", "open_czi"),
    ".nd2": ("vendor", "open_nd2"),
    ".lif": ("vendor", "open_lif"),
    **dict.fromkeys((".mrc", ".mrcs", ".map", ".rec", ".st"), ("vendor", "open_mrc")),
}
SUFFIXES = tuple(_READERS)

# Only the files used last stay open, so a folder may hold any number. The libraries are not thread-safe.
_open: OrderedDict[Path, tuple[tuple[int, ...], list[Series], ExitStack]] = OrderedDict()
_lock = threading.RLock()
_MAX_OPEN = 2


@atexit.register
def close_files() -> None:
    with _lock:
        while _open:
            _open.popitem()[1][2].close()


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    """Libraries meet damaged files with every kind of exception; users get one kind."""
    try:
        yield
    except N2VError:
        raise
    except FileNotFoundError as error:
        raise MissingFileError(f"{path}: no such file or folder") from error
    except PermissionError as error:
        raise FileError(f"{path}: cannot be read (permission denied)") from error
    except Exception as error:
        reason = f"{type(error).__name__}: {str(error).strip()[:200]}"
        raise InputError(f"{path}: truncated, damaged or not an image of this format ({reason})") from error


def _split_positions(series: Series) -> list[Series]:
    if "R" not in series.axes:
        return [series]
    axis, axes = series.axes.index("R"), series.axes.replace("R", "", 1)
    parts = (
        replace(series, data=Position(series.data, axis, i), axes=axes, name=f"{series.name} position {i}".strip())
        for i in range(series.data.shape[axis])
    )
    return [single for part in parts for single in _split_positions(part)]


def _contents(path: Path) -> list[Series]:
    status = path.stat()
    stamp, key = (status.st_mtime_ns, status.st_size, status.st_ino), path.absolute()
    if key in _open and _open[key][0] != stamp:
        _open.pop(key)[2].close()
    if key not in _open:
        suffix = ".zarr" if is_zarr(path) else path.suffix.lower()
        if path.is_dir() and suffix != ".zarr":
            raise InputError(f"{path}: this is a folder; give one image file")
        if suffix not in _READERS:
            raise InputError(f"{path}: not an image format that n2v reads ({', '.join(SUFFIXES)})")
        if path.is_file() and status.st_size == 0:
            raise InputError(f"{path}: the file is empty")
        module, function = _READERS[suffix]
        with ExitStack() as closing:
            found = getattr(importlib.import_module(f"n2v.images.{module}"), function)(key, closing)
            if not found:
                raise InputError(f"{path}: the file holds no image")
            _open[key] = stamp, [part for series in found for part in _split_positions(series)], closing.pop_all()
        while len(_open) > _MAX_OPEN:
            _open.popitem(last=False)[1][2].close()
    _open.move_to_end(key)
    return _open[key][1]


class FileArray:
    """One image of a file, read on demand. It holds no open file, so it can be sent to another process."""

    def __init__(self, path: Path, index: int, shape: tuple[int, ...], dtype: Any) -> None:
        self.path, self.index, self.shape, self.dtype = path.absolute(), index, tuple(shape), np.dtype(dtype)
        self.ndim = len(shape)

    def __getitem__(self, key: Any) -> np.ndarray:
        np.broadcast_to(0, self.shape)[key]  # a wrong index is the caller's error, not the file's
        with _lock, _decoding(self.path):
            data = _contents(self.path)[self.index].data
            if tuple(data.shape) != self.shape:
                raise InputError(f"{self.path}: the file changed while it was in use")
            return np.asarray(data[key])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)


def list_series(path: PathLike) -> list[dict[str, Any]]:
    """Index, name, axes, shape and type of each image in a file."""
    with _lock, _decoding(Path(path)):
        return [
            {
                "index": index,
                "name": series.name,
                "axes": series.axes.replace("?", "S"),
                "shape": [int(n) for n in series.data.shape],
                "dtype": np.dtype(series.data.dtype).name,
            }
            for index, series in enumerate(_contents(Path(path)))
        ]


def read(path: PathLike, *, axes: str | None = None, series: int | None = None) -> Image:
    """Open an image without loading its pixels.

    ``axes`` overrides what the file says. A file of several images needs ``series``, counted from 0.
    """
    path = Path(path)
    with _lock, _decoding(path):
        found = _contents(path)
        if series is None and len(found) > 1:
            listing = "; ".join(f"{i}: {s.name} {tuple(s.data.shape)}" for i, s in enumerate(found[:8]))
            raise InputError(f"{path}: holds {len(found)} images ({listing}). Choose with --series N or --series all")
        index = 0 if series is None else series
        if not isinstance(index, Integral) or not 0 <= index < len(found):
            raise InputError(f"{path}: there is no series {series!r}; choose from 0 to {len(found) - 1}")
        source = found[index]
        name = str(path) if len(found) == 1 else f"{path} (series {index})"
        shape, letters = source.data.shape, source.axes
        if source.metadata.get("samples_axis") in tuple(letters):  # written by n2v, in a format with no S
            letters = letters.replace(source.metadata["samples_axis"], "S")
        guessed = any(a == "?" and n > 1 for a, n in zip(letters, shape, strict=True))
        if axes is not None and letters.count("?") > 1:
            letters = check_axes(axes, shape, name)
        image = Image(
            FileArray(path, index, shape, source.data.dtype),
            fill_unknown(letters, shape, name),
            scale=source.scale,
            channel_names=source.channel_names,
            name=name,
            alpha=source.alpha,
            metadata={**source.metadata, "axes_guessed": guessed, "series": index if len(found) > 1 else None},
        )
    return image if axes is None else relabel(image, axes)
