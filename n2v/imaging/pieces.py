"""Reading regions of an array that can only be decoded in whole pieces, so that each piece is decoded once."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from n2v.imaging.lazy import PixelArray, piece_shape
from n2v.imaging.piece_cache import PieceCache

MIN_PIECE_BYTES = 2**18  # smaller pieces are read several at a time: a read costs as much as decoding some 50 kB
MAX_PIECE_BYTES = 2**31  # the most that a file may ask to be decoded at once. Larger chunks are left to their library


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
