"""What runs a network, and the choice of it. This is the only way from prediction to TensorFlow."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from n2v.model.graph import Weights
from n2v.model.model import Model


class Runtime(Protocol):
    """A network on a device."""

    @property
    def label(self) -> str:
        """The device, in words."""

    @property
    def gpu(self) -> bool:
        """Whether the device is a GPU."""

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        """The output for preprocessed pixels. Raises ``DeviceFullError`` if they are too many."""

    def load(self, weights: Weights) -> None:
        """Take other weights for the same architecture."""

    def leave_device(self, problem: str) -> None:
        """Go on with the CPU, or raise a ``DeviceError`` if this is the CPU."""


def open_runtime(model: Model, device: str | None) -> Runtime:
    """A runtime on the device that ``device=`` names, once it has passed the self-test."""
    from n2v.network.device import choose
    from n2v.network.inference import TensorFlowRuntime
    from n2v.network.selftest import verified

    return TensorFlowRuntime(model.architecture, model.weights, verified(choose(device), model.architecture))
