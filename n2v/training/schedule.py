"""How long a run lasts, when it is checked, and what its learning rate is on the way."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from n2v.model.checkpoint import ScheduleState
from n2v.model.model import HistoryEntry
from n2v.recipe.request import Budget

# The rate's course, chosen by trial on the quality benchmark. Shares are of the budget.
WARM_UP_SHARE = 0.05
MAX_WARM_UP_STEPS = 200
FIRST_RATE = 0.1  # of the peak, fading with the root of the step, so that even a run of a few steps learns
DECAY_SHARE = 0.6

CHECKS = 20  # in a run: enough for a curve, and they cost a few per cent
MIN_STEPS_BETWEEN_CHECKS = 32
MAX_STEPS_BETWEEN_CHECKS = 4000

# A run with no given budget ends early on a plateau.
PATIENCE = 0.24  # five checks without a better validation loss
LAST_EARLY_END = 0.7  # later than this, the rate is falling anyway
EARLY_DECAY_SHARE = 0.15


class Schedule(Protocol):
    """What the loop asks between steps. ``step`` counts those that are done, and ``elapsed`` is in seconds."""

    def in_words(self) -> str:
        """The budget, as in "for 300 steps"."""

    def fraction(self, step: int, elapsed: float) -> float:
        """How much of the run is done. It ends at 1."""

    def rate(self, step: int, elapsed: float) -> float:
        """The learning rate of the next step."""

    def check_is_due(self, step: int, elapsed: float) -> bool:
        """Whether to validate now."""

    def after_check(self, step: int, elapsed: float, entry: HistoryEntry) -> None:
        """Take note of a check."""


@dataclass(kw_only=True)
class BudgetSchedule(ScheduleState):
    """The rate rises, holds, and falls to zero at the end of the budget."""

    fall: float = 1 - DECAY_SHARE

    def in_words(self) -> str:
        """The budget, as in "for 300 steps"."""
        return "up to " * self.adaptive + Budget(self.seconds, self.steps).in_words()

    def _spent(self, step: int, elapsed: float) -> float:
        return max(step / (self.steps or math.inf), elapsed / (self.seconds or math.inf))

    def fraction(self, step: int, elapsed: float) -> float:
        """How much of the run is done."""
        return min(1.0, self._spent(step, elapsed) / self.end)

    def rate(self, step: int, elapsed: float) -> float:
        """The learning rate of the next step."""
        spent = self._spent(step, elapsed)
        rising = max(spent / WARM_UP_SHARE, step / MAX_WARM_UP_STEPS) + FIRST_RATE / (step + 1) ** 0.5
        falling = max(0.0, self.end - spent) / (self.end - self.fall)
        return self.peak * min(rising, 1.0, falling)

    def check_is_due(self, step: int, elapsed: float) -> bool:
        """Whether to validate now."""
        steps_since = step - self.checked_step
        share_since = self._spent(step, elapsed) - self.checked
        if steps_since >= MAX_STEPS_BETWEEN_CHECKS:
            return True
        return steps_since >= MIN_STEPS_BETWEEN_CHECKS and share_since >= 1 / CHECKS

    def after_check(self, step: int, elapsed: float, entry: HistoryEntry) -> None:
        """Keep track of the best validation loss, and bring the end forward on a plateau."""
        self.checked = self._spent(step, elapsed)
        self.checked_step = step
        if entry.validation_loss is None:
            return
        if self.best is None or entry.validation_loss < self.best:
            self.best = entry.validation_loss
            self.best_at = self.checked
        may_end_early = self.adaptive and self.end == 1 and self.checked < LAST_EARLY_END
        if may_end_early and self.checked - self.best_at > PATIENCE:
            height = self.rate(step, elapsed) / self.peak
            self.end = self.checked + EARLY_DECAY_SHARE
            self.fall = self.end - EARLY_DECAY_SHARE / height  # so that the rate falls from where it is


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
