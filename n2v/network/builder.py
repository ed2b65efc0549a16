"""Building a graph's steps as a Keras model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from n2v.model.graph import CLIP_LIMIT, INPUT, NORM_EPSILON, ROOT_EPSILON, SHARE_EPSILON, Graph, Op, Step, Weights
from n2v.model.objective import Profile
from n2v.network import layers
from n2v.network.backend import KerasModel, Tensor, Variable, keras


@dataclass(frozen=True)
class Style:
    """How steps become layers. No style changes the weights."""

    profile: Profile | Literal["stock"]
    """``stock`` stands for Keras' own layers, which load without n2v."""
    mixed_precision: bool = False
    synchronized: bool = False
    """Whether batch norm pools its statistics over several devices."""
    norm_momentum: float = 0.99  # Keras' default


STOCK = Style("stock")


def new_input(graph: Graph) -> Tensor:
    """A Keras input for images of any size."""
    return keras.Input((*[None] * graph.rank, graph.inputs), name=INPUT)


def build(graph: Graph, style: Style) -> KerasModel:
    """The network for prediction, on normalised pixels."""
    x = new_input(graph)
    return keras.Model(x, apply_for_prediction(graph, x, style), name="n2v")


def build_for_training(graph: Graph, style: Style) -> KerasModel:
    """The network as the loss sees it. Its output is a list: the estimate, then the sensitivity if there is one."""
    outputs = [name for name in (graph.trained, graph.sensitivity) if name]
    x = new_input(graph)
    tensors = apply(graph.needed_for(*outputs), x, style)
    return keras.Model(x, [tensors[name] for name in outputs], name="n2v")


def apply_for_prediction(graph: Graph, x: Tensor, style: Style) -> Tensor:
    """The network's output for a Keras tensor."""
    return apply(graph.needed_for(graph.output), x, style)[graph.output]


def apply(steps: Sequence[Step], x: Tensor, style: Style) -> dict[str, Tensor]:
    """Run steps on a Keras tensor, and return every step's result by name."""
    fused = _fused_with_relu(steps)
    tensors = {INPUT: x}
    for step in steps:
        inputs = [tensors[name] for name in step.inputs]
        if step.op is Op.RELU and step.inputs[0] in fused:
            tensors[step.name] = inputs[0]
        else:
            layer = _layer(step, len(x.shape) - 2, style, with_relu=step.name in fused)
            tensors[step.name] = layer(inputs if len(inputs) > 1 else inputs[0])
    return tensors


def _fused_with_relu(steps: Sequence[Step]) -> set[str]:
    """The convolutions that only a ReLU reads. They apply it themselves, so that TensorFlow can fuse the two."""
    readers = Counter(name for step in steps for name in step.inputs)
    rectified = {step.inputs[0] for step in steps if step.op is Op.RELU}
    return {step.name for step in steps if step.op is Op.CONV and step.name in rectified and readers[step.name] == 1}


def _layer(step: Step, rank: int, style: Style, *, with_relu: bool) -> Callable[[Any], Tensor]:
    is_mixed = style.mixed_precision and not step.role.holds_intensities
    options: dict[str, Any] = {"name": step.name, "dtype": "mixed_bfloat16" if is_mixed else "float32"}
    is_stock = style.profile == "stock"

    def stock(name: str) -> Any:
        return getattr(keras.layers, f"{name}{rank}D")

    match step.op:
        case Op.TAKE:
            return lambda x: x[..., step.picks.start : step.picks.stop : step.picks.step]
        case Op.CONCAT:
            return keras.layers.Concatenate(**options)
        case Op.CONV if is_stock:
            activation = "relu" if with_relu else None
            return stock("Conv")(step.channels, step.size, padding="same", activation=activation, **options)
        case Op.CONV:
            return layers.Conv(step.channels, step.size, style.profile, relu=with_relu, **options)
        case Op.NORM:
            norm = keras.layers.BatchNormalization if is_stock else layers.BatchNorm
            return norm(momentum=style.norm_momentum, epsilon=NORM_EPSILON, synchronized=style.synchronized, **options)
        case Op.RELU:
            return keras.layers.Activation("relu", **options)
        case Op.MAX | Op.AVERAGE if is_stock:
            pool = stock("MaxPooling" if step.op is Op.MAX else "AveragePooling")
            return pool(step.size, step.stride, "same" if step.same else "valid", **options)
        case Op.MAX | Op.AVERAGE:
            return layers.Pool(step.op.value, step.size, step.stride, style.profile, same=step.same, **options)
        case Op.PAD if is_stock or rank == 2:
            return stock("ZeroPadding")(tuple((0, count) for count in step.size), **options)
        case Op.PAD:
            return layers.PadVolume(step.size, style.profile, **options)
        case Op.UP if is_stock:
            return stock("UpSampling")(step.size, **options)
        case Op.UP:
            return layers.Upsample(step.size, style.profile, **options)
        case Op.SCALE:
            return keras.layers.Rescaling(list(step.factors), **options)
        case Op.RAISE:
            return keras.layers.Rescaling(1.0, list(step.factors), **options)
        case Op.ADD:
            return keras.layers.Add(**options)
        case Op.MULTIPLY:
            return keras.layers.Multiply(**options)
        case Op.SHARE:
            return lambda pair: pair[0] / (pair[0] + pair[1] + SHARE_EPSILON)
        case Op.DIVIDE:
            return lambda pair: pair[0] / pair[1]
        case Op.ROOT:
            return lambda x: keras.ops.sqrt(keras.ops.abs(x) + ROOT_EPSILON)
        case Op.CLIP:
            return lambda x: keras.ops.clip(x, -CLIP_LIMIT, CLIP_LIMIT)


def variables(model: KerasModel, graph: Graph) -> dict[str, Variable]:
    """A built network's Keras variables, under the names of the weights."""
    found: dict[str, Variable] = {}
    for step in graph.steps:
        if names := step.weight_names.values():
            found.update(zip(names, model.get_layer(step.name).weights, strict=True))
    return found


def set_weights(model: KerasModel, graph: Graph, weights: Weights) -> None:
    """Copy weights into a built network."""
    for name, variable in variables(model, graph).items():
        variable.assign(weights[name])


def get_weights(model: KerasModel, graph: Graph) -> Weights:
    """A copy of a built network's weights."""
    return {name: np.array(variable.numpy()) for name, variable in variables(model, graph).items()}
