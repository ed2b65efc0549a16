"""Where the time goes. Run it on a quiet machine, with the names of some parts or without.

`shares`: whole commands without training, as a share of the speed of release 2's bare network. Exits 1 if one is short.
`runtimes`: onnxruntime against TensorFlow, at several sizes.
`live`: `stream` against `predict`.
`start_up`, `feeding`, `profile`, `against_stock`: a small command, a training step, and 3D against Keras' own layers.
"""

from __future__ import annotations

import itertools
import math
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
from common import N2V, forecast_in, header, row, run
from scipy import ndimage

import n2v
from n2v.model.keeping import as_applied
from n2v.model.onnx import INPUT_NAME, to_onnx
from n2v.network.backend import tf
from n2v.network.device import cpu
from n2v.network.forward import TensorFlowRuntime
from n2v.network.learner import Learner
from n2v.observing.observation import Observation
from n2v.prediction.cpu import OnnxRuntime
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


JOBS = {  # the shape, and the share to reach
    "YX": ((6144, 6144), 0.5),
    "ZYX": ((96, 512, 512), 0.35),
    "TYX": ((120, 512, 512), 0.4),
    "TZYX": ((12, 32, 256, 256), 0.25),
}
MOST_GIGABYTES = 1.5
RELEASE_2_MODEL = Path(__file__).parents[1] / "tests/data/release_2/models/2d.n2v"


def bare_rate() -> float:
    """Pixels a second of release 2's 2D network alone, in small tiles that do not overlap, on all cores."""
    import onnxruntime  # after n2v, which turns its telemetry off

    model = n2v.load(RELEASE_2_MODEL)._model
    session = onnxruntime.InferenceSession(to_onnx(model.graph, model.weights))
    tiles = np.random.default_rng(0).normal(100, 10, (4, 256, 256, 1)).astype(np.float32)
    return tiles.size / timed(partial(session.run, None, {INPUT_NAME: tiles}))


def blobs(axes: str, shape: tuple[int, ...]) -> np.ndarray:
    """A field that stands still, under photon noise."""
    rng = np.random.default_rng(0)
    coarse = rng.standard_normal([side // 8 for side in shape["T" in axes :]], np.float32)
    return rng.poisson(3 + 12 * ndimage.zoom(coarse, 8, order=1).clip(0, 1), shape).astype(np.uint16) + 100


def shares() -> None:
    header("axes", "seconds", "share of the bare network's speed", "aim", "GB", "forecast")
    is_short = False
    with tempfile.TemporaryDirectory() as folder:
        noisy, result = Path(folder, "noisy.ome.tif"), Path(folder, "result.ome.tif")
        for axes, (shape, aim) in JOBS.items():
            n2v.write(noisy, blobs(axes, shape), axes=axes)
            bare_seconds = math.prod(shape) / bare_rate()
            cost = run([*N2V, "denoise", noisy, "-o", result, "--overwrite", "--time", 0])
            forecast = forecast_in(cost.output)
            row(axes, round(cost.seconds), bare_seconds / cost.seconds, aim, cost.megabytes / 1000, forecast)
            is_short |= bare_seconds / cost.seconds < aim or cost.megabytes > 1000 * MOST_GIGABYTES
    if is_short:
        sys.exit(1)


def runtimes() -> None:
    """Once each is ready. TensorFlow needs several seconds more for that."""
    header("tiles", "onnxruntime (s)", "TensorFlow (s)")
    for sample, shapes in {"2d": [(2, 128, 128), (2, 1024, 1024)], "3d": [(1, 8, 64, 64), (1, 32, 256, 256)]}.items():
        model = as_applied(n2v.train(n2v.sample(sample), time=0, progress=False)._model, smooth=False)
        both = OnnxRuntime(model.graph, model.weights), TensorFlowRuntime(model.graph, model.weights, cpu())
        for shape in shapes:
            tiles = np.random.default_rng(0).standard_normal((*shape, 1), np.float32)
            row(" x ".join(map(str, shape)), *(timed(partial(runtime, tiles), 1) for runtime in both))


def live() -> None:
    movie = blobs("TYX", (24, 512, 512))
    model = n2v.train(movie, axes="TYX", causal=True, time=0, progress=False)
    ways = [partial(model.predict, movie, axes="TYX", progress=False), lambda: list(model.stream(movie))]
    whole, streamed = (timed(way, 0.1) for way in ways)
    header("frames a second, at 512 x 512", "predict", "stream")
    row("causal model", len(movie) / whole, len(movie) / streamed)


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
    parts = {part.__name__: part for part in (runtimes, live, start_up, feeding, profile, against_stock, shares)}
    for name in sys.argv[1:] or parts:
        parts[name]()
