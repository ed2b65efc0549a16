"""The generated images that the starting weights learn from."""

import numpy as np
import pytest
from pretraining.description import describe
from pretraining.drawing import Canvas
from pretraining.examples import COURSES, draw
from pretraining.instruments import Exposure
from pretraining.movies import CHANGES
from pretraining.specimens import light
from scipy import ndimage

from n2v.observing.noise.spectrum import WHITE, plain
from n2v.recipe.starting import FOLDER

SHAPES = [(40, 40), (6, 24, 24)]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_movie_is_light_with_a_mean_of_one(shape):
    for seed in range(10):
        film = light(np.random.default_rng(seed), 20, shape)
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


@pytest.mark.parametrize("name", COURSES)
def test_white_noise_is_described_as_white_in_every_course(name):
    truth = np.full((4, *COURSES[name].kind.shape), 5, np.float32)
    assert plain(describe(Exposure(np.float32(np.random.default_rng(0).poisson(truth)), truth)).colour) == WHITE


def test_noise_that_is_drawn_from_a_description_is_like_the_described():
    rng = np.random.default_rng(0)
    noise = ndimage.gaussian_filter(rng.standard_normal((1, 16, 96, 96), np.float32), (0, 0.55, 0.5, 0.9))
    drawn, shared = describe(Exposure(noise, 0 * noise)).colour.drawn(rng, noise.shape)

    def correlations(field):
        return [np.mean(field * np.roll(field, 1, axis)) / field.var() for axis in (1, 2, 3)]

    assert correlations(drawn) == pytest.approx(correlations(noise), abs=0.04)
    assert (drawn.var(), shared.any()) == (pytest.approx(1, abs=0.05), False)


@pytest.mark.parametrize("name", ["2d", "2d_movie"])
def test_the_same_examples_are_drawn_for_the_shipped_network(name):
    course = COURSES[name]
    first, second = (draw(np.random.default_rng(0), course.kind._replace(shots=1)) for _ in range(2))
    np.testing.assert_equal(first, second)
    assert len(first[0].noisy) == course.graph.inputs
    with np.load(FOLDER / f"{name}.npz") as shipped:
        assert all(shipped[key].shape == own.shape for key, own in course.graph.parameters.items())


@pytest.mark.slow
def test_fitting_the_sensitivity_changes_nothing_else():
    from pretraining.sensitivity import with_sensitivity

    shipped = dict(np.load(FOLDER / "2d.npz"))
    fitted = with_sensitivity(COURSES["2d"], shipped, steps=2)
    changed = {name for name in shipped if not np.array_equal(shipped[name], fitted[name])}
    assert changed == {"net0_out.kernel", "net0_out.bias"}
    assert all(np.array_equal(shipped[name][..., ::2], fitted[name][..., ::2]) for name in changed)
