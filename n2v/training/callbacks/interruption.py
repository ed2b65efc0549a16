"""Stopping between two steps, on Ctrl-C or when the caller cancels."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from n2v.progress import Cancel
from n2v.training.callbacks.callback import Callback

if TYPE_CHECKING:
    from n2v.training.loop import Training


class Interruption(Callback):
    """The first Ctrl-C ends the run and keeps its model. A second one raises as usual."""

    def __init__(self, cancel: Cancel | None = None) -> None:
        self.cancel = cancel
        self.was_signalled = False

    def interrupts(self) -> bool:
        """Whether either has happened."""
        return self.was_signalled or (self.cancel is not None and self.cancel.is_set())

    @contextmanager
    def around_run(self, training: Training) -> Iterator[None]:
        """Handle Ctrl-C while the run lasts."""
        try:
            with self.catching_signals():
                yield
        except KeyboardInterrupt:  # one that came without a signal, as from a listener, counts as the first
            if self.was_signalled:
                raise

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Note the first Ctrl-C, and raise nothing."""
        if threading.current_thread() is not threading.main_thread():  # only that one may handle signals
            yield
            return
        usual = signal.getsignal(signal.SIGINT) or signal.default_int_handler

        def handle(*_: object) -> None:
            self.was_signalled = True
            signal.signal(signal.SIGINT, usual)

        signal.signal(signal.SIGINT, handle)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, usual)
