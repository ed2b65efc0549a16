"""The parts of an HDF5 dataset that were never written, for which the library gives a fill value without a word."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import numpy as np

from n2v.imaging.lazy import Key, PixelArray, per_axis, piece_shape
from n2v.imaging.metadata import Metadata
from n2v.io.formats.describing import add_notice


class _Leading:
    """The first entries along an array's first axis."""

    def __init__(self, whole: PixelArray, count: int) -> None:
        self.shape = (count, *whole.shape[1:])
        self.dtype = whole.dtype
        self._whole = whole

    def __getitem__(self, key: Key) -> np.ndarray:
        first, *others = per_axis(key, len(self.shape))
        if isinstance(first, slice):
            within = slice(*first.indices(self.shape[0]))
            return np.asarray(self._whole[(within, *others)])
        first = np.arange(self.shape[0])[first]
        return np.asarray(self._whole[(first, *others)])

    def piece_shape(self) -> tuple[int, ...] | None:
        return piece_shape(self._whole)


def written_part(dataset: Any, data: PixelArray, axes: str, metadata: Metadata) -> PixelArray:
    """``data``, the dataset's pixels, without the frames at its end that were never written. Adds any notice."""
    if _is_whole(dataset):
        return data
    count = _leading_frames(dataset) if dataset.chunks and axes[0] not in "YXC" else 0
    if not count:
        add_notice(
            metadata, "missing_planes", f"parts of {dataset.name} were never written, and read as {dataset.fillvalue}"
        )
        return data
    message = f"only the first {count} of {len(dataset)} frames of {dataset.name} were written. The others are left out"
    add_notice(metadata, "stopped", message)
    metadata["leaves_out"] = True
    return _Leading(data, count)


def _chunk_counts(dataset: Any) -> list[int]:
    return [math.ceil(length / chunk) for length, chunk in zip(dataset.shape, dataset.chunks, strict=True)]


def _is_whole(dataset: Any) -> bool:
    if dataset.chunks:
        return bool(dataset.id.get_num_chunks() >= math.prod(_chunk_counts(dataset)))
    return bool(dataset.id.get_storage_size() > 0 or dataset.size == 0)


def _leading_frames(dataset: Any) -> int:
    """How many whole frames were written, or 0 if more than the end is missing."""
    depth = dataset.chunks[0]
    layers: list[int] = []  # of each chunk, its place along the first axis
    dataset.id.chunk_iter(lambda chunk: layers.append(chunk.chunk_offset[0] // depth))
    stored = Counter(layers)
    per_layer = math.prod(_chunk_counts(dataset)[1:])
    whole_layers = 0
    while stored[whole_layers] == per_layer:
        whole_layers += 1
    if not whole_layers or max(layers) > whole_layers:
        return 0
    count = whole_layers * depth
    # A chunk is stored whole, so the last ones may end in frames that nobody wrote.
    first_of_layer = count - depth
    while count - 1 > first_of_layer and _is_blank(dataset, count - 1):
        count -= 1
    return int(count)


def _is_blank(dataset: Any, index: int) -> bool:
    frame = dataset[index]
    return np.array_equal(frame, np.full_like(frame, dataset.fillvalue), equal_nan=True)
