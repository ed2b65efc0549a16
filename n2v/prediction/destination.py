"""Where a prediction goes: a file, the caller's array, or a new one."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from n2v.errors import InputError
from n2v.imaging.image import Image
from n2v.imaging.metadata import ResultRecord, for_result
from n2v.imaging.stack import Region, release_pages
from n2v.io import storage
from n2v.io.block_writer import Writer
from n2v.io.reading import read
from n2v.io.storage import Protected
from n2v.io.writing import check_writable, open_writer, output_dtype


class FileDestination:
    """A file, which gets the source's description and the record of how it was made."""

    def __init__(self, path: Path, source: Image, dtype: DTypeLike | None, resume: bool) -> None:
        self.path = path
        self.source = source
        self.resume = resume
        Protected.of([source]).check(path)
        self.inputs = storage.pixel_files_of(source)
        self.dtype = output_dtype(dtype, source, path)
        check_writable(path, source, self.dtype)

    @contextmanager
    def open(self, block: Sequence[int], record: ResultRecord) -> Iterator[Writer]:
        """A writer for blocks of this size."""
        like = replace(self.source, metadata=for_result(self.source.metadata, record))
        with (
            open_writer(self.path, like, self.dtype, block=block, resume=self.resume) as writer,
            storage.unchanged(self.inputs, self.source.name),
        ):
            yield writer

    def result(self) -> Image:
        """The file, opened lazily."""
        return read(self.path)


class ArrayDestination:
    """Anything that takes assignment to slices: a NumPy array, a memmap, a Zarr array."""

    def __init__(self, array: Any, source: Image, view: Any = None) -> None:
        if tuple(getattr(array, "shape", ())) != source.shape:
            raise InputError(f"out must be a path, or an array of shape {source.shape}")
        read_from = storage.places(source)
        written_to = storage.places(array)
        if array is source.data or any(place.overlaps(other) for place in written_to for other in read_from):
            raise InputError("out must not be the input, or share its storage. The raw data is never replaced")
        self.array = array
        self.view = array if view is None else view
        """What the caller gets: the array, or the same pixels under a mask."""
        self.source = source
        self.dtype = output_dtype(array.dtype, source)
        shared = storage.paths(written_to)  # such as an HDF5 file with both, which the writing changes
        self.inputs = [path for path in storage.pixel_files_of(source) if not any(map(path.samefile, shared))]

    @contextmanager
    def open(self, block: Sequence[int], record: ResultRecord) -> Iterator[Writer]:
        """A writer. An array has no place for the record."""
        writer = Writer(self._assign, self.dtype)
        with storage.unchanged(self.inputs, self.source.name):
            yield writer
        writer.report(self.source, self.source.name)

    def _assign(self, key: Region, block: np.ndarray) -> None:
        self.array[key] = block
        release_pages(self.array)

    def result(self) -> Any:
        """The array."""
        return self.view


def destination(
    out: Any, source: Image, dtype: DTypeLike | None, resume: bool, masks: Sequence[Image]
) -> FileDestination | ArrayDestination:
    """What ``out=`` stands for. Raises now whatever would stop it from taking the result."""
    if isinstance(out, str | os.PathLike):
        Protected.of(masks).check(Path(out))
        return FileDestination(Path(out), source, dtype, resume)
    if out is not None:
        return ArrayDestination(out, source)
    array = np.empty(source.shape, output_dtype(dtype, source))
    if isinstance(source.data, np.ma.MaskedArray):
        return ArrayDestination(array, source, np.ma.MaskedArray(array, np.ma.getmaskarray(source.data).copy()))
    return ArrayDestination(array, source)
