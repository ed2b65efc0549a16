"""The pixels of an image that is in a file."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import numpy.typing as npt

from n2v.errors import InputError
from n2v.imaging.lazy import Key, MappedArray, indexed_shape, piece_shape
from n2v.io.open_files import Stamp, opened, reporting_errors


class FileArray:
    """One image of a file, read on demand. It holds no open file, so it can be sent to another process."""

    _stamp: Stamp | None = None
    """The file as it was when it was opened. None in a pickle, until it is read."""
    _mapped: MappedArray | None = None
    """Uncompressed pixels, which can be read without parsing the file again."""

    def __init__(self, path: Path, index: int, shape: tuple[int, ...], dtype: npt.DTypeLike) -> None:
        self.path = path.absolute()
        self.index = index
        self.shape = tuple(shape)
        self.dtype = np.dtype(dtype)
        self.ndim = len(shape)
        self._stamp = Stamp.of(path)

    def __getitem__(self, key: Key) -> np.ndarray:
        indexed_shape(self.shape, key)  # raises here, since a wrong index is the caller's error and not the file's
        with reporting_errors(self.path):
            self._check_unchanged()
            if self._mapped is not None:
                return self._mapped[key]
        with opened(self.path, for_pixels=True) as found:
            data = found[self.index].data
            if tuple(data.shape) != self.shape:
                raise self._changed()
            if isinstance(data, MappedArray):
                self._mapped = data
            return np.asarray(data[key])

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def __getstate__(self) -> dict[str, object]:
        """A pickle names the file, and takes it as it is when it is read."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _check_unchanged(self) -> None:
        """Reading a file is not atomic, so a job also compares its inputs' ``storage.state`` at its end."""
        stamp = Stamp.of(self.path)
        if self._stamp is None:
            self._stamp = stamp
        if stamp != self._stamp and not self.path.is_dir():  # a folder also changes when labels are added to it
            raise self._changed()

    def _changed(self) -> InputError:
        return InputError(f"{self.path}: the file changed while it was in use. Open it again")

    def piece_shape(self) -> tuple[int, ...] | None:
        """What ``lazy.piece_shape`` asks."""
        if self._mapped is not None:
            return None
        with opened(self.path, check_set_of=self.index) as found:
            return piece_shape(found[self.index].data)

    def source_files(self) -> list[Path]:
        """What ``storage.places`` asks."""
        return [self.path]
