"""Progress events and previews, for a bar or a viewer."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from n2v.model.objective import Errors
from n2v.progress import Listener, Progress
from n2v.training.callbacks.callback import Callback
from n2v.training.preview import Preview

if TYPE_CHECKING:
    from n2v.training.loop import Training

# An event goes out for each of the first steps, then for every so many, and in between often enough to look live.
STEP_INTERVAL = 10
SECONDS_INTERVAL = 0.1
MIN_LOSS_SHARE = 0.02  # the loss that is shown is a mean over about 50 steps

FIRST_PREVIEW = 1.0  # seconds; before that there is nothing to see
MIN_PREVIEW_INTERVAL = 3.0
MAX_PREVIEW_INTERVAL = 10.0
PREVIEW_SHARE = 0.1  # of the budget at most, within those bounds


class Reports(Callback):
    """Previews count against the budget. The time that the listener takes does not."""

    def __init__(self, listener: Listener, preview: Preview | None = None) -> None:
        self.listener = listener
        self.preview = preview
        self.loss: float | None = None
        self.reported_at = 0.0
        self.next_preview = FIRST_PREVIEW

    def after_update(self, training: Training, errors: Errors | None) -> None:
        """Smooth the loss."""
        if errors is None:
            return
        if self.loss is None:
            self.loss = errors.mse
        self.loss += max(MIN_LOSS_SHARE, 1 / training.position.step) * (errors.mse - self.loss)

    def after_step(self, training: Training) -> None:
        """Send an event when one is due."""
        preview = self._preview_if_due(training)
        step = training.position.step
        is_due = step <= STEP_INTERVAL or step % STEP_INTERVAL == 0 or training.finished
        if is_due or preview is not None or training.elapsed - self.reported_at > SECONDS_INTERVAL:
            with training.stopwatch.paused():
                self.reported_at = training.elapsed
                self.listener(self._event(training, preview))

    def _preview_if_due(self, training: Training) -> np.ndarray | None:
        began = training.elapsed
        if self.preview is None or not (training.finished or began >= self.next_preview):
            return None
        shown = self.preview.denoised(training.predictor(training.model))
        interval = (training.elapsed - began) / PREVIEW_SHARE
        self.next_preview = began + float(np.clip(interval, MIN_PREVIEW_INTERVAL, MAX_PREVIEW_INTERVAL))
        return shown.denoised if shown else None

    def _event(self, training: Training, preview: np.ndarray | None) -> Progress:
        step = training.position.step
        elapsed = training.elapsed
        fraction = 1.0 if training.finished else training.plan.schedule.fraction(step, elapsed)
        return Progress(
            stage="train",
            fraction=fraction,
            device=training.device.label,
            step=step,
            elapsed=elapsed,
            remaining=elapsed * (1 - fraction) / fraction if step > 1 and fraction else None,
            loss=self.loss,
            validation_loss=training.history[-1].validation_mse if training.history else None,
            preview=preview,
        )
