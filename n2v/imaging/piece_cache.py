"""Decoded pieces of images: the latest in memory, and earlier ones in a temporary file.

A 3D tile needs a little of many planes, and the next tile needs the same planes again. They can be far more than the
memory holds, so no order of reading could do without the file.
"""

from __future__ import annotations

import shutil
import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable
from contextlib import suppress
from typing import IO, NamedTuple

import numpy as np

from n2v.imaging.lazy import Key

MEMORY_BYTES = 96 * 2**20  # a tenth of what TensorFlow takes, and a dozen 16-bit planes of 2048 x 2048
FILE_BYTES = 8 * 2**30  # twice the 60 planes under a row of 3D tiles, at 4096 x 4096 in float32
SHARE_OF_FREE_DISK = 0.25  # at most, since the result may be going to the same disk


class _Spilled(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


class PieceCache:
    """One for the process. It ends, and its file with it, when nothing that reads through it is left."""

    _current: weakref.ref[PieceCache] | None = None

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._in_memory: OrderedDict[Hashable, np.ndarray] = OrderedDict()  # the one that was used last comes last
        self._memory_used = 0
        self._in_file: OrderedDict[Hashable, _Spilled] = OrderedDict()  # the one that was written last comes last
        self._file: IO[bytes] | None = None
        self._capacity = 0
        self._end = 0

    @classmethod
    def shared(cls) -> PieceCache:
        """The cache that is in use, or a new one."""
        cache = (cls._current and cls._current()) or cls()
        cls._current = weakref.ref(cache)
        return cache

    def get(self, name: Hashable, key: Key) -> np.ndarray | None:
        """A part of a piece, or None if the piece is not here."""
        with self._lock:
            if name in self._in_memory:
                self._in_memory.move_to_end(name)
                return self._in_memory[name][key]
            if name in self._in_file and self._file is not None:
                offset, shape, dtype = self._in_file[name]
                return np.array(np.memmap(self._file, dtype, "r", offset, shape)[key])
        return None

    def put(self, name: Hashable, piece: np.ndarray) -> None:
        """Keep a piece, and make room for it."""
        with self._lock:
            if name in self._in_memory or name in self._in_file:  # another thread decoded it too
                return
            self._in_memory[name] = piece
            self._memory_used += piece.nbytes
            while self._memory_used > MEMORY_BYTES and len(self._in_memory) > 1:
                oldest, evicted = self._in_memory.popitem(last=False)
                self._memory_used -= evicted.nbytes
                with suppress(OSError):  # without room for it, the piece is decoded again when it is needed
                    self._spill(oldest, evicted)

    def _spill(self, name: Hashable, piece: np.ndarray) -> None:
        """The file is a ring: once it is full, new pieces overwrite the oldest."""
        if self._file is None:
            self._capacity = min(FILE_BYTES, int(SHARE_OF_FREE_DISK * shutil.disk_usage(tempfile.gettempdir()).free))
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        if piece.nbytes > self._capacity:
            return
        if self._end + piece.nbytes > self._capacity:
            self._forget_up_to(self._capacity)
            self._end = 0
        self._forget_up_to(self._end + piece.nbytes)
        self._file.seek(self._end)
        if self._file.write(np.ascontiguousarray(piece).data) == piece.nbytes:
            self._in_file[name] = _Spilled(self._end, piece.shape, piece.dtype)
            self._end += piece.nbytes

    def _forget_up_to(self, limit: int) -> None:
        """Drop the pieces that start between the end of the last one written and ``limit``."""
        while self._in_file and self._end <= next(iter(self._in_file.values())).offset < limit:
            self._in_file.popitem(last=False)
