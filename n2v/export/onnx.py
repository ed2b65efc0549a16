"""A model as an ONNX file: channels last, any size, raw intensities in and out."""

from __future__ import annotations

from n2v.export.reference import compare, example, predicted
from n2v.model.model import Model
from n2v.model.onnx.network import INPUT_NAME, to_onnx
from n2v.prediction.onnx_runtime import session_for

_TEST_SHAPE = (9, 37, 50)  # not multiples of the pooling size, so that the padding is tested too


def verified_onnx(model: Model, note: str) -> bytes:
    """The graph, once it has been run and found to predict as n2v does."""
    content = to_onnx(model.graph, model.weights, model.normalisation, note)
    batch = example(model, _TEST_SHAPE[-model.graph.rank :])
    compare("ONNX export", session_for(content).run(None, {INPUT_NAME: batch})[0], predicted(model, batch))
    return content
