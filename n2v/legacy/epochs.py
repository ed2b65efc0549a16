"""Training as n2v 0.3.x counts it, in epochs, expressed as a run of the engine."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from n2v.blindspot.batches import Batches
from n2v.blindspot.patches import Patches, scan
from n2v.config import Config
from n2v.images.image import Image
from n2v.legacy.config import N2VConfig
from n2v.legacy.manipulators import manipulator_named
from n2v.legacy.masking import legacy_masking, seeded_generator
from n2v.methods import recipe
from n2v.model.model import Model
from n2v.prediction.suitability import fitting_stack
from n2v.training.plan import Run


@dataclass
class Epochs:
    """A constant rate that drops when the validation loss stalls, with a check after each epoch."""

    epochs: int
    length: int
    current: float
    plateau: dict[str, Any] | None
    best: float = field(default=math.inf, init=False)
    waited: int = field(default=0, init=False)

    def fraction(self, step: int, elapsed: float) -> float:
        return step / (self.epochs * self.length)

    def rate(self, step: int, elapsed: float) -> float:
        return self.current

    def check_is_due(self, step: int, elapsed: float) -> bool:
        return step % self.length == 0

    def checked_in(self, step: int, elapsed: float, record: dict[str, float]) -> None:
        if self.plateau is None:
            return
        loss, self.waited = record.get("validation_loss", record.get("loss", math.inf)), self.waited + 1
        if loss < self.best - self.plateau.get("min_delta", 1e-4):
            self.best, self.waited = loss, 0
        elif self.waited >= self.plateau.get("patience", 10):
            self.current = max(self.current * self.plateau.get("factor", 0.1), self.plateau.get("min_lr", 0))
            self.waited = -self.plateau.get("cooldown", 0)


def legacy_run(
    model: Model,
    config: N2VConfig,
    X: np.ndarray,
    validation_X: np.ndarray,
    schedule: Epochs,
    optimizer: Any,
    replicas: int,
) -> Run:
    architecture = model.architecture
    axes = "S" + "ZYXC"[-architecture.rank - 1 :]
    stack = fitting_stack(model, Image(X, axes, name="X"))
    scan([stack])
    manipulator = manipulator_named(config.n2v_manipulator, config.n2v_neighborhood_radius)
    masking = legacy_masking(
        manipulator, config.n2v_perc_pix, architecture.rank, architecture.channels, config.structN2Vmask
    )
    rng = seeded_generator()
    shape = recipe.patch_shape(Config(patch=tuple(config.n2v_patch_shape)), stack.shape, architecture, "cpu")
    patches = Patches([stack], model.normalisation, shape, int(rng.integers(2**31)), content=0)
    validation = []
    if len(validation_X):
        held = fitting_stack(model, Image(validation_X, axes, name="validation_X"))
        whole = tuple(slice(0, n // m * m) for n, m in zip(held.shape, architecture.multiple, strict=True))
        size = min(config.train_batch_size, 8)
        for first in range(0, held.samples, size):
            group = [
                model.normalisation.apply(held.read(i, whole)) for i in range(first, min(first + size, held.samples))
            ]
            if group[0].size:
                validation.append(masking([(pixels, np.ones(pixels.shape[:-1], bool)) for pixels in group], rng))
    return Run(
        model=model,
        batches=Batches(patches, masking, -(-config.train_batch_size // replicas) * replicas, augment=False),
        validation=validation,
        objective={"loss": config.train_loss, "optimizer": optimizer or "adam", "beta2": 0.999, "clip": math.inf},
        schedule=schedule,
        guard=False,
    )


def keras_logs(record: dict[str, float]) -> dict[str, float]:
    """An entry of the engine's history, under the names that Keras gave it."""
    names = {"loss": "loss", "n2v_mse": "mse", "n2v_abs": "mae"}
    logs = {name: record.get(key, math.nan) for name, key in names.items()}
    logs |= {f"val_{name}": record.get(f"validation_{key}", logs[name]) for name, key in names.items()}
    return {**logs, "lr": record.get("rate", math.nan)}
