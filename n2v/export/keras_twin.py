"""A model as a Keras network that loads without n2v."""

from __future__ import annotations

from n2v.model.model import Model
from n2v.network import builder
from n2v.network.backend import KerasModel, Tensor, keras


def stock_twin(model: Model) -> KerasModel:
    """The network in Keras' own layers, with the model's normalisation around it."""
    graph = model.graph

    def network(x: Tensor) -> Tensor:
        return builder.apply_for_prediction(graph, x, builder.STOCK)

    noisy = builder.new_input(graph)
    twin = keras.Model(noisy, model.normalisation.around(network, noisy, graph.context), name="n2v")
    builder.set_weights(twin, graph, model.weights)
    return twin
