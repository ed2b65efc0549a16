"""The pixels of an image that is in a file."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import numpy.typing as npt

from n2v.errors import InputError
from n2v.images.lazy import Key, indexed_shape
from n2v.images.open_files import opened


class FileArray:
    """One image of a file, read on demand. It holds no open file, so it can be sent to another process.

    Users' pickles name its attributes, and those of release 1 find it in ``n2v.images.reading``.
    """

    def __init__(self, path: Path, index: int, shape: tuple[int, ...], dtype: npt.DTypeLike) -> None:
        self.path = path.absolute()
        self.index = index
        self.shape = tuple(shape)
        self.dtype = np.dtype(dtype)
        self.ndim = len(shape)

    def __getitem__(self, key: Key) -> np.ndarray:
        indexed_shape(self.shape, key)  # raises here, since a wrong index is the caller's error and not the file's
        with opened(self.path) as found:
            data = found[self.index].data
            if tuple(data.shape) != self.shape:
                raise InputError(f"{self.path}: the file changed while it was in use")
            return np.asarray(data[key])

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)
