"""A network's steps as ONNX nodes. The graph takes images of any size, with channels last."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from n2v.model.graph import CLIP_LIMIT, INPUT, NORM_EPSILON, ROOT_EPSILON, SHARE_EPSILON, Graph, Op, Step, Weights
from n2v.model.normalisation import Normalisation
from n2v.model.onnx.nodes import OnnxGraph, Value

INPUT_NAME = "noisy"
OUTPUT_NAME = "denoised"
_FIRST_SPATIAL_AXIS = 2  # in ONNX's own order: batch, channels, space


def to_onnx(graph: Graph, weights: Weights, normalisation: Normalisation | None = None, note: str = "") -> bytes:
    """The serialised graph, with any normalisation around the network."""
    onnx = OnnxGraph()
    noisy = Value(onnx, INPUT_NAME, graph.inputs)
    network = functools.partial(_network, graph, weights)
    result = normalisation.around(network, noisy, graph.context) if normalisation else network(noisy)
    denoised = replace(onnx.node("Identity", result, name=OUTPUT_NAME), channels=graph.channels)
    return onnx.serialised(noisy, denoised, sides=["batch", *"zyx"[-graph.rank :]], note=note)


def _network(graph: Graph, weights: Weights, x: Value) -> Value:
    node = x.graph.node
    rank = graph.rank
    x = node("Transpose", x, perm=[0, rank + 1, *range(1, rank + 1)])
    crops = {}
    for axis, multiple in enumerate(graph.multiple, _FIRST_SPATIAL_AXIS):
        x, crops[axis] = _reflected(x, axis, multiple)
    tensors = {INPUT: x}
    for step in graph.needed_for(graph.output):
        tensors[step.name] = _layer(step, [tensors[name] for name in step.inputs], weights, rank)
    y = tensors[graph.output]
    for axis, places in crops.items():
        y = node("Gather", y, places, axis=axis)
    y = node("Transpose", y, perm=[0, *range(_FIRST_SPATIAL_AXIS, _FIRST_SPATIAL_AXIS + rank), 1])
    return replace(y, channels=graph.channels)


def _reflected(x: Value, axis: int, multiple: int) -> tuple[Value, Value]:
    """Pad an axis as prediction does, and give the indices that undo it. Indices work for any size; Pad does not."""
    node = x.graph.node
    size = node("Gather", node("Shape", x), axis)
    extra = node("Neg", size) % multiple
    before = extra / 2
    period = node("Max", size * 2 - 2, 1)
    places = (node("Range", 0, size + extra, 1) - before) % period
    padded = node("Gather", x, node("Min", places, period - places), axis=axis)
    return padded, node("Range", before, before + size, 1)


def _with_zeros_at_the_end(x: Value, counts: list[int]) -> Value:
    """Not by Pad, which onnxruntime 1.20 fuses with the next AveragePool, whose means then leave the zeros out."""
    node = x.graph.node
    for axis, count in enumerate(counts, _FIRST_SPATIAL_AXIS):
        if count:
            border = node("Gather", x, [0] * count, axis=axis)
            x = node("Concat", x, node("ConstantOfShape", node("Shape", border)), axis=axis)
    return x


def _layer(step: Step, inputs: list[Value], weights: Weights, rank: int) -> Value:
    x = inputs[0]
    node = x.graph.node
    size = list(step.size)
    own = [weights[name] for name in step.weight_names.values()]
    same_padding = [(side - 1) // 2 for side in size] + [side // 2 for side in size]
    match step.op:
        case Op.TAKE:
            return node("Gather", x, list(step.picks), axis=1)
        case Op.CONCAT:
            return node("Concat", *inputs, axis=1)
        case Op.CONV:
            kernel, bias = own
            filters_first = kernel.transpose(rank + 1, rank, *range(rank))
            return node("Conv", x, filters_first, bias, kernel_shape=size, pads=same_padding)
        case Op.NORM:
            return node("BatchNormalization", x, *own, epsilon=NORM_EPSILON)
        case Op.RELU:
            return node("Relu", x)
        case Op.MAX | Op.AVERAGE:
            op = "MaxPool" if step.op is Op.MAX else "AveragePool"
            pads = same_padding if step.same else [0] * (2 * rank)
            return node(op, x, kernel_shape=size, strides=list(step.stride), pads=pads)
        case Op.PAD:
            return _with_zeros_at_the_end(x, size)
        case Op.UP:
            factors = np.array([1, 1, *size], float)
            nearest = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
            return node("Resize", x, None, factors, name="", **nearest)
        case Op.SCALE:
            return x * np.reshape(step.factors, (-1, *[1] * rank))
        case Op.ADD:
            return x + inputs[1]
        case Op.MULTIPLY:
            return x * inputs[1]
        case Op.SHARE:
            return x / (x + inputs[1] + SHARE_EPSILON)
        case Op.DIVIDE:
            return x / inputs[1]
        case Op.ROOT:
            return node("Sqrt", node("Abs", x) + ROOT_EPSILON)
        case Op.CLIP:
            return node("Clip", x, -CLIP_LIMIT, CLIP_LIMIT)
