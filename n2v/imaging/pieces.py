"""Reading regions of an array that can only be decoded in whole pieces, so that each piece is decoded once.

The latest pieces stay in memory, and earlier ones in a temporary file. A 3D tile needs a little of many planes, and
the next tile needs the same planes again. They can be far more than the memory holds, so no order of reading could do
without the file.
"""

from __future__ import annotations

import itertools
import math
import shutil
import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from typing import IO, NamedTuple

import numpy as np

from n2v.imaging.lazy import Key, PixelArray, piece_shape

MEMORY_BYTES = 96 * 2**20  # a tenth of what TensorFlow takes, and a dozen 16-bit planes of 2048 x 2048
FILE_BYTES = 8 * 2**30  # twice the 60 planes under a row of 3D tiles, at 4096 x 4096 in float32
SHARE_OF_FREE_DISK = 0.25  # at most, since the result may be going to the same disk

MIN_PIECE_BYTES = 2**18  # smaller pieces are read several at a time: a read costs as much as decoding some 50 kB
MAX_PIECE_BYTES = 2**31  # the most that a file may ask to be decoded at once. Larger chunks are left to their library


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


class _Overlap(NamedTuple):
    """Where a piece and a region meet, along one axis."""

    piece: slice
    """The whole piece, in the array."""
    in_piece: slice
    in_region: slice


class PieceReader:
    """Gives regions of an array. What it has decoded is kept only as long as it lives, which is for one job."""

    def __init__(self, data: PixelArray) -> None:
        self._data = data
        self._shape = tuple(data.shape)
        self._piece = _worthwhile(piece_shape(data), self._shape, np.dtype(data.dtype).itemsize)
        self._cache = PieceCache.shared()
        self._token = object()

    def __getitem__(self, region: Sequence[slice]) -> np.ndarray:
        """``region`` has a start and a stop along every axis."""
        if self._piece is None:
            return np.asarray(self._data[tuple(region)])
        result = np.empty([part.stop - part.start for part in region], self._data.dtype)
        for overlaps in itertools.product(*map(_overlaps, region, self._piece, self._shape)):
            piece, in_piece, in_region = zip(*overlaps, strict=True)
            result[in_region] = self._part(piece, in_piece)
        return result

    def _part(self, piece: tuple[slice, ...], key: tuple[slice, ...]) -> np.ndarray:
        name = (self._token, *(part.start for part in piece))
        found = self._cache.get(name, key)
        if found is not None:
            return found
        decoded = np.asarray(self._data[piece])
        self._cache.put(name, decoded)
        return decoded[key]


def _overlaps(part: slice, side: int, length: int) -> Iterator[_Overlap]:
    for first in range(part.start - part.start % side, part.stop, side):
        start = max(first, part.start)
        stop = min(first + side, part.stop)
        yield _Overlap(
            piece=slice(first, min(first + side, length)),
            in_piece=slice(start - first, stop - first),
            in_region=slice(start - part.start, stop - part.start),
        )


def _worthwhile(piece: Sequence[int] | None, shape: Sequence[int], itemsize: int) -> list[int] | None:
    """The pieces to read in: the array's own, with small ones joined, along the last axes first."""
    if piece is None:
        return None
    sides = list(map(min, piece, shape))
    if math.prod(sides) * itemsize > MAX_PIECE_BYTES:
        return None
    for axis in reversed(range(len(sides))):
        count = math.ceil(MIN_PIECE_BYTES / (math.prod(sides) * itemsize))
        sides[axis] = min(sides[axis] * count, shape[axis])
    return sides
