"""The order of numbered files, from their names."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from n2v.errors import InputError
from n2v.images.metadata import Notice

_NUMBER = re.compile(r"[0-9]+")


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
    numbers = {file: [int(digits) for digits in _NUMBER.findall(file.name)] for file in files}
    ordered = sorted(files, key=numbers.__getitem__)
    columns = zip(*(numbers[file] for file in ordered), strict=True)
    varying = [column for column in columns if len(set(column)) > 1]
    if len(varying) > 1:
        _check_all_rise(folder, ordered, varying)
    # Of a counter and a time stamp, the counter is the one that rises least.
    counter = min(varying, key=lambda column: column[-1] - column[0], default=[0] * len(files))
    return Numbered(ordered, _irregularities(ordered, counter))


def _check_all_rise(folder: Path, files: Sequence[Path], columns: Sequence[Sequence[int]]) -> None:
    """Several numbers give one order only if they rise together. Those of slices and channels do not."""
    for index in range(1, len(files)):
        if any(column[index] <= column[index - 1] for column in columns):
            examples = ", ".join(dict.fromkeys(file.name for file in (files[0], files[index], files[-1])))
            raise _no_order(folder, f"the names vary in {len(columns)} numbers ({examples})")


def _no_order(folder: Path, cause: str) -> InputError:
    return InputError(
        f"{folder}: {cause}, so the order of the files is ambiguous. "
        "To be one image, a folder must hold one numbered sequence: give each channel or position a folder of its own"
    )


def _irregularities(files: Sequence[Path], counter: Sequence[int]) -> list[Notice]:
    gaps = []
    repeats = []
    for (before, low), (after, high) in itertools.pairwise(zip(files, counter, strict=True)):
        if high == low:
            repeats.append(f"{before.name} and {after.name}")
        elif high > low + 1:
            gaps.append(f"{before.name} and {after.name}")
    notices = []
    if gaps:
        message = f"the files' numbers have a gap between {_first_of(gaps)}. The files are stacked without it"
        notices.append(Notice(code="gap", message=message))
    if repeats:
        message = f"a number is repeated, in {_first_of(repeats)}. Each file is a plane of its own"
        notices.append(Notice(code="repeat", message=message))
    return notices


def _first_of(places: Sequence[str]) -> str:
    first, *others = places
    return f"{first}, and in {len(others)} more place(s)" if others else first
