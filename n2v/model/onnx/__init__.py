"""A network as an ONNX graph, for export and for small jobs that are not worth loading TensorFlow."""
