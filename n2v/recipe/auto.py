"""The default method, built to get the most out of a few seconds on a CPU.

Its numbers were chosen by trial on the cases of benchmarks/quality.py and benchmarks/situations.py.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from n2v.config import Config
from n2v.footprint import is_wide
from n2v.imaging.movies.context import TimeContext
from n2v.model.graph import Graph, Weights
from n2v.model.normalisation import Normalisation
from n2v.model.objective import Objective, Twins
from n2v.model.restoration import FINEST_BOX, with_restoration
from n2v.model.unet import Architecture
from n2v.recipe import starting
from n2v.recipe.method import Method, mask_fractions, pools
from n2v.recipe.starting import started
from n2v.recipe.task import Recipe, Task
from n2v.training.blindspot.masking import Masking

# A wider network pays only if there is both the time to train it and the data to keep it from memorising.
NARROWEST = 16
WIDER = ((32, 6e8, 6e6), (24, 1.5e8, 3e6))  # filters, from so much work and so many pixels on
MAX_WIDENING = 4  # of a deep level's filters over the first level's
MOST_TOWERS = 6  # joint channels each start with a U-Net of their own, as long as a step stays affordable


class Tuning(NamedTuple):
    """How a run goes on from the starting weights."""

    rate: float
    decay: float
    """Towards them."""
    kept_change: float
    """The share of its change that the run keeps. All of it loses up to 0.7 dB on images that they already suit."""


# By rank.
FOR_STILLS = {2: Tuning(rate=1e-3, decay=1, kept_change=0.5), 3: Tuning(rate=3e-3, decay=1, kept_change=0.75)}
# A movie keeps all of its change, which costs some 0.1 dB and makes traces 5% more exact.
FOR_MOVIES = {2: Tuning(rate=5e-4, decay=1, kept_change=1), 3: Tuning(rate=1e-3, decay=1, kept_change=1)}
KEPT_UNDER_WIDE_FOOTPRINT = 0.25  # of a movie's change. There training teaches it to drop small things that move
# Where a movie starts from the weights for stills, it has all of time to learn.
LEARNING_TIME = Tuning(rate=3e-3, decay=0, kept_change=1)
PATTERN_DECAY = 10.0  # at that rate. A pattern is the same in every frame, so the network would learn it by heart

# Weight decay keeps the network from learning the noise by heart, so it grows with the passes over the data.
BASE_DECAY = 0.1
BASE_PASSES = 100
DECAY_GROWTH = 0.6
MAX_DECAY = 1.0
# Under a wide footprint the network would otherwise learn to recognise the holes, which prediction does not have.
MIN_DECAY_UNDER_WIDE_FOOTPRINT = 0.7

_WIRING = ("depth", "batch_norm", "pooling", "top_skip", "residual")


class Auto(Method):
    """A light U-Net in units of the local noise, trained by Muon on many blind spots and twin masks."""

    name = "auto"
    uses_time = True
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
        has_towers = task.from_starting_weights and task.joint and task.channels <= MOST_TOWERS
        return Architecture(
            channels=task.channels,
            kernel=(recipe.kernel,) * task.rank,
            pools=pools(task, min_pooled_slices=math.inf),
            down=tuple((width, width) for width in widths[:-1]),
            middle=(widths[-1],),
            up=tuple((width,) * convolutions_up for width in widths[:-1]),
            joint=task.joint or task.channels == 1,
            towers=task.channels if has_towers else 1,
            context=task.context,
            pooling=recipe.pooling,
            merge="add",
            top_skip=recipe.top_skip,
            batch_norm=recipe.batch_norm,
            residual=recipe.residual,
            separable=is_separable,
            sensitivity=True,
            local_units=True,
        )

    def normalisation(self, fitted: Normalisation) -> Normalisation:
        """The network finds its own zero and unit."""
        return fitted.uncentred()

    def has_starting_weights(self, chosen: Config) -> bool:
        """The network must be wired as theirs is, and be at least as large."""
        recipe = self.defaults.overridden_by(chosen)
        is_as_large = (chosen.width or NARROWEST) >= starting.WIDTH and recipe.kernel >= starting.KERNEL
        return is_as_large and all(getattr(recipe, name) == getattr(self.defaults, name) for name in _WIRING)

    def initial_weights(self, task: Task, graph: Graph, rng: np.random.Generator) -> Weights:
        """The starting weights for each channel's kind of noise."""
        random = graph.initial_weights(rng)
        if not task.from_starting_weights:
            return random
        names = [
            starting.set_name(task.rank, correlated=bool(footprint.sum() > 1), for_movies=_starts_with_time(task))
            for footprint in task.footprints[: graph.networks]
        ]
        return started(graph, random, [starting.shipped(name) for name in names])

    def simulated(self, task: Task) -> tuple[bool, ...]:
        """Where a footprint would hide a small spot. What channels or frames share of the noise is not simulated."""
        sees_others = bool(task.context) or (task.joint and task.channels > 1)
        return tuple(channel in task.can_simulate and not sees_others for channel in range(task.channels))

    def _with_simulated(self, task: Task) -> list[tuple[np.ndarray, bool]]:
        return list(zip(task.footprints, self.simulated(task), strict=True))

    def adapted(self, graph: Graph, task: Task) -> Graph:
        """Restore detail under the wide footprints that are hidden, unless other frames show it."""
        if _starts_with_time(task):
            return with_restoration(graph)
        boxes = [0 if simulated else _restoration_box(own) for own, simulated in self._with_simulated(task)]
        return with_restoration(graph, boxes)

    def masking(self, task: Task) -> Masking:
        """Under the squared error, each blind spot counts by the noise around it."""
        return replace(super().masking(task), noise_levels=task.noise_levels if task.recipe.loss == "mse" else ())

    def objective(self, task: Task) -> Objective:
        """The shared loss with twin masks, and Muon."""
        return replace(
            super().objective(task),
            twins=self._twins(task),
            optimizer="muon",
            weight_decay=_weight_decay(task),
            anchored=task.from_starting_weights,
            kept_change=self._kept_change(task),
        )

    def peak_rate(self, task: Task) -> float:
        """The starting weights need only small changes."""
        if task.from_starting_weights and not task.chosen.learning_rate:
            return _tuning(task).rate
        return super().peak_rate(task)

    def _kept_change(self, task: Task) -> float:
        """Simulated noise is drawn anew at every step, so there is no chance to learn from."""
        if not task.from_starting_weights or any(self.simulated(task)):
            return 1
        return _tuning(task).kept_change

    def _twins(self, task: Task) -> Twins | None:
        """Their statistics hold for the squared error and a smooth replacement, and not under a wide footprint."""
        channels = tuple(not (is_wide(own) or simulated) for own, simulated in self._with_simulated(task))
        if not any(channels) or task.recipe.loss != "mse" or task.recipe.replacement != "gaussian":
            return None
        return Twins(
            channels=channels,
            fractions=mask_fractions(task),
            spans=tuple(int(footprint.sum()) for footprint in task.footprints),
        )


def starting_graph(rank: int, context: TimeContext) -> Graph:
    """The default network for one channel, which the starting weights are made for."""
    task = Task(
        chosen=Config(),
        recipe=Auto.defaults,
        shape=(512,) * rank,
        pixels=512**rank,
        noise_levels=(1.0,),
        footprints=(np.ones((1,) * rank, bool),),
        joint=True,
        work=0,
        context=context,
    )
    return Auto().graph(task)


def _starts_with_time(task: Task) -> bool:
    """The weights for movies trust the means, and so would copy any noise that repeats."""
    return task.from_starting_weights and task.context.means and not task.repeating


def _tuning(task: Task) -> Tuning:
    if _starts_with_time(task):
        tuning = FOR_MOVIES[task.rank]
        return tuning._replace(kept_change=KEPT_UNDER_WIDE_FOOTPRINT) if any(map(is_wide, task.footprints)) else tuning
    return LEARNING_TIME if task.context else FOR_STILLS[task.rank]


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
    if task.from_starting_weights:
        has_pattern = task.context and task.repeating
        return PATTERN_DECAY if has_pattern and not task.chosen.learning_rate else _tuning(task).decay
    passes = task.work / task.pixels
    least = MIN_DECAY_UNDER_WIDE_FOOTPRINT if is_wide(max(task.footprints, key=np.sum)) else BASE_DECAY
    return float(np.clip(BASE_DECAY * (passes / BASE_PASSES) ** DECAY_GROWTH, least, MAX_DECAY))
