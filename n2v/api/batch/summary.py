"""A table with one row for each image, as a CSV file that a spreadsheet opens without reinterpreting its text."""

from __future__ import annotations

import codecs
import csv
import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from n2v.api.batch.result import FileResult
from n2v.errors import CancelledError
from n2v.files import top_folders, without_folders, write_bytes

COLUMNS = ("input", "series", "output", "status", "noise", "verdict", "reasons", "warnings", "error")

_NOISE_DIGITS = 4  # significant; more than the measurement has
_FORMULA_STARTS = ("=", "+", "-", "@")


def write_summary(path: Path, results: Iterable[FileResult]) -> None:
    """Write the table, whole or not at all."""
    # Excel takes a file for UTF-8 only by its byte order mark. A file's name need not be valid Unicode.
    write_bytes(path, _table(list(results)).encode("utf-8-sig", errors="backslashreplace"))


def is_summary(path: Path) -> bool:
    """Whether ``path`` is a file that ``write_summary`` wrote."""
    if not path.is_file():
        return False
    header = codecs.BOM_UTF8 + _table([]).encode()
    with path.open("rb") as file:
        return file.read(len(header)) == header


def _table(results: Sequence[FileResult]) -> str:
    """Paths within the working folder stay as they were typed, for the programs that read the table."""
    hidden = [folder for folder in top_folders(results) if folder.anchor or os.pardir in folder.parts]
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(COLUMNS)
    writer.writerows(_row(result, hidden) for result in results)
    return text.getvalue()


def _row(result: FileResult, hidden: Sequence[Path]) -> list[str | float | None]:
    def short(text: object) -> str:
        return without_folders(str(text), hidden)

    return [
        _path_cell(Path(short(result.input))),
        result.series,
        None if result.output is None else _path_cell(Path(short(result.output))),
        _status(result),
        _noise_cell(result.noise),
        result.verdict,
        _text_cell("; ".join(result.reasons)),
        _text_cell(short("; ".join(result.warnings))),
        None if result.error is None else _text_cell(short(result.error)),
    ]


def _status(result: FileResult) -> str:
    if isinstance(result.error, CancelledError):
        return "unfinished"
    if result.error is not None:
        return "failed"
    return "skipped" if result.skipped else "done"


def _noise_cell(sigmas: list[float]) -> str | float:
    """A number for one channel, and a list for several. Empty where no noise could be measured."""
    if not any(sigmas):
        return ""
    rounded = [f"{sigma:.{_NOISE_DIGITS}g}" for sigma in sigmas]
    return float(rounded[0]) if len(rounded) == 1 else "; ".join(rounded)


def _path_cell(path: Path) -> str:
    """A path that could pass for a formula, a number or a date (=1+1.tif, 1E5, MARCH1) gets ``./`` before it.

    Unlike an apostrophe, that leaves it a path to the same file, for the programs that read the table.
    """
    text = str(path)
    looks_like_a_file = text[0].isalpha() and path.suffix[1:2].isalpha()
    return text if looks_like_a_file else os.path.join(os.curdir, text)


def _text_cell(text: str) -> str:
    """A message may begin with a file's name. An apostrophe keeps it from being run as a formula."""
    could_be_run = text.startswith(_FORMULA_STARTS) or text[:1].isspace()
    return f"'{text}" if could_be_run else text
