"""Storing a result block by block, in a file or an array, and remembering which blocks are finished."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from n2v.errors import warn
from n2v.files import patiently
from n2v.imaging.calibration import StraightLine
from n2v.imaging.image import Image
from n2v.imaging.precision import convert
from n2v.imaging.stack import Region

_LINE_END = " done"  # a line that a kill cut short lacks it, and is ignored
_ENTRY = re.compile(rf"(?P<index>\d+) (?P<checksum>-?\d+) (?P<clipped>\d+){_LINE_END}")


class Finished(NamedTuple):
    """What a journal knows of a stored block."""

    checksum: int
    """Of the input pixels that it was made from."""
    clipped: int


_VOID = Finished(checksum=-1, clipped=0)  # no pixels have this checksum


class Journal:
    """A text file from which an interrupted job is resumed: a line for the job, then one for each finished block."""

    def __init__(self, path: Path, job: str) -> None:
        self.path = path
        self.job = job

    def is_started(self) -> bool:
        """Whether the file exists and belongs to this very job."""
        return self.path.is_file() and self.path.read_text().splitlines()[:1] == [self.job]

    def start(self) -> None:
        """Begin the file, with no block finished."""
        self.path.write_text(self.job)

    def add(self, index: int, block: Finished) -> None:
        """Note that a block is stored."""
        with patiently(self.path.open, "a") as file:
            file.write(f"\n{index} {block.checksum} {block.clipped}{_LINE_END}")

    def finished(self) -> dict[int, Finished]:
        """The stored blocks, by their index. A later line overrules an earlier one."""
        blocks = {}
        for line in self.path.read_text().splitlines()[1:]:
            if entry := _ENTRY.fullmatch(line):
                blocks[int(entry["index"])] = Finished(int(entry["checksum"]), int(entry["clipped"]))
        return blocks


class Writer:
    """Takes blocks in the image's own axis order, converts them to ``dtype``, and hands them to ``store``.

    ``order`` is the transposition from the image's axes to the stored ones, if they differ.
    """

    def __init__(
        self,
        store: Callable[[Region, np.ndarray], None],
        dtype: np.dtype,
        order: Sequence[int] | None = None,
        journal: Journal | None = None,
    ) -> None:
        self.store = store
        self.dtype = dtype
        self.order = order
        self.journal = journal
        self.line: StraightLine | None = None  # turns pixels into the calibrated values, if the file is to hold those
        self.added_axis: int | None = None  # the one row of a signal, in a file that must have rows
        self.clipped = 0
        self._earlier = {} if journal is None else journal.finished()
        self._checksums: dict[int, int] = {}

    def needs(self, index: int, sources: Iterable[np.ndarray]) -> bool:
        """Whether block ``index`` must be made. It need not if an interrupted run made it from these very pixels."""
        if self.journal is None:
            return True
        checksum = 0
        for source in sources:
            checksum = zlib.crc32(np.ascontiguousarray(source).data, checksum)
        earlier = self._earlier.get(index)
        if earlier is not None and earlier.checksum == checksum:
            self.clipped += earlier.clipped
            return False
        if earlier is not None:
            self.journal.add(index, _VOID)  # before it is overwritten, which a kill may cut short
        self._checksums[index] = checksum
        return True

    def put(self, key: Region, block: np.ndarray, index: int | None = None) -> None:
        """Store ``block`` at ``key``. One that ``needs`` was asked about is entered in the journal."""
        if self.line is not None:
            block = self.line(block)
        block, clipped = convert(block, self.dtype)
        self.clipped += clipped
        if (axis := self.added_axis) is not None:
            key, block = (*key[:axis], slice(0, 1), *key[axis:]), np.expand_dims(block, axis)
        if self.order is not None:
            key = tuple(key[axis] for axis in self.order)
            block = block.transpose(self.order)
        self.store(key, block)
        if self.journal is not None and index in self._checksums:
            self.journal.add(index, Finished(self._checksums.pop(index), clipped))

    def report(self, image: Image, name: object) -> None:
        """Warn if any pixels were clipped."""
        if self.clipped:
            share = self.clipped / math.prod(image.shape)
            message = f"{self.clipped:,} pixels ({share:.2%}) were outside the range of {self.dtype} and were clipped"
            if image.dtype.kind == "f" and self.dtype.kind != "f":
                message += ". Any NaN is among them, and became 0"
            warn(f"{name}: {message}")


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
