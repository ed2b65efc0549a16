"""What scripts do with ``keras_model``: their Keras callbacks, and the .h5 files of Keras 2."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from n2v.errors import TrainingError
from n2v.files import PathLike, check_output
from n2v.legacy.epochs import EpochSchedule, keras_logs
from n2v.legacy.storage import H5_SUFFIXES, is_keras_3_file, write_h5
from n2v.model.graph import Weights
from n2v.model.model import Model
from n2v.model.objective import Errors
from n2v.network import builder
from n2v.network.backend import KerasModel, keras
from n2v.training.loop import Callback, Checked, Training

_BATCH_EVENTS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
_METRICS = ("n2v_mse", "n2v_abs", "val_n2v_mse", "val_n2v_abs")

_KERAS_3_WEIGHTS = ".weights.h5"


def _watches_batches(callback: Any) -> bool:
    return any(
        getattr(getattr(callback, event), "__func__", None) is not getattr(keras.callbacks.Callback, event)
        for event in _BATCH_EVENTS
    )


class KerasCallbacks(Callback):
    """Sends Keras' events, and prints each epoch.

    ``keras_model`` shows the run's weights and its optimizer the rate. The run takes over what callbacks change.
    """

    def __init__(self, callbacks: Sequence[Any], keras_model: KerasModel, schedule: EpochSchedule) -> None:
        self.keras_model = keras_model
        self.schedule = schedule
        self.history = keras.callbacks.History()
        self.callbacks = keras.callbacks.CallbackList(
            [*callbacks, self.history],
            model=keras_model,
            epochs=schedule.epochs,
            steps=schedule.steps_per_epoch,
            verbose=1,
        )
        self.watches_batches = any(map(_watches_batches, self.callbacks.callbacks))  # a copy per step is not free
        self.rate_is_fixed = isinstance(keras_model.optimizer.get_config()["learning_rate"], float)
        self.shown_weights: Weights | None = None
        for callback in callbacks:
            if getattr(callback, "mode", None) == "auto" and getattr(callback, "monitor", None) in _METRICS:
                callback.mode = "min"  # Keras 3 no longer guesses it

    def around_run(self, training: Training) -> AbstractContextManager[object]:
        """Begin the training."""
        self.keras_model.stop_training = False
        self._show(training, training.weights())
        self.callbacks.on_train_begin()
        return nullcontext()

    def before_step(self, training: Training) -> None:
        """Begin a batch, and perhaps an epoch."""
        epoch, batch = divmod(training.position.step, self.schedule.steps_per_epoch)
        if batch == 0:
            self.callbacks.on_epoch_begin(epoch)
        if self.watches_batches:
            self._send("on_train_batch_begin", batch, {})
        self._take_changes(training)

    def after_update(self, training: Training, errors: Errors | None) -> None:
        """End a batch, with the means over the epoch so far. A skipped step has NaN."""
        if not self.watches_batches:
            return
        position = training.position
        mse = mae = math.nan
        if errors is not None:
            mse = position.mse_since_check / position.steps_since_check
            mae = position.mae_since_check / position.steps_since_check
        logs = {"loss": mse if training.plan.objective.loss == "mse" else mae, "n2v_mse": mse, "n2v_abs": mae}
        self._show(training, training.weights())
        self._send("on_train_batch_end", (position.step - 1) % self.schedule.steps_per_epoch, logs)
        self._take_changes(training)
        self._stop_if_asked(training)

    def after_check(self, training: Training, checked: Checked) -> None:
        """Report the validation, and end an epoch."""
        logs = keras_logs(checked.entry)
        epoch = len(training.history)
        figures = " - ".join(f"{name}: {value:.4g}" for name, value in logs.items())
        print(f"\rEpoch {epoch}/{self.schedule.epochs} - {figures}")
        self._show(training, checked.model.weights)
        if training.plan.validation:
            self._report_validation(len(training.plan.validation), logs)
        self.callbacks.on_epoch_end(epoch - 1, logs)
        self._stop_if_asked(training)

    def after_run(self, training: Training, model: Model) -> Model:
        """End the training. The weights that the callbacks leave in ``keras_model`` are the result."""
        builder.set_weights(self.keras_model, model.graph, model.weights)
        self.callbacks.on_train_end({name: values[-1] for name, values in self.history.history.items()})
        return model

    def after_failure(self, training: Training, model: Model, error: TrainingError) -> Model:
        """End the training, so that the callbacks close their files."""
        self.callbacks.on_train_end()
        return model

    def _report_validation(self, batches: int, epoch_logs: dict[str, float]) -> None:
        """It has run already, so every batch gets the errors of the whole."""
        logs = {name.removeprefix("val_"): value for name, value in epoch_logs.items() if name.startswith("val_")}
        self.callbacks.on_test_begin()
        for batch in range(batches):
            self._send("on_test_batch_begin", batch, {})
            self._send("on_test_batch_end", batch, logs)
        self.callbacks.on_test_end(logs)

    def _send(self, event: str, batch: int, logs: dict[str, float]) -> None:
        """By position, as Keras 2 did. Keras 3 passes ``logs`` by a name that a script's function may not have."""
        for callback in self.callbacks.callbacks:
            getattr(callback, event)(batch, logs)

    def _show(self, training: Training, weights: Weights) -> None:
        builder.set_weights(self.keras_model, training.plan.model.graph, weights)
        self.shown_weights = weights
        optimizer = self.keras_model.optimizer
        optimizer.iterations.assign(training.position.step)
        if self.rate_is_fixed:
            optimizer.learning_rate = self.schedule.current_rate

    def _take_changes(self, training: Training) -> None:
        if self.shown_weights is None:  # no callback has run since the last step
            return
        rate = float(self.keras_model.optimizer.learning_rate)
        if np.float32(rate) != np.float32(self.schedule.current_rate):
            self.schedule.current_rate = rate
        weights = builder.get_weights(self.keras_model, training.plan.model.graph)
        if not all(np.array_equal(weights[name], shown) for name, shown in self.shown_weights.items()):
            training.set_weights(weights)
        self.shown_weights = weights if self.watches_batches else None

    def _stop_if_asked(self, training: Training) -> None:
        if self.keras_model.stop_training:
            training.finished = True


def use_old_files(keras_model: KerasModel, current: Callable[[], Model], load_old: Callable[[Path], None]) -> None:
    """Replace its ``save``, ``save_weights`` and ``load_weights``. Keras 3's own files are still left to Keras."""
    stock = type(keras_model)

    def saving(stock_method: Callable[..., None]) -> Callable[..., None]:
        def save(filepath: PathLike, overwrite: bool = True, *args: Any, **options: Any) -> None:
            path = Path(filepath)
            if path.suffix.lower() not in H5_SUFFIXES or path.name.endswith(_KERAS_3_WEIGHTS):
                stock_method(keras_model, filepath, overwrite, *args, **options)
                return
            check_output(path, overwrite=overwrite)
            write_h5(path, current())

        return save

    def load_weights(filepath: PathLike, *args: Any, **options: Any) -> None:
        path = Path(filepath)
        if path.suffix.lower() in H5_SUFFIXES and not is_keras_3_file(path):
            load_old(path)
        else:
            stock.load_weights(keras_model, filepath, *args, **options)

    keras_model.save = saving(stock.save)
    keras_model.save_weights = saving(stock.save_weights)
    keras_model.load_weights = load_weights
