"""What 0.3.x does after each epoch, as callbacks of the training loop."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from n2v.legacy.epochs import EpochSchedule, keras_logs
from n2v.model.model import Model
from n2v.network import builder
from n2v.network.backend import KerasModel, keras
from n2v.training.callbacks.callback import Callback, Checked
from n2v.training.loop import Training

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


class KerasCallbacks(Callback):
    """Shows the run to a script's own Keras callbacks, through its ``keras_model``, and prints each epoch."""

    def __init__(self, callbacks: Sequence[Any], keras_model: KerasModel, schedule: EpochSchedule) -> None:
        self.keras_model = keras_model
        self.epochs = schedule.epochs
        self.history = keras.callbacks.History()
        self.callbacks = keras.callbacks.CallbackList([*callbacks, self.history], model=keras_model, epochs=self.epochs)
        keras_model.stop_training = False
        self.callbacks.on_train_begin()

    def after_check(self, training: Training, checked: Checked) -> None:
        """End an epoch."""
        logs = keras_logs(checked.entry)
        epoch = len(training.history)
        print(f"\rEpoch {epoch}/{self.epochs} - " + " - ".join(f"{name}: {value:.4g}" for name, value in logs.items()))
        builder.set_weights(self.keras_model, checked.model.architecture, checked.model.weights)
        self.callbacks.on_epoch_end(epoch - 1, logs)
        if self.keras_model.stop_training:
            training.finished = True

    def after_run(self, training: Training, model: Model) -> Model:
        """End the training."""
        builder.set_weights(self.keras_model, model.architecture, model.weights)
        self.callbacks.on_train_end()
        return model
