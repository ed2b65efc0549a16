"""How long a run lasts, and what its learning rate is on the way."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from n2v.config import is_integer
from n2v.errors import InputError
from n2v.quantities import seconds

WARM_UP, DECAY = 0.05, 0.6
CHECKS = 20


def parse_budget(time: Any, steps: Any) -> tuple[float | None, int | None]:
    if time is not None and steps is not None:
        raise InputError("give either time or steps, not both")
    if steps is not None and not is_integer(steps, 1):
        raise InputError(f"steps must be a whole number of at least 1, got {steps!r}")
    return None if time is None else seconds(time), None if steps is None else int(steps)


@dataclass(kw_only=True)
class Schedule:
    """The rate rises, holds, and falls to zero at the end. Plain data, saved in checkpoints."""

    peak: float
    seconds: float | None = None
    steps: int | None = None
    adaptive: bool = False
    """Whether the run may end early, once it stops improving."""
    end: float = 1.0
    fall: float = 1 - DECAY
    """Where the run ends and where the rate starts to fall, as shares of the budget."""
    checked: float = 0.0
    checked_step: int = 0
    best: float | None = None
    best_at: float = 0.0

    def _spent(self, step: int, elapsed: float) -> float:
        return step / self.steps if self.steps else elapsed / (self.seconds or 1)

    def fraction(self, step: int, elapsed: float) -> float:
        return min(1.0, self._spent(step, elapsed) / self.end)

    def rate(self, step: int, elapsed: float) -> float:
        spent = self._spent(step, elapsed)
        rise = max(spent / WARM_UP, step / 200) + 0.1 / (step + 1) ** 0.5
        return self.peak * min(rise, 1.0, (self.end - spent) / (self.end - self.fall))

    def check_is_due(self, step: int, elapsed: float) -> bool:
        since = step - self.checked_step
        return since >= 4000 or (since >= 16 and self._spent(step, elapsed) - self.checked >= 1 / CHECKS)

    def checked_in(self, step: int, elapsed: float, record: dict[str, float]) -> None:
        self.checked, self.checked_step = self._spent(step, elapsed), step
        loss = record.get("validation_loss")
        if loss is None:
            return
        if self.best is None or loss < self.best:
            self.best, self.best_at = loss, self.checked
        elif self.adaptive and self.end == 1 and self.checked - self.best_at > 0.24 and self.checked < 0.7:
            height = self.rate(step, elapsed) / self.peak
            self.end = self.checked + 0.15
            self.fall = self.end - 0.15 / height
