"""Stopping between two steps on SIGTERM, by which a cluster ends a job."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from n2v.training.callbacks.callback import Callback


class Termination(Callback):
    """The signal ends the run like Ctrl-C. It then has its usual effect, which by default ends the process."""

    def __init__(self) -> None:
        self.was_signalled = False

    def interrupts(self) -> bool:
        """Whether the signal has come."""
        return self.was_signalled

    @contextmanager
    def postponed(self) -> Iterator[None]:
        """Keep the signal from its handler during a block, which unlike ``around_run`` spans the last checkpoint."""
        usual = signal.getsignal(signal.SIGTERM)
        cannot_be_passed_on = usual in (None, signal.SIG_IGN)  # None is a handler that Python did not install
        if cannot_be_passed_on or threading.current_thread() is not threading.main_thread():
            yield
            return
        signal.signal(signal.SIGTERM, self._note)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, usual)
            if self.was_signalled:
                signal.raise_signal(signal.SIGTERM)

    def _note(self, *_: object) -> None:
        self.was_signalled = True
