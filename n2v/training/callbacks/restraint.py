"""Keeping only a part of what training has changed, unless all of it is clearly better."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from n2v.model.graph import Weights
from n2v.model.model import Model
from n2v.training.callbacks.callback import Callback
from n2v.training.validation import is_surely_worse

if TYPE_CHECKING:
    from n2v.training.loop import Training


class Restraint(Callback):
    """Training on noisy pixels also learns from chance. Part of the way has most of the gain, and little of that."""

    def __init__(self, start: Weights) -> None:
        self.start = start

    def after_run(self, training: Training, model: Model) -> Model:
        """Weights between the first and the last, unless those validate worse by more than chance."""
        objective = training.plan.objective
        between = {
            name: start + objective.kept_change * (model.weights[name] - start) for name, start in self.start.items()
        }
        restrained = replace(model, weights=between)
        partly, fully = training.validate(restrained), training.validate(model)
        if partly is not None and fully is not None:
            return model if is_surely_worse(partly.of(objective.loss), fully.of(objective.loss)) else restrained
        return restrained

    def arrays(self) -> dict[str, Weights]:
        """The weights that the run began with."""
        return {"start": self.start}

    def resume(self, training: Training, arrays: Mapping[str, Weights]) -> None:
        """Take them back."""
        self.start = arrays["start"]
