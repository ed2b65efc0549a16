"""Keeping a file up to date from which a run can be resumed."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from n2v.errors import FileError, TrainingError, warn
from n2v.model.checkpoint import Checkpoint, RunIdentity, ScheduleState
from n2v.model.file.archive import write_model
from n2v.model.graph import Weights
from n2v.model.model import Model
from n2v.training.callbacks.callback import Callback

if TYPE_CHECKING:
    from n2v.training.loop import Training

# A kill loses at most this share of the run so far, within these bounds in seconds.
SHARE_AT_RISK = 0.05
MIN_INTERVAL = 5
MAX_INTERVAL = 60


class Checkpoints(Callback):
    """The file is a usable model at all times. Once the run is finished, it keeps only what says which run it was."""

    def __init__(self, path: Path, identity: RunIdentity) -> None:
        self.path = path
        self.identity = identity
        self.saved_at = 0.0
        self.has_failed = False

    def resume(self, training: Training, arrays: Mapping[str, Weights]) -> None:
        """The file is up to date."""
        self.saved_at = training.elapsed

    def after_step(self, training: Training) -> None:
        """Save when it is due."""
        interval = np.clip(SHARE_AT_RISK * training.elapsed, MIN_INTERVAL, MAX_INTERVAL)
        if not training.finished and training.elapsed - self.saved_at >= interval:
            self._save(training, training.model)

    def after_run(self, training: Training, model: Model) -> Model:
        """Save the result."""
        self._save(training, model)
        return model

    def after_failure(self, training: Training, model: Model, error: TrainingError) -> Model:
        """Save the rescued model, and end the error's message with where it is."""
        self._save(training, model)
        if not self.has_failed:
            error.args = (f"{error} in {self.path}",)
        return model

    def _save(self, training: Training, model: Model) -> None:
        if self.has_failed:
            return
        try:
            write_model(self.path, model, self._state(training))
        except FileError as error:
            warn(f"{error}. Training goes on without checkpoints")
            self.has_failed = True
        self.saved_at = training.elapsed

    def _state(self, training: Training) -> Checkpoint:
        schedule = training.plan.schedule
        assert isinstance(schedule, ScheduleState), "a schedule that is to be stored keeps its state in these fields"
        return Checkpoint(
            identity=self.identity,
            position=training.position,
            elapsed=training.elapsed,
            schedule=schedule,
            history=tuple(training.history),
            arrays={} if training.finished else training.arrays(),
            finished=training.finished,
        )
