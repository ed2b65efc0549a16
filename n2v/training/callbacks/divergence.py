"""Ending a run whose gradients stay non-finite."""

from __future__ import annotations

from typing import TYPE_CHECKING

from n2v.errors import TrainingError, warn
from n2v.model.model import Model
from n2v.model.objective import Errors
from n2v.training.callbacks.callback import Callback

if TYPE_CHECKING:
    from n2v.training.loop import Training

MAX_SKIPPED_IN_A_ROW = 20  # one odd batch may overflow, but so many mean that the weights or the data are at fault


class Divergence(Callback):
    """A step with a non-finite gradient changes nothing. This counts them, and tells the user."""

    def __init__(self) -> None:
        self.in_a_row = 0

    def after_update(self, training: Training, errors: Errors | None) -> None:
        """Raise a ``TrainingError`` after too many, or at the end of a run that has had nothing else."""
        self.in_a_row = self.in_a_row + 1 if errors is None else 0
        learnt_nothing = training.finished and training.position.skipped == training.position.step
        if self.in_a_row >= MAX_SKIPPED_IN_A_ROW or learnt_nothing:
            raise TrainingError(
                f"training diverged: {self.in_a_row} steps in a row had a non-finite gradient. Lower the learning "
                "rate, and look for extreme values in the images. The last good weights were kept"
            )

    def after_run(self, training: Training, model: Model) -> Model:
        """Warn if any step was skipped."""
        position = training.position
        if position.skipped:
            warn(f"{position.skipped} of {position.step} training steps had a non-finite gradient and were skipped")
        return model
