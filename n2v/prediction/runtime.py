"""What runs a network, and the choice of it. This is the only way from prediction to TensorFlow."""

from __future__ import annotations

import math
import os
import sys
from typing import Protocol

import numpy as np

from n2v.model.graph import Weights
from n2v.model.model import Model

SMALL_JOB = 1.5e11  # multiplications: nine megapixels of `auto`, which take about as long as loading TensorFlow
SMALL_3D_JOB = 4e10  # onnxruntime is three times slower in 3D, where tiles also overlap more
SMALL_3D_JOB_ONCE_LOADED = 1e10  # only the network remains to be built


class Runtime(Protocol):
    """A network on a device."""

    @property
    def label(self) -> str:
        """The device, in words."""

    @property
    def gpu(self) -> bool:
        """Whether the device is a GPU."""

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        """The output for normalised pixels. Raises ``DeviceFullError`` if they are too many."""

    def load(self, weights: Weights) -> None:
        """Take other weights for the same graph."""

    def leave_device(self, problem: str) -> None:
        """Go on with the CPU, or raise a ``DeviceError`` if this is the CPU."""


def suits_onnxruntime(model: Model, device: str | None, pixels: float) -> bool:
    """Whether a job is done before TensorFlow would be ready, and nothing asks for TensorFlow or a GPU."""
    is_loaded = "n2v.network.device" in sys.modules
    most = SMALL_JOB
    if model.graph.rank == 3:
        most = SMALL_3D_JOB_ONCE_LOADED if is_loaded else SMALL_3D_JOB
    if pixels * model.graph.multiplications > most or os.environ.get("N2V_DEVICE_PROFILE"):
        return False
    request = str(device or "auto").lower()
    if request == "auto" and is_loaded:  # asking for a GPU then costs nothing
        from n2v.network.device import choose

        return not choose(request).gpu
    return request in ("auto", "cpu")


def open_runtime(model: Model, device: str | None, pixels: float = math.inf) -> Runtime:
    """A runtime for a job of so many pixels, on the device that ``device=`` names once it has passed the self-test."""
    if suits_onnxruntime(model, device, pixels):
        from n2v.prediction.onnx_runtime import OnnxRuntime

        return OnnxRuntime(model.graph, model.weights)
    from n2v.network.device import choose
    from n2v.network.forward import TensorFlowRuntime
    from n2v.network.selftest import verified

    return TensorFlowRuntime(model.graph, model.weights, verified(choose(device), model.graph))
