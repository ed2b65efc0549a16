"""One run of the menu command: the folder that the macro and the worker share, and a process that looks after both.

A macro can neither read from a running process nor end it, and Esc ends a macro without a chance to tidy up. So they
talk through files, and a supervisor ends the worker and removes the folder. All text between them is percent-encoded,
which no locale and no quoting of arguments can change.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qsl, quote

from n2v.cli.console import sigterm
from n2v.cli.fiji import macro_digest
from n2v.errors import InputError, N2VError
from n2v.files import check_output, remove

Kind = Literal["folder", "progress", "say", "error", "good", "doubtful", "bad"]

TICK = 0.1  # seconds between two looks at the folder
# How many ticks the macro may be silent before ImageJ is taken for dead. A Mac lets a hidden program sleep for ten
# seconds at a time. Ticks are counted because the clock runs on while a laptop is shut.
PATIENCE = 600
_REMOVALS = 20  # attempts of some seconds each. Windows refuses while ImageJ still has a file open
_LAST_WORDS = 300  # characters of a crashed worker's output: about its last line


class RunFolder:
    """The files of a run. The macro has the same names."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.image = folder / "image.tif"
        self.result = folder / "result.tif"
        self.events = folder / "events.txt"
        self.waiting = folder / "waiting.txt"
        """The macro rewrites it all the time, once the image is saved."""
        self.ended = folder / "ended.txt"
        """Empty until the macro ends."""
        self.alive = folder / "alive.txt"
        """The supervisor touches it all the time."""
        self.output = folder / "output.txt"
        """What the worker and its libraries print."""
        self._request = folder / "request.txt"

    @property
    def request(self) -> dict[str, str]:
        """What the macro asks for."""
        return _fields(self._request.read_text("ascii"))

    def send(self, kind: Kind, text: str, fraction: float = 0) -> None:
        """Tell the macro something. An error and a verdict are the last thing that it reads."""
        with self.events.open("ab") as events:  # Windows could not replace a file that the macro is reading
            events.write(_line(kind, text, fraction))

    @classmethod
    def start(cls, query: str) -> RunFolder:
        """Make a folder that only this user can read, and leave a supervisor with it."""
        request = _fields(query)
        if request.get("digest") != macro_digest():
            raise InputError(
                "n2v was updated since this command was installed. "
                "Close ImageJ, and run 'n2v fiji' with its folder once more"
            )
        session = cls(Path(tempfile.mkdtemp(prefix="n2v-fiji-")))
        try:
            check_output(session.result, overwrite=False, size=int(float(request["bytes"])))
            session._request.write_text(query, "ascii")
            session.events.touch()
            _launch("session", "supervise", session.folder, output=subprocess.DEVNULL)
        except BaseException:
            remove(session.folder)
            raise
        return session

    def supervise(self, patience: int = PATIENCE) -> None:
        """Run the worker once the image is there. When the macro has ended, or ImageJ has, leave nothing behind."""
        worker = None
        has_exited = False
        silence = 0
        signs = self._signs_of_life()
        try:
            while silence < patience and not _size(self.ended):
                self.alive.touch()
                if worker is None and self.waiting.exists():
                    worker = self._launch_worker()
                if worker and not has_exited and worker.poll() is not None:
                    has_exited = True
                    self.send("error", self._crash_in_words(worker.returncode))  # not read if it had its say
                time.sleep(TICK)
                earlier, signs = signs, self._signs_of_life()
                silence = silence + 1 if signs == earlier else 0
        finally:
            if worker:
                worker.kill()  # it has nothing to save, so no stage has to notice
                worker.wait()
            for _ in range(_REMOVALS):
                with suppress(OSError):
                    remove(self.folder)
                    break
                time.sleep(TICK)

    def _launch_worker(self) -> subprocess.Popen[bytes]:
        with self.output.open("wb") as output:
            # The libraries' temporary files go with the folder, also when the worker is killed.
            return _launch("worker", self.folder, output=output.fileno(), TMPDIR=str(self.folder))

    def _signs_of_life(self) -> tuple[int, int]:
        return _size(self.image), self.waiting.stat().st_mtime_ns if self.waiting.exists() else 0

    def _crash_in_words(self, status: int) -> str:
        if os.name == "posix" and status == -signal.SIGKILL:
            return "the system ended n2v, most likely because memory ran out"
        lines = self.output.read_text("utf-8", "replace").strip().splitlines()
        last_words = f": {lines[-1][:_LAST_WORDS]}" if lines else ""
        return f"n2v ended unexpectedly (status {status}){last_words}. 'n2v doctor' tests the installation"


def _fields(query: str) -> dict[str, str]:
    return dict(parse_qsl(query, keep_blank_values=True))


def _line(kind: Kind, text: str, fraction: float = 0) -> bytes:
    return f"{kind} {fraction:.2f} {quote(text, safe='', errors='replace')}\n".encode()


def _size(file: Path) -> int:
    """Through an open file, since Windows updates a folder's listing only when the writer closes it."""
    with suppress(OSError), file.open("rb") as opened:
        return opened.seek(0, os.SEEK_END)
    return 0


def _launch(module: str, *arguments: object, output: int, **environment: str) -> subprocess.Popen[bytes]:
    """-P keeps ImageJ's working folder from the path. A session of its own keeps Ctrl-C from stopping the tidying."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", f"n2v.cli.fiji.{module}", *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        env={**os.environ, "PYTHONIOENCODING": "utf-8", **environment},
        start_new_session=True,
    )


def main(action: str, argument: str) -> None:
    """``start QUERY`` prints one event for the macro and returns. ``supervise FOLDER`` stays for the whole run."""
    if action == "supervise":
        with sigterm.handled():
            RunFolder(Path(argument)).supervise()
        return
    try:
        answer = _line("folder", str(RunFolder.start(argument).folder))
    except (N2VError, OSError) as error:
        answer = _line("error", str(error))
    sys.stdout.buffer.write(answer)


if __name__ == "__main__":
    main(*sys.argv[1:])
