"""Training as n2v 0.3.x counts it, in epochs: a plan for the training loop, and scripts' Keras callbacks in it."""

from __future__ import annotations

import math
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from n2v.errors import TrainingError
from n2v.imaging.image import Image
from n2v.imaging.stack import Stack, check_pixels
from n2v.legacy.masking import SEEDS, Manipulator, legacy_masking, seeded_generator
from n2v.model.graph import Weights
from n2v.model.model import HistoryEntry, Model
from n2v.model.objective import Batch, Errors, Objective
from n2v.network import builder
from n2v.network.backend import KerasModel, keras
from n2v.prediction.suitability import plain_stack
from n2v.quantities import round_up
from n2v.recipe.methods import fitted_patch
from n2v.training.blindspot.batches import VALIDATION_BATCH, Batches
from n2v.training.blindspot.masking import Masking, Patch
from n2v.training.blindspot.patches import Patches
from n2v.training.loop import Callback, Checked, Training
from n2v.training.plan import TrainingPlan

# Keras' defaults, which 0.3.x trains with.
KERAS_BETA2 = 0.999
KERAS_PLATEAU = {"factor": 0.1, "patience": 10, "min_delta": 1e-4, "cooldown": 0, "min_lr": 0}

LAST_WEIGHTS = "weights_last.h5"

_BATCH_EVENTS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
_METRICS = ("n2v_mse", "n2v_abs", "val_n2v_mse", "val_n2v_abs")


@dataclass
class EpochSchedule:
    """A constant rate that drops when the validation loss stalls, with a check after each epoch."""

    epochs: int
    steps_per_epoch: int
    current_rate: float
    plateau: Mapping[str, Any] | None
    """The arguments of Keras' ``ReduceLROnPlateau``."""
    best: float = field(default=math.inf, init=False)
    waited: int = field(default=0, init=False)

    def in_words(self) -> str:
        """The budget."""
        return f"{self.epochs} epochs"

    def fraction(self, step: int, elapsed: float) -> float:
        """How much of the run is done."""
        return step / (self.epochs * self.steps_per_epoch)

    def rate(self, step: int, elapsed: float) -> float:
        """The learning rate of the next step."""
        return self.current_rate

    def check_is_due(self, step: int, elapsed: float) -> bool:
        """Whether an epoch has ended."""
        return step % self.steps_per_epoch == 0

    def after_check(self, step: int, elapsed: float, entry: HistoryEntry) -> None:
        """Lower the rate after too many epochs without a gain."""
        if self.plateau is None:
            return
        plateau = {**KERAS_PLATEAU, **self.plateau}
        loss = keras_logs(entry)["val_loss"]
        self.waited += 1
        if loss < self.best - plateau["min_delta"]:
            self.best = loss
            self.waited = 0
        elif self.waited >= plateau["patience"]:
            self.current_rate = max(self.current_rate * plateau["factor"], plateau["min_lr"])
            self.waited = -plateau["cooldown"]


def patch_stack(model: Model, patches: np.ndarray, name: str) -> Stack:
    """An SYXC or SZYXC array, as the model reads it."""
    axes = "SZYXC" if model.graph.rank == 3 else "SYXC"
    return plain_stack(model, Image(patches, axes, name=name))


def plan_epochs(
    model: Model,
    config: Namespace,
    manipulator: Manipulator,
    X: np.ndarray,
    validation_X: np.ndarray,
    schedule: EpochSchedule,
    optimizer: Any,
    devices: int,
) -> TrainingPlan:
    """Patches drawn evenly, with no augmentation, and no clipping of gradients. ``config`` is an ``N2VConfig``."""
    graph = model.graph
    stack = patch_stack(model, X, "X")
    check_pixels([stack])
    masking = legacy_masking(manipulator, config.n2v_perc_pix, graph.rank, graph.channels, config.structN2Vmask)
    rng = seeded_generator()
    shape = fitted_patch(config.n2v_patch_shape, stack.shape, graph)
    patches = Patches([stack], model.normalisation, shape, int(rng.integers(SEEDS)), content_share=0)
    size = min(config.train_batch_size, VALIDATION_BATCH)
    return TrainingPlan(
        model=model,
        batches=Batches(patches, masking, round_up(config.train_batch_size, devices), augment=False),
        validation=_validation(model, validation_X, masking, size, rng),
        objective=Objective(loss=config.train_loss, keras_optimizer=optimizer, beta2=KERAS_BETA2, max_norm=math.inf),
        schedule=schedule,
    )


def _validation(model: Model, X: np.ndarray, masking: Masking, size: int, rng: np.random.Generator) -> list[Batch]:
    """Every patch once, cut to a size that the network takes."""
    if len(X) == 0:
        return []
    stack = patch_stack(model, X, "validation_X")
    shape = [side - side % multiple for side, multiple in zip(stack.shape, model.graph.multiple, strict=True)]
    if 0 in shape:
        return []
    region = tuple(slice(0, side) for side in shape)
    everywhere = np.ones(shape, bool)
    batches = []
    for first in range(0, stack.samples, size):
        samples = range(first, min(first + size, stack.samples))
        group = [Patch(model.normalisation.before(stack.read(sample, region)), everywhere) for sample in samples]
        batches.append(masking(group, rng))
    return batches


def keras_logs(entry: HistoryEntry) -> dict[str, float]:
    """An entry of the history, under the names that Keras gave it. Without validation, the training errors stand in."""
    known = entry.to_dict()
    names = {"loss": "loss", "n2v_mse": "mse", "n2v_abs": "mae"}
    logs = {name: known.get(ours, math.nan) for name, ours in names.items()}
    logs |= {f"val_{name}": known.get(f"validation_{ours}", logs[name]) for name, ours in names.items()}
    return {**logs, "lr": known.get("rate", math.nan)}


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
