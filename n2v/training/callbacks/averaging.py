"""A running average of the weights, which removes the noise of small batches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from n2v.model.graph import Weights
from n2v.model.objective import Errors
from n2v.training.callbacks.callback import Callback

if TYPE_CHECKING:
    from n2v.training.loop import Training

# By trial on the quality benchmark.
INTERVAL = 8  # steps between samples of the weights: copying them takes time, and successive ones are alike
MEMORY = 20  # the n-th sample counts by MEMORY / n, so the average looks back over about a twentieth of the run,
MAX_SHARE = 0.5  # and never by more than this
MIN_SAMPLES = 10  # before so many, the weights move too fast for their average to be better


class WeightAverage(Callback):
    """Makes the average stand for the model, in checks, previews and the result."""

    def __init__(self, weights: Weights) -> None:
        self.average = weights

    def after_update(self, training: Training, errors: Errors | None) -> None:
        """Take a sample when one is due."""
        samples, rest = divmod(training.position.step, INTERVAL)
        if rest:
            return
        share = min(MEMORY / samples, MAX_SHARE)
        latest = training.weights()
        self.average = {name: mean + share * (latest[name] - mean) for name, mean in self.average.items()}
        self._offer(training)

    def _offer(self, training: Training) -> None:
        if training.position.step >= MIN_SAMPLES * INTERVAL:
            training.preferred_weights = self.average

    def arrays(self) -> dict[str, Weights]:
        """The average."""
        return {"average": self.average}

    def resume(self, training: Training, arrays: Mapping[str, Weights]) -> None:
        """Take the average back."""
        self.average = arrays["average"]
        self._offer(training)
