"""The generated movies that the starting weights learn from."""

import numpy as np
import pytest

from n2v.training.simulation.detector import expose
from n2v.training.simulation.drawing import Canvas
from n2v.training.simulation.movies import CHANGES, movie

SHAPES = [(40, 40), (6, 24, 24)]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_movie_is_light_with_a_mean_of_one(shape):
    for seed in range(10):
        film = movie(np.random.default_rng(seed), 20, shape)
        assert film.shape == (20, *shape)
        assert film.min() > 0
        assert film.mean() == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("shape", SHAPES)
def test_every_change_makes_frames_differ(shape, change):
    rng = np.random.default_rng(0)
    still = np.repeat(rng.uniform(1, 2, (1, *shape)).astype("f4"), 100, axis=0)
    changed = change(Canvas(rng, shape), still)
    assert changed.shape == still.shape
    assert np.ptp(changed, axis=0).max() > 0.01


def test_correlated_noise_is_new_in_every_frame():
    for seed in range(20):
        noise = expose(np.random.default_rng(seed), np.ones((20, 48, 48), "f4"), correlated=True, is_movie=True).noise
        assert abs(np.mean(noise[1:] * noise[:-1])) < 0.1 * noise.var()
