"""The predictor of a Dask worker, which outlives the tasks that use it."""

from __future__ import annotations

import threading

from n2v.model.model import Model
from n2v.prediction.predictor import Predictor

_loaded: dict[tuple[str, str | None], Predictor] = {}
_lock = threading.Lock()


def worker_predictor(model: Model, device: str | None) -> Predictor:
    """The network is built once in each process, and kept until another model comes."""
    key = (model.fingerprint, device)
    with _lock:
        if key not in _loaded:
            _loaded.clear()
            _loaded[key] = Predictor.on(device, model)
        return _loaded[key]
