"""Giving the examples with simulated noise the network's own results as truths."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from n2v.model.graph import Weights
from n2v.training.callbacks.callback import Callback

if TYPE_CHECKING:
    from n2v.training.loop import Training

# Each round sharpens what is clearly there, and fades what is barely there. So there are few, however long the run.
ROUNDS = 4


class OwnResults(Callback):
    """Denoises the same patches anew at the start of each round."""

    def __init__(self) -> None:
        self.round = -1
        self.teacher: Weights = {}
        """The weights that made the results in use."""

    def before_step(self, training: Training) -> None:
        """Begin a round when one is due."""
        due = int(ROUNDS * training.plan.schedule.fraction(training.position.step, training.elapsed))
        if self.round < due < ROUNDS:
            self.round = due
            self.teacher = training.model.weights
            self._denoise(training)

    def _denoise(self, training: Training) -> None:
        predictor = training.predictor(replace(training.model, weights=self.teacher))
        training.feed.discard()
        training.plan.batches.take_results(predictor.network)

    def arrays(self) -> dict[str, Weights]:
        """The round, and its weights."""
        return {"teacher": self.teacher, "teacher_round": {"number": np.array([self.round], np.float32)}}

    def resume(self, training: Training, arrays: Mapping[str, Weights]) -> None:
        """Make the same results again."""
        if "teacher" in arrays:
            self.round = int(arrays["teacher_round"]["number"][0])
            self.teacher = arrays["teacher"]
            self._denoise(training)
