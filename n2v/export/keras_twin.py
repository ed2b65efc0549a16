"""A model as a Keras network that loads without n2v."""

from __future__ import annotations

from n2v.model.model import Model
from n2v.network import builder
from n2v.network.backend import KerasModel, Tensor, keras


def stock_twin(model: Model) -> KerasModel:
    """The network in Keras' own layers, with the model's preprocessing around it."""
    architecture = model.architecture

    def network(x: Tensor) -> Tensor:
        return builder.apply_for_prediction(architecture, x, builder.STOCK)

    noisy = builder.new_input(architecture)
    twin = keras.Model(noisy, model.preprocessing.around(network, noisy, architecture.context), name="n2v")
    builder.set_weights(twin, architecture, model.weights)
    return twin
