"""The ``n2v`` command. ``commands`` lists the subcommands.

Their modules import NumPy and the rest of n2v only when a command runs, which keeps ``--help`` instant.
"""

from __future__ import annotations

import errno
from collections.abc import Sequence

from n2v.cli.console import ExitStatus, escape_unprintable, say, sigterm, warnings_said_once
from n2v.cli.options import as_flag
from n2v.errors import N2VError, Notice
from n2v.network.environment import claim_process


def main(arguments: Sequence[str] | None = None) -> int:
    """Run an ``n2v`` command in this process.

    Findings go to stdout. Progress, warnings and errors go to stderr.

    Parameters
    ----------
    arguments : sequence of str, optional
        What follows ``n2v`` on a command line. By default, the arguments of this process.

    Returns
    -------
    int
        The exit status: 0 on success, 1 if part of a batch failed, 2 on bad input, 130 after Ctrl-C, and 143 after
        SIGTERM.

    Examples
    --------
    >>> import n2v
    >>> from n2v.cli import main
    >>> n2v.write("noisy.tif", n2v.sample())
    >>> main(["denoise", "noisy.tif", "-o", "denoised.tif", "--steps", "2"])
    0
    >>> n2v.read("denoised.tif").axes
    'YX'
    """
    if arguments is None:
        claim_process()
    escape_unprintable()
    try:
        with sigterm.handled(), warnings_said_once(), Notice.spelt_by(as_flag):
            status = _run(arguments)
    except KeyboardInterrupt:  # one that came before or after the command itself
        status = ExitStatus.INTERRUPTED
    return ExitStatus.TERMINATED if sigterm.is_set() else status


def _run(arguments: Sequence[str] | None) -> int:
    from n2v.cli.commands import app

    try:
        app(arguments, prog_name="n2v")
    except SystemExit as ending:
        return int(ending.code or ExitStatus.SUCCESS)
    except (N2VError, OSError) as error:
        reader_has_left = isinstance(error, OSError) and error.errno == errno.EPIPE
        if not reader_has_left:
            say(f"error: {error}")
        return ExitStatus.BAD_INPUT
    except MemoryError:
        say("error: out of memory. Close other programs, or pass a smaller --memory")
        return ExitStatus.BAD_INPUT
    return ExitStatus.SUCCESS
