"""NumPy's .npy. It is only ever mapped, so a pickle in it is never run."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from n2v.errors import InputError
from n2v.imaging.axes import bare_axes
from n2v.imaging.lazy import Key, MappedArray, PixelArray
from n2v.io.formats.base import Format, Series


class _ColumnMajorArray:
    """Like ``MappedArray``, for the order in which NumPy saves a transposed array."""

    def __init__(self, path: Path, shape: tuple[int, ...], stored_dtype: np.dtype) -> None:
        self.shape = shape
        self.dtype = stored_dtype.newbyteorder("=")
        self._path = path

    def __getitem__(self, key: Key) -> np.ndarray:
        return np.array(np.lib.format.open_memmap(self._path, mode="r")[key], self.dtype)


def _open(path: Path, closing: ExitStack) -> list[Series]:
    try:
        mapping = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise InputError(f"{path}: truncated, or not an array of numbers ({error})") from error
    data: PixelArray
    if mapping.flags.c_contiguous:
        data = MappedArray(path, mapping.offset, mapping.shape, mapping.dtype)
    else:
        data = _ColumnMajorArray(path, mapping.shape, mapping.dtype)
    return [Series(data, bare_axes(data.shape), metadata={"bottom_up": None})]


FORMAT = Format(suffixes=(".npy",), open=_open, only_when_named=True)
