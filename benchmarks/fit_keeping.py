"""Fit the numbers in n2v/model/keeping.py to the generated experiments of assays.py, and to the price.

    python benchmarks/fit_keeping.py plane

It prints the numbers, and how far each limit is then used up. Check them with measurements.py, which draws other seeds.
"""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import measurements
import movies
import numpy as np
from assays import EMPTY, JOBS, RULE, Scene, counted
from common import rmse
from pretraining import scenes
from scipy import optimize

import n2v
from n2v.model import keeping
from n2v.model.graph import INPUT, Graph, GraphBuilder
from n2v.observing.observation import observe
from n2v.prediction.cpu import OnnxRuntime
from n2v.prediction.streaming import read_filled
from n2v.prediction.suitability import fitting_stack

KINDS = {
    "plane": ("YX", keeping.STILLS[2]),
    "volume": ("ZYX", keeping.STILLS[3]),
    "movie": ("TYX", keeping.MOVIES[2]),
}
SEEDS = {101: 1, 102: 0.6}  # each with its brightness
# The general rule counts for less than the jobs, and still less for thin things, for which it is out of reach.
WEIGHTS = dict.fromkeys(RULE, 0.35) | dict.fromkeys(("rings", "rods", "rods_3d"), 0.12)
WEIGHTS |= dict.fromkeys(EMPTY, 0.7)  # the limits on measurements rank above the price
NOT_SMOOTH = ("silent cells that respond", "the error within", "the same, where")  # counts, and what no number changes
PRICED_SCENES = 8
MOST_LOST = {"YX": 0.3, "ZYX": 0.2}  # dB on generated scenes. Real images then lose about 0.45 on average
NUDGE = 0.1  # of a number's logarithm, to see what it changes
FIRST_REACH = 0.7  # of a step, likewise


class Case(NamedTuple):
    """An image, and how far a result misses each of its limits."""

    inputs: np.ndarray
    """With the noisy image, the network's estimate and the longest mean last."""
    misses: Callable[[np.ndarray], dict[str, float]]


def inputs_of(noisy: np.ndarray, axes: str) -> np.ndarray:
    config = n2v.Config(hot_pixels=False)
    model = n2v.train(noisy, axes=axes, time=0, config=config, progress=False)
    usual = noisy
    if model._model.graph.context.means:
        stack = fitting_stack(model._model, observe(noisy, axes=axes))
        stack.keep_frames(range(len(noisy)), [stack.whole])
        usual = np.stack([read_filled(model._model, stack, at, stack.whole)[..., -1] for at in range(len(noisy))])
    return np.stack([noisy, model.predict(noisy, axes=axes, smooth=True, progress=False), usual], -1, dtype=np.float32)


def kept(inputs: np.ndarray, runtime: OnnxRuntime) -> np.ndarray:
    batch = inputs.reshape(-1, *inputs.shape[-1 - runtime.graph.rank :])
    parts = np.array_split(batch, len(batch) // 16 + 1)  # which fit the processor's cache
    return np.concatenate(list(map(runtime, parts)))[..., 0].reshape(inputs.shape[:-1])


def runtime_for(tuning: keeping.Tuning, axes: str) -> OnnxRuntime:
    builder = GraphBuilder(3 if "Z" in axes else 2, inputs=3)
    noisy, estimate, usual = (keeping.Tensor(builder, INPUT).take(range(at, at + 1)) for at in range(3))
    output = keeping.with_light_kept(noisy, estimate, usual if "T" in axes else None, tuning).name
    return OnnxRuntime(Graph(rank=builder.rank, channels=3, steps=tuple(builder.steps), output=output, trained=""), {})


def experiment(name: str, scene: Scene) -> Case:
    """A table's limits are taken against the raw data, so that the scene's own noise is not fitted."""
    limits = measurements.ALL_JOBS[name].limits
    raws = scene.measure(scene.noisy)

    def misses(result: np.ndarray) -> dict[str, float]:
        found = zip(limits, scene.measure(result), raws, strict=True)
        return {
            f"{name} {number}": WEIGHTS.get(name, 1) * limit.miss(own, raw, raw)
            for number, (limit, own, raw) in enumerate(found)
            if not limit.what.startswith(NOT_SMOOTH)
        }

    return Case(inputs_of(scene.noisy, scene.axes), misses)


def calcium(seed: int) -> Case:
    neurons, noisy, truth = movies.calcium(seed)
    allowed = np.mean((movies.best_blur(noisy, truth) - truth) ** 2) / 10 ** (measurements.LEAST_LEAD / 10)
    most = measurements.MOST_TRACE_ERROR * movies.trace_error(neurons, noisy)

    def misses(result: np.ndarray) -> dict[str, float]:
        shares = np.mean((result - truth) ** 2) / allowed, movies.trace_error(neurons, result) / most
        return {"calcium": shares[0] ** 3, "traces": shares[1] ** 6}  # steep, as they are near their limits anyway

    return Case(inputs_of(noisy, "TYX"), misses)


def priced(seed: int, axes: str) -> Case:
    rng = np.random.default_rng(seed)
    light = scenes.scene(rng, (16, 96, 96) if "Z" in axes else (256, 256))
    noisy, truth = counted(rng, light * rng.uniform(2, 10) / max(light.var(), 0.1))
    inputs = inputs_of(noisy, axes)

    def misses(result: np.ndarray) -> dict[str, float]:
        return {"price": 20 * np.log10(rmse(result, truth) / rmse(inputs[..., 1], truth)) / MOST_LOST[axes]}

    return Case(inputs, misses)


def cases_for(axes: str) -> Iterator[Case]:
    for name in measurements.ALL_JOBS:
        for seed, brightness in SEEDS.items():
            scene = measurements.scene_of(name, seed, brightness if name not in JOBS else 1)
            if scene.axes.lstrip("C") != axes:
                break
            yield experiment(name, scene)
    if "T" in axes:
        yield calcium(min(SEEDS))
    else:
        yield from (priced(seed, axes) for seed in range(PRICED_SCENES))


def mean_misses(cases: list[Case], tuning: keeping.Tuning, axes: str) -> dict[str, float]:
    runtime = runtime_for(tuning, axes)
    found: dict[str, list[float]] = {}
    for case in cases:
        for name, miss in case.misses(kept(case.inputs, runtime)).items():
            found.setdefault(name, []).append(miss)
    return {name: float(np.mean(own)) for name, own in found.items()}


def fitted(cases: list[Case], tuning: keeping.Tuning, axes: str, steps: int) -> keeping.Tuning:
    """Gauss-Newton steps on the sum of the misses' sixth powers, which is ruled by the worst."""
    names = [name for name, value in tuning._asdict().items() if isinstance(value, float)]

    def tuned(logarithms: np.ndarray) -> keeping.Tuning:
        return tuning._replace(
            **{name: float(f"{np.exp(own):.3g}") for name, own in zip(names, logarithms, strict=True)}
        )

    def misses_at(logarithms: np.ndarray) -> np.ndarray:
        return np.array(list(mean_misses(cases, tuned(logarithms), axes).values()))

    logarithms = np.log([getattr(tuning, name) for name in names])
    scales = np.where(np.equal(names, "least_things"), 4, 1)  # it goes with a fourth power
    for step in range(steps):
        misses = misses_at(logarithms)
        slopes = np.transpose([(misses_at(logarithms + NUDGE * own) - misses) / NUDGE for own in np.diag(scales)])
        reach = FIRST_REACH / (1 + step)
        best = optimize.least_squares(_cubes, np.zeros(len(scales)), bounds=(-reach, reach), args=(misses, slopes))
        logarithms = logarithms + scales * best.x
    return tuned(logarithms)


def _cubes(move: np.ndarray, misses: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    return np.append((misses + slopes @ move) ** 3, 0.1 * move)  # the last keep what has no effect where it is


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=list(KINDS))
    parser.add_argument("--steps", type=int, default=4)
    options = parser.parse_args()
    warnings.simplefilter("ignore", n2v.N2VWarning)
    axes, tuning = KINDS[options.kind]
    cases = list(cases_for(axes))
    tuning = fitted(cases, tuning, axes, options.steps)
    print(tuning)
    print(", ".join(f"{name}: {miss:.2f}" for name, miss in mean_misses(cases, tuning, axes).items()))


if __name__ == "__main__":
    main()
