"""What became of each image of a batch, and a CSV table of that whose text a spreadsheet does not reinterpret."""

from __future__ import annotations

import codecs
import csv
import io
import os
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from n2v.errors import CancelledError, N2VError
from n2v.files import common_folder, without_folders, write_bytes

COLUMNS = ("input", "series", "output", "status", "noise", "verdict", "reasons", "warnings", "error")

_NOISE_DIGITS = 4  # significant; more than the measurement has
_FORMULA_STARTS = ("=", "+", "-", "@")


@dataclass(frozen=True, kw_only=True)
class FileResult:
    """What ``Denoiser.predict_files`` did with one image. Each parameter is also an attribute.

    Parameters
    ----------
    input : pathlib.Path
        The file that holds the noisy image, or the folder whose files are that image.
    series : int or None
        Which image of that file it is, if the file holds several.
    output : pathlib.Path or None
        Where the result is, or was to go. None if the input could not be opened.
    verdict : str or None
        ``"good"``, ``"doubtful"`` or ``"bad"``, as ``n2v.check`` gives it. None after an error, and with
        ``check=False``.
    reasons : list of str
        Why the verdict is what it is.
    noise : list of float
        For each channel, the standard deviation of the input's noise, in its units, as ``n2v.inspect`` gives it.
        Empty after an error, and with ``check=False``.
    warnings : list of str
        What was warned of while the image was denoised. With ``check=True``, also what ``n2v.inspect`` warns of.
    error : N2VError or None
        Why the image failed. None if it did not.
    skipped : bool
        Whether ``resume=True`` found the output finished, and left it as it was.
    folder : pathlib.Path or None
        The input folder in which it was found. None if it was named itself.
    output_folder : pathlib.Path or None
        The folder that the batch's results go into. ``output`` may lie in a subfolder of it.

    Examples
    --------
    >>> import n2v
    >>> model = n2v.train(n2v.sample(), time=0, progress=False)
    >>> (result,) = model.predict_files("absent.tif", "denoised.tif", progress=False)
    >>> print(result.error)
    absent.tif: no such file or folder
    >>> print(result.verdict)
    None
    """

    input: Path
    series: int | None = None
    output: Path | None = None
    verdict: str | None = None
    reasons: list[str] = field(default_factory=list)
    noise: list[float] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: N2VError | None = None
    skipped: bool = False
    folder: Path | None = field(default=None, compare=False)
    output_folder: Path | None = field(default=None, compare=False)


def failed(result: FileResult, error: N2VError) -> FileResult:
    """The record with an error."""
    traceback.clear_frames(error.__traceback__)  # or each failure would keep its pixels in memory
    return replace(result, error=error)


def shortened(results: Sequence[FileResult], *, all_paths: bool) -> list[FileResult]:
    """For a report or a table: inputs and outputs without the folders above those that were given.

    Without ``all_paths``, those within the working folder stay as they were typed, for programs that read a table.
    """

    def kind(folder: Path) -> tuple[str, bool]:
        return folder.anchor, os.pardir in folder.parts

    def short(text: object, *folders: Path | None) -> str:
        return without_folders(str(text), [own for own in folders if own and (all_paths or any(kind(own)))])

    sources = {result.folder or result.input.parent for result in results}

    def top(source: Path) -> Path:
        """Several input folders keep their names, and as much of what is above as tells equal names apart."""
        if len(sources) == 1:
            return source
        namesakes = [other for other in sources if other.name == source.name and kind(other) == kind(source)]
        return common_folder([other.parent for other in namesakes])

    tops = {source: top(source) for source in sources}
    records = []
    for result in results:
        source = result.folder or result.input.parent
        target = result.output_folder or (result.output and result.output.parent)
        # A message is cut below the image's own folders, since a mask's folder may lie in the common one.
        record = replace(
            result,
            input=Path(short(result.input, tops[source])),
            output=result.output and Path(short(result.output, target)),
            warnings=[short(warning, source, target) for warning in result.warnings],
            error=result.error and type(result.error)(short(result.error, source, target)),
        )
        records.append(record)
    return records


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
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(COLUMNS)
    writer.writerows(map(_row, shortened(results, all_paths=False)))
    return text.getvalue()


def _row(result: FileResult) -> list[str | float | None]:
    return [
        _path_cell(result.input),
        result.series,
        None if result.output is None else _path_cell(result.output),
        _status(result),
        _noise_cell(result.noise),
        result.verdict,
        text_cell("; ".join(result.reasons)),
        text_cell("; ".join(result.warnings)),
        None if result.error is None else text_cell(str(result.error)),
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


def text_cell(text: str) -> str:
    """Users' text, such as a name. An apostrophe keeps it from being run as a formula."""
    could_be_run = text.startswith(_FORMULA_STARTS) or text[:1].isspace()
    return f"'{text}" if could_be_run else text
