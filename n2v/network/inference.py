"""TensorFlow as a runtime for prediction."""

from __future__ import annotations

import numpy as np

from n2v.errors import DeviceError, DeviceFullError
from n2v.model.graph import Graph, Weights
from n2v.network.device import Device
from n2v.network.faults import DEVICE_FAULT, explain, fall_back, is_out_of_memory
from n2v.network.forward import Network


class TensorFlowRuntime:
    """A network that moves to the CPU when its GPU fails. ``n2v.prediction.runtime.Runtime`` is the interface."""

    def __init__(self, graph: Graph, weights: Weights, device: Device) -> None:
        self.network = Network(graph, weights, device)

    @property
    def label(self) -> str:
        """The device, in words."""
        return self.network.device.label

    @property
    def gpu(self) -> bool:
        """Whether the device is a GPU."""
        return self.network.device.gpu

    def load(self, weights: Weights) -> None:
        """Take other weights for the same graph."""
        if weights is not self.network.weights:
            self.network.load(weights)

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        """The output for normalised pixels."""
        try:
            return self.network(batch)
        except DEVICE_FAULT as error:
            if is_out_of_memory(error):
                raise DeviceFullError(explain(error)) from error
            self.leave_device(explain(error))
        return self(batch)

    def leave_device(self, problem: str) -> None:
        """Go on with the CPU, or raise if this is the CPU."""
        if not self.gpu:
            raise DeviceError(f"prediction cannot run on the CPU: {problem}")
        failed = self.network
        self.network = Network(failed.graph, failed.weights, fall_back(failed.device, problem))
