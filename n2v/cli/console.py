"""How a command deals with its terminal: lines on stderr, a progress bar, SIGTERM, and an exit status."""

from __future__ import annotations

import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from n2v.errors import N2VWarning

if TYPE_CHECKING:
    from n2v import Progress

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
def warnings_said_once() -> Iterator[None]:
    """Show each of n2v's own warnings as one plain line, and hide those of other libraries."""
    said: set[str] = set()

    def show(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
        if issubclass(category, N2VWarning) and str(message) not in said:
            said.add(str(message))
            say(f"warning: {message}")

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
