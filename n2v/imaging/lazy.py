"""Arrays whose pixels stay in their file until they are indexed."""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

from n2v.errors import InputError
from n2v.imaging.axes import axis_order

Key = Any  # whatever may stand between an array's square brackets


class PixelArray(Protocol):
    """What n2v needs of an array. NumPy, Zarr, Dask and HDF5 arrays all have it."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""

    @property
    def dtype(self) -> np.dtype:
        """The type of the pixels."""

    def __getitem__(self, key: Key, /) -> npt.ArrayLike: ...


def indexed_shape(shape: tuple[int, ...], key: Key) -> tuple[int, ...]:
    """The shape of ``array[key]``, found without an array. A key that does not fit raises NumPy's IndexError."""
    return np.broadcast_to(0, shape)[key].shape


def piece_shape(data: object) -> tuple[int, ...] | None:
    """The size of the pieces that an array decodes whole, or None if any part of it can be read by itself."""
    if hasattr(data, "piece_shape"):
        return data.piece_shape()
    chunks = getattr(data, "chunksize", None) or getattr(data, "chunks", None)  # Dask's name; Zarr's and HDF5's
    if isinstance(chunks, tuple) and len(chunks) == len(getattr(data, "shape", ())):
        return tuple(int(np.max(lengths)) for lengths in chunks)  # xarray lists each chunk's length
    return None


def per_axis(key: Key, ndim: int) -> tuple[Key, ...]:
    """``key`` with one entry for each axis, and so without an ellipsis."""
    entries = key if isinstance(key, tuple) else (key,)
    gap = next((place for place, entry in enumerate(entries) if entry is Ellipsis), len(entries))
    before = entries[:gap]
    after = entries[gap + 1 :]
    whole_axes = (slice(None),) * (ndim - len(before) - len(after))
    return before + whole_axes + after


@dataclass(frozen=True, eq=False)
class LazyArray:
    """An array whose parts a function reads. It lives only as long as its file is open, and is never pickled."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Key], npt.ArrayLike]
    chunks: tuple[int, ...] | None = None
    """The size of the pieces that it decodes whole, if there are any."""

    def __getitem__(self, key: Key) -> np.ndarray:
        return np.asarray(self.read(key), self.dtype)


class MappedArray:
    """Uncompressed pixels in a file. The mapping lasts for one read, so its pages do not pile up in memory."""

    def __init__(self, path: Path, offset: int, shape: tuple[int, ...], stored_dtype: np.dtype) -> None:
        end = offset + math.prod(shape) * stored_dtype.itemsize
        if end > path.stat().st_size:
            raise InputError(f"{path}: truncated or damaged: the file is too small for an image of size {shape}")
        self.shape = shape
        self.dtype = stored_dtype.newbyteorder("=")
        self._path = path
        self._offset = offset
        self._stored_dtype = stored_dtype

    def __getitem__(self, key: Key) -> np.ndarray:
        with self._path.open("rb", buffering=0) as file:  # np.memmap takes three times as long for a small part
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.array(np.ndarray(self.shape, self._stored_dtype, mapping, self._offset)[key], self.dtype)


def section(whole: PixelArray, axis: int, index: int) -> LazyArray:
    """The part of an array at one index along one axis."""

    def without_axis(sizes: tuple[int, ...]) -> tuple[int, ...]:
        return (*sizes[:axis], *sizes[axis + 1 :])

    def read(key: Key) -> npt.ArrayLike:
        entries = per_axis(key, len(whole.shape) - 1)
        return whole[(*entries[:axis], index, *entries[axis:])]

    piece = piece_shape(whole)
    return LazyArray(without_axis(whole.shape), whole.dtype, read, piece and without_axis(piece))


class ArrangedArray:
    """An array with the axes ``old``, seen with the axes ``new``. An axis that only one of them has is of length 1."""

    def __init__(self, source: PixelArray, old: str, new: str, *, turn_over: bool = False) -> None:
        sizes = dict(zip(old, source.shape, strict=True))
        self.shape = tuple(sizes.get(axis, 1) for axis in new)
        self.dtype = source.dtype
        self.ndim = len(new)
        self._source = source
        self._old = old
        self._new = new
        self._turn_over = turn_over  # whether the rows are reversed

    def __getitem__(self, key: Key) -> np.ndarray:
        entries = per_axis(key, self.ndim)
        if not all(isinstance(entry, slice | int | np.integer) for entry in entries):
            return self[...][key]  # lists, masks and new axes: NumPy knows their rules
        runs = {axis: self._run(axis, entry) for axis, entry in zip(self._new, entries, strict=True)}
        if all(runs.values()):
            block = np.asarray(self._source[tuple(_rising(runs.get(axis, range(1))) for axis in self._old)])
            block = block.transpose(axis_order(self._old, self._new)).reshape([len(run) for run in runs.values()])
        else:
            block = np.empty([len(run) for run in runs.values()], self.dtype)
        block = np.flip(block, tuple(place for place, run in enumerate(runs.values()) if run.step < 0))
        return block[tuple(slice(None) if isinstance(entry, slice) else 0 for entry in entries)]

    def _run(self, axis: str, entry: slice | int) -> range:
        """The source's indices that an entry of a key asks for."""
        indices = range(self.shape[self._new.index(axis)])
        if self._turn_over and axis == "Y":
            indices = indices[::-1]
        return indices[entry] if isinstance(entry, slice) else range(indices[entry], indices[entry] + 1)

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def piece_shape(self) -> tuple[int, ...] | None:
        """What ``lazy.piece_shape`` asks."""
        piece = piece_shape(self._source)
        return piece and tuple(piece[self._old.index(axis)] if axis in self._old else 1 for axis in self._new)


def _rising(run: range) -> slice:
    """The same indices in rising order, since Zarr and HDF5 cannot step backwards."""
    first, last = sorted((run[0], run[-1]))
    return slice(first, last + 1, abs(run.step))
