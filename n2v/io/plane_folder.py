"""A folder with one file for each slice or frame as one image, and the order of its files by their names."""

from __future__ import annotations

import itertools
import math
import os
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Literal, NamedTuple, cast

import numpy as np
import numpy.typing as npt

from n2v.errors import InputError, Notice
from n2v.imaging.axes import check_axes
from n2v.imaging.image import Image, relabel, usable_scale
from n2v.imaging.lazy import Key, indexed_shape, per_axis
from n2v.imaging.metadata import Metadata, is_bottom_up, reorder_labels
from n2v.io.formats.base import natural_key
from n2v.io.open_files import FileArray, keeping_files_open, opened

_SAME_SCALE = 1e-3  # relative. Chosen to lie above the rounding in headers, and below any change of zoom

_NUMBER = re.compile(r"[0-9]+")
_DECIMAL = re.compile(r"(?<![0-9])(?<![0-9][.,])[0-9]+[.,][0-9]+(?![.,]?[0-9])")  # and no part of 10.59.59
_DATE_AND_TIME = re.compile(
    r"(?<![0-9])(19|20)[0-9]{2}"
    r"(([-_.][0-9]{2}){2}([-_ t][0-9]{2}([-.:hm][0-9]{2}){1,2})?|[0-9]{4}[-_ t]([0-9]{2}){2,3})(?![0-9])"
)
_LABEL = re.compile(r"[a-z]*$")
_TIME_LABELS = ("", "t", "time", "h", "m", "min")  # what may stand before a part of a time stamp, as in t10h59m59

# Steps between decimals count as equal up to this ratio: halfway between a rounded step and a missing plane.
_SAME_STEP = Decimal("1.5")

_Kind = Literal["whole", "decimal", "date"]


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
    of_files = {notice.code: notice for plane in planes for notice in plane.metadata.get("notices", ())}
    metadata["notices"] = [*notices, *_scale_notices(planes), *of_files.values()]
    return metadata


def _scale_notices(planes: Sequence[Image]) -> list[Notice]:
    first = planes[0]
    for plane in planes:
        steps = [(first.scale.get(axis, 0), plane.scale.get(axis, 0)) for axis in "YX"]
        if not all(math.isclose(*pair, rel_tol=_SAME_SCALE) for pair in steps):
            message = f"{_path(first).name} and {_path(plane).name} differ in pixel size. That of the first is kept"
            return [Notice("scale", message)]
    return []


class _Column(NamedTuple):
    """One number of the names."""

    values: dict[Path, Decimal]
    kind: _Kind
    label: str
    """The letters before it."""


class Numbered(NamedTuple):
    """Files in the order of their numbers, and what is odd about those."""

    files: list[Path]
    notices: list[Notice]


def _wording(file: Path) -> list[str]:
    """What stands before, between and after the numbers of a name."""
    return _NUMBER.split(file.name.casefold())


def are_named_alike(files: Sequence[Path]) -> bool:
    """Whether the names differ in nothing but their numbers."""
    return all(_wording(file) == _wording(files[0]) for file in files)


def in_natural_order(folder: Path, files: Sequence[Path]) -> Numbered:
    """Sort t2 before t10. Raise if the names allow more than one order."""
    for file in files:
        if not are_named_alike([files[0], file]):
            raise _no_order(folder, f"the names {files[0].name} and {file.name} differ in more than a number")
    columns = [column for column in _columns(folder, files) if len(set(column.values.values())) > 1]
    ordered = sorted(files, key=lambda file: [column.values[file] for column in columns])
    if not columns:
        return Numbered(ordered, _irregularities(ordered, [Decimal(0)] * len(files), "whole"))
    counter = columns[0] if len(columns) == 1 else _counter(folder, ordered, columns)
    return Numbered(ordered, _irregularities(ordered, [counter.values[file] for file in ordered], counter.kind))


def _columns(folder: Path, files: Sequence[Path]) -> Iterator[_Column]:
    """The numbers of the names, from left to right. A decimal is one number, and so is a date with its time."""
    names = {file: file.name.casefold() for file in files}
    runs = {file: list(_NUMBER.finditer(name)) for file, name in names.items()}
    wording = _wording(files[0])
    index = 0
    while index < len(runs[files[0]]):
        starts = {file: runs[file][index].start() for file in files}
        dates = _found_in_all(_DATE_AND_TIME, names, starts)
        decimals = _found_in_all(_DECIMAL, names, starts)
        kind: _Kind
        if dates and _varies_in_several_parts(dates):
            kind = "date"
            texts = dates
        elif decimals and _are_decimals(folder, decimals, index):
            kind = "decimal"
            texts = decimals
        else:
            kind = "whole"
            texts = {file: runs[file][index][0] for file in files}
        mark = "." if kind == "decimal" else ""
        values = {file: Decimal(mark.join(_NUMBER.findall(text))) for file, text in texts.items()}
        yield _Column(values, kind, _LABEL.findall(wording[index])[0])
        index += len(_NUMBER.findall(texts[files[0]]))


def _found_in_all(pattern: re.Pattern[str], names: dict[Path, str], starts: dict[Path, int]) -> dict[Path, str]:
    """What the pattern matches at these places. Empty unless it matches equally many numbers in each name."""
    found = {file: match[0] for file, name in names.items() if (match := pattern.match(name, starts[file]))}
    counts = {len(_NUMBER.findall(text)) for text in found.values()}
    return found if len(found) == len(names) and len(counts) == 1 else {}


def _varies_in_several_parts(dates: dict[Path, str]) -> bool:
    """If one part varies it may be a counter, as in 20240131_0001, whose gaps deserve a notice."""
    parts = zip(*(_NUMBER.findall(text) for text in dates.values()), strict=True)
    return sum(len(set(part)) > 1 for part in parts) > 1


def _are_decimals(folder: Path, texts: dict[Path, str], index: int) -> bool:
    """Whether 1.5 is one number or two, of which the first is number ``index`` of the names. Raises if unclear."""
    values = {file: Decimal(text.replace(",", ".")) for file, text in texts.items()}
    after_point = {int(_NUMBER.findall(text)[1]) for text in texts.values()}
    if len(after_point) == 1:
        return False
    counts_up = max(after_point) - min(after_point) + 1 == len(after_point)
    steps = [high - low for low, high in itertools.pairwise(sorted(values.values()))]
    is_even = len(steps) > 1 and max(steps) < _SAME_STEP * min(steps)
    if counts_up:
        return is_even

    def as_decimal(file: Path) -> list[int | Decimal]:
        return [*map(int, _NUMBER.findall(file.name)[:index]), values[file]]

    as_two_numbers = sorted(texts, key=lambda file: natural_key(file.name.casefold()))
    for before, after in itertools.pairwise(as_two_numbers):
        if not is_even and as_decimal(before) > as_decimal(after):
            raise _no_order(folder, f"{before.name} and {after.name} may hold decimals, or two whole numbers each")
    return True


def _counter(folder: Path, files: Sequence[Path], columns: Sequence[_Column]) -> _Column:
    """The number that counts the files, if the others rise with it or form a time stamp that never runs back.

    Those of slices and channels do neither.
    """
    rising = [
        column for column in columns if all(column.values[a] < column.values[b] for a, b in itertools.pairwise(files))
    ]
    if rising:
        # Of a counter and a time stamp, the counter is the one that rises least.
        counter = min(
            rising, key=lambda column: (column.kind != "whole", column.values[files[-1]] - column.values[files[0]])
        )
        others = [column for column in columns if column is not counter]
        stamps = [[column.values[file] for column in others] for file in files]
        if stamps == sorted(stamps) and all(column in rising or column.label in _TIME_LABELS for column in others):
            return counter
    examples = ", ".join(dict.fromkeys(file.name for file in (files[0], files[1], files[-1])))
    raise _no_order(folder, f"the names vary in {len(columns)} numbers ({examples})")


def _no_order(folder: Path, cause: str) -> InputError:
    return InputError(
        f"{folder}: {cause}, so the order of the files is ambiguous. "
        "To be one image, a folder must hold one numbered sequence: give each channel or position a folder of its own"
    )


def _irregularities(files: Sequence[Path], counter: Sequence[Decimal], kind: _Kind) -> list[Notice]:
    widest_step = Decimal(1)
    if kind == "decimal":
        widest_step = _SAME_STEP * min(high - low for low, high in itertools.pairwise(counter) if high > low)
    gaps = []
    repeats = []
    for (before, low), (after, high) in itertools.pairwise(zip(files, counter, strict=True)):
        if high == low:
            repeats.append(f"{before.name} and {after.name}")
        elif kind != "date" and high - low > widest_step:
            gaps.append(f"{before.name} and {after.name}")
    notices = []
    if gaps:
        message = f"the files' numbers have a gap between {_first_of(gaps)}. The files are stacked without it"
        notices.append(Notice("gap", message))
    if repeats:
        message = f"a number is repeated, in {_first_of(repeats)}. Each file is a plane of its own"
        notices.append(Notice("repeat", message))
    return notices


def _first_of(places: Sequence[str]) -> str:
    first, *others = places
    return f"{first}, and in {len(others)} more place(s)" if others else first
