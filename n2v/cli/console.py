"""How a command talks to its user: lines on stderr, and an exit status."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from n2v.errors import N2VWarning

ERASE_LINE = "\r\033[K"


class Status:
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
