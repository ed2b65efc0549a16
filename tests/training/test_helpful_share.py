"""Training keeps what lowers the error, and nothing else."""

import threading

import numpy as np
import pytest
from scipy import ndimage
from support import gain, noisy

import n2v
from n2v.model.model import KEPT_SHARE
from n2v.prediction.risk import Baseline
from n2v.training import weights
from n2v.training.weights import VARIANCE_ERROR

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
    allowed = VARIANCE_ERROR * 2 * float(change.leak.mean())  # which is what the rule allows for
    assert change.excess.mean() == pytest.approx(errors[1] - errors[0], abs=allowed)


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
    monkeypatch.setattr(weights, "_best_shares", lambda *given, **named: 0.75 + best_shares(*given, **named) / 4)
    image, cancel = noisy((64, 64))[0], threading.Event()
    run = {"steps": 4, "checkpoint": tmp_path / "run.n2v", "seed": 0}
    part = n2v.train(image, **run, cancel=cancel, progress=lambda event: event.step == 2 and cancel.set())
    assert part.history[-1]["step"] == 2
    resumed = n2v.train(image, **run, resume=True, progress=False)
    unbroken, other = (n2v.train(image, steps=4, seed=seed, progress=False) for seed in (0, 1))
    np.testing.assert_equal(resumed.weights, unbroken.weights)
    assert not np.array_equal(other.weights["net0_out.kernel"], unbroken.weights["net0_out.kernel"])


@pytest.mark.slow
@pytest.mark.parametrize("footprint", ["auto", "9x9"])
def test_hiding_a_wide_footprint_does_no_harm(footprint):
    image = TRUTH + 25 * smeared(TRUTH.shape, 0.7)
    options = {"footprint": footprint, "smooth": True, **QUIET}
    before, after = (gain(n2v.denoise(image, **own, **options), image, TRUTH) for own in ({"time": 0}, {"steps": 80}))
    assert after > before - 0.1
