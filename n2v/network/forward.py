"""The forward pass on one device."""

from __future__ import annotations

import numpy as np

from n2v.model.architecture import Architecture
from n2v.model.graph import Weights
from n2v.network import builder
from n2v.network.backend import tf
from n2v.network.device import Device


class Network:
    """One traced graph, for batches of any size."""

    def __init__(self, architecture: Architecture, weights: Weights, device: Device) -> None:
        self.architecture = architecture
        self.device = device
        with tf.device(device.names[0]):
            self.model = builder.build(architecture, builder.Style(device.profile))
        signature = [tf.TensorSpec(self.model.input_shape, tf.float32)]
        self.forward = tf.function(lambda x: self.model(x, training=False), input_signature=signature, autograph=False)
        self.load(weights)

    def load(self, weights: Weights) -> None:
        """Take other weights for the same architecture."""
        self.weights = weights
        builder.set_weights(self.model, self.architecture, weights)

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        """The output for preprocessed pixels."""
        if len(batch) == 1 and not self.device.gpu:  # oneDNN has a thousand times slower kernel for a batch of one
            return self(np.concatenate([batch, batch]))[:1]
        with tf.device(self.device.names[0]):
            return np.asarray(self.forward(np.ascontiguousarray(batch, np.float32)))
