"""What a format's reader returns, and the lazy arrays that readers share."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from n2v.errors import InputError

MAX_DECODED = 2**31  # bytes in one piece that can only be decoded whole: a PNG, a strip, a chunk
CACHE = 32 * 2**20

MICROMETRES = {
    "m": 1e6, "meter": 1e6, "cm": 1e4, "centimeter": 1e4, "mm": 1e3, "millimeter": 1e3, "inch": 25400.0,
    "um": 1.0, "µm": 1.0, "μm": 1.0, "\\u00b5m": 1.0, "micron": 1.0, "microns": 1.0, "micrometer": 1.0,
    "nm": 1e-3, "nanometer": 1e-3, "å": 1e-4, "\\u00c5": 1e-4, "angstrom": 1e-4, "pm": 1e-6, "picometer": 1e-6,
}  # fmt: skip
SECONDS = {
    "s": 1.0, "sec": 1.0, "second": 1.0, "seconds": 1.0, "ms": 1e-3, "msec": 1e-3, "millisecond": 1e-3,
    "µs": 1e-6, "us": 1e-6, "microsecond": 1e-6, "ns": 1e-9, "nanosecond": 1e-9, "min": 60.0, "minute": 60.0,
    "h": 3600.0, "hr": 3600.0, "hour": 3600.0, "d": 86400.0, "day": 86400.0,
}  # fmt: skip


def convert_step(axis: str, step: Any, unit: Any) -> float | None:
    """A step in micrometres (seconds for T), or None if it or its unit is unknown."""
    factor = (SECONDS if axis == "T" else MICROMETRES).get(str(unit).strip().lower())
    return None if factor is None or step is None else abs(float(step)) * factor


@dataclass
class Series:
    """One image of a file. In ``axes``, ``?`` is an axis of unknown meaning and ``R`` one of stage positions."""

    data: Any
    axes: str
    name: str = ""
    scale: dict[str, Any] = field(default_factory=dict)
    channel_names: tuple[str, ...] = ()
    alpha: bool = False
    metadata: dict[str, Any] = field(default_factory=dict)


def check_claim(path: Path, claimed: int, *, stored: int | None = None, ratio: int = 1) -> None:
    """Refuse a piece that is too large to decode, or that the bytes in the file cannot account for."""
    if claimed > MAX_DECODED:
        raise InputError(
            f"{path}: the header claims {claimed / 1e9:,.1f} GB in one piece, above the limit of "
            f"{MAX_DECODED / 1e9:.1f} GB. If that is true, save the image as tiled TIFF or OME-Zarr"
        )
    if stored is not None and claimed > max(stored * ratio, CACHE):
        raise InputError(f"{path}: damaged: the header claims {claimed:,} bytes of pixels, but {stored:,} are stored")


def expand(key: Any, ndim: int) -> tuple[Any, ...]:
    """One entry per axis."""
    key = key if isinstance(key, tuple) else (key,)
    at = next((i for i, k in enumerate(key) if k is Ellipsis), None)
    before, after = (key, ()) if at is None else (key[:at], key[at + 1 :])
    return (*before, *[slice(None)] * (ndim - len(before) - len(after)), *after)


class Mapped:
    """Uncompressed pixels in a file. The mapping lasts for one read, so its pages do not pile up in memory."""

    def __init__(self, path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        if offset + math.prod(shape) * dtype.itemsize > path.stat().st_size:
            raise InputError(f"{path}: truncated or damaged: the file is too small for an image of size {shape}")
        self.path, self.offset, self.shape, self.stored = path, offset, shape, dtype
        self.dtype = dtype.newbyteorder("=")

    def __getitem__(self, key: Any) -> np.ndarray:
        return np.array(np.memmap(self.path, self.stored, "r", self.offset, self.shape)[key], self.dtype)


class Planes:
    """An array whose last ``plane_ndim`` axes are read together. ``read`` gets the index of the other axes."""

    def __init__(
        self, shape: tuple[int, ...], dtype: Any, plane_ndim: int, read: Callable[[tuple[int, ...]], np.ndarray]
    ) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(dtype).newbyteorder("=")
        self.outer, self.read = len(shape) - plane_ndim, read
        self.cache: OrderedDict[tuple[int, ...], np.ndarray] = OrderedDict()

    def _plane(self, index: tuple[int, ...]) -> np.ndarray:
        if index not in self.cache:
            self.cache[index] = plane = np.asarray(self.read(index)).reshape(self.shape[self.outer :])
            while len(self.cache) > max(1, CACHE // plane.nbytes):
                self.cache.popitem(last=False)
        return self.cache[index]

    def __getitem__(self, key: Any) -> np.ndarray:
        key = expand(key, len(self.shape))
        picks = [np.arange(n)[k] for n, k in zip(self.shape[: self.outer], key, strict=False)]
        inner = key[self.outer :]
        part = np.broadcast_to(0, self.shape[self.outer :])[inner].shape
        out = np.empty((*(p.size for p in picks), *part), self.dtype)
        for at in np.ndindex(out.shape[: self.outer]):
            out[at] = self._plane(tuple(int(p.flat[i]) for p, i in zip(picks, at, strict=True)))[inner]
        return out.reshape((*(p.size for p in picks if p.ndim), *part))


class Position:
    """One index along one axis of a lazy array."""

    def __init__(self, data: Any, axis: int, index: int) -> None:
        self.data, self.axis, self.index, self.dtype = data, axis, index, data.dtype
        self.shape = (*data.shape[:axis], *data.shape[axis + 1 :])

    def __getitem__(self, key: Any) -> np.ndarray:
        key = expand(key, len(self.shape))
        return np.asarray(self.data[(*key[: self.axis], self.index, *key[self.axis :])])
