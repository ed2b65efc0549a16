"""``--summary``: collecting a command's records, and writing them however the command ends."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from n2v.cli.console import say
from n2v.errors import CancelledError, N2VError, OutputExistsError

if TYPE_CHECKING:
    from n2v import FileResult


@contextmanager
def summarising(path: Path | None, planned: Sequence[FileResult]) -> Iterator[Callable[[FileResult], None]]:
    """Yield a function that takes each image's outcome. The ``planned`` images that get none are listed as unfinished.

    A command that an output in the way has stopped did nothing, and leaves no summary either.
    """
    from n2v.results import failed, write_summary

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
