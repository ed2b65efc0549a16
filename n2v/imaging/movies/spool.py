"""Arrays that wait in a temporary file, so that the frames of a large 3D movie need not fit in memory."""

from __future__ import annotations

import shutil
import tempfile
import weakref
from collections import defaultdict
from pathlib import Path

import numpy as np

from n2v.files import writing

SHARE_OF_FREE_DISK = 0.5  # at most, since the result may be going to the same disk


def spool_room() -> float:
    """The bytes that a spool may take."""
    return SHARE_OF_FREE_DISK * shutil.disk_usage(tempfile.gettempdir()).free


class Spool:
    """A file without a name. The place of an array that nobody holds any more goes to the next of its size."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self._free: dict[int, list[int]] = defaultdict(list)

    def put(self, array: np.ndarray) -> Spooled:
        """Write an array."""
        free = self._free[array.nbytes]
        with writing(Path(tempfile.gettempdir())):
            offset = self.file.seek(free.pop()) if free else self.file.seek(0, 2)
            self.file.write(np.ascontiguousarray(array).data)
            self.file.flush()
        spooled = Spooled(self, offset, array.shape, array.dtype)
        weakref.finalize(spooled, free.append, offset)
        return spooled


class Spooled:
    """An array that is read whenever it is indexed."""

    def __init__(self, spool: Spool, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape = shape
        self._spool = spool
        self._offset = offset
        self._dtype = dtype

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        return np.array(np.memmap(self._spool.file, self._dtype, "r", self._offset, self.shape)[key])
