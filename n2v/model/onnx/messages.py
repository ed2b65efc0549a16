"""The few messages of onnx.proto that a graph needs, as bytes.

The package `onnx` would do this, but importing it takes a third of all the time that a small job needs.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence

import numpy as np

Attribute = int | float | str | Sequence[int]
_Field = tuple[int, int | float | str | bytes]
"""Its number in onnx.proto, and its value. A list repeats the field."""

_VARINT, _LENGTH, _FIXED_32 = 0, 2, 5  # protobuf's wire types
_TENSOR_TYPES = {"float32": 1, "int64": 7}
_ATTRIBUTE_FIELDS = {float: (1, 2), int: (2, 3), str: (3, 4), list: (7, 8)}  # the code of its type, and its field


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


def tensor(name: str, array: np.ndarray) -> bytes:
    """A TensorProto."""
    content = array.astype(array.dtype.newbyteorder("<")).tobytes()
    return _message(*_each(1, array.shape), (2, _TENSOR_TYPES[array.dtype.name]), (8, name), (9, content))


def node(op: str, inputs: Sequence[str], output: str, attributes: Mapping[str, Attribute]) -> bytes:
    """A NodeProto."""
    return _message(*_each(1, inputs), (2, output), (4, op), *_each(5, list(map(_attribute, attributes.items()))))


def _attribute(item: tuple[str, Attribute]) -> bytes:
    name, value = item
    code, number = _ATTRIBUTE_FIELDS[type(value)]
    return _message((1, name), *_each(number, [value] if isinstance(value, int | float | str) else value), (20, code))


def value_info(name: str, sides: Sequence[int | str]) -> bytes:
    """A ValueInfoProto for float32. A side that has a name may have any length."""
    shape = _message(*_each(1, [_message((1 if isinstance(side, int) else 2, side)) for side in sides]))
    return _message((1, name), (2, _message((1, _message((1, _TENSOR_TYPES["float32"]), (2, shape))))))


def graph(name: str, nodes: Sequence[bytes], constants: Sequence[bytes], input: bytes, output: bytes) -> bytes:
    """A GraphProto."""
    return _message(*_each(1, nodes), (2, name), *_each(5, constants), (11, input), (12, output))


def model(graph: bytes, *, ir_version: int, opset: int, producer: str, version: str, note: str) -> bytes:
    """A ModelProto."""
    opset_import = _message((1, ""), (2, opset))
    return _message((1, ir_version), (2, producer), (3, version), (6, note), (7, graph), (8, opset_import))
