"""The training loop."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from n2v.errors import DeviceError, FileError, TrainingError, warn
from n2v.model.architecture import Weights
from n2v.model.archive import write_model
from n2v.model.model import Checkpoint, Model
from n2v.network.device import OUT_OF_MEMORY, Device
from n2v.network.learner import Learner, Objective
from n2v.network.selftest import DEVICE_FAULT, describe, fall_back
from n2v.progress import Cancel
from n2v.training.monitor import Monitor
from n2v.training.plan import Run
from n2v.training.schedule import Schedule

MAX_SKIPPED = 20
AVERAGE_EVERY = 8
CHECKPOINT_SECONDS = 5


@contextmanager
def _interruptible() -> Iterator[threading.Event]:
    """The first Ctrl-C sets the event, so that the run ends between two steps. A second one raises as usual."""
    stop = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield stop
        return
    usual = signal.getsignal(signal.SIGINT) or signal.default_int_handler

    def handle(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, usual)

    signal.signal(signal.SIGINT, handle)
    try:
        yield stop
    finally:
        signal.signal(signal.SIGINT, usual)


@dataclass
class _Position:
    step: int = 0
    elapsed: float = 0.0
    skipped: int = 0
    sums: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])
    """Squared error, absolute error and steps, since the last check."""


class Training:
    """One run. ``on_check`` is called with each new entry of the history, and may return True to stop."""

    def __init__(
        self,
        run: Run,
        device: Device,
        monitor: Monitor,
        *,
        checkpoint: Path | None = None,
        identity: object = None,
        on_check: Callable[[Model], bool] | None = None,
    ) -> None:
        self.run, self.device, self.monitor = run, device, monitor
        self.checkpoint, self.identity, self.on_check = checkpoint, identity, on_check
        self.at, self.history = _Position(), list(run.model.history)
        self.before = self.history[-1] if self.history else {"step": 0, "seconds": 0.0}
        self.average = run.model.weights
        self.best: tuple[Weights, np.ndarray] | None = None
        self.finished = False
        self.learner = self._learner(run.model.weights)

    def _learner(self, weights: Weights) -> Learner:
        objective = Objective(**self.run.objective)
        objective = replace(objective, mixed=objective.mixed and (self.device.bfloat16 or not self.device.gpu))
        self.monitor.device = self.device
        return Learner(self.run.model.architecture, weights, self.device, objective)

    def resume(self, model: Model, checkpoint: Checkpoint) -> None:
        def part(prefix: str) -> Weights:
            return {name.removeprefix(prefix): a for name, a in checkpoint.arrays.items() if name.startswith(prefix)}

        self.at, self.run.schedule = _Position(**checkpoint.state["position"]), Schedule(**checkpoint.state["schedule"])
        self.history, self.before = checkpoint.state["history"], checkpoint.state["before"]
        self.average = part("average/")
        if "errors" in checkpoint.arrays:
            self.best = part("best/"), checkpoint.arrays["errors"]
        self.learner = self._learner(part("raw/"))
        self.learner.restore_optimizer(part("optimizer/"))

    def _save(self, model: Model) -> None:
        if self.checkpoint is None:
            return
        parts = {"raw": self.learner.weights(), "optimizer": self.learner.optimizer_state(), "average": self.average}
        parts["best"] = self.best[0] if self.best else {}
        arrays = {f"{prefix}/{name}": array for prefix, part in parts.items() for name, array in part.items()}
        arrays |= {"errors": self.best[1]} if self.best else {}
        state = {"position": asdict(self.at), "schedule": asdict(self.run.schedule), "identity": self.identity}
        state |= {"history": self.history, "before": self.before}
        try:
            write_model(self.checkpoint, model, None if self.finished else Checkpoint(state=state, arrays=arrays))
        except FileError as error:
            warn(f"{error}. Training goes on without checkpoints")
            self.checkpoint = None

    def _model(self) -> Model:
        averaged = self.run.average and self.at.step >= 10 * AVERAGE_EVERY
        return replace(
            self.run.model, weights=self.average if averaged else self.learner.weights(), history=tuple(self.history)
        )

    def _step(self) -> dict[str, float] | None:
        """One update. When the device fails, go on with a smaller batch, or on the CPU."""
        batches = self.run.batches
        while True:
            try:
                return self.learner.step(batches(self.at.step), self.run.schedule.rate(self.at.step, self.at.elapsed))
            except DEVICE_FAULT as error:
                unit = len(self.device.names) * (1 + batches.twins)
                if isinstance(error, OUT_OF_MEMORY) and batches.size >= 2 * unit:
                    batches.size = batches.size // (2 * unit) * unit
                    warn(f"{self.device.label} ran out of memory; going on with batches of {batches.size}")
                elif self.device.gpu:
                    self.device, state = fall_back(self.device, describe(error)), self.learner.optimizer_state()
                    self.learner = self._learner(self.learner.weights())
                    self.learner.restore_optimizer(state)
                else:
                    raise DeviceError(f"training cannot run on the CPU: {describe(error)}") from error

    def _record(self) -> tuple[dict[str, float], np.ndarray]:
        """An entry for the history, and the validation error of each patch."""
        at, loss = self.at, self.run.objective["loss"]
        record = {"step": self.before["step"] + at.step, "seconds": round(self.before["seconds"] + at.elapsed, 3)}
        if at.sums[2]:
            record |= {"mse": at.sums[0] / at.sums[2], "mae": at.sums[1] / at.sums[2]}
            record |= {"loss": record[loss], "rate": self.run.schedule.rate(at.step - 1, at.elapsed)}
        errors = self.monitor.validate(self._model(), self.run.validation)
        if errors:
            record |= {f"validation_{kind}": float(values.mean()) for kind, values in errors.items()}
            record["validation_loss"] = record[f"validation_{loss}"]
        record["skipped"] = at.skipped
        return record, errors.get(loss, np.zeros(0, np.float32))

    def _check(self) -> bool:
        record, errors = self._record()
        self.history.append(record)
        self.at.sums = [0.0, 0.0, 0.0]
        model = self._model()
        if len(errors) and (self.best is None or errors.mean() < self.best[1].mean()):
            self.best = model.weights, errors
        self.run.schedule.checked_in(self.at.step, self.at.elapsed, record)
        self.monitor.log(model, record)
        return bool(self.on_check and self.on_check(model))

    def _result(self) -> Model:
        """The last weights, unless earlier ones validate better by more than chance."""
        record, errors = self._record()
        model = self._model()
        if self.at.sums[2]:  # stopped between two checks
            model = replace(model, history=(*self.history, record))
        if self.run.guard and self.best is not None and len(errors) == len(self.best[1]):
            worse = errors - self.best[1]
            if not worse.mean() <= 3 * worse.std() / np.sqrt(len(worse)):
                return replace(model, weights=self.best[0])
        return model

    def __call__(self, cancel: Cancel | None = None) -> Model:
        at, schedule = self.at, self.run.schedule
        if self.history and at.step == 0 and self.run.validation:  # further training must beat what it started from
            self.best = self.run.model.weights, self._record()[1]
        saved, failures, fresh = time.monotonic(), 0, True
        with _interruptible() as interrupted:
            try:
                while not (self.finished or interrupted.is_set() or (cancel is not None and cancel.is_set())):
                    began = time.monotonic()
                    errors = self._step()
                    at.step += 1
                    if errors is None:
                        at.skipped, failures = at.skipped + 1, failures + 1
                    else:
                        at.sums, failures = [at.sums[0] + errors["mse"], at.sums[1] + errors["mae"], at.sums[2] + 1], 0
                    if self.run.average and at.step % AVERAGE_EVERY == 0:
                        share = min(1.0, 20 * AVERAGE_EVERY / at.step, 0.5)
                        self.average = {
                            n: self.average[n] + share * (w - self.average[n])
                            for n, w in self.learner.weights().items()
                        }
                    if fresh:  # the first step builds the graphs, which is start-up and not training
                        self.monitor.validate(self._model(), self.run.validation[:1])
                        began, fresh = time.monotonic(), False
                    self.finished = schedule.fraction(at.step, at.elapsed + time.monotonic() - began) >= 1
                    if failures >= MAX_SKIPPED or (self.finished and at.skipped == at.step):
                        raise self._diverged(failures)
                    if self.finished or schedule.check_is_due(at.step, at.elapsed):
                        self.finished |= self._check()
                    if self.checkpoint and time.monotonic() - saved > min(60, max(CHECKPOINT_SECONDS, at.elapsed / 20)):
                        self._save(self._model())
                        saved = time.monotonic()
                    at.elapsed += time.monotonic() - began
                    fraction = 1.0 if self.finished else schedule.fraction(at.step, at.elapsed)
                    self.monitor.report(at.step, at.elapsed, fraction, errors, self.history, self._model)
                    at.elapsed += self.monitor.spent()
            except KeyboardInterrupt:
                if interrupted.is_set():
                    raise
        model = self._result()
        if self.run.centre and at.step:
            model = self.monitor.centred(model, self.run.batches.unmasked())
        self._save(model)
        if at.skipped:
            warn(f"{at.skipped} of {at.step} training steps had a non-finite gradient and were skipped")
        return model

    def _diverged(self, failures: int) -> TrainingError:
        error = TrainingError(
            f"training diverged: {failures} steps in a row had a non-finite gradient. Lower the learning rate, "
            "and look for extreme values in the images. The last good weights were kept"
            + (f" in {self.checkpoint}" if self.checkpoint else "")
        )
        error.model = model = replace(self._model(), weights=self.best[0]) if self.best else self._model()
        self._save(model)
        return error
