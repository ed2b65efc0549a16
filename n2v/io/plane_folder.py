"""A folder with one file for each slice or frame, as one image."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
import numpy.typing as npt

from n2v.errors import InputError
from n2v.imaging.axes import check_axes
from n2v.imaging.image import Image, relabel, usable_scale
from n2v.imaging.lazy import Key, indexed_shape, per_axis
from n2v.imaging.metadata import Metadata, Notice, is_bottom_up, reorder_labels
from n2v.io.file_array import FileArray
from n2v.io.open_files import keeping_files_open, opened

_SAME_SCALE = 1e-3  # relative. Chosen to lie above the rounding in headers, and below any change of zoom


class FolderArray:
    """Files of one shape and type, side by side along ``axis``. Only those that an index asks for are read."""

    def __init__(self, folder: Path, parts: Sequence[FileArray], axis: int) -> None:
        self.folder = Path(os.path.abspath(folder))  # so that it has a name, also if it was given as "."
        self.parts = tuple(parts)
        self.axis = axis
        self.shape = (*parts[0].shape[:axis], len(parts), *parts[0].shape[axis:])
        self.dtype = parts[0].dtype
        self.ndim = len(self.shape)

    def __getitem__(self, key: Key) -> np.ndarray:
        result = np.empty(indexed_shape(self.shape, key), self.dtype)
        entries = list(per_axis(key, self.ndim))
        if not all(isinstance(entry, slice | int | np.integer) for entry in entries):
            return self[...][key]  # lists, masks and new axes: NumPy knows their rules
        along = entries.pop(self.axis)
        if not isinstance(along, slice):
            return self.parts[along][tuple(entries)]
        kept_before = sum(isinstance(entry, slice) for entry in entries[: self.axis])
        by_file = np.moveaxis(result, kept_before, 0)
        with keeping_files_open():
            for index, part in enumerate(self.parts[along]):
                by_file[index] = part[tuple(entries)]
        return result

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def piece_shape(self) -> tuple[int, ...] | None:
        """What ``lazy.piece_shape`` asks. One program wrote all the files, so the first stands for them."""
        piece = self.parts[0].piece_shape()
        return None if piece is None else (*piece[: self.axis], 1, *piece[self.axis :])

    def source_files(self) -> list[Path]:
        """What ``storage.places`` asks."""
        return [part.path for part in self.parts]


def stacked(folder: Path, planes: Sequence[Image], axes: str, notices: Sequence[Notice]) -> Image:
    """One image from those of a folder's files, which are in order. ``notices`` are about that order."""
    first = planes[0]
    _check_alike(folder, planes)
    if not isinstance(axes, str) or len(axes) != first.ndim + 1:
        raise InputError(
            f"{folder}: this is a folder, and its files have the axes {first.axes}. "
            f"To take them as one image, the axes must have one more letter; got {axes!r}"
        )
    axes = check_axes(axes, (len(planes), *first.shape), str(folder))
    letter = _letter_of_files(axes, first.axes)
    like = relabel(first, axes.replace(letter, ""))
    series = first.metadata.get("series")
    metadata = _metadata(like, planes, notices)
    labels = _labels(planes)
    if any(labels) and _plane_axes(like) == _plane_axes(first):
        metadata["labels"] = reorder_labels(labels, {letter: len(planes), **like.sizes}, axes)
    return Image(
        FolderArray(folder, [cast(FileArray, plane.data) for plane in planes], axes.index(letter)),
        axes,
        scale={**_step_between_files(first, letter), **like.scale},
        channel_names=_channel_names(planes) if letter == "C" else like.channel_names,
        name=str(folder) if series is None else f"{folder} (series {series})",
        alpha=like.alpha,
        metadata=metadata,
    )


def _path(plane: Image) -> Path:
    return cast(FileArray, plane.data).path


def _check_alike(folder: Path, planes: Sequence[Image]) -> None:
    first = planes[0]
    for plane in planes:
        if plane.shape != first.shape:
            cause = f"shape: {_path(first).name} is {first.shape}, and {_path(plane).name} is {plane.shape}"
        elif plane.dtype != first.dtype:
            cause = f"pixel type: {_path(first).name} is {first.dtype}, and {_path(plane).name} is {plane.dtype}"
        elif plane.metadata.get("calibration") != first.metadata.get("calibration"):
            cause = f"the calibration of their intensities: see {_path(first).name} and {_path(plane).name}"
        elif is_bottom_up(plane.metadata) != is_bottom_up(first.metadata):
            cause = f"whether the top or the bottom row comes first: see {_path(first).name} and {_path(plane).name}"
        else:
            continue
        raise InputError(f"{folder}: the files cannot be one image, since they differ in {cause}")


def _letter_of_files(axes: str, file_axes: str) -> str:
    """The axis that runs from file to file: the one letter that the files lack, or else the first that can."""
    for letter in axes:
        if axes.replace(letter, "") == file_axes:
            return letter
    return next(letter for letter in axes if letter not in "YX")


def _step_between_files(first: Image, letter: str) -> dict[str, float]:
    """A single plane may state the Z step or frame interval of its stack, which its own ``Image`` has no axis for."""
    if letter in first.axes:
        return {}
    with opened(_path(first)) as found:
        return usable_scale(found[cast(FileArray, first.data).index].scale, letter)


def _plane_axes(image: Image) -> set[int]:
    return {image.axes.index(axis) for axis in "YX"}


def _labels(planes: Sequence[Image]) -> list[str]:
    """Those of all planes, file by file."""
    count = math.prod(length for axis, length in planes[0].sizes.items() if axis not in "YX")
    return [label for plane in planes for label in plane.metadata.get("labels", [""] * count)]


def _channel_names(planes: Sequence[Image]) -> tuple[str, ...]:
    return tuple(name for plane in planes for name in plane.channel_names)


def _metadata(like: Image, planes: Sequence[Image], notices: Sequence[Notice]) -> Metadata:
    """That of the first file. ``Image`` drops its lists where they are too short."""
    metadata = like.metadata.copy()
    metadata.pop("n2v", None)
    files = (file for plane in planes for file in (str(_path(plane)), *plane.metadata.get("files", ())))
    metadata["files"] = list(dict.fromkeys(files))
    metadata["jpeg"] = any(plane.metadata.get("jpeg") for plane in planes)
    of_files = {notice["code"]: notice for plane in planes for notice in plane.metadata.get("notices", ())}
    metadata["notices"] = [*notices, *_scale_notices(planes), *of_files.values()]
    return metadata


def _scale_notices(planes: Sequence[Image]) -> list[Notice]:
    first = planes[0]
    for plane in planes:
        steps = [(first.scale.get(axis, 0), plane.scale.get(axis, 0)) for axis in "YX"]
        if not all(math.isclose(*pair, rel_tol=_SAME_SCALE) for pair in steps):
            message = f"{_path(first).name} and {_path(plane).name} differ in pixel size. That of the first is kept"
            return [Notice(code="scale", message=message)]
    return []
