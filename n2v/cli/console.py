"""What the commands share: their terminal, SIGTERM, the checks of their outputs, and telling what became of a batch."""

from __future__ import annotations

import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from n2v.errors import CancelledError, N2VError, N2VWarning, OutputExistsError
from n2v.files import check_output, reserved

if TYPE_CHECKING:
    from n2v import FileResult, Progress

ERASE_LINE = "\r\033[K"


class ExitStatus:
    """The exit statuses."""

    SUCCESS = 0
    PARTLY_FAILED = 1
    BAD_INPUT = 2
    INTERRUPTED = 130  # the shells' convention: 128 plus the number of SIGINT
    TERMINATED = 143  # and of SIGTERM


def say(message: str) -> None:
    """Print a notice to stderr, on a line that a progress bar does not share."""
    if sys.stderr.isatty():
        message = ERASE_LINE + message
    print(message, file=sys.stderr, flush=True)


def escape_unprintable() -> None:
    """Let a file name be printed even if the terminal's encoding cannot hold it."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")


@contextmanager
def warnings_said_once(tell: Callable[[str], None] = lambda text: say(f"warning: {text}")) -> Iterator[None]:
    """Show each of n2v's own warnings as one plain line, and hide those of other libraries."""
    said: set[str] = set()

    def show(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
        if issubclass(category, N2VWarning) and str(message) not in said:
            said.add(str(message))
            tell(str(message))

    with warnings.catch_warnings():
        warnings.simplefilter("always", N2VWarning)
        warnings.showwarning = show
        yield


class Sigterm:
    """The signal by which a cluster or a service manager ends a job. It is also a ``Cancel``.

    The first one raises KeyboardInterrupt, so that unfinished files are removed.
    """

    def __init__(self) -> None:
        self._was_received = False
        self._is_held = False

    def is_set(self) -> bool:
        """Whether the signal has come."""
        return self._was_received

    @contextmanager
    def handled(self) -> Iterator[None]:
        """Handle the signal while a command runs."""
        self._was_received = False
        self._is_held = False
        usual = signal.getsignal(signal.SIGTERM)
        if usual in (None, signal.SIG_IGN) or threading.current_thread() is not threading.main_thread():
            yield
            return
        signal.signal(signal.SIGTERM, self._handle)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, usual)

    def hold(self) -> None:
        """Only note the signal from now on, since there is work to save first."""
        self._is_held = True

    def release(self) -> None:
        """Act on the signal again, and now if it has come."""
        self._is_held = False
        if self._was_received:
            raise KeyboardInterrupt

    def _handle(self, *_: object) -> None:
        is_first = not self._was_received  # a second one must not interrupt the tidying up
        self._was_received = True
        if is_first and not self._is_held:
            raise KeyboardInterrupt


sigterm = Sigterm()
"""The process has one handler for a signal, so the commands share this."""


class Watch:
    """The ``progress=`` of a command's training. From the first step on, SIGTERM waits for ``sigterm.release``."""

    def __init__(self, bar: Callable[[Progress], object]) -> None:
        self._bar = bar
        self.is_finished = False

    def __call__(self, event: Progress) -> None:
        """Draw the bar, and note how far the run is."""
        if event.step:
            sigterm.hold()
        if event.fraction >= 1:
            self.is_finished = True
        self._bar(event)


@contextmanager
def watching() -> Iterator[Watch]:
    """A watch with a progress bar."""
    from n2v.progress import listening

    with listening(True) as bar:
        yield Watch(bar)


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
