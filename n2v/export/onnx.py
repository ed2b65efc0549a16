"""The network as an ONNX graph: channels last, any size, raw intensities in and out."""

from __future__ import annotations

from typing import Any

import numpy as np

from n2v import __version__
from n2v.errors import require
from n2v.export.reference import compare, example, predicted
from n2v.model.architecture import NORM_EPSILON, NORM_PARTS, TINY, Step
from n2v.model.model import Model

OPSET, IR_VERSION = 15, 8
_SIMPLE = {"relu": "Relu", "add": "Add", "multiply": "Mul"}


class _Graph:
    def __init__(self) -> None:
        self.onnx = require("onnx", "Export")
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(self, op: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """Add a node. Inputs that are not names become constants."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                array = np.asarray(value)
                array = array.astype({"f": np.float32, "i": np.int64, "b": bool}[array.dtype.kind])
                self.constants.append(self.onnx.numpy_helper.from_array(array, f"constant{len(self.constants)}"))
                value = self.constants[-1].name
            names.append(value)
        name = name or f"{op}{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(op, names, [name], **attributes))
        return name


def _layer(add: _Graph, model: Model, step: Step, inputs: list[str]) -> str:
    x, size, rank = inputs[0], list(step.size), model.architecture.rank
    match step.op:
        case "take":
            return add("Gather", x, list(range(*size)), axis=1)
        case "conv":
            kernel = model.weights[f"{step.name}.kernel"].transpose(rank + 1, rank, *range(rank))
            return add(
                "Conv",
                x,
                kernel,
                model.weights[f"{step.name}.bias"],
                kernel_shape=size,
                pads=[n // 2 for n in size] * 2,
            )
        case "norm":
            return add(
                "BatchNormalization", x, *(model.weights[f"{step.name}.{p}"] for p in NORM_PARTS), epsilon=NORM_EPSILON
            )
        case "max" | "average":
            pads = [(n - 1) // 2 * step.same for n in size] + [n // 2 * step.same for n in size]
            return add(f"{step.op.title()}Pool", x, kernel_shape=size, strides=list(step.stride), pads=pads)
        case "scale":
            return add("Mul", x, np.reshape(step.factors, (-1, *[1] * rank)))
        case "share":
            return add("Div", x, add("Add", add("Add", *inputs), TINY))
        case "pad":
            return add("Pad", x, [0] * (rank + 4) + size)
        case "up":
            modes = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
            return add("Resize", x, "", np.array([1, 1, *size], float), **modes)
        case "concat":
            return add("Concat", *inputs, axis=1)
    return add(_SIMPLE[step.op], *inputs)


def to_onnx(model: Model) -> bytes:
    add, architecture = _Graph(), model.architecture
    rank, frames = architecture.rank, 1 + 2 * architecture.time_context
    means, stds = np.array(model.normalisation.means), np.array(model.normalisation.stds)
    x = add("Div", add("Sub", "noisy", np.tile(means, frames)), np.tile(np.where(stds > 0, stds, 1), frames))
    x = add("Transpose", x, perm=[0, rank + 1, *range(1, rank + 1)])
    # Reflect up to a multiple of the pooling size, as prediction does. Indices work for any size; Pad does not.
    shape, crops = add("Shape", x), []
    for axis, multiple in enumerate(architecture.multiple, 2):
        size = add("Gather", shape, axis)
        extra = add("Mod", add("Neg", size), multiple)
        before = add("Div", extra, 2)
        period = add("Max", add("Sub", add("Mul", size, 2), 2), 1)
        places = add("Mod", add("Sub", add("Range", 0, add("Add", size, extra), 1), before), period)
        x = add("Gather", x, add("Min", places, add("Sub", period, places)), axis=axis)
        crops.append((axis, add("Range", before, add("Add", before, size), 1)))
    tensors = {"input": x}
    for step in architecture.plan.inference:
        tensors[step.name] = _layer(add, model, step, [tensors[name] for name in step.inputs])
    y = tensors[architecture.plan.output]
    for axis, places in crops:
        y = add("Gather", y, places, axis=axis)
    y = add("Add", add("Mul", add("Transpose", y, perm=[0, *range(2, rank + 2), 1]), stds), means)
    if not stds.all():
        y = add("Where", stds > 0, y, add("Gather", "noisy", list(range(len(stds))), axis=rank + 1))
    add("Identity", y, name="denoised")
    helper, sides = add.onnx.helper, ["batch", *"zyx"[-rank:]]
    ends = [
        [helper.make_tensor_value_info(name, add.onnx.TensorProto.FLOAT, [*sides, channels])]
        for name, channels in (("noisy", architecture.inputs), ("denoised", architecture.channels))
    ]
    proto = helper.make_model(
        helper.make_graph(add.nodes, "n2v", *ends, add.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="n2v",
        producer_version=__version__,
    )
    add.onnx.checker.check_model(proto)
    return bytes(proto.SerializeToString())


def verified_onnx(model: Model) -> bytes:
    runtime = require("onnxruntime", "Export")
    content = to_onnx(model)
    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    batch = example(model, (9, 37, 50)[-model.architecture.rank :])
    compare("ONNX export", session.run(None, {"noisy": batch})[0], predicted(model, batch))
    return content
