"""The networks of n2v 0.3.x as models: from a configuration, or from stored weights.

A stored network's layout comes from the weights' shapes, because its configuration does not say which release built it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from n2v.footprint import parse_footprint
from n2v.model.file.format_2 import Network, with_own_channels
from n2v.model.file.graph_checks import check_graph
from n2v.model.graph import PARTS, Graph, Op, Role, Step, Weights
from n2v.model.model import Model
from n2v.model.normalisation import Normalisation

StoredConfig = Mapping[str, Any]
"""The contents of a config.json."""

BLUR_KERNEL = np.outer([1, 2, 1], [1, 2, 1]).astype(np.float32)[..., None, None] / 16
"""What 0.3.x stores as the weights of N2V2's blur."""

_CONVOLUTIONS_PER_LEVEL = 4  # two on the way down, two on the way up
_CONVOLUTIONS_IN_THE_MIDDLE = 2


class StoredWeights(NamedTuple):
    """Weights as Keras 2 lists them."""

    layers: list[list[np.ndarray]]
    """The arrays of each layer that has any."""
    reads_own_channel: bool = False
    """Whether they were trained by this package, which does not have 0.3.x's wiring fault."""


def new_model(config: StoredConfig, rng: np.random.Generator) -> Model:
    """The untrained network that 0.3.3 builds for a configuration, with each channel wired to its own network."""
    rank = config["n_dim"]
    depth = config["unet_n_depth"]
    widths = [config["unet_n_first"] * 2**level for level in range(depth + 1)]
    # 0.3.3 starts every block on the way up with the first level's filters, unless the top skip is left out.
    rising = widths if config["skip_skipone"] else [widths[0]] * depth
    graph = Network(
        channels=config["n_channel_in"],
        kernel=(config["unet_kern_size"],) * rank,
        pools=((2,) * rank,) * depth,
        down=tuple((width, width) for width in widths[:-1]),
        middle=(widths[-1], widths[-2]),
        up=tuple((rising[level], widths[max(0, level - 1)]) for level in range(depth)),
        joint=config["n_channel_in"] == 1 or not config["single_net_per_channel"],
        pooling="blur" if config["blurpool"] else "max",
        top_skip=not config["skip_skipone"],
        batch_norm=config["batch_norm"],
        residual=config["unet_residual"],
        last_relu=config["unet_last_activation"] == "relu",
    ).graph()
    return configured_model(config, graph, graph.initial_weights(rng))


def configured_model(config: StoredConfig, graph: Graph, weights: Weights) -> Model:
    """A model with the normalisation and the footprint of a configuration."""

    def per_channel(name: str) -> tuple[float, ...]:
        stored = np.ravel(config[f"{name}s"] if f"{name}s" in config else config[name])  # once there was just one
        if len(stored) not in (1, graph.channels):
            raise ValueError(f"its normalisation does not fit {graph.channels} channels")
        return tuple(map(float, np.broadcast_to(stored, graph.channels)))

    footprint = parse_footprint(config.get("structN2Vmask"), graph.rank)
    return Model(
        graph=graph,
        weights=weights,
        normalisation=Normalisation(per_channel("mean"), per_channel("std")),
        footprints=(footprint,) * graph.channels,
        method="n2v2" if any(step.role is Role.BLUR for step in graph.steps) else "n2v",
    )


def stored_model(config: StoredConfig, stored: StoredWeights) -> Model:
    """The model that stored weights and their configuration describe. Raises a ValueError if they are not sound."""
    network = _inferred(config, stored)
    graph = network.graph()
    check_graph(graph)
    steps = stored_steps(graph)
    if len(steps) != len(stored.layers) or config.get("n_dim", graph.rank) != graph.rank:
        raise ValueError("its weights do not fit its config.json")
    weights: Weights = {}
    for step, layer in zip(steps, stored.layers, strict=True):
        if step.role is not Role.BLUR:
            weights.update(zip(step.weight_names.values(), layer, strict=True))
        elif not np.allclose(layer[0], BLUR_KERNEL):
            raise ValueError("its blur kernel is not n2v's")
    model = configured_model(config, graph, weights)
    model.check_weights()
    return model.formerly(network.fingerprints([weights[name] for name in graph.parameters], model.normalisation))


def reads_last_channel(graph: Graph) -> bool:
    """Whether it has the wiring fault of 0.3.x."""
    return with_own_channels(graph) != graph


def stored_steps(graph: Graph) -> list[Step]:
    """The steps that have stored weights, in Keras' order: by depth, so the networks of several channels take turns."""
    steps = [step for step in graph.steps if step.weight_names or step.role is Role.BLUR]
    per_network = len(steps) // graph.networks
    return [step for position in range(per_network) for step in steps[position::per_network]]


def _inferred(config: StoredConfig, stored: StoredWeights) -> Network:
    shapes = [layer[0].shape for layer in stored.layers if len(layer) == len(PARTS[Op.CONV])]
    if not shapes or len(shapes[0]) not in (4, 5):
        raise ValueError("the weights hold no 2D or 3D convolutions")
    *kernel, inputs, _ = shapes[0]
    channels = int(config.get("n_channel_in", inputs))
    joint = inputs == channels
    of_one_network = shapes if joint else shapes[::channels]
    hidden = of_one_network[:-1]
    depth, rest = divmod(len(hidden) - _CONVOLUTIONS_IN_THE_MIDDLE, _CONVOLUTIONS_PER_LEVEL)
    if rest or depth < 1:
        raise ValueError(f"its {len(of_one_network)} convolutions are not those of an n2v U-Net")
    blocks = tuple((first[-1], second[-1]) for first, second in zip(hidden[::2], hidden[1::2], strict=True))
    *_, top_block_inputs, _ = hidden[-2]
    return Network(
        channels=channels,
        kernel=tuple(kernel),
        pools=((2,) * len(kernel),) * depth,
        down=blocks[:depth],
        middle=blocks[depth],
        up=tuple(reversed(blocks[depth + 1 :])),
        joint=joint,
        pooling="blur" if any(len(layer) == 1 for layer in stored.layers) else "max",
        top_skip=top_block_inputs != blocks[-2][-1],
        batch_norm=any(len(layer) == len(PARTS[Op.NORM]) for layer in stored.layers),
        residual=bool(config.get("unet_residual", False)),
        last_relu=config.get("unet_last_activation") == "relu",
        reads_last_channel=not joint and not stored.reads_own_channel,
    )
