"""What a privately trained model promises about its training images."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Unit = Literal["image", "file", "folder"]


@dataclass(frozen=True, kw_only=True)
class Spending:
    """One run of noisy steps."""

    noise_multiplier: float
    """The noise's standard deviation, over the most that one unit can change what it is added to."""
    sampling_rate: float
    steps: int
    is_discrete: bool = False
    """Whether several sites added whole numbers as noise."""


@dataclass(frozen=True, kw_only=True)
class Guarantee:
    """Differential privacy for adding or removing one unit, over all the runs that a model has had."""

    epsilon: float
    delta: float
    unit: Unit
    runs: tuple[Spending, ...]

    def to_dict(self) -> dict[str, float | int | str]:
        """As ``Denoiser.privacy`` gives it."""
        return {
            "epsilon": self.epsilon,
            "delta": self.delta,
            "unit": self.unit,
            "noise_multiplier": min(run.noise_multiplier for run in self.runs),
            "sampling_rate": max(run.sampling_rate for run in self.runs),
            "steps": sum(run.steps for run in self.runs),
        }

    def in_words(self) -> str:
        """A clause for messages."""
        return promise_in_words(self.epsilon, self.delta, self.unit)


def promise_in_words(epsilon: float, delta: float, unit: Unit) -> str:
    """A clause for messages."""
    return f"epsilon {epsilon:.3g} and delta {delta:g} for each {unit}"
