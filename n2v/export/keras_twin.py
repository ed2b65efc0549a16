"""A model as a Keras network that loads without n2v."""

from __future__ import annotations

from typing import Any

import numpy as np

from n2v.model.model import Model
from n2v.network import unet
from n2v.network.runtime import keras


def stock_twin(model: Model) -> Any:
    """The network in Keras' own layers, so that it loads without n2v."""
    architecture, frames = model.architecture, 1 + 2 * model.architecture.time_context
    means, stds = np.array(model.normalisation.means), np.array(model.normalisation.stds)
    x = unet.new_input(architecture)
    centred = keras.layers.Rescaling(1.0, np.tile(-means, frames).tolist())(x)
    scaled = keras.layers.Rescaling(np.tile(1 / np.where(stds > 0, stds, 1), frames).tolist())(centred)
    y = unet.apply(architecture, scaled, unet.STOCK)[architecture.plan.output]
    y = keras.layers.Rescaling(stds.tolist(), means.tolist())(y)
    if not stds.all():
        y = y + keras.layers.Rescaling((stds == 0).astype(float).tolist())(centred[..., : len(stds)])
    twin = keras.Model(x, y, name="n2v")
    unet.set_weights(twin, architecture, model.weights)
    return twin
