"""Writing ONNX nodes with Python's operators."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from n2v import __version__
from n2v.model.onnx import messages

OPSET = 15  # deepImageJ reads up to 18, and nothing newer is needed
IR_VERSION = 8  # the one that goes with that opset
_CONSTANT_TYPES = {"f": np.float32, "i": np.int64}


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
        self.nodes.append(messages.node(op, names, name, attributes))
        return Value(self, name)

    def _name_of(self, value: Value | ArrayLike | None) -> str:
        if value is None:
            return ""
        if isinstance(value, Value):
            return value.name
        array = np.asarray(value)
        name = f"constant{len(self.constants)}"
        self.constants.append(messages.tensor(name, array.astype(_CONSTANT_TYPES[array.dtype.kind])))
        return name

    def serialised(self, input: Value, output: Value, sides: list[str], note: str) -> bytes:
        """The model. Its input and output have the named ``sides``, of any length, and then channels."""
        ends = (messages.value_info(value.name, [*sides, value.channels]) for value in (input, output))
        graph = messages.graph("n2v", self.nodes, self.constants, *ends)
        return messages.model(graph, ir_version=IR_VERSION, opset=OPSET, producer="n2v", version=__version__, note=note)
