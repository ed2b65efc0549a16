"""Where the time goes: start-up, a training step, and 3D against Keras' own layers."""

from __future__ import annotations

import math
import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from common import N2V, header, row

import n2v
from n2v.model.architecture import Architecture
from n2v.model.graph import Op
from n2v.network.backend import tf
from n2v.network.device import cpu
from n2v.network.learner import Learner
from n2v.training.plan import Plan, plan_run
from n2v.training.request import Budget, Request
from n2v.training.study import study_images


def timed(action: Callable[[], object], seconds: float = 3.0) -> float:
    """The median time of one call, after one to warm up."""
    action()
    times: list[float] = []
    while sum(times) < seconds:
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return float(np.median(times))


def planned(sample: str, method: str, **settings: Any) -> Plan:
    request = Request(images=[n2v.sample(sample)], method=method, footprint="none", config=n2v.Config(**settings))
    return plan_run(study_images(request), Budget(seconds=60), seed=0)


def operations(architecture: Architecture, pixels: int) -> float:
    """Floating-point operations of the convolutions in a training step: forward, and twice that backward."""
    sizes, total = {"input": float(pixels)}, 0.0
    for step in architecture.graph.steps:
        sizes[step.name] = (
            sizes[step.inputs[0]] / math.prod(step.stride) * (math.prod(step.size) if step.op is Op.UP else 1)
        )
        if step.op is Op.CONV:
            total += 6 * sizes[step.name] * math.prod(architecture.parameters[step.weight_names["kernel"]].shape)
    return total


def profile() -> None:
    square = tf.random.normal((2048, 2048))
    peak = 2 * 2048**3 / timed(lambda: tf.matmul(square, square))
    header("step", "ms", "data", "gradient", "update", "GFLOP/s", f"of matrix multiplication ({peak / 1e9:.0f})")
    for sample in ("2d", "3d"):
        run = planned(sample, "auto")
        learner = Learner(run.model.architecture, run.model.weights, cpu(), run.objective)
        batch = run.batches(0)
        data = timed(lambda run=run: run.batches(1), 1)
        packed, factors = learner.gradients(*batch)[1], np.float32([1e-5, 1])
        update = timed(lambda learner=learner, packed=packed, factors=factors: learner.update(packed, factors), 1)
        step = data + timed(lambda learner=learner, batch=batch: learner.step(batch, 1e-5))
        rate = operations(run.model.architecture, math.prod(batch.inputs.shape[:-1])) / step
        shares = (f"{part / step:.0%}" for part in (data, step - data - update, update))
        row(sample.upper(), round(1000 * step, 1), *shares, round(rate / 1e9), f"{rate / peak:.0%}")


def stepper(run: Plan, kind: str) -> Callable[[], object]:
    """The whole step, with the network built from our layers (``cpu``) or from Keras' (``stock``)."""
    device = replace(cpu(), profile=kind)
    learner = Learner(run.model.architecture, run.model.weights, device, run.objective)
    batch = run.batches(0)
    return lambda: learner.step(batch, 1e-5)


def against_stock() -> None:
    print(f"\nTF_ENABLE_ONEDNN_OPTS={os.environ.get('TF_ENABLE_ONEDNN_OPTS')}")
    header("3D network", "our layers (ms)", "stock layers (ms)", "ratio")
    for method in ("auto", "n2v", "n2v2"):
        run = planned("3d", method)
        steps = stepper(run, "cpu"), stepper(run, "stock")
        # In turns, so that a machine whose speed drifts treats both alike.
        ours, stock = np.median([[timed(step, 0.5) for step in steps] for _ in range(3)], axis=0).tolist()
        row(method, round(1000 * ours), round(1000 * stock), round(stock / ours, 1))


if __name__ == "__main__":
    print(f"n2v --help: {timed(lambda: subprocess.run([*N2V, '--help'], capture_output=True, check=True), 2):.2f} s")
    profile()
    against_stock()
