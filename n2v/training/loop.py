"""The training loop. It takes steps and checks them; everything else is a callback."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from n2v.errors import TrainingError
from n2v.model.checkpoint import Checkpoint, Position
from n2v.model.graph import Weights
from n2v.model.model import HistoryEntry, Model
from n2v.model.objective import Errors
from n2v.network.device import Device
from n2v.network.forward import TensorFlowRuntime
from n2v.prediction.predictor import Predictor
from n2v.training.callbacks.callback import Callback, Checked
from n2v.training.feed import Feed
from n2v.training.plan import Plan
from n2v.training.recovery import RecoveringLearner
from n2v.training.stopwatch import Stopwatch
from n2v.training.validation import PatchErrors, validate


class Training:
    """One run. Callbacks read its attributes, and may set ``finished`` and ``preferred_weights``."""

    def __init__(self, plan: Plan, device: Device, callbacks: Sequence[Callback]) -> None:
        self.plan = plan
        self.callbacks = callbacks
        self.stopwatch = Stopwatch()
        self.history = list(plan.model.history)
        self.position = Position()
        if self.history:
            self.position = Position(earlier_steps=self.history[-1].step, earlier_seconds=self.history[-1].seconds)
        self.finished = False
        """Whether the run has reached its end, as opposed to being interrupted."""
        self.preferred_weights: Weights | None = None
        """What stands for the model in place of the optimizer's own weights, such as their average."""
        self.feed = Feed(plan.batches, plan.feeding_threads)
        self._learner = RecoveringLearner(plan, self.feed, device)
        self._predictor: Predictor | None = None

    # The loop

    def run(self) -> Model:
        """Train until the schedule or a callback ends the run."""
        try:
            with ExitStack() as running:
                running.callback(self.feed.close)
                for callback in self.callbacks:
                    running.enter_context(callback.around_run(self))
                while not (self.finished or any(callback.interrupts() for callback in self.callbacks)):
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
            if self.plan.validation:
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
        return replace(self.plan.model, weights=self.preferred_weights or self.weights(), history=tuple(self.history))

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
            self._predictor = Predictor(model, TensorFlowRuntime(model.graph, model.weights, self.device))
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
