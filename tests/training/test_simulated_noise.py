"""Correlated noise is measured, simulated, and learnt without a wide blind spot."""

import threading

import numpy as np
import pytest
from scipy import ndimage
from support import assert_same, gain, ignoring, noisy

import n2v
from n2v.observing.noise.measure import measure
from n2v.observing.noise.profile import SIDE, noise_field, noise_profile
from n2v.observing.observation import Observation
from n2v.recipe.request import Budget, Request
from n2v.training.blindspot.batches import Feed
from n2v.training.plan import plan_request

QUIET = {"seed": 0, "progress": False}
pytestmark = ignoring("upsampled")  # which the regular grid of spots looks like


def smeared(shape, blur=0.7, seed=1):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(shape), blur, axes=(-2, -1))
    return np.float32(noise / noise.std())


def correlations(noise):
    return [
        np.mean(noise * np.roll(noise, shift, (-2, -1))) / noise.var() for shift in ((0, 1), (1, 0), (1, 1), (0, 2))
    ]


def spotted(side=192):
    """Small spots on a slowly varying background, that background, and the spots' places."""
    background = ndimage.gaussian_filter(noisy((side, side))[1], 8)
    points = np.zeros_like(background)
    points[12::24, 12::24] = 100 * 2 * np.pi * 1.3**2
    return background + ndimage.gaussian_filter(points, 1.3), background, points > 0


TRUTH, BACKGROUND, SPOTS = spotted()
IMAGE = TRUTH + 14 * smeared(TRUTH.shape)


@pytest.mark.parametrize("blur", [0.5, 0.9, (0.5, 0.8)])
def test_the_simulated_noise_is_like_the_real_one(blur):
    truth = spotted(384)[0]
    real = 14 * smeared(truth.shape, blur)
    volumes = [(truth + real)[None]]
    profile = noise_profile(measure(volumes, 2), volumes, [])
    field = noise_field(np.random.default_rng(0), profile.spectrum, profile.along_z, (256, 256))
    assert correlations(field) == pytest.approx(correlations(real), abs=0.05)
    assert np.median(profile.sigmas) == pytest.approx(14, rel=0.08)


def test_a_field_has_the_correlation_along_z():
    field = noise_field(np.random.default_rng(0), np.ones((SIDE, SIDE)), [0.4], (16, 64, 64))
    assert np.mean(field[1:] * field[:-1]) == pytest.approx(0.4, abs=0.02)
    assert correlations(field) == pytest.approx([0] * 4, abs=0.02)


def test_small_spots_keep_their_height():
    model = n2v.train(IMAGE, steps=80, **QUIET)
    result = model.predict(IMAGE)
    assert model.footprint_names == ["x".join(map(str, n2v.inspect(IMAGE).footprint))] != ["1x1"]
    assert model.config.simulate_noise
    assert model._model.graph.output == model._model.graph.trained  # no detail is put back
    assert (result - BACKGROUND)[SPOTS].mean() == pytest.approx(100, abs=15)
    assert gain(result, IMAGE, TRUTH) > 9


def planned(image, axes="YX", **options):
    return plan_request(
        Request(observations=[Observation(n2v.Image(image, axes))], budget=Budget(steps=8), seed=0, **options)
    )


@pytest.mark.parametrize("options", [{"footprint": "5x5"}, {"config": n2v.Config(simulate_noise=False)}])
def test_a_footprint_can_still_be_hidden(options):
    plan = planned(IMAGE, **options)
    batch = plan.batches(0)
    assert not plan.model.used.simulate_noise
    assert 0 < np.mean(batch.weights > 0) < 0.05
    assert np.mean(batch.inputs != batch.target) > 0.25


def test_each_channel_learns_in_its_own_way():
    batch = planned(np.stack([noisy(IMAGE.shape)[0], IMAGE]), "CYX").batches(0)
    assert np.mean(batch.weights > 0, axis=(0, 1, 2)) == pytest.approx([0.2, 1], abs=0.02)


@pytest.mark.slow
def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path):
    cancel = threading.Event()
    options = {"steps": 12, "seed": 0, "checkpoint": tmp_path / "c.n2v"}
    n2v.train(IMAGE, cancel=cancel, progress=lambda event: event.step == 7 and cancel.set(), **options)
    resumed = n2v.train(IMAGE, resume=True, progress=False, **options)
    assert_same(resumed.predict(IMAGE), n2v.train(IMAGE, steps=12, **QUIET).predict(IMAGE))


@pytest.mark.parametrize("footprint", ["none", "auto"])
def test_batches_are_the_same_for_any_number_of_threads(footprint, monkeypatch):
    monkeypatch.setattr("n2v.training.blindspot.patches.POOL_BYTES", 1)  # so that blocks come and go
    batches = planned(np.stack([IMAGE + frame for frame in range(8)]), "SYX", footprint=footprint).batches
    steps = [*range(12, 36), 3, 4]
    feed = Feed(batches, threads=3)
    fed = [feed(step).arrays for step in steps]
    feed.close()
    np.testing.assert_equal(fed, [batches(step).arrays for step in steps])
