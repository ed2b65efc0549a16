"""A model as an ONNX file: channels last, any size, raw intensities in and out."""

from __future__ import annotations

from n2v.export.lacking import lacking_steps
from n2v.export.reference import compare, example, predicted
from n2v.model.model import Model
from n2v.model.onnx.network import INPUT_NAME, to_graph
from n2v.prediction.onnx_runtime import session_for

_TEST_SHAPE = (9, 37, 50)  # not multiples of the pooling size, so that the padding is tested too


def verified_onnx(model: Model) -> bytes:
    """The graph, once it has been run and found to predict as n2v does."""
    content = to_onnx(model)
    batch = example(model, _TEST_SHAPE[-model.architecture.rank :])
    compare("ONNX export", session_for(content).run(None, {INPUT_NAME: batch})[0], predicted(model, batch))
    return content


def to_onnx(model: Model) -> bytes:
    """The graph, with the model's preprocessing around its network."""
    return to_graph(model.architecture, model.weights, model.preprocessing, note=lacking_steps(model))
