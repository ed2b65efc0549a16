"""onnxruntime on the CPU, which is ready in a tenth of the time that TensorFlow takes to load."""

from __future__ import annotations

import os

import numpy as np
import onnxruntime

from n2v.errors import DeviceError
from n2v.model.graph import Graph, Weights
from n2v.model.onnx import INPUT_NAME, to_onnx

MOST_THREADS = 8  # a small job gains nothing from more
_FATAL_ONLY = 4  # its log level; errors are raised too


def session_for(graph: bytes) -> onnxruntime.InferenceSession:
    """A session on the CPU, within the threads that TensorFlow would be allowed."""
    onnxruntime.disable_telemetry_events()  # for a program that imported onnxruntime before n2v
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.enable_cpu_mem_arena = False  # it would keep the memory of the largest tile for good
    # Without a number, it pins its threads to cores that a cluster's job may not have.
    allowed = int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0)
    options.intra_op_num_threads = allowed or min(os.cpu_count() or 1, MOST_THREADS)
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class OnnxRuntime:
    """``n2v.prediction.runtime.Runtime`` is the interface."""

    label = "the CPU"
    gpu = False

    def __init__(self, graph: Graph, weights: Weights) -> None:
        self.graph = graph
        self.load(weights)

    def load(self, weights: Weights) -> None:
        """Take other weights for the same graph."""
        self.session = session_for(to_onnx(self.graph, weights))

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        """The output for normalised pixels. Volumes go one by one, as they take more memory than in TensorFlow."""
        parts = np.split(np.ascontiguousarray(batch, np.float32), len(batch) if self.graph.rank == 3 else 1)
        return np.concatenate([self.session.run(None, {INPUT_NAME: part})[0] for part in parts])

    def leave_device(self, problem: str) -> None:
        """There is nothing to fall back on."""
        raise DeviceError(f"prediction cannot run on the CPU: {problem}")
