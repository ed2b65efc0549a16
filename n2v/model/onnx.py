"""A network as an ONNX graph: whole for an export, and in stages for the CPU.

The few messages of onnx.proto that it needs are written here, since importing the package `onnx` takes a third of all
the time that a small job needs.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from n2v import __version__
from n2v.model.graph import CLIP_LIMIT, INPUT, NORM_EPSILON, ROOT_EPSILON, SHARE_EPSILON, Graph, Op, Step, Weights
from n2v.model.normalisation import Normalisation

INPUT_NAME = "noisy"
OUTPUT_NAME = "denoised"
_FIRST_SPATIAL_AXIS = 2  # in ONNX's own order: batch, channels, space

OPSET = 15  # deepImageJ reads up to 18, and nothing newer is needed
IR_VERSION = 8  # the one that goes with that opset
_CONSTANT_TYPES = {"f": np.float32, "i": np.int64}

_Shape = Sequence[int | str]
"""A side that has a name may have any length."""
_Attribute = int | float | str | Sequence[int]
_Field = tuple[int, int | float | str | bytes]
"""Its number in onnx.proto, and its value. A list repeats the field."""

_VARINT, _LENGTH, _FIXED_32 = 0, 2, 5  # protobuf's wire types
_TENSOR_TYPES = {"float32": 1, "int64": 7}
_ATTRIBUTE_FIELDS = {float: (1, 2), int: (2, 3), str: (3, 4), list: (7, 8)}  # the code of its type, and its field


def to_onnx(graph: Graph, weights: Weights, normalisation: Normalisation | None = None, note: str = "") -> bytes:
    """For images of any size with channels last, and with any normalisation around the network."""
    onnx = OnnxGraph()
    noisy = Value(onnx, INPUT_NAME, graph.inputs)
    network = functools.partial(_network, graph, weights)
    result = normalisation.around(network, noisy, graph.context) if normalisation else network(noisy)
    onnx.node("Identity", result, name=OUTPUT_NAME)
    sides = ["batch", *"zyx"[-graph.rank :]]
    return onnx.serialised({INPUT_NAME: [*sides, graph.inputs]}, {OUTPUT_NAME: [*sides, graph.channels]}, note)


def steps_to_onnx(
    steps: Sequence[Step],
    weights: Weights,
    inputs: Mapping[str, int],
    outputs: Mapping[str, int],
    channels_last: Container[str],
) -> bytes:
    """Some steps in 2D. Inputs and outputs keep their order. Channels come before space, but in ``channels_last``."""

    def shape(name: str, channels: int) -> _Shape:
        sides = [f"{name} y", f"{name} x"]
        return ["batch", *sides, channels] if name in channels_last else ["batch", channels, *sides]

    onnx = OnnxGraph()
    given = {f"in {name}": shape(name, channels) for name, channels in inputs.items()}
    tensors = {name: Value(onnx, f"in {name}") for name in inputs}
    for name in inputs:
        if name in channels_last:
            tensors[name] = onnx.node("Transpose", tensors[name], perm=[0, 3, 1, 2])
    for step in steps:
        tensors[step.name] = _layer(step, [tensors[name] for name in step.inputs], weights, rank=2)
    results: dict[str, _Shape] = {}
    for name, channels in outputs.items():
        result = onnx.node("Transpose", tensors[name], perm=[0, 2, 3, 1]) if name in channels_last else tensors[name]
        is_named = result.name in (*given, *results)  # a step that does nothing in the plane
        results[(onnx.node("Identity", result) if is_named else result).name] = shape(name, channels)
    return onnx.serialised(given, results)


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
            if set(step.size + step.stride) == {1}:
                return x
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
        case Op.RAISE:
            return x + np.reshape(step.factors, (-1, *[1] * rank))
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


@dataclass(frozen=True)
class Value:
    """A tensor of a graph. With channels last, it is the ``Pixels`` that normalisation works on."""

    graph: OnnxGraph
    name: str
    channels: int = 0
    """Known only where it is needed: for an input, and what is computed from it pixel by pixel."""

    def _with(self, op: str, other: Value | ArrayLike) -> Value:
        return Value(self.graph, self.graph.node(op, self, other).name, self.channels)

    def __add__(self, other: Value | ArrayLike) -> Value:
        return self._with("Add", other)

    def __sub__(self, other: Value | ArrayLike) -> Value:
        return self._with("Sub", other)

    def __mul__(self, other: Value | ArrayLike) -> Value:
        return self._with("Mul", other)

    def __truediv__(self, other: Value | ArrayLike) -> Value:
        """Of integers, ONNX rounds the result towards zero."""
        return self._with("Div", other)

    def __mod__(self, other: Value | ArrayLike) -> Value:
        return self._with("Mod", other)

    def __getitem__(self, key: tuple[Any, slice]) -> Value:
        """Pick channels, as in ``x[..., :3]``."""
        picks = range(self.channels)[key[-1]]
        return Value(self.graph, self.graph.node("Gather", self, list(picks), axis=-1).name, len(picks))


class OnnxGraph:
    """Collects nodes and constants."""

    def __init__(self) -> None:
        self.nodes: list[bytes] = []
        self.constants: list[bytes] = []

    def node(self, op: str, *inputs: Value | ArrayLike | None, name: str = "", **attributes: Any) -> Value:
        """Add a node. An input that is not a ``Value`` becomes a constant, and None leaves an optional one out."""
        names = [self._name_of(value) for value in inputs]
        name = name or f"{op}{len(self.nodes)}"
        self.nodes.append(_node_proto(op, names, name, attributes))
        return Value(self, name)

    def _name_of(self, value: Value | ArrayLike | None) -> str:
        if value is None:
            return ""
        if isinstance(value, Value):
            return value.name
        array = np.asarray(value)
        name = f"constant{len(self.constants)}"
        self.constants.append(_tensor_proto(name, array.astype(_CONSTANT_TYPES[array.dtype.kind])))
        return name

    def serialised(self, inputs: Mapping[str, _Shape], outputs: Mapping[str, _Shape], note: str = "") -> bytes:
        """A ModelProto."""
        first, last = ([_value_info_proto(*item) for item in values.items()] for values in (inputs, outputs))
        graph = _message(
            *_each(1, self.nodes), (2, "n2v"), *_each(5, self.constants), *_each(11, first), *_each(12, last)
        )
        opset = _message((1, ""), (2, OPSET))
        return _message((1, IR_VERSION), (2, "n2v"), (3, __version__), (6, note), (7, graph), (8, opset))


def _varint(number: int) -> bytes:
    number %= 2**64
    groups = [number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def _message(*fields: _Field) -> bytes:
    parts = []
    for number, value in fields:
        if isinstance(value, int):
            parts += [_varint(number << 3 | _VARINT), _varint(value)]
        elif isinstance(value, float):
            parts += [_varint(number << 3 | _FIXED_32), struct.pack("<f", value)]
        else:
            content = value.encode() if isinstance(value, str) else value
            parts += [_varint(number << 3 | _LENGTH), _varint(len(content)), content]
    return b"".join(parts)


def _each(number: int, values: Sequence[int | float | str | bytes]) -> list[_Field]:
    return [(number, value) for value in values]


def _tensor_proto(name: str, array: np.ndarray) -> bytes:
    content = array.astype(array.dtype.newbyteorder("<")).tobytes()
    return _message(*_each(1, array.shape), (2, _TENSOR_TYPES[array.dtype.name]), (8, name), (9, content))


def _node_proto(op: str, inputs: Sequence[str], output: str, attributes: Mapping[str, _Attribute]) -> bytes:
    return _message(*_each(1, inputs), (2, output), (4, op), *_each(5, list(map(_attribute, attributes.items()))))


def _attribute(item: tuple[str, _Attribute]) -> bytes:
    name, value = item
    code, number = _ATTRIBUTE_FIELDS[type(value)]
    return _message((1, name), *_each(number, [value] if isinstance(value, int | float | str) else value), (20, code))


def _value_info_proto(name: str, sides: _Shape) -> bytes:
    """For float32."""
    shape = _message(*_each(1, [_message((1 if isinstance(side, int) else 2, side)) for side in sides]))
    return _message((1, name), (2, _message((1, _message((1, _TENSOR_TYPES["float32"]), (2, shape))))))
