"""Arrays whose pixels stay in their file until they are indexed."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt

from n2v.errors import InputError
from n2v.imaging.axes import axis_order

# Decoded planes that each image keeps. Chosen, not tuned: it holds four 16-bit planes of 2048 x 2048.
CACHE_BYTES = 32 * 2**20

Key = Any  # whatever may stand between an array's square brackets
PlaneIndex = tuple[int, ...]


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
        mapping = np.memmap(self._path, self._stored_dtype, mode="r", offset=self._offset, shape=self.shape)
        return np.array(mapping[key], self.dtype)


class PlaneArray:
    """An array whose last ``plane_ndim`` axes are decoded together. ``read_plane`` gets the index of the others."""

    def __init__(
        self,
        shape: tuple[int, ...],
        dtype: npt.DTypeLike,
        plane_ndim: int,
        read_plane: Callable[[PlaneIndex], np.ndarray],
    ) -> None:
        self.shape = tuple(shape)
        self.dtype = np.dtype(dtype).newbyteorder("=")
        self._outer_ndim = len(shape) - plane_ndim
        self._plane_shape = self.shape[self._outer_ndim :]
        self._read_plane = read_plane
        self._cache: OrderedDict[PlaneIndex, np.ndarray] = OrderedDict()

    def __getitem__(self, key: Key) -> np.ndarray:
        key = per_axis(key, len(self.shape))
        plane_key = key[self._outer_ndim :]
        part_shape = indexed_shape(self._plane_shape, plane_key)
        # For each outer axis, the indices that are asked for: an array, or one number if the key has one.
        chosen = [np.arange(self.shape[axis])[key[axis]] for axis in range(self._outer_ndim)]
        counts = [indices.size for indices in chosen]
        result = np.empty((*counts, *part_shape), self.dtype)
        for place in np.ndindex(*counts):
            index = tuple(int(indices.flat[i]) for indices, i in zip(chosen, place, strict=True))
            result[place] = self._plane(index)[plane_key]
        kept_counts = [indices.size for indices in chosen if indices.ndim > 0]
        return result.reshape((*kept_counts, *part_shape))

    def piece_shape(self) -> tuple[int, ...]:
        """One plane."""
        return (1,) * self._outer_ndim + self._plane_shape

    def _plane(self, index: PlaneIndex) -> np.ndarray:
        if index not in self._cache:
            plane = np.asarray(self._read_plane(index)).reshape(self._plane_shape)
            self._cache[index] = plane
            capacity = max(1, CACHE_BYTES // plane.nbytes)
            while len(self._cache) > capacity:
                self._cache.popitem(last=False)
        return self._cache[index]


def plane_number(index: PlaneIndex, outer_shape: tuple[int, ...]) -> int:
    """Where a plane comes in a file that stores its planes one after another."""
    return int(np.ravel_multi_index(index, outer_shape)) if outer_shape else 0


class SectionArray:
    """The part of an array at one index along one axis."""

    def __init__(self, whole: PixelArray, axis: int, index: int) -> None:
        self.shape = (*whole.shape[:axis], *whole.shape[axis + 1 :])
        self.dtype = whole.dtype
        self._whole = whole
        self._axis = axis
        self._index = index

    def __getitem__(self, key: Key) -> np.ndarray:
        entries = list(per_axis(key, len(self.shape)))
        entries.insert(self._axis, self._index)
        return np.asarray(self._whole[tuple(entries)])

    def piece_shape(self) -> tuple[int, ...] | None:
        """That of the whole array, without the axis."""
        whole = piece_shape(self._whole)
        return whole and (*whole[: self._axis], *whole[self._axis + 1 :])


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
