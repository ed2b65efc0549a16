"""Where a prediction goes: the caller's array, a new one, or a file, which keeps a record of how it was made."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from n2v import __version__
from n2v.config import stated
from n2v.errors import InputError, N2VError
from n2v.footprint import footprint_name
from n2v.imaging.image import Image, channel_count
from n2v.imaging.metadata import ResultRecord, for_result
from n2v.imaging.stack import Region, release_pages
from n2v.io import storage
from n2v.io.block_writer import Writer
from n2v.io.open_files import FileArray
from n2v.io.plane_folder import FolderArray
from n2v.io.reading import read
from n2v.io.storage import Protected
from n2v.io.writing import check_writable, open_writer, output_dtype
from n2v.model.model import SIMULATED_NOISE, Model
from n2v.observing.corrected_stack import CorrectedStack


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


# The loss curve is thinned and rounded to what a plot can show, since it goes into every result's header.
CURVE_POINTS = 40
CURVE_DIGITS = 6
_CURVE_KEYS = ("step", "loss", "validation_loss")


def result_record(model: Model, stack: CorrectedStack, *, smooth: bool, tta: bool, dtype: np.dtype) -> ResultRecord:
    """The record for denoising an image with these options."""
    image = stack.image
    inputs = storage.pixel_files_of(image)
    thinned = model.history[:: 1 + len(model.history) // CURVE_POINTS]
    privacy = {"privacy": model.guarantee.to_dict()} if model.guarantee else {}
    simulated = {"simulate_noise": True} if SIMULATED_NOISE in model.recipe else {}
    return {
        "version": __version__,
        "model": model.fingerprint,
        "method": model.method,
        "footprints": [footprint_name(footprint) for footprint in model.footprints],
        "steps": model.history[-1].step if model.history else None,
        "settings": {**asdict(model.used), "seed": model.seed, **privacy, **simulated} if stated(model.used) else {},
        "history": [
            {key: round(value, CURVE_DIGITS) for key, value in entry.to_dict().items() if key in _CURVE_KEYS}
            for entry in thinned
        ],
        "smooth": smooth,
        "tta": tta,
        "mask": "".join(mask.state() for mask in stack.masks) or None,
        "only_channels": None if len(stack.changed) == channel_count(image) else stack.changed,
        "dtype": dtype.name,
        "axes": image.axes,
        "source": _source(image),
        "source_state": storage.state(inputs) if inputs else None,
    }


def _source(image: Image) -> list[str | int | None] | None:
    if isinstance(image.data, FolderArray):  # ``source_state`` has the sizes and times of its files
        return [image.data.folder.name, None, None, image.metadata.get("series")]
    if not isinstance(image.data, FileArray):
        return None
    path = image.data.path
    status = path.stat()
    return [path.name, status.st_size, status.st_mtime_ns, image.metadata.get("series")]


def record_in(path: Path) -> ResultRecord:
    """The record that a file holds. Empty if it has none, or is absent or damaged."""
    try:
        return read(path).metadata.get("n2v", {})
    except N2VError:
        return {}


def is_of_this_release(output: Path) -> bool:
    """Whether this release made ``output``. Another may have found other flaws, and so have given other pixels."""
    return record_in(output).get("version") == __version__


def is_result_of(output: Path, model: Model, stack: CorrectedStack, wanted: ResultRecord) -> bool:
    """Whether ``output`` holds what any release made of the image as it is now, as the record ``wanted`` says."""
    found = record_in(output)
    if found.get("model") not in (model.fingerprint, *model.former_fingerprints):
        return False
    if found.get("smooth") not in (None, wanted["smooth"]):  # earlier releases had no choice
        return False
    if wanted["tta"] and found.get("footprints") != wanted["footprints"]:  # which decide the views
        return False
    if any(found.get(key) != wanted.get(key) for key in ("tta", "only_channels", "dtype", "axes", "source")):
        return False
    masks = found.get("mask"), wanted["mask"]
    is_digest_alike = found.get("version") == __version__  # another release's tells only that there was a mask
    if masks[0] != masks[1] and (is_digest_alike or not all(masks)):
        return False
    if "source_state" in found:
        return found["source_state"] == wanted["source_state"]
    # Release 1 recorded one file, which ``source`` has vouched for. Chunks and further files must predate the result.
    others = [path for path in storage.pixel_files_of(stack.image) if path.is_dir() or path.name != _name(found)]
    return storage.last_change(others) <= storage.last_change([output])


def _name(record: ResultRecord) -> object:
    source = record.get("source")
    return source and source[0]
