"""A private step on one vector of weights: random numbers, clipping and descent. A server needs no TensorFlow."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from n2v.model.graph import Graph, Weights

_BITS = 52  # so that adding a half is exact in float64


def uniform(count: int) -> np.ndarray:
    """Numbers between 0 and 1, and never either. They come from the operating system, so nobody can repeat them."""
    whole = np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(64 - _BITS)
    return (whole + 0.5) / 2**_BITS


def normal(count: int) -> np.ndarray:
    """Standard Gaussian numbers."""
    return np.asarray(ndtri(uniform(count)))


CLIP_NORM = 1.0  # every gradient is scaled to it, so no bound needs tuning


def sensitivity(microbatches: int | None) -> float:
    """By how much adding or removing a unit moves the sum at most. It may turn its microbatch right round."""
    return CLIP_NORM if microbatches is None else 2 * CLIP_NORM


def clipped_sum(groups: Iterable[Iterable[np.ndarray]], size: int) -> np.ndarray:
    """Add up the gradients of each group, scale that to the norm, and add up the groups.

    A gradient that is not finite counts as zero. Skipping the step would tell that its unit is there.
    """
    total = np.zeros(size)
    for gradients in groups:
        own = sum((gradient for gradient in gradients if np.isfinite(gradient).all()), np.zeros(size))
        if norm := np.linalg.norm(own):
            total += own * (CLIP_NORM / norm)
    return total


def grouped(units: np.ndarray, lots: np.ndarray, microbatches: int | None) -> list[np.ndarray]:
    """Each unit's own lot, from 0 to 1, names its microbatch. Dealing them out in turn would let one shift all."""
    if microbatches is None:
        return list(units[:, None])
    numbers = np.floor(lots * microbatches)
    return [units[numbers == number] for number in np.unique(numbers)]


# By trial on benchmarks/privacy.py. Runs are a few dozen steps, so both memories are short.
ADAM_MOMENTUM = 0.6
ADAM_MEMORY = 0.99
MOMENTUM_OF_CHANGES = 0.5
# Adam moves every weight by about its rate, whatever the noise. Noise adds up as the root of the steps.
TRAVEL = 2e-3
_TINY = 1e-12


class Descent(NamedTuple):
    """Weights with their optimizer's state. A step gives a new one."""

    weights: np.ndarray
    momentum: np.ndarray
    energy: np.ndarray
    steps: int

    @classmethod
    def starting_at(cls, weights: np.ndarray) -> Descent:
        """Before any step."""
        return cls(weights, np.zeros_like(weights), np.zeros_like(weights), 0)

    def down(self, gradient: np.ndarray, rate: float) -> Descent:
        """Adam's step. The gradient's scale does not matter, so the number of units is not needed."""
        steps = self.steps + 1
        momentum = ADAM_MOMENTUM * self.momentum + (1 - ADAM_MOMENTUM) * gradient
        energy = ADAM_MEMORY * self.energy + (1 - ADAM_MEMORY) * gradient**2
        spread = np.sqrt(energy / (1 - ADAM_MEMORY**steps)) + _TINY
        return self._if_finite(self.weights - rate * momentum / (1 - ADAM_MOMENTUM**steps) / spread, momentum, energy)

    def along(self, change: np.ndarray, *, with_momentum: bool = True) -> Descent:
        """Take over a change of the weights."""
        momentum = with_momentum * MOMENTUM_OF_CHANGES * self.momentum + change
        return self._if_finite(self.weights + momentum, momentum, self.energy)

    def _if_finite(self, *arrays: np.ndarray) -> Descent:
        with np.errstate(over="ignore"):
            weights, momentum, energy = (array.astype(np.float32) for array in arrays)
        if not np.isfinite([weights, momentum, energy]).all():
            return self
        return Descent(weights, momentum, energy, self.steps + 1)


def private_rate(step: int, steps: int, peak: float | None = None) -> float:
    """The rate of a step that is counted from 0. It falls along a line."""
    return (peak or TRAVEL / steps**0.5) * (1 - step / steps)


def as_vector(weights: Weights, graph: Graph) -> np.ndarray:
    """All weights in a row, in the order of a packed gradient."""
    return np.concatenate([weights[name].ravel() for name in graph.parameters]).astype(np.float32)


def as_weights(vector: np.ndarray, graph: Graph) -> Weights:
    """The same by name again."""
    shapes = {name: parameter.shape for name, parameter in graph.parameters.items()}
    parts = np.split(vector.astype(np.float32), np.cumsum([np.prod(shape) for shape in shapes.values()])[:-1])
    return {name: part.reshape(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}
