"""Building an architecture's steps as a Keras model."""

from __future__ import annotations

from typing import Any

import numpy as np

from n2v.model.architecture import NORM_EPSILON, NORM_PARTS, TINY, Architecture, Step, Weights
from n2v.network import layers
from n2v.network.device import Device
from n2v.network.runtime import keras, tf

STOCK = "stock"
"""In place of a profile: build from Keras' own layers, which load anywhere."""


def apply(
    architecture: Architecture,
    x: Any,
    profile: str,
    *,
    training: bool = False,
    mixed: bool = False,
    synchronized: bool = False,
    momentum: float = 0.99,
) -> dict[str, Any]:
    """Run the steps on a Keras tensor, and return every step's result by name."""
    plan, rank = architecture.plan, architecture.rank
    steps = plan.needed_for(plan.trained, plan.sensitivity) if training else plan.inference
    stock = profile == STOCK
    # A convolution applies the ReLU that follows it, so that TensorFlow can fuse the two.
    fused = {s.inputs[0] for s in steps if s.op == "relu" and s.name.endswith("_relu") and not architecture.batch_norm}
    tensors = {"input": x}

    def layer(step: Step) -> Any:
        # The first and last layers hold intensities, which need all of float32's digits.
        outer = step.op == "take" or "_down0_0" in step.name or not any(p in step.name for p in _INNER)
        options: dict[str, Any] = {"name": step.name, "dtype": "mixed_bfloat16" if mixed and not outer else "float32"}
        match step.op:
            case "take":
                return lambda x: x[..., slice(*step.size)]
            case "conv" if stock:
                activation = "relu" if step.name in fused else None
                return _stock("Conv", rank)(step.channels, step.size, padding="same", activation=activation, **options)
            case "conv":
                return layers.Conv(step.channels, step.size, profile, relu=step.name in fused, **options)
            case "norm":
                kind = keras.layers.BatchNormalization if stock else layers.BatchNorm
                return kind(momentum=momentum, epsilon=NORM_EPSILON, synchronized=synchronized, **options)
            case "relu":
                return (lambda x: x) if step.inputs[0] in fused else keras.layers.Activation("relu", **options)
            case "max" | "average" if stock:
                padding = "same" if step.same else "valid"
                return _stock(f"{step.op.title()}Pooling", rank)(step.size, step.stride, padding, **options)
            case "max" | "average":
                return layers.Pool(step.op, step.size, step.stride, profile, same=step.same, **options)
            case "scale":
                return keras.layers.Rescaling(list(step.factors), **options)
            case "multiply":
                return keras.layers.Multiply(**options)
            case "share":
                return lambda x: x[0] / (x[0] + x[1] + TINY)
            case "pad":
                return _stock("ZeroPadding", rank)(tuple((0, n) for n in step.size), **options)
            case "up":
                return (
                    _stock("UpSampling", rank)(step.size, **options)
                    if stock
                    else layers.Upsample(step.size, profile, **options)
                )
        return (keras.layers.Add if step.op == "add" else keras.layers.Concatenate)(**options)

    for step in steps:
        inputs = [tensors[name] for name in step.inputs]
        tensors[step.name] = layer(step)(inputs if len(inputs) > 1 else inputs[0])
    return tensors


_INNER = ("_down", "_pool", "_middle", "_narrow", "_grow", "_skip", "_up")


def _stock(name: str, rank: int) -> Any:
    return getattr(keras.layers, f"{name}{rank}D")


def new_input(architecture: Architecture) -> Any:
    return keras.Input((*[None] * architecture.rank, architecture.inputs), name="input")


def build(architecture: Architecture, profile: str, *, training: bool = False, **options: Any) -> Any:
    """The network on normalised pixels. For ``training`` its output is a list, with the sensitivity if any."""
    x, plan = new_input(architecture), architecture.plan
    tensors = apply(architecture, x, profile, training=training, **options)
    outputs = [tensors[name] for name in (plan.trained, plan.sensitivity) if name] if training else tensors[plan.output]
    return keras.Model(x, outputs, name="n2v")


def variables(model: Any, architecture: Architecture) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for step in architecture.plan.steps:
        if step.op in ("conv", "norm"):
            parts = ("kernel", "bias") if step.op == "conv" else NORM_PARTS
            found |= {f"{step.name}.{p}": w for p, w in zip(parts, model.get_layer(step.name).weights, strict=True)}
    return found


def set_weights(model: Any, architecture: Architecture, weights: Weights) -> None:
    for name, variable in variables(model, architecture).items():
        variable.assign(weights[name])


def get_weights(model: Any, architecture: Architecture) -> Weights:
    return {name: np.array(variable.numpy()) for name, variable in variables(model, architecture).items()}


class Network:
    """The forward pass on one device, for batches of any size."""

    def __init__(self, architecture: Architecture, weights: Weights, device: Device) -> None:
        self.architecture, self.device = architecture, device
        with tf.device(device.names[0]):
            self.model = build(architecture, device.profile)
        signature = [tf.TensorSpec(self.model.input_shape, tf.float32)]
        self.forward = tf.function(lambda x: self.model(x, training=False), input_signature=signature, autograph=False)
        self.load(weights)

    def load(self, weights: Weights) -> None:
        set_weights(self.model, self.architecture, weights)

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        if len(batch) == 1 and not self.device.gpu:  # see the note on oneDNN in layers
            return self(np.concatenate([batch, batch]))[:1]
        with tf.device(self.device.names[0]):
            return np.asarray(self.forward(np.ascontiguousarray(batch, np.float32)))
