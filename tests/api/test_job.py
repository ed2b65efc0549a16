"""n2v.Job, and that a command does each piece of work once."""

import inspect
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import tifffile
from support import assert_same, filmed, ignoring, noisy, thorough

import n2v
from n2v.api.job import Options
from n2v.api.paths import open_inputs
from n2v.observing.flaws import find_flaws
from n2v.observing.noise.measure import measure

IMAGE = noisy((96, 96))[0]
QUIET = {"time": 0, "progress": False}


@contextmanager
def counting(*functions):
    """Count their calls in every thread, under whichever name they were imported."""
    codes = {function.__code__: function for function in functions}
    counts = Counter()

    def count(frame, event, _):
        if event == "call" and frame.f_code in codes:
            counts[codes[frame.f_code]] += 1

    try:
        sys.setprofile(count)
        threading.setprofile(count)
        yield counts
    finally:
        sys.setprofile(None)
        threading.setprofile(None)


@pytest.mark.parametrize(("shape", "axes", "planes"), [((96, 96), "YX", 1), thorough((12, 64, 64), "TYX", 12)])
def test_a_command_plans_once_measures_the_noise_once_and_searches_each_plane_once(cli, shape, axes, planes):
    n2v.write("a.tif", noisy(shape, axes)[0], axes=axes)
    with counting(open_inputs, measure, find_flaws) as counts:
        status, _, err = cli("denoise", "a.tif", "-o", "b.tif", "--report", "r.html", "--time", 0)
    assert (status, "Verdict" in err) == (0, True)
    assert counts == {open_inputs: 1, measure: 1, find_flaws: planes}


def test_a_job_gives_what_the_separate_calls_give(few_test_signals):
    mask = np.ones(IMAGE.shape, bool)
    mask[:20] = False
    job = n2v.Job(IMAGE, mask=mask, tta=True)
    model = n2v.train(job, **QUIET)
    result = job.predict(model, progress=False)
    assert_same(result, n2v.train(IMAGE, mask=mask, **QUIET).predict(IMAGE, mask=mask, tta=True, progress=False))
    assert job.check(model) == n2v.check(IMAGE, result, mask=mask, model=model)
    assert job.response(model).to_dict() == model.response(IMAGE, mask=mask).to_dict()


def test_a_job_keeps_its_axes_beside_a_folder(tmp_path):
    n2v.write(tmp_path / "a.tif", np.stack([IMAGE] * 2), axes="ZYX")
    assert n2v.train([n2v.Job(IMAGE), tmp_path], axes="SYX", **QUIET).axes == "YX"


def test_what_a_job_cannot_do_is_refused():
    with pytest.raises(n2v.InputError, match="no result to check"):
        n2v.Job(IMAGE).check()
    with pytest.raises(n2v.InputError, match="its own mask"):
        n2v.train(n2v.Job(IMAGE), mask=IMAGE > 0, **QUIET)
    with pytest.raises(TypeError, match="ttta"):
        n2v.Job(IMAGE, ttta=True)


@ignoring("too small")
def test_an_assumption_is_said_once():
    with pytest.warns(n2v.N2VWarning, match="not named") as warned:
        n2v.denoise(noisy((5, 48, 48), "SYX")[0], **QUIET)
    assert sum("not named" in str(warning.message) for warning in warned) == 1


@pytest.mark.parametrize(
    ("call", "own"),
    [
        (n2v.denoise, set(inspect.signature(n2v.train).parameters)),
        (n2v.Denoiser.predict, {"axes", "series", "out", "scheduler", "progress", "cancel"}),
    ],
)
def test_every_keyword_of_a_call_reaches_the_job(call, own):
    """They are passed on by name, so one that is misspelt would be dropped in silence."""
    keywords = {name for name, one in inspect.signature(call).parameters.items() if one.kind is one.KEYWORD_ONLY}
    assert keywords <= own | set(vars(Options()))


@ignoring("stripes are removed")
def test_a_job_follows_an_array_that_changes_between_its_steps():
    image = IMAGE + np.random.default_rng(0).normal(0, 15, 96).astype("f4")
    image[:, :12] = 0
    job = n2v.Job(image)
    model = n2v.train(job, **QUIET)
    image[:] = noisy((96, 96), seed=1)[0]
    assert_same(job.predict(model, progress=False), model.predict(image, progress=False))


def test_a_job_does_not_denoise_the_pixels_that_a_file_used_to_hold(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", IMAGE, compression="zlib")
    job = n2v.Job(path)
    model = n2v.train(job, **QUIET)
    tifffile.imwrite(path, IMAGE.round(), compression="zlib")
    with pytest.raises(n2v.InputError, match="changed"):
        job.predict(model, progress=False)


def test_threads_may_share_a_job():
    movie = filmed([(0.5 * frame, 0) for frame in range(20)], side=48)[0]
    model = n2v.train(movie, axes="TYX", **QUIET)
    job = n2v.Job(movie, axes="TYX")
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda _: job.predict(model, progress=False), range(3)))
    expected = model.predict(movie, axes="TYX", progress=False)
    for result in results:
        assert_same(result, expected)


def test_training_drops_no_option_of_a_job_and_none_for_it():
    image = noisy((2, 48, 48), "CYX")[0]
    assert n2v.train(n2v.Job(image, axes="CYX", only_channels=[1]), **QUIET).channels == 1
    with pytest.raises(n2v.InputError, match="give the axes to the job"):
        n2v.train(n2v.Job(image, axes="CYX"), axes="ZYX", **QUIET)
