"""Training as n2v 0.3.x counts it, in epochs, as a plan and a callback for the training loop."""

from __future__ import annotations

import math
from argparse import Namespace
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from n2v.imaging.image import Image
from n2v.imaging.stack import Stack, check_pixels
from n2v.legacy.masking import SEEDS, Manipulator, legacy_masking, seeded_generator
from n2v.model.model import HistoryEntry, Model
from n2v.model.objective import Batch, Objective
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
