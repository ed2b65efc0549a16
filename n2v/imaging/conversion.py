"""Changing the type of pixels without wrapping their values, and their arrangement without loading them."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import numpy.typing as npt

from n2v.errors import InputError
from n2v.imaging.axes import axis_order
from n2v.imaging.image import REAL_KINDS, Image
from n2v.imaging.lazy import Key, PixelArray, per_axis, piece_shape
from n2v.imaging.metadata import is_bottom_up, reorder_labels


def resolve_dtype(requested: npt.DTypeLike, source: np.dtype) -> np.dtype:
    """The type to store, given the user's choice. The choice ``"same"`` stands for ``source``."""
    problem = f"dtype must be 'same' or a number type such as float32 or uint16, got {requested!r}"
    same = isinstance(requested, str) and requested == "same"
    try:
        dtype = source if same else np.dtype(requested)
    except (TypeError, ValueError, SyntaxError):  # NumPy parses text with commas as Python
        raise InputError(problem) from None
    if dtype.kind not in REAL_KINDS:
        raise InputError(problem)
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    return dtype.newbyteorder("=")


def convert(block: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, int]:
    """Round and clip to ``dtype``, never wrapping. Also returns how many values were clipped.

    An integer type has no NaN, which becomes 0 and counts as clipped.
    """
    if np.can_cast(block.dtype, dtype):
        return block.astype(dtype, copy=False), 0
    values = block.astype(np.float64) if dtype.kind == "f" else np.rint(block, dtype=np.float64)
    low, high = _value_range(dtype)
    is_clipped = ~((low <= values) & (values <= high))
    if dtype.kind == "f":
        is_clipped &= np.isfinite(values)
    values[is_clipped] = np.clip(np.nan_to_num(values[is_clipped]), low, high)
    return values.astype(dtype), int(np.count_nonzero(is_clipped))


def _value_range(dtype: np.dtype) -> tuple[float, float]:
    """The lowest and the highest float that ``dtype`` can take."""
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    high = float(limits.max)
    if high > limits.max:  # the top of a 64-bit integer rounds upwards as a float
        high = math.nextafter(high, 0)
    return float(limits.min), high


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


def with_axes(image: Image, axes: str) -> Image:
    """The same pixels with their axes in this order. Axes of length 1 may come or go."""
    if axes == image.axes:
        return image
    metadata = image.metadata.copy()
    if "labels" in metadata:
        metadata["labels"] = reorder_labels(metadata["labels"], image.sizes, axes)
    return replace(image, data=ArrangedArray(image.data, image.axes, axes), axes=axes, metadata=metadata)


def with_rows(image: Image, *, bottom_up: bool | None) -> Image:
    """The same picture with its rows in this order. If either order is unknown, the rows stay as they are."""
    if {is_bottom_up(image.metadata), bottom_up} != {True, False}:
        return image
    data = ArrangedArray(image.data, image.axes, image.axes, turn_over=True)
    return replace(image, data=data, metadata={**image.metadata, "bottom_up": bottom_up})
