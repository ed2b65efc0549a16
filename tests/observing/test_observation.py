"""What is known about an image is found once, and shared."""

import pickle
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import ndimage
from support import filmed, noisy

import n2v
from n2v.imaging.movies.track import match
from n2v.observing.flaws import NO_CORRECTIONS, find_flaws
from n2v.observing.noise.measure import measure
from n2v.observing.observation import observe, pooled


@pytest.fixture
def calls_of(monkeypatch):
    """Gives the list of a function's calls from now on, whichever of our modules makes them."""

    def watch(function, *, only_in="n2v."):
        calls = []

        def watched(*arguments):
            calls.append(arguments)
            return function(*arguments)

        for name, module in list(sys.modules.items()):
            if name.startswith(only_in) and vars(module).get(function.__name__) is function:
                monkeypatch.setattr(module, function.__name__, watched)
        return calls

    return watch


@pytest.mark.parametrize(
    ("axes", "shape"),
    [
        ("ZYX", (6, 48, 48)),
        pytest.param("YX", (96, 96), marks=pytest.mark.slow),
        pytest.param("SCYX", (2, 2, 64, 64), marks=pytest.mark.slow),
    ],
)
def test_a_job_with_a_report_measures_once_and_searches_each_plane_once(cli, calls_of, axes, shape):
    np.save("a.npy", noisy(shape, axes)[0])
    measured, searched = calls_of(measure), calls_of(find_flaws)
    assert cli("denoise", "a.npy", "--axes", axes, "-o", "b.tif", "--time", 0, "--report", "r.html")[0] == 0
    assert len(measured) == (2 if "C" in axes else 1)
    assert len(searched) == np.prod(shape[:-2])


@pytest.mark.parametrize("budget", [{"time": 0}, pytest.param({"steps": 1}, marks=pytest.mark.slow)])
def test_a_movie_is_measured_searched_and_tracked_once(calls_of, budget):
    job = n2v.Job(filmed(np.zeros((20, 2)), side=48)[0], axes="TYX")
    measured, searched = calls_of(measure), calls_of(find_flaws)
    matched = calls_of(match, only_in="n2v.imaging.movies.track")
    model = n2v.train(job, **budget, seed=0, progress=False)
    job.predict(model, progress=False)
    job.check(model)
    assert (len(measured), len(searched), len(matched)) == (1, 20, 19)


def test_the_same_view_is_the_same_observation():
    observation = observe(noisy((2, 32, 32), "CYX")[0], axes="CYX")
    assert observe(observation) is observation.seen_as(rank=2, picked=[0, 1], region=None) is observation
    for change in ({"picked": [1]}, {"corrections": NO_CORRECTIONS}, {"region": np.ones((32, 32))}):
        assert observation.seen_as(**change) is observation.seen_as(**change) is not observation
    assert pooled([observation]).noise is observation.noise


def test_the_verdict_goes_by_the_footprint_that_training_found():
    """This noise shows only between frames. In one frame it could be the specimen's grain."""
    rng = np.random.default_rng(0)
    truth = 2 + 210 * ndimage.gaussian_filter(1.0 * rng.poisson(0.04, (192, 192)), 1.3)
    noise = ndimage.gaussian_filter(rng.standard_normal((4, 192, 192)), (0, 0.9, 0.9))
    movie = truth + 4 * noise / noise.std()
    assert n2v.inspect(movie, axes="TYX").footprint == [7, 7]
    assert n2v.check(movie, np.broadcast_to(truth, movie.shape), axes="TYX").verdict == "good"


def test_observations_keep_no_pixels():
    image = n2v.Image(noisy((128, 128))[0], "YX")
    observe(image).noise  # noqa: B018  what is made once for all
    tracemalloc.start()
    observations = [observe(image) for _ in range(10)]
    assert all(observation.noise and not observation.notices for observation in observations)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 10 * image.data.nbytes / 3


def test_a_check_can_go_to_another_process():
    image, truth = noisy((64, 64))
    found = n2v.check(image, truth, mask=np.ones((64, 64)))
    copy = pickle.loads(pickle.dumps(found))
    assert (copy, copy._repr_html_()) == (found, found._repr_html_())
