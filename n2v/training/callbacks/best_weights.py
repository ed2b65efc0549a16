"""Going back to earlier weights, if they were clearly better."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from n2v.errors import TrainingError
from n2v.model.graph import Weights
from n2v.model.model import Model
from n2v.training.callbacks.callback import Callback, Checked
from n2v.training.validation import PatchErrors, is_surely_worse

if TYPE_CHECKING:
    from n2v.training.loop import Training


class _Candidate(NamedTuple):
    weights: Weights
    errors: np.ndarray
    """Of each validation patch."""


class BestWeights(Callback):
    """Keeps the weights with the lowest validation loss."""

    def __init__(self) -> None:
        self.best: _Candidate | None = None

    @contextmanager
    def around_run(self, training: Training) -> Iterator[None]:
        """Further training must beat what it started from."""
        if training.history and training.position.step == 0:
            model = training.model
            self._consider(training, model, training.validate(model))
        yield

    def after_check(self, training: Training, checked: Checked) -> None:
        """Keep these weights if they are the best so far."""
        self._consider(training, checked.model, checked.errors)

    def _consider(self, training: Training, model: Model, errors: PatchErrors | None) -> None:
        if errors is None:
            return
        losses = errors.of(training.plan.objective.loss)
        if self.best is None or losses.mean() < self.best.errors.mean():
            self.best = _Candidate(model.weights, losses)

    def after_run(self, training: Training, model: Model) -> Model:
        """The last weights, unless the best ones validate better by more than chance."""
        errors = training.validate(model)
        if self.best is None or errors is None:
            return model
        losses = errors.of(training.plan.objective.loss)
        if len(losses) != len(self.best.errors):  # resumed on hardware that has other patches
            return model
        return replace(model, weights=self.best.weights) if is_surely_worse(losses, self.best.errors) else model

    def after_failure(self, training: Training, model: Model, error: TrainingError) -> Model:
        """The best weights, if there was a check."""
        return replace(model, weights=self.best.weights) if self.best else model

    def arrays(self) -> dict[str, Weights]:
        """The best weights and their errors."""
        if self.best is None:
            return {}
        return {"best": self.best.weights, "best_errors": {"validation": self.best.errors}}

    def resume(self, training: Training, arrays: Mapping[str, Weights]) -> None:
        """Take them back."""
        if "best" in arrays:
            self.best = _Candidate(arrays["best"], arrays["best_errors"]["validation"])
