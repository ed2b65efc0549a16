"""Storing a result block by block, in a file or an array, and remembering which blocks are finished."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from n2v.errors import warn
from n2v.images.conversion import convert
from n2v.images.image import Image
from n2v.images.stack import Region

_LINE_END = " done"  # a line that a kill cut short lacks it, and is ignored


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

    def add(self, index: int, clipped: int) -> None:
        """Note that a block is stored, and how many of its pixels were clipped."""
        with self.path.open("a") as file:
            file.write(f"\n{index} {clipped}{_LINE_END}")

    def finished(self) -> dict[int, int]:
        """The number of clipped pixels in each finished block, by the block's index."""
        blocks = {}
        for line in self.path.read_text().splitlines()[1:]:
            if line.endswith(_LINE_END):
                index, clipped = line.split()[:2]
                blocks[int(index)] = int(clipped)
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
        finished = {} if journal is None else journal.finished()
        self.done = set(finished)  # the blocks that an interrupted run had finished
        self.clipped = sum(finished.values())

    def put(self, key: Region, block: np.ndarray, index: int | None = None) -> None:
        """Store ``block`` at ``key``. A block with an ``index`` is entered in the journal."""
        block, clipped = convert(block, self.dtype)
        self.clipped += clipped
        if self.order is not None:
            key = tuple(key[axis] for axis in self.order)
            block = block.transpose(self.order)
        self.store(key, block)
        if self.journal is not None and index is not None:
            self.journal.add(index, clipped)

    def report(self, image: Image, name: object) -> None:
        """Warn if any pixels were clipped."""
        if self.clipped:
            share = self.clipped / math.prod(image.shape)
            warn(
                f"{name}: {self.clipped:,} pixels ({share:.2%}) were outside the range of {self.dtype} and were clipped"
            )
