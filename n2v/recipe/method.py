"""What a method decides, with the answers that all of them share."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from n2v.config import Config
from n2v.model.graph import Graph, Weights
from n2v.model.normalisation import Normalisation
from n2v.model.objective import Objective
from n2v.model.unet import Architecture
from n2v.recipe import budget
from n2v.recipe.task import Recipe, Task
from n2v.training.blindspot.masking import Masking

PATCH_2D = (64, 64)  # as in the papers
PATCH_3D_ON_CPU = (8, 32, 32)  # small, because a CPU learns more from many small steps than from a few large ones
PATCH_3D_ON_GPU = (16, 64, 64)
MIN_POOLED_SIDE = 4  # a shorter axis is not pooled: less than two pixels would be left

MIN_BATCH = 4  # fewer patches give too noisy a gradient,
LARGE_PATCH = 2**16  # unless each has more than this many pixels
MIN_BATCH_OF_LARGE_PATCHES = 2
MAX_BATCH = 64

# Under a footprint there are fewer blind spots, so that most pixels stay visible. By trial.
SHORT_FOOTPRINT = 3  # pixels
HIDDEN_UNDER_SHORT = 0.3  # the share of pixels that is hidden, if no footprints overlapped
HIDDEN_UNDER_LARGE = 0.45
OVERLAP_EXPONENT = 0.95  # large footprints overlap more, so their number falls a little more slowly than they grow

MIN_NOISE_FOR_BFLOAT16 = 0.05  # its 8 bits must be enough to tell the signal from the noise
FURTHER_RATE = 0.5  # of the usual rate, for a model that is trained already


class Method(ABC):
    """A way to train a denoiser. A subclass gives its defaults and its network, and may overrule any other choice."""

    name: ClassVar[str]
    defaults: ClassVar[Recipe]
    uses_time: ClassVar[bool] = False
    """Whether its network can take means of other frames, which it then does in a movie."""

    @abstractmethod
    def architecture(self, task: Task) -> Architecture:
        """The plan of a new model's network."""

    def graph(self, task: Task) -> Graph:
        """The network for a new model."""
        return self.adapted(self.architecture(task).graph(), task)

    def normalisation(self, fitted: Normalisation) -> Normalisation:
        """The normalisation of a new model, given that which was fitted to its images."""
        return fitted

    def has_starting_weights(self, chosen: Config) -> bool:
        """Whether weights come with n2v for the network that these settings give."""
        return False

    def initial_weights(self, task: Task, graph: Graph, rng: np.random.Generator) -> Weights:
        """The weights that a new model begins with."""
        return graph.initial_weights(rng)

    def simulated(self, task: Task) -> tuple[bool, ...]:
        """For each channel, whether it learns from simulated noise, and not from blind spots."""
        return (False,) * task.channels

    def adapted(self, graph: Graph, task: Task) -> Graph:
        """A new or a trained network, as this run needs it. It must take the same weights."""
        return graph

    def default_seconds(self, pixels: int, networks: int, *, from_starting_weights: bool) -> float:
        """The budget of a run that was given none."""
        scale = budget.FROM_STARTING_WEIGHTS if from_starting_weights else budget.FROM_RANDOM_WEIGHTS
        return budget.default_seconds(scale, pixels, networks)

    def patch_shape(self, task: Task, graph: Graph) -> tuple[int, ...]:
        """The size of a training patch."""
        usual: tuple[int, ...] = PATCH_2D
        if task.rank == 3:
            usual = PATCH_3D_ON_CPU if task.hardware == "cpu" else PATCH_3D_ON_GPU
        two_at_the_bottom = 2 * np.array(graph.multiple)
        wanted = task.chosen.patch or np.maximum(usual, two_at_the_bottom).tolist()
        return fitted_patch(wanted, task.shape, graph)

    def batch_size(self, task: Task, patch: Sequence[int]) -> int:
        """How many patches a step takes, over all devices."""
        if task.chosen.batch_size:
            return task.chosen.batch_size
        pixels = math.prod(patch)
        pairs = budget.BATCH_PIXELS[task.hardware] // pixels // 2
        least = MIN_BATCH if pixels <= LARGE_PATCH else MIN_BATCH_OF_LARGE_PATCHES
        return int(np.clip(2 * pairs, least, MAX_BATCH)) * task.devices

    def masking(self, task: Task) -> Masking:
        """Where the blind spots are, and what takes their place."""
        return Masking(
            footprints=task.footprints,
            fractions=mask_fractions(task),
            joint=task.joint,
            replacement=task.recipe.replacement,
            radius=task.recipe.radius,
            through_time=task.repeating,
        )

    def objective(self, task: Task) -> Objective:
        """The loss and the optimizer. Each channel counts by its error relative to its own noise."""
        power = 2 if task.recipe.loss == "mse" else 1
        mixed_precision = task.chosen.mixed_precision
        if mixed_precision is None:
            mixed_precision = min(task.noise_levels) > MIN_NOISE_FOR_BFLOAT16
        return Objective(
            loss=task.recipe.loss,
            emphasis=tuple(level**-power for level in task.noise_levels),
            mixed_precision=mixed_precision,
        )

    def peak_rate(self, task: Task) -> float:
        """The highest learning rate of the run."""
        if task.is_further and not task.chosen.learning_rate:
            return FURTHER_RATE * task.recipe.learning_rate
        return task.recipe.learning_rate


def fitted_patch(wanted: Sequence[int], shape: Sequence[int], graph: Graph) -> tuple[int, ...]:
    """The largest patch up to ``wanted`` that images of ``shape`` hold, and that the network takes."""
    multiple = np.array(graph.multiple)
    multiples = np.maximum(np.minimum(wanted, shape) // multiple, 1)
    return tuple((multiples * multiple).tolist())


def pools(task: Task, *, min_pooled_slices: float) -> tuple[tuple[int, ...], ...]:
    """For each level, 2 along the axes that are still long enough to pool, else 1."""
    sides = np.minimum(task.shape, task.chosen.patch or task.shape).tolist()
    least = (min_pooled_slices, MIN_POOLED_SIDE, MIN_POOLED_SIDE)[-task.rank :]
    return tuple(
        tuple(2 if side // 2**level >= shortest else 1 for side, shortest in zip(sides, least, strict=True))
        for level in range(task.recipe.depth)
    )


def mask_fractions(task: Task) -> tuple[float, ...]:
    """For each channel, the share of pixels that are blind spots."""
    return tuple(
        task.chosen.mask_fraction or min(task.recipe.mask_fraction, _most_blind_spots(footprint))
        for footprint in task.footprints
    )


def _most_blind_spots(footprint: np.ndarray) -> float:
    span = int(footprint.sum())
    if span <= SHORT_FOOTPRINT:
        return HIDDEN_UNDER_SHORT / span
    return HIDDEN_UNDER_LARGE / span**OVERLAP_EXPONENT
