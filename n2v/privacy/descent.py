"""Optimizer steps on one vector of weights, in NumPy, since a server has no use for TensorFlow."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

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

    def along(self, change: np.ndarray) -> Descent:
        """Take over a change of the weights, with momentum."""
        momentum = MOMENTUM_OF_CHANGES * self.momentum + change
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
