"""Training keeps what lowers the error, and nothing else."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage
from support import gain, noisy, python

import n2v
from n2v.model.model import KEPT_SHARE
from n2v.model.objective import Batch, Objective
from n2v.prediction.risk import Baseline
from n2v.training import weights

QUIET = {"seed": 0, "progress": False}
TRUTH = noisy((192, 192))[1]


def smeared(shape, blur):
    noise = ndimage.gaussian_filter(np.random.default_rng(1).standard_normal(shape), blur, axes=(-2, -1))
    return np.float32(noise / noise.std())


@pytest.mark.parametrize("blur", [0, 0.7, (0, 0.9)])
def test_the_estimate_of_the_error_is_not_fooled_by_correlated_noise(blur):
    image = TRUTH + 25 * smeared(TRUTH.shape, blur)
    batch = image[None, ..., None]
    wide, narrow = (lambda x, sigma=sigma: ndimage.gaussian_filter(x, sigma, axes=(1, 2)) for sigma in (1.5, 0.8))
    change = Baseline(wide, batch, n2v.inspect(image).noise, np.random.default_rng(0)).compared_with(narrow)
    errors = [np.mean((network(batch)[0, ..., 0] - TRUTH) ** 2) for network in (wide, narrow)]
    allowed = 0.15 * 2 * float(change.leak.mean())  # as from such an error in the noise's variance
    assert change.excess.mean() == pytest.approx(errors[1] - errors[0], abs=allowed)


def test_the_estimate_of_the_error_is_not_fooled_by_noise_that_was_measured_too_low():
    image = TRUTH + 25 * smeared(TRUTH.shape, 0)
    batch, [noise] = image[None, ..., None], n2v.inspect(image).noise
    wide, narrow = (lambda x, sigma=sigma: ndimage.gaussian_filter(x, sigma, axes=(1, 2)) for sigma in (1.0, 0.6))
    baseline = Baseline(wide, batch, [noise.in_units_of(1.25)], np.random.default_rng(0))
    errors = [np.mean((network(batch)[0, ..., 0] - TRUTH) ** 2) for network in (wide, narrow)]
    fooled, mended = (own.compared_with(narrow).excess.mean() for own in (baseline, baseline.with_noise_as_removed()))
    assert fooled < 0 < (errors[1] - errors[0]) / 2 < mended < errors[1] - errors[0]  # a blur is no ideal denoiser


@pytest.mark.parametrize(
    ("blur", "best", "error", "kept"),
    [(0, 0.9, 0.01, "0.9"), (0, 0.9, 9, "0.33"), (0, 0.2, 9, "0.2"), (0, -0.1, 9, "0"), (0.7, 0.9, 9, "0")],
)
def test_an_unsure_gain_keeps_a_third_at_most_and_only_under_independent_noise(blur, best, error, kept, monkeypatch):
    model = n2v.train(TRUTH + 25 * smeared(TRUTH.shape, blur), time=0, progress=False)._model
    looks = iter([1, float(kept) or 1])  # each is in units of the share that it is taken at
    monkeypatch.setattr(weights, "_best_shares", lambda *_: np.array([[best], [error]]) / next(looks))
    patch = np.zeros((1, 8, 8, 1), np.float32)
    plan = SimpleNamespace(held_out=[Batch(patch, patch, patch)], objective=Objective())
    training = SimpleNamespace(plan=plan, predictor=lambda _: SimpleNamespace(network=lambda x: x))
    assert weights.HelpfulShare(model.weights).after_run(training, model).recipe[-1].value == kept


def test_a_run_that_does_harm_is_not_kept():
    image = noisy((128, 128))[0]
    events = []
    config = n2v.Config(learning_rate=0.3)
    model = n2v.train(image, steps=8, seed=0, config=config, progress=events.append)
    start = n2v.denoise(image, time=0, **QUIET)
    np.testing.assert_allclose(model.predict(image), start, atol=0.01)
    assert (model._model.recipe[-1].name, model._model.recipe[-1].value) == (KEPT_SHARE, "0")
    assert "stays as it began" in events[-1].message


@pytest.mark.thorough
def test_a_run_from_the_starting_weights_follows_its_seed_and_resumes(monkeypatch, tmp_path):
    """So short a run may keep none of its change, and any two would then agree. Here at least half is kept."""
    best_shares = weights._best_shares
    monkeypatch.setattr(weights, "_best_shares", lambda *given: [[0.8], [0]] + np.tanh(best_shares(*given)) / 20)
    image, cancel = noisy((64, 64))[0], threading.Event()
    run = {"steps": 4, "checkpoint": tmp_path / "run.n2v", "seed": 0}
    part = n2v.train(image, **run, cancel=cancel, progress=lambda event: event.step == 2 and cancel.set())
    assert part.history[-1]["step"] == 2
    resumed = n2v.train(image, **run, resume=True, progress=False)
    unbroken, other = (n2v.train(image, steps=4, seed=seed, progress=False) for seed in (0, 1))
    np.testing.assert_equal(resumed.weights, unbroken.weights)
    for different in (other, part, n2v.train(image, time=0, progress=False)):
        assert not np.array_equal(different.weights["net0_out.kernel"], unbroken.weights["net0_out.kernel"])


@pytest.mark.slow
@pytest.mark.parametrize("footprint", ["auto", "9x9"])
def test_hiding_a_wide_footprint_does_no_harm(footprint):
    image = TRUTH + 25 * smeared(TRUTH.shape, 0.7)
    options = {"footprint": footprint, "smooth": True, **QUIET}
    before, after = (gain(n2v.denoise(image, **own, **options), image, TRUTH) for own in ({"time": 0}, {"steps": 80}))
    assert after > before - 0.1


def test_a_default_run_that_could_not_pay_loads_no_tensorflow():
    code = """
import sys, n2v
events = []
model = n2v.train(n2v.sample()[:96, :96], footprint="5x5", progress=events.append)
print(model.history, "tensorflow" in sys.modules, events[-1].fraction, events[-1].message)
"""
    assert python(code).startswith("[] False 1.0 No training: the starting weights are used as they are, since")
