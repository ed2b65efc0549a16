"""Correcting the output's offset at the end of a run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from n2v.model.model import Model
from n2v.training.callbacks.callback import Callback
from n2v.training.offset import with_mean_kept

if TYPE_CHECKING:
    from n2v.training.loop import Training


class MeanCorrection(Callback):
    """Short training leaves a small offset, which would bias every measurement."""

    def after_run(self, training: Training, model: Model) -> Model:
        """The model with the mean of its input."""
        if training.position.step == 0:
            return model
        return with_mean_kept(model, training.plan.batches.unmasked(training.position.step), training.predictor)
