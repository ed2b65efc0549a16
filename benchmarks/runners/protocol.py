"""What the runners share. Each runs in its own environment, so this needs only NumPy."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np


class Trial:
    """One training run. The clock starts after the first step, and stands still while a result is taken."""

    def __init__(self) -> None:
        self.folder = Path(sys.argv[1])
        spec = json.loads((self.folder / "spec.json").read_text())
        self.variant, self.seed, self.axes = spec["variant"], spec["seed"], spec["axes"]
        self.footprint: list[int] = spec["footprint"]
        self.marks: list[float] = spec["marks"]
        self.launched: float = spec["launched"]
        self.noisy = np.load(self.folder / "noisy.npy")
        self.began: float | None = None
        self.found: dict[str, float] = {}

    def started(self) -> None:
        if self.began is None:
            self.began, self.found["start_up"] = time.monotonic(), time.time() - self.launched

    def after_step(self, predict: Callable[[], np.ndarray]) -> bool:
        """Take a result if one is due. True once the last is taken."""
        self.started()
        assert self.began is not None
        if self.marks and (now := time.monotonic()) - self.began >= self.marks[0]:
            self.keep(self.marks.pop(0), predict())
            self.began += time.monotonic() - now
        return not self.marks

    def keep(self, seconds: float, result: np.ndarray) -> None:
        np.save(self.folder / f"result_{seconds}.npy", np.reshape(result, self.noisy.shape))

    def finish(self, predict: Callable[[], np.ndarray] | None = None) -> None:
        """Time the tool's own prediction call at its best of three, and report."""
        times = []
        for _ in range(3 if predict else 0):
            assert predict is not None
            began = time.perf_counter()
            predict()
            times.append(time.perf_counter() - began)
        if times:
            self.found["megapixels"] = self.noisy.size / min(times) / 1e6
        (self.folder / "found.json").write_text(json.dumps(self.found))
