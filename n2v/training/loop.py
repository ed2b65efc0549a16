"""The training loop. It takes steps and checks them; everything else is a callback."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from n2v.config import Loss
from n2v.errors import DeviceError, TrainingError, warn
from n2v.model.checkpoint import Checkpoint, Position
from n2v.model.graph import Weights
from n2v.model.model import HistoryEntry, Model
from n2v.model.objective import Batch, Errors
from n2v.network.device import DEVICE_FAULT, Device, explain, fall_back, is_out_of_memory
from n2v.network.forward import TensorFlowRuntime
from n2v.network.learner import Learner
from n2v.prediction.cpu import OnnxRuntime
from n2v.prediction.predictor import Predictor, Runtime
from n2v.training.blindspot.batches import Feed
from n2v.training.plan import TrainingPlan
from n2v.training.schedule import Stopwatch

STANDARD_ERRORS = 3  # the validation loss is noisy, so only a sure difference counts


class PatchErrors(NamedTuple):
    """The squared and the absolute error of each validation patch, scaled so that their means are the losses."""

    mse: np.ndarray
    mae: np.ndarray

    def of(self, loss: Loss) -> np.ndarray:
        """Those that training minimises."""
        return self.mse if loss == "mse" else self.mae


def validate(predictor: Predictor, batches: Sequence[Batch]) -> PatchErrors:
    """Measure the errors at the blind spots."""
    squared = []
    absolute = []
    for batch in batches:
        error = np.abs(predictor.network(batch.inputs) - batch.target)
        squared.append(_per_patch(error**2 * batch.weights))
        absolute.append(_per_patch(error * batch.weights))
    return PatchErrors(np.concatenate(squared), np.concatenate(absolute))


def _per_patch(weighted: np.ndarray) -> np.ndarray:
    """The weights of a whole batch sum to one, so each patch's sum is multiplied by their number."""
    return weighted.reshape(len(weighted), -1).sum(axis=1) * len(weighted)


def is_surely_worse(losses: np.ndarray, others: np.ndarray) -> bool:
    """Whether one model's losses are above another's, on the same patches, by more than chance."""
    excess = losses - others
    return bool(excess.mean() > STANDARD_ERRORS * excess.std() / np.sqrt(len(excess)))


class Checked(NamedTuple):
    """What a check found."""

    model: Model
    entry: HistoryEntry
    errors: PatchErrors | None
    """None where the images are too small to hold anything out."""


class Callback:
    """Does nothing. A subclass overrides the moments that it needs, which are listed in their order."""

    def resume(self, training: Training, arrays: Mapping[str, Weights]) -> None:
        """Take back from a checkpoint what ``arrays`` gave it."""

    def around_run(self, training: Training) -> AbstractContextManager[object]:
        """A context that holds from before the first step until after the last."""
        return nullcontext()

    def interrupts(self) -> bool:
        """Before each step: whether to stop there, with the run unfinished."""
        return False

    def before_step(self, training: Training) -> None:
        """A step follows. Its learning rate is not yet chosen."""

    def after_update(self, training: Training, errors: Errors | None) -> None:
        """The weights have moved. ``errors`` is None if the step was skipped."""

    def after_check(self, training: Training, checked: Checked) -> None:
        """The model was validated, as it is some twenty times in a run."""

    def after_step(self, training: Training) -> None:
        """The step is complete, with its check if it had one."""

    def after_run(self, training: Training, model: Model) -> Model:
        """The run is finished or interrupted. Returns the model to go on with."""
        return model

    def after_failure(self, training: Training, model: Model, error: TrainingError) -> Model:
        """The run has diverged. Returns the model to rescue."""
        return model

    def arrays(self) -> dict[str, Weights]:
        """What a checkpoint must keep for this callback, under names of its own."""
        return {}


class Training:
    """One run. Callbacks read its attributes, and may set ``finished``."""

    def __init__(self, plan: TrainingPlan, device: Device, callbacks: Sequence[Callback]) -> None:
        self.plan = plan
        self.callbacks = callbacks
        self.stopwatch = Stopwatch()
        self.history = list(plan.model.history)
        self.position = Position()
        if self.history:
            self.position = Position(earlier_steps=self.history[-1].step, earlier_seconds=self.history[-1].seconds)
        self.finished = False
        """Whether the run has reached its end, as opposed to being interrupted."""
        self.feed = Feed(plan.batches, plan.feeding_threads)
        self._learner = RecoveringLearner(plan, self.feed, device)
        self._predictor: Predictor | None = None

    # The loop

    def run(self, until_step: float = math.inf) -> Model:
        """Train until the schedule or a callback ends the run, or pause at a step."""
        try:
            with ExitStack() as running:
                running.callback(self.feed.close)
                for callback in self.callbacks:
                    running.enter_context(callback.around_run(self))
                while not self.finished and self.position.step < until_step:
                    if any(callback.interrupts() for callback in self.callbacks):
                        break
                    self._advance()
        except TrainingError as error:
            error.model = self._after_failure(error)
            raise
        return self._result()

    def _advance(self) -> None:
        schedule = self.plan.schedule
        position = self.position
        for callback in self.callbacks:
            callback.before_step(self)
        errors = self._learner.step(position.step, schedule.rate(position.step, self.elapsed))
        self._count(errors)
        if not self.stopwatch.running:  # the first step builds the graphs, which is start-up and not training
            if self.plan.validation and self.device.gpu:
                validate(self.predictor(self.model), self.plan.validation[:1])
            self.stopwatch.start()
        self.finished = schedule.fraction(position.step, self.elapsed) >= 1
        for callback in self.callbacks:
            callback.after_update(self, errors)
        if self.finished or schedule.check_is_due(position.step, self.elapsed):
            self._check()
        for callback in self.callbacks:
            callback.after_step(self)

    def _count(self, errors: Errors | None) -> None:
        position = self.position
        position.step += 1
        if errors is None:
            position.skipped += 1
        else:
            position.steps_since_check += 1
            position.mse_since_check += errors.mse
            position.mae_since_check += errors.mae

    def _check(self) -> None:
        position = self.position
        model = self.model
        errors = self.validate(model)
        entry = self._history_entry(errors)
        self.history.append(entry)
        position.steps_since_check = 0
        position.mse_since_check = position.mae_since_check = 0.0
        self.plan.schedule.after_check(position.step, self.elapsed, entry)
        checked = Checked(replace(model, history=tuple(self.history)), entry, errors)
        for callback in self.callbacks:
            callback.after_check(self, checked)

    def _history_entry(self, errors: PatchErrors | None) -> HistoryEntry:
        position = self.position
        loss = self.plan.objective.loss
        entry = HistoryEntry(
            step=position.earlier_steps + position.step,
            seconds=round(position.earlier_seconds + self.elapsed, 3),
            skipped=position.skipped,
        )
        if position.steps_since_check:
            mse = position.mse_since_check / position.steps_since_check
            mae = position.mae_since_check / position.steps_since_check
            rate = self.plan.schedule.rate(position.step - 1, self.elapsed)
            entry = replace(entry, mse=mse, mae=mae, loss=mse if loss == "mse" else mae, rate=rate)
        if errors is not None:
            entry = replace(
                entry,
                validation_mse=float(errors.mse.mean()),
                validation_mae=float(errors.mae.mean()),
                validation_loss=float(errors.of(loss).mean()),
            )
        return entry

    def _result(self) -> Model:
        model = self.model
        if self.position.steps_since_check:  # stopped between two checks
            model = replace(model, history=(*self.history, self._history_entry(self.validate(model))))
        for callback in self.callbacks:
            model = callback.after_run(self, model)
        return model

    def _after_failure(self, error: TrainingError) -> Model:
        model = self.model
        for callback in self.callbacks:
            model = callback.after_failure(self, model, error)
        return model

    # What callbacks ask

    @property
    def elapsed(self) -> float:
        """Seconds of the budget that are spent."""
        return self.stopwatch.elapsed

    @property
    def device(self) -> Device:
        """Where the steps are taken now."""
        return self._learner.current.device

    @property
    def model(self) -> Model:
        """The model so far."""
        return replace(self.plan.model, weights=self.weights(), history=tuple(self.history))

    def weights(self) -> Weights:
        """A copy of the weights that the optimizer moves."""
        return self._learner.current.weights()

    def set_weights(self, weights: Weights) -> None:
        """Replace the weights that the optimizer moves."""
        learner = self._learner.current
        learner.load(weights, learner.optimizer_state())

    def predictor(self, model: Model) -> Predictor:
        """The run's one predictor, with these weights."""
        if self._predictor is None or (self._predictor.gpu and not self.device.gpu):
            self._predictor = Predictor(model, _runtime(model, self.device))
        else:
            self._predictor.load(model)
        return self._predictor

    def validate(self, model: Model) -> PatchErrors | None:
        """A model's errors on the validation patches, if there are any."""
        return validate(self.predictor(model), self.plan.validation) if self.plan.validation else None

    # Checkpoints

    def arrays(self) -> dict[str, Weights]:
        """All that a checkpoint must hold in arrays, by owner."""
        arrays = {"raw": self.weights(), "optimizer": self._learner.current.optimizer_state()}
        for callback in self.callbacks:
            arrays |= callback.arrays()
        return arrays

    def resume(self, checkpoint: Checkpoint) -> None:
        """Go on from a checkpoint. Its schedule is in the plan already."""
        self.position = checkpoint.position
        self.stopwatch = Stopwatch(checkpoint.elapsed)
        self.history = list(checkpoint.history)
        self._learner.current.load(checkpoint.arrays["raw"], checkpoint.arrays["optimizer"])
        for callback in self.callbacks:
            callback.resume(self, checkpoint.arrays)


def _runtime(model: Model, device: Device) -> Runtime:
    """On a CPU, onnxruntime is ready at once. TensorFlow would take a second for each U-Net's graph."""
    if device.profile == "cpu" and not device.gpu:
        return OnnxRuntime(model.graph, model.weights)
    return TensorFlowRuntime(model.graph, model.weights, device)


class RecoveringLearner:
    """Takes the steps. When its device fails, it goes on with smaller batches, without a speed-up, or on the CPU."""

    def __init__(self, plan: TrainingPlan, feed: Feed, device: Device) -> None:
        self.feed = feed
        self.batches = plan.batches
        self.current = Learner(plan.model.graph, plan.model.weights, device, plan.objective, plan.last_layers)

    def step(self, step: int, rate: float) -> Errors | None:
        """Learn from the batch of this step, as ``Learner.step`` does."""
        while True:
            try:
                return self.current.step(self.feed(step), rate)
            except DEVICE_FAULT as error:
                self._recover(error)

    def _recover(self, error: Exception) -> None:
        failed = self.current
        unit = len(failed.device.names) * self.batches.copies
        half = self.batches.size // (2 * unit) * unit
        if is_out_of_memory(error) and half > 0:
            self.feed.discard()
            self.batches.size = half
            warn(f"{failed.device.label} ran out of memory; going on with batches of {half}")
        elif failed.device.gpu:
            weights = failed.weights()
            device = _lesser_device(failed, error)
            self.current = Learner(failed.graph, weights, device, failed.objective, failed.last_layers)
            self.current.load(weights, failed.optimizer_state())
        else:
            raise DeviceError(f"training cannot run on the CPU: {explain(error)}") from error


def _lesser_device(failed: Learner, error: Exception) -> Device:
    """An error does not tell which part is at fault, so the speed-ups go one by one, and the GPU last."""
    speedups = failed.device.speedups(failed.objective.mixed_precision)
    if speedups and not is_out_of_memory(error):
        return fall_back(failed.device, explain(error), speedups[0])
    return fall_back(failed.device, explain(error))
