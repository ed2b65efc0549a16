"""Where the time goes: start-up, a training step, and 3D against Keras' own layers."""

from __future__ import annotations

import itertools
import os
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import N2V, header, row, run

import n2v
from n2v.network.backend import tf
from n2v.network.device import cpu
from n2v.network.learner import Learner
from n2v.observing.observation import Observation
from n2v.recipe.course import Hardware
from n2v.recipe.request import Budget, Request
from n2v.training.blindspot.batches import Feed
from n2v.training.plan import TrainingPlan, plan_request

OPERATIONS_IN_A_STEP = 6  # for each multiplication of a prediction: an addition, and twice both on the way back


def timed(action: Callable[[], object], seconds: float = 3.0) -> float:
    """The median time of one call, after one to warm up."""
    action()
    times: list[float] = []
    while sum(times) < seconds:
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return float(np.median(times))


def planned(sample: str, method: str, hardware: str = "cpu", **settings: Any) -> TrainingPlan:
    request = Request(
        observations=[Observation(n2v.sample(sample))],
        budget=Budget(seconds=60),
        seed=0,
        method=method,
        footprint="none",
        config=n2v.Config(**settings),
    )
    return plan_request(request, Hardware(hardware))


def start_up() -> None:
    """Whole commands on 512 x 512 pixels, in turns with the import that they avoid."""
    with tempfile.TemporaryDirectory() as folder:
        noisy, model, result = (Path(folder, name) for name in ("noisy.tif", "model.n2v", "result.tif"))
        n2v.write(noisy, np.tile(n2v.sample(), (2, 2))[:512, :512])
        n2v.train(noisy, time=0, progress=False).save(model)
        commands = {
            "import tensorflow": [sys.executable, "-c", "import tensorflow"],
            "n2v --help": [*N2V, "--help"],
            "n2v denoise --time 0": [*N2V, "denoise", noisy, "-o", result, "--overwrite", "--time", 0],
            "n2v predict": [*N2V, "predict", model, noisy, "-o", result, "--overwrite"],
        }
        seconds = np.median([[run(command).seconds for command in commands.values()] for _ in range(3)], axis=0)
    header("command", "seconds", "share of the import")
    for name, own in zip(commands, seconds.tolist(), strict=True):
        row(name, own, f"{own / seconds[0]:.0%}")


def feeding() -> None:
    header("batches of a GPU", "million pixels a second on one core")
    for sample in ("2d", "3d"):
        batches = planned(sample, "auto", hardware="cuda").batches
        row(sample.upper(), batches(0).target.size / timed(partial(batches, 1), 1) / 1e6)


def profile() -> None:
    square = tf.random.normal((2048, 2048))
    peak = 2 * 2048**3 / timed(lambda: tf.matmul(square, square))
    header("step", "ms", "update", "GFLOP/s", f"of matrix multiplication ({peak / 1e9:.0f})")
    for sample in ("2d", "3d"):
        plan = planned(sample, "auto")
        learner = Learner(plan.model.graph, plan.model.weights, cpu(), plan.objective)
        batch = plan.batches(0)
        update = timed(partial(learner.update, learner.gradients(*batch.arrays)[1], np.float32([1e-5, 1])), 1)
        feed = Feed(plan.batches, plan.feeding_threads)
        batches = map(feed, itertools.count())
        step = timed(lambda learner=learner, batches=batches: learner.step(next(batches), 1e-5))
        feed.close()
        rate = OPERATIONS_IN_A_STEP * plan.model.graph.multiplications * batch.target.size / step
        row(sample.upper(), round(1000 * step, 1), f"{update / step:.0%}", round(rate / 1e9), f"{rate / peak:.0%}")


def stepper(plan: TrainingPlan, kind: str) -> Callable[[], object]:
    """The whole step, with the network built from our layers (``cpu``) or from Keras' (``stock``)."""
    device = replace(cpu(), profile=kind)
    learner = Learner(plan.model.graph, plan.model.weights, device, plan.objective)
    batch = plan.batches(0)
    return lambda: learner.step(batch, 1e-5)


def against_stock() -> None:
    print(f"\nTF_ENABLE_ONEDNN_OPTS={os.environ.get('TF_ENABLE_ONEDNN_OPTS')}")
    header("3D network", "our layers (ms)", "stock layers (ms)", "ratio")
    for method in ("auto", "n2v", "n2v2"):
        plan = planned("3d", method)
        steps = stepper(plan, "cpu"), stepper(plan, "stock")
        # In turns, so that a machine whose speed drifts treats both alike.
        ours, stock = np.median([[timed(step, 0.5) for step in steps] for _ in range(3)], axis=0).tolist()
        row(method, round(1000 * ours), round(1000 * stock), round(stock / ours, 1))


if __name__ == "__main__":
    start_up()
    feeding()
    profile()
    against_stock()
