"""What a gradient step is given and what it minimises, as plain data that needs no TensorFlow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from n2v.config import Loss

Profile = Literal["cpu", "cuda", "metal"]
"""A kind of hardware, and the way that arithmetic is done on it."""


@dataclass(frozen=True, kw_only=True)
class Twins:
    """Learning from pairs of examples: one patch under two masks. ``twin_loss`` says how."""

    channels: tuple[bool, ...]
    """Which channels learn this way."""
    fractions: tuple[float, ...]
    """Per channel, the share of blind spots."""
    spans: tuple[int, ...]
    """Per channel, how many pixels a footprint hides."""


@dataclass(frozen=True, kw_only=True)
class Objective:
    """The loss and the optimizer."""

    loss: Loss = "mse"
    emphasis: tuple[float, ...] = (1.0,)
    """The weight of each channel."""
    twins: Twins | None = None
    optimizer: Literal["adam", "muon"] = "adam"
    keras_optimizer: Any = None
    """The caller's own, which the 0.3.x API accepts in place of ``optimizer``."""
    weight_decay: float = 0.0
    """For the kernels that Muon updates."""
    anchored: bool = False
    """Whether they decay towards the weights that the run began with, and not towards zero."""
    beta2: float = 0.99
    """Adam's memory for squared gradients: 100 steps, since a whole run may be shorter than the usual 1,000."""
    max_norm: float = 1.0
    """A longer gradient is shortened to this."""
    norm_momentum: float = 0.9
    """Batch norm's memory: 10 steps, so that short runs have usable statistics."""
    mixed_precision: bool = False


class Batch(NamedTuple):
    """Patches that go through the network together."""

    inputs: np.ndarray
    target: np.ndarray
    weights: np.ndarray
    """Zero except at the blind spots. They sum to one, so a weighted sum of errors is their mean."""
    trust: np.ndarray | None = None
    """A further factor for each pixel, which counts in the loss and not in the errors that are reported."""

    @property
    def arrays(self) -> list[np.ndarray]:
        """What goes to the device."""
        return [array for array in self if array is not None]


class Errors(NamedTuple):
    """The mean squared and absolute error at a batch's blind spots."""

    mse: float
    mae: float
