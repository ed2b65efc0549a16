"""The callbacks that decide which weights a run learns from and ends with."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from n2v.errors import TrainingError
from n2v.model.graph import Weights
from n2v.model.model import Model
from n2v.model.objective import Errors
from n2v.training.loop import Callback, Checked, PatchErrors, Training, is_surely_worse
from n2v.training.plan import with_mean_kept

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


class PartialChange(Callback):
    """Keeps a part of what training has changed, which has most of the gain and little that was learnt from chance."""

    def __init__(self, start: Weights) -> None:
        self.start = start

    def after_run(self, training: Training, model: Model) -> Model:
        """Weights between the first and the last, unless those validate worse by more than chance."""
        objective = training.plan.objective
        between = {
            name: start + objective.kept_change * (model.weights[name] - start) for name, start in self.start.items()
        }
        partial = replace(model, weights=between)
        partly, fully = training.validate(partial), training.validate(model)
        if partly is not None and fully is not None:
            return model if is_surely_worse(partly.of(objective.loss), fully.of(objective.loss)) else partial
        return partial

    def arrays(self) -> dict[str, Weights]:
        """The weights that the run began with."""
        return {"start": self.start}

    def resume(self, training: Training, arrays: Mapping[str, Weights]) -> None:
        """Take them back."""
        self.start = arrays["start"]


class MeanCorrection(Callback):
    """Removes the small offset that short training leaves, which would bias every measurement."""

    def after_run(self, training: Training, model: Model) -> Model:
        """The model with the mean of its input."""
        if training.position.step == 0:
            return model
        return with_mean_kept(model, training.plan.batches.unmasked(training.position.step), training.predictor)
