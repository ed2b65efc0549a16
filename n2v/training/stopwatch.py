"""The time that counts against a run's budget."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    """It stands still until it is started."""

    def __init__(self, elapsed: float = 0.0) -> None:
        self._before = elapsed
        self._started: float | None = None

    @property
    def running(self) -> bool:
        """Whether time counts now."""
        return self._started is not None

    @property
    def elapsed(self) -> float:
        """Seconds so far."""
        if self._started is None:
            return self._before
        return self._before + time.monotonic() - self._started

    def start(self) -> None:
        """Count from now on."""
        self._started = time.monotonic()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave a stretch of time uncounted."""
        self._before = self.elapsed
        self._started = None
        try:
            yield
        finally:
            self.start()
