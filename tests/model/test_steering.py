"""A network is told each image's own noise."""

import zipfile

import numpy as np
import pytest
import tifffile
from scipy import ndimage
from support import assert_same, gain, ignoring, need, noisy

import n2v

QUIET = {"progress": False}
pytestmark = ignoring("upsampled")  # which the regular grid of spots looks like


def smeared(shape, blur=0.7):
    noise = ndimage.gaussian_filter(np.random.default_rng(1).standard_normal(shape), blur, axes=(-2, -1))
    return np.float32(noise / noise.std())


BACKGROUND = ndimage.gaussian_filter(noisy((192, 192))[1], 8)
SPOTS = np.zeros(BACKGROUND.shape, bool)
SPOTS[12::24, 12::24] = True
TRUTH = BACKGROUND + ndimage.gaussian_filter(SPOTS * np.float32(100 * 2 * np.pi * 1.3**2), 1.3)
CORRELATED = TRUTH + 14 * smeared(TRUTH.shape)
WHITE = TRUTH + 14 * smeared(TRUTH.shape, 0)


@pytest.fixture(scope="module")
def for_white():
    return n2v.train(WHITE, time=0, **QUIET)


@pytest.fixture(scope="module")
def alone():
    return n2v.denoise(CORRELATED, time=0, **QUIET)


def test_small_spots_keep_their_height_under_correlated_noise(alone):
    assert (alone - BACKGROUND)[SPOTS].mean() == pytest.approx(100, abs=15)
    assert gain(n2v.denoise(CORRELATED, time=0, smooth=True, **QUIET), CORRELATED, TRUTH) > 9


def test_a_stored_model_follows_another_noise_and_comes_back(for_white, alone, tmp_path):
    n2v.train(CORRELATED, time=0, **QUIET).save(tmp_path / "m.n2v")
    model = n2v.load(tmp_path / "m.n2v")
    assert_same(model.predict(WHITE, **QUIET), for_white.predict(WHITE, **QUIET))
    assert_same(model.predict(CORRELATED, **QUIET), alone)


def test_each_image_of_a_folder_is_denoised_for_its_own_noise(cli, alone, tmp_path):
    images = {"a.tif": WHITE, "b.tif": CORRELATED, "c.tif": TRUTH + 14 * smeared(TRUTH.shape, (0, 1))}
    (tmp_path / "in").mkdir()
    for name, image in images.items():
        tifffile.imwrite(tmp_path / "in" / name, image)
    assert cli("denoise", "in", "-o", "out", "--time", 0)[0] == 0
    for name, image in images.items():
        assert_same(tifffile.imread(tmp_path / "out" / name), n2v.denoise(image, time=0, **QUIET))


def test_a_dask_array_is_too(for_white, alone):
    lazy = need("dask.array").from_array(CORRELATED, chunks=100)
    assert_same(for_white.predict(lazy).compute(), alone)


@pytest.mark.parametrize("channels", ["independent", "joint"])
def test_each_channel_is_too(for_white, alone, channels):
    config = n2v.Config(channels=channels)
    result = n2v.denoise(np.stack([WHITE, CORRELATED]), axes="CYX", time=0, config=config, **QUIET)
    assert_same(result, np.stack([for_white.predict(WHITE, **QUIET), alone]))


@ignoring("more correlated")
def test_a_given_footprint_overrules_the_measurement():
    told_white = n2v.denoise(CORRELATED, time=0, footprint="none", smooth=True, **QUIET)
    assert gain(told_white, CORRELATED, TRUTH) < 4
    agreeing = n2v.train(WHITE, time=0, footprint="none", **QUIET)
    assert_same(agreeing.predict(CORRELATED, smooth=True, **QUIET), told_white)
    model = n2v.train(WHITE, time=0, footprint="5x5", **QUIET)
    assert gain(model.predict(CORRELATED, smooth=True, **QUIET), CORRELATED, TRUTH) > 7


def test_a_file_whose_steering_does_not_fit_is_refused(for_white, tmp_path):
    for_white.save(tmp_path / "m.n2v")
    with zipfile.ZipFile(tmp_path / "m.n2v") as whole, zipfile.ZipFile(tmp_path / "bad.n2v", "w") as bad:
        for name in set(whole.namelist()) - {"steering/reading.first.npy"}:
            bad.writestr(name, whole.read(name))
    with pytest.raises(n2v.ModelError, match="damaged"):
        n2v.load(tmp_path / "bad.n2v")
