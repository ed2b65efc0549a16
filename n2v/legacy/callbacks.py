"""What 0.3.x does after each epoch, as callbacks of the training loop."""

from __future__ import annotations

import math
from collections.abc import Callable

from n2v.legacy.epochs import keras_logs
from n2v.model.model import Model
from n2v.training.loop import Callback, Checked, Training

LAST_WEIGHTS = "weights_last.h5"


class WeightFiles(Callback):
    """Saves the last weights and, if they have a name, the best ones, with which the run then ends."""

    def __init__(self, save: Callable[[str, Model], None], best_name: str | None) -> None:
        self.save = save
        self.best_name = best_name
        self.best: Model | None = None
        self.best_loss = math.inf

    def after_check(self, training: Training, checked: Checked) -> None:
        """Save the epoch's weights."""
        self.save(LAST_WEIGHTS, checked.model)
        loss = keras_logs(checked.entry)["val_loss"]
        if self.best_name and loss < self.best_loss:
            self.best = checked.model
            self.best_loss = loss
            self.save(self.best_name, checked.model)

    def after_run(self, training: Training, model: Model) -> Model:
        """Save the last weights, and go on with the best."""
        self.save(LAST_WEIGHTS, model)
        return self.best or model
