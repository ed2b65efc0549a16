"""Generated images and small helpers."""

import importlib.util
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import n2v
from n2v.imaging.movies.context import TimeContext
from n2v.model.graph import Role
from n2v.model.model import Model
from n2v.model.normalisation import Normalisation
from n2v.model.restoration import with_restoration
from n2v.observing.flaws import ALL_CORRECTIONS
from n2v.recipe import Recipe
from n2v.recipe.methods import METHODS
from n2v.recipe.situation import declared_situation

DATA = Path(__file__).parent / "data"
COMMAND = [sys.executable, "-m", "n2v"]


def unavailable(reason):
    """Skip, except where everything is meant to be there."""
    if os.environ.get("N2V_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def need(*modules):
    for module in modules:
        if not importlib.util.find_spec(module.partition(".")[0]):
            unavailable(f"{module} is not installed")
    return importlib.import_module(modules[0])


def noisy(shape, axes="YX", sigma=15, seed=0):
    """A smooth random scene with Gaussian noise, and the scene."""
    rng = np.random.default_rng(seed)
    scene = ndimage.gaussian_filter(rng.standard_normal(shape), [3 * (a in "ZYX") for a in axes], mode="wrap")
    truth = (150 + 30 * scene / scene.std()).astype(np.float32)
    return truth + sigma * rng.standard_normal(shape, np.float32), truth


def filmed(positions, side=64, sigma=8, seed=0):
    """A scene at these positions: with noise, and without."""
    rng = np.random.default_rng(seed)
    scene = ndimage.gaussian_filter(rng.standard_normal((side + 64,) * 2), 2, mode="wrap")
    spectrum = np.fft.fft2(100 + 30 * scene / scene.std())
    truth = np.stack([np.fft.ifft2(ndimage.fourier_shift(spectrum, at)).real[:side, :side] for at in positions])
    return np.float32(truth + sigma * rng.standard_normal(truth.shape)), truth


def gain(result, image, truth):
    """By how many dB the result is closer to the truth than the image is."""
    return 10 * np.log10(np.mean((image - truth) ** 2) / np.mean((result - truth) ** 2))


def assert_same(found, expected):
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() <= 1e-4 * np.ptp(expected)


def untrained(method="auto", rank=2, channels=1, joint=True, restore=(), **settings):
    """A model with random weights, strong enough for every layer to matter."""
    planned = recipe_for(method, rank, channels, joint, **{"width": 4, **settings}).model
    graph = with_restoration(planned.graph, restore)
    rng = np.random.default_rng(0)
    weights = graph.initial_weights(rng)
    for name, parameter in graph.parameters.items():
        if parameter.part != "kernel":
            weights[name] += rng.uniform(0, 0.1, parameter.shape).astype("f4")
        elif parameter.step.role is Role.OUTPUT:
            weights[name] *= 10
    normalisation = Normalisation((150.0 * METHODS[method].is_published,) * channels, (30.0,) * channels)
    parts = {"graph": graph, "weights": weights, "normalisation": normalisation}
    return n2v.Denoiser(Model(**parts, footprints=planned.footprints, method=method))


def correcting(model):
    """The model with all corrections, as training makes it."""
    return n2v.Denoiser(replace(model._model, corrections=ALL_CORRECTIONS))


def recipe_for(method="auto", rank=2, channels=1, joint=True, means=False, **settings):
    """A short run from random weights, on large images with white noise."""
    chosen = n2v.Config(**settings)
    situation = replace(
        declared_situation(channels, np.ones((1,) * rank, bool), chosen),
        method=METHODS[method],
        from_starting_weights=False,
        joint=joint,
        context=TimeContext(chosen.time_context or 0, means, bool(chosen.causal)),
    )
    return Recipe.of(situation)


def objective_for(model):
    """The objective that a model's method would train it with."""
    graph = model.graph
    return recipe_for(model.method, graph.rank, graph.channels).course.objective


def ignoring(*messages):
    """Marks a test that expects these warnings of ours, but is about something else."""
    return pytest.mark.filterwarnings(*(f"ignore:.*{message}:n2v.N2VWarning" for message in messages))


def slow(*values):
    """A case of a parametrized test that runs on the schedule."""
    return pytest.param(*values, marks=pytest.mark.slow)


def thorough(*values):
    """A case of a parametrized test that CI runs, and a plain ``pytest`` does not."""
    return pytest.param(*values, marks=pytest.mark.thorough)


def python(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environment}, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
