"""SIGTERM, by which a cluster or a service manager ends a job. It acts as Ctrl-C, and the command then exits."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Termination:
    """Raises KeyboardInterrupt on the first SIGTERM, so that unfinished files are removed. It is also a ``Cancel``."""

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


termination = Termination()
"""The process has one handler for a signal, so the commands share this."""
