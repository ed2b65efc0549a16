"""The order of numbered files, from their names."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Literal, NamedTuple

from n2v.errors import InputError
from n2v.imaging.metadata import Notice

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


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts t2 before t10, and otherwise by the alphabet."""
    parts = re.split(f"({_NUMBER.pattern})", name)  # text and numbers in turn
    return [int(part) if _NUMBER.fullmatch(part) else part for part in parts], name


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
        notices.append(Notice(code="gap", message=message))
    if repeats:
        message = f"a number is repeated, in {_first_of(repeats)}. Each file is a plane of its own"
        notices.append(Notice(code="repeat", message=message))
    return notices


def _first_of(places: Sequence[str]) -> str:
    first, *others = places
    return f"{first}, and in {len(others)} more place(s)" if others else first
