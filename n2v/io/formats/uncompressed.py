"""Writing blocks into an array that lies uncompressed in a file."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from n2v.imaging.stack import Region


def write_block(file: BinaryIO, offset: int, shape: Sequence[int], key: Region, block: np.ndarray) -> None:
    """Assign ``block`` at ``key`` in the array that starts at ``offset``.

    These are plain writes, because a full disk kills a process that writes through a memmap.
    """
    block = np.ascontiguousarray(block)
    strides = [block.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    corner = offset + sum(part.start * stride for part, stride in zip(key, strides, strict=True))
    # From the last axis that the block does not span, its bytes form one run in the file.
    cut_axes = [axis for axis, length in enumerate(shape) if block.shape[axis] != length]
    run_axis = max(cut_axes, default=0)
    for index in np.ndindex(block.shape[:run_axis]):
        file.seek(corner + sum(i * stride for i, stride in zip(index, strides[:run_axis], strict=True)))
        file.write(block[index].data)
