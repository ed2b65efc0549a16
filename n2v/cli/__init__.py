"""The ``n2v`` command."""

from __future__ import annotations

import errno
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from n2v.errors import N2VError, N2VWarning


def say(message: object) -> None:
    """Progress and notices go to stderr, on a line that a progress bar does not share."""
    print(("\r\033[K" if sys.stderr.isatty() else "") + str(message), file=sys.stderr, flush=True)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 0, 1 if part of a batch failed, 2 on bad input, 130 on Ctrl-C."""
    from n2v.cli.commands import app

    said: set[str] = set()

    def show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if issubclass(category, N2VWarning) and str(message) not in said:
            said.add(str(message))
            say(f"warning: {message}")

    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a file name may not fit the terminal's encoding
            stream.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("always", N2VWarning)
        warnings.showwarning = show
        try:
            app(arguments, prog_name="n2v")
        except SystemExit as ending:
            return int(ending.code or 0)
        except (N2VError, OSError) as error:
            if getattr(error, "errno", None) != errno.EPIPE:
                say(f"error: {error}")
            return 2
        except MemoryError:
            say("error: out of memory. Close other programs, or pass a smaller --memory")
            return 2
    return 0
