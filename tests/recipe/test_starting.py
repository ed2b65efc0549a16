"""The weights that come with n2v, `time=0`, and training from them."""

from functools import partial

import numpy as np
import pytest
import tifffile
from scipy import ndimage
from support import assert_same, filmed, gain, ignoring, noisy, python

import n2v
from n2v.observing.observation import Observation
from n2v.recipe import choose
from n2v.recipe.request import Request
from n2v.recipe.starting import FOLDER
from n2v.recipe.training_set import TrainingSet

QUIET = {"progress": False}
IMAGE, TRUTH = noisy((96, 96))


def smeared(shape, blur, seed=0):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(shape), blur, axes=(-2, -1))
    return np.float32(noise / noise.std())


def before_training(image, axes, **settings):
    request = Request(observations=[Observation(n2v.Image(image, axes))], config=n2v.Config(**settings), seed=0)
    return n2v.Denoiser(choose(TrainingSet(request), request).model)


def test_they_are_small():
    sizes = [path.stat().st_size for path in FOLDER.glob("*.npz")]
    assert len(sizes) == 5
    assert sum(sizes) < 5e6


@pytest.mark.parametrize(("blur", "least_gain"), [(0, 10), (0.6, 5.5)])
@pytest.mark.parametrize("axes", ["YX", "ZYX"])
def test_no_training_denoises(axes, blur, least_gain):
    truth = noisy((8, 128, 128)[-len(axes) :], axes)[1]
    image = truth + 15 * smeared(truth.shape, blur)
    model = n2v.train(image, axes=axes, time=0, **QUIET)
    result = model.predict(image, axes=axes, **QUIET)
    assert model.history == []
    assert gain(result, image, truth) > least_gain
    assert result.mean() == pytest.approx(image.mean(), abs=0.03 * 15)


@ignoring("clipped")
@pytest.mark.parametrize("photons", [0.02, 0.3, 3])
def test_no_training_keeps_the_light_of_few_photons(photons):
    image = np.random.default_rng(0).poisson(photons * noisy((256, 256))[1] / 150).astype("u2")
    assert n2v.denoise(image, time=0, **QUIET).mean() == pytest.approx(image.mean(), rel=0.05)


NOISES = {
    "gaussian": lambda rng, shape: rng.normal(100, 5, shape),
    "few photons": lambda rng, shape: rng.poisson(0.5, shape),
    "photons": lambda rng, shape: rng.poisson(8, shape),
    "correlated": lambda rng, shape: 100 + 5 * smeared(shape, 0.6),
}


@ignoring("lowest")
@pytest.mark.parametrize("kind", NOISES)
@pytest.mark.parametrize("axes", ["YX", "ZYX"])
def test_an_empty_field_stays_empty(axes, kind):
    """Nothing in the result is as high as the noise, while the noise itself has peaks of four times that."""
    image = np.float32(NOISES[kind](np.random.default_rng(0), (8, 96, 96) if "Z" in axes else (256, 256)))
    result = (n2v.denoise(image, axes=axes, time=0, smooth=True, **QUIET) - image.mean()) / image.std()
    blurred = ndimage.gaussian_filter(image - image.mean(), 2, axes=(-2, -1)) / image.std()
    assert result.std() < blurred.std()
    assert np.abs(result).max() < 1.5


@pytest.mark.parametrize(
    ("axes", "settings"),
    [
        ("YX", {"width": 24}),
        ("YX", {"kernel": 5}),
        ("ZYX", {"width": 20, "kernel": 5}),
        ("TYX", {"time_context": 2}),
        ("CYX", {"channels": "joint", "width": 24}),
        ("TCYX", {"channels": "joint", "time_context": 1}),
        ("TCYX", {"channels": "joint", "width": 24}),
        ("TCYX", {"channels": "joint", "causal": True}),
    ],
)
@ignoring("only after training")
def test_a_larger_network_begins_by_computing_the_same(axes, settings):
    image = noisy((3, 3, 48, 48)[-len(axes) :], axes)[0]
    frames = {"time_context": 0} if "time_context" in settings else {"causal": settings.get("causal")}
    plain = before_training(image, axes, channels="independent", **frames).predict(image, axes=axes, **QUIET)
    assert_same(before_training(image, axes, **settings).predict(image, axes=axes, **QUIET), plain)


def test_a_causal_network_begins_by_taking_every_frame_for_the_last():
    movie = filmed(np.zeros((30, 2)), sigma=30)[0]
    causal = before_training(movie, "TYX", causal=True).predict(movie, axes="TYX", **QUIET)
    assert_same(causal[19], before_training(movie, "TYX").predict(movie[:20], axes="TYX", **QUIET)[19])


def test_many_joint_channels_begin_with_their_mean():
    bands = TRUTH + np.random.default_rng(0).normal(0, 15, (9, *TRUTH.shape)).astype("f4")
    assert gain(before_training(bands, "CYX").predict(bands, axes="CYX", **QUIET), bands, TRUTH) > 8.5


def test_random_weights_stay_available(model):
    random = before_training(IMAGE, "YX", starting_weights=False)
    assert (random.config.starting_weights, model.config.starting_weights) == (False, True)
    assert gain(random.predict(IMAGE), IMAGE, TRUTH) < gain(n2v.denoise(IMAGE, time=0, **QUIET), IMAGE, TRUTH) - 1


@pytest.mark.thorough
def test_a_job_without_training_needs_no_tensorflow(tmp_path, model, model_file):
    tifffile.imwrite(tmp_path / "a.tif", IMAGE)
    code = """
import os, sys
from n2v.cli import main
os.chdir(sys.argv[1])
print(main("denoise a.tif -o b.tif --time 0 --save-model m.n2v --report r.html".split()))
print(main(["predict", sys.argv[2], "a.tif", "-o", "c.tif"]), "tensorflow" in sys.modules)
"""
    assert python(code, tmp_path, model_file).split() == ["0", "0", "False"]
    assert_same(tifffile.imread(tmp_path / "b.tif"), n2v.load(tmp_path / "m.n2v").predict(IMAGE))
    assert "was applied without training" in (tmp_path / "r.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_training_gains_on_a_small_image_that_they_already_suit():
    """With all of its change kept, it gains under 0.2 dB here, and loses on some such images."""
    rng = np.random.default_rng(0)
    cells = np.zeros((160, 160))
    for y, x, radius in rng.uniform((0, 0, 8), (160, 160, 16), (8, 3)):
        cells[np.hypot(*np.ogrid[-y : 160 - y - 0.5, -x : 160 - x - 0.5]) < radius] = rng.uniform(2, 5)
    truth = ndimage.gaussian_filter(cells, 1.3) + 0.5
    image = rng.poisson(truth) + rng.normal(0, 1, truth.shape)
    untrained, trained = (n2v.denoise(image, seed=0, **budget, **QUIET) for budget in ({"time": 0}, {"steps": 200}))
    assert gain(trained, image, truth) > gain(untrained, image, truth) + 0.5


def deconvolved_spots(shape, axes):
    """Bright spots after 30 rounds of Richardson and Lucy's method, which leaves them sharper than the noise."""
    rng = np.random.default_rng(0)
    blur = partial(ndimage.gaussian_filter, sigma=[1.5 * (axis != "T") for axis in axes], mode="wrap")
    points = np.zeros(shape)
    points[..., 12::24, 12::24] = 6000
    if "Z" in axes:
        points *= 4 * (np.arange(shape[-3]) == shape[-3] // 2)[:, None, None]
    counts = rng.poisson(100 + blur(points))
    sharp = np.full(shape, counts.mean())
    for _ in range(30):
        sharp *= blur(counts / blur(sharp))
    return np.float32(sharp), ndimage.maximum_filter(points, [3 if axis != "T" else 1 for axis in axes]) > 0


@ignoring("fine grain")
@ignoring("upsampled")
@ignoring("free of noise")
@pytest.mark.parametrize(
    ("axes", "shape"),
    [
        ("YX", (240, 240)),
        ("ZYX", (12, 96, 96)),
        ("TYX", (8, 96, 96)),
        pytest.param("TZYX", (4, 12, 96, 96), marks=pytest.mark.thorough),
    ],
)
def test_deconvolved_spots_keep_their_light(axes, shape):
    image, spots = deconvolved_spots(shape, axes)
    model = n2v.train(image, axes=axes, time=0, **QUIET)
    for smooth, tolerance in ((False, 0.05), (True, 0.1)):
        result = model.predict(image, axes=axes, smooth=smooth, **QUIET)
        assert result[spots].mean() == pytest.approx(image[spots].mean(), rel=tolerance)


def test_a_result_without_those_spots_is_not_called_good():
    image, _ = deconvolved_spots((240, 240), "YX")
    assert n2v.check(image, ndimage.gaussian_filter(image.clip(0, 130), 3)).verdict != "good"
