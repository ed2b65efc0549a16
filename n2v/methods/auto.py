"""The default method, built to get the most out of a minute on a CPU.

Its numbers were chosen by trial on the cases of benchmarks/quality.py and benchmarks/situations.py.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from n2v.footprint import is_wide
from n2v.methods.method import Method, pools
from n2v.methods.task import Recipe, Task
from n2v.model.architecture import Architecture
from n2v.model.preprocessing import Preprocessing
from n2v.model.restoration import FINEST_BOX
from n2v.network.objective import Objective, Twins

# A wider network pays only if there is both the time to train it and the data to keep it from memorising.
NARROWEST = 16
WIDER = ((32, 6e8, 6e6), (24, 1.5e8, 3e6))  # filters, from so much work and so many pixels on
MAX_WIDENING = 4  # of a deep level's filters over the first level's

# Weight decay keeps the network from learning the noise by heart, so it grows with the passes over the data.
BASE_DECAY = 0.1
BASE_PASSES = 100
DECAY_GROWTH = 0.6
MAX_DECAY = 1.0
# Under a wide footprint the network would otherwise learn to recognise the holes, which prediction does not have.
MIN_DECAY_UNDER_WIDE_FOOTPRINT = 0.7


class Auto(Method):
    """A light U-Net in units of the local noise, trained by Muon on many blind spots and twin masks."""

    name = "auto"
    defaults = Recipe(
        depth=2,
        kernel=3,
        batch_norm=False,
        pooling="average",
        top_skip=True,
        residual=False,
        learning_rate=6e-3,
        loss="mse",
        mask_fraction=0.2,
        replacement="gaussian",
        radius=2,
        augment=True,
    )

    def architecture(self, task: Task) -> Architecture:
        """In 3D the convolutions are split into a plane and a column, and Z is never pooled."""
        recipe = task.recipe
        first = task.chosen.width or _width(task)
        widths = [first * min(2**level, MAX_WIDENING) for level in range(recipe.depth + 1)]
        is_separable = task.rank == 3
        convolutions_up = 1 if is_separable else 2
        architecture = Architecture(
            channels=task.channels,
            kernel=(recipe.kernel,) * task.rank,
            pools=pools(task, min_pooled_slices=math.inf),
            down=tuple((width, width) for width in widths[:-1]),
            middle=(widths[-1],),
            up=tuple((width,) * convolutions_up for width in widths[:-1]),
            joint=task.joint or task.channels == 1,
            time_context=task.chosen.time_context,
            pooling=recipe.pooling,
            merge="add",
            top_skip=recipe.top_skip,
            batch_norm=recipe.batch_norm,
            residual=recipe.residual,
            separable=is_separable,
            sensitivity=True,
            local_units=True,
        )
        return self.adapted(architecture, task)

    def preprocessing(self, fitted: Preprocessing) -> Preprocessing:
        """The network finds its own zero and unit."""
        return fitted.uncentred()

    def adapted(self, architecture: Architecture, task: Task) -> Architecture:
        """Restore detail under the footprints that are wide."""
        boxes = map(_restoration_box, task.footprints[: architecture.networks])
        return replace(architecture, restoration_boxes=tuple(boxes))

    def objective(self, task: Task) -> Objective:
        """The shared loss, with pixel weights and twin masks, and Muon."""
        return replace(
            super().objective(task),
            noise_levels=task.noise_levels if task.recipe.loss == "mse" else (),
            twins=self._twins(task),
            optimizer="muon",
            weight_decay=_weight_decay(task),
        )

    def _twins(self, task: Task) -> Twins | None:
        """Their statistics hold for the squared error and a smooth replacement, and not under a wide footprint."""
        channels = tuple(not is_wide(footprint) for footprint in task.footprints)
        if not any(channels) or task.recipe.loss != "mse" or task.recipe.replacement != "gaussian":
            return None
        return Twins(
            channels=channels,
            fractions=tuple(self.masking(task).fractions),
            spans=tuple(int(footprint.sum()) for footprint in task.footprints),
        )


def _width(task: Task) -> int:
    for filters, work, pixels in WIDER:
        if task.work > work and task.pixels > pixels:
            return filters
    return NARROWEST


def _restoration_box(footprint: np.ndarray) -> int:
    """The size of the detail that a footprint hides: what fits inside its rim."""
    if not is_wide(footprint):
        return 0
    return max(FINEST_BOX, min(footprint.shape[-2:]) - 2)


def _weight_decay(task: Task) -> float:
    passes = task.work / task.pixels
    least = MIN_DECAY_UNDER_WIDE_FOOTPRINT if is_wide(max(task.footprints, key=np.sum)) else BASE_DECAY
    return float(np.clip(BASE_DECAY * (passes / BASE_PASSES) ** DECAY_GROWTH, least, MAX_DECAY))
