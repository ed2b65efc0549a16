"""Checking a command's outputs before its work, and telling the user what became of a batch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from n2v.cli.console import ExitStatus, say
from n2v.errors import CancelledError, N2VError, OutputExistsError
from n2v.files import check_output, reserved

if TYPE_CHECKING:
    from n2v import FileResult


def check_new_files(outputs: Iterable[Path | None], inputs: Iterable[Path | None], *, overwrite: bool) -> None:
    """Raise if an output is an input, is in the way or cannot be written. None is an option that was not given."""
    from n2v.api.paths import check_distinct

    wanted = [path for path in outputs if path is not None]
    check_distinct(wanted, [path for path in inputs if path is not None])
    for path in wanted:
        check_output(path, overwrite=overwrite)


@contextmanager
def reserving(outputs: Iterable[Path | None]) -> Iterator[None]:
    """Keep other runs from these outputs. None is an option that was not given."""
    with ExitStack() as locks:
        for path in filter(None, outputs):
            locks.enter_context(reserved(path))
        yield


def image_files(paths: Iterable[Path], *, recursive: bool = False) -> list[Path]:
    """All files that hold the images in these files and folders."""
    from n2v.io.folders import files_of, find_files

    return [file for path in paths for image in find_files(path, recursive=recursive) for file in files_of(image)]


def mask_files(*masks: Path | None) -> list[Path]:
    """The files that hold these masks. None is an option that was not given."""
    from n2v.io import sources

    return sources.mask_files(*masks)


def model_files(model: Path | None) -> list[Path]:
    """The files that hold a model. One of 0.3.x is a folder, or weights with a ``config.json`` beside them."""
    if model is None:
        return []
    if model.is_dir():
        return [model / "config.json", *model.glob("*.h5")]
    return [model, model.with_name("config.json")] if model.suffix == ".h5" else [model]


def check_log_folder(folder: str | None, inputs: Iterable[Path]) -> None:
    """Raise if TensorBoard's logs would be written into an input."""
    from n2v.io.storage import Protected

    if folder is not None:
        Protected(inputs).check(Path(folder))


def batch_inputs(inputs: list[Path]) -> Path | list[Path]:
    """The inputs of a batch. A lone one is not a list, so a mistyped output does not become a folder."""
    return inputs[0] if len(inputs) == 1 else inputs


def say_result(result: FileResult) -> None:
    """One line for an image that was written or has failed."""
    if result.error is not None:
        say(f"error: {result.error}")
    elif not result.skipped:
        say(f"Wrote {result.output}")


def say_verdicts(results: Sequence[FileResult], *, is_batch: bool) -> None:
    """The headline and the remedy, for each image that was judged."""
    for result in results:
        if result.verdict:
            subject = f"Verdict on {result.output}" if is_batch else "Verdict"
            headline = result.reasons[0]
            say(f"{subject}: {result.verdict}. {headline[:1].upper()}{headline[1:]}.")


def sum_up(results: Sequence[FileResult]) -> int:
    """Say how many images failed, and return the exit status."""
    failures = [result for result in results if result.error is not None]
    if not failures:
        return ExitStatus.SUCCESS
    if len(results) > 1:
        say(f"{len(failures)} of {len(results)} images failed.")
    return ExitStatus.PARTLY_FAILED if len(failures) < len(results) else ExitStatus.BAD_INPUT


@contextmanager
def summarising(path: Path | None, planned: Sequence[FileResult]) -> Iterator[Callable[[FileResult], None]]:
    """Yield a function that takes each image's outcome. The ``planned`` images that get none are listed as unfinished.

    A command that an output in the way has stopped did nothing, and leaves no summary either.
    """
    from n2v.results import failed, write_summary

    planned = list(planned)  # a batch goes on to change its records
    outcomes = {(record.input, record.series): record for record in planned if record.error is not None}
    reason = "the command ended before this image was finished"

    def note(result: FileResult) -> None:
        outcomes[result.input, result.series] = result

    try:
        yield note
    except OutputExistsError:
        path = None
        raise
    except N2VError as error:
        reason = f"{reason}: {error}"
        if len(planned) == 1 and not outcomes:
            note(failed(planned[0], error))
        raise
    finally:
        if path is not None:
            unfinished = {(record.input, record.series): failed(record, CancelledError(reason)) for record in planned}
            write_summary(path, (unfinished | outcomes).values())
            say(f"Wrote {path}")
