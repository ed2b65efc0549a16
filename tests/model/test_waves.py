"""Lattices and illumination stripes stay, and a detector's ripple goes."""

import numpy as np
import pytest
from scipy import ndimage
from support import assert_same, gain, need, slow

import n2v

QUIET = {"progress": False}
Y, X = np.mgrid[:96, :96]
BLOBS = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(X.shape), 5)
LIGHT = 2 + 14 * ndimage.gaussian_filter(1.0 * (0.7 * BLOBS.std() < BLOBS), 1.1)
RANDOM_PHASES = np.random.default_rng(1).random(12)


def wave(period, angle, phases=(0,)):
    along = (X * np.cos(angle) + Y * np.sin(angle)) / period
    return np.cos(2 * np.pi * (along + np.reshape(phases, (-1, 1, 1))))


def counted(light):
    return np.float32(np.random.default_rng(2).poisson(light))


def share_left(pattern, result, without):
    return np.sum((result - without) * pattern) / np.sum(pattern**2)


def stripes(period):
    return 0.5 * LIGHT * np.concatenate([wave(period, angle, (0, 1 / 3, 2 / 3)) for angle in (0.2, 1.25, 2.3)])


GRATING = 0.5 * LIGHT * wave(2.4, 0.6)[0]
STILL = counted(LIGHT + GRATING)
RIPPLE = 2 * wave(4, 1, RANDOM_PHASES)


@pytest.fixture(scope="module")
def model():
    """It was made for an image without waves."""
    return n2v.train(counted(LIGHT), time=0, **QUIET)


@pytest.mark.parametrize(
    ("axes", "period", "smooth"),
    [("ZYX", 3.3, False), ("SYX", 2.4, True), slow("ZYX", 6, True), slow("TYX", 3.3, False)],
)
def test_illumination_stripes_keep_their_depth(axes, period, smooth):
    pattern = stripes(period)
    image = counted(LIGHT + pattern)
    result = n2v.denoise(image, axes=axes, time=0, smooth=smooth, **QUIET)
    assert 0.8 < share_left(pattern, result, LIGHT) < 1.1
    assert gain(result, image, LIGHT + pattern) > 4


@pytest.mark.parametrize("tta", [False, True])
def test_a_fine_grating_stays_where_it_is_and_appears_nowhere_else(model, tta):
    pattern = 5 * (X < 40) * wave(2.4, 0.6)[0]
    result = model.predict(counted(20 + pattern), smooth=True, tta=tta, **QUIET)
    assert share_left(pattern[:, :35], result[:, :35], 20) > 0.85
    assert result[:, 60:].std() < 0.1 * 20**0.5


def test_ripple_is_removed(model):
    image = counted(LIGHT + 0 * RIPPLE) + RIPPLE
    result = model.predict(image, axes="SYX", **QUIET)
    assert share_left(RIPPLE, result, LIGHT) < 0.15


def test_a_bead_under_ripple_gets_no_rings(model):
    bead = 3000 * np.exp(-((X - 48) ** 2 + (Y - 48) ** 2) / 2.5)
    image = counted(LIGHT + bead + 0 * RIPPLE) + RIPPLE
    assert n2v.inspect(image, axes="SYX").noise[0].colour.ripples
    error = np.mean(model.predict(image, axes="SYX", **QUIET) - image, axis=0)
    assert np.abs(error[36:60, 36:60]).max() < 4


@pytest.mark.parametrize(
    "pattern",
    [0.5 * LIGHT * wave(4, 1, RANDOM_PHASES), 2 * wave(4, 1, 0.3 * np.arange(12)), 2 * wave(4, 1)],
    ids=["it follows the light", "it moves evenly", "one plane"],
)
def test_a_wave_that_may_be_the_specimen_is_no_ripple(pattern):
    colour = n2v.inspect(counted(LIGHT + pattern), axes="SYX").noise[0].colour
    assert colour.ripples == ()
    assert np.abs(colour.waves) == pytest.approx(np.array([[np.sin(1), np.cos(1)]]) / 4, abs=0.005)


@pytest.mark.parametrize(
    "light",
    [LIGHT, 30 * np.exp(0.5 * np.random.default_rng(3).standard_normal(96)) * np.ones((96, 1)), LIGHT[:20, :24]],
)
def test_cells_and_straight_fibres_have_no_wave(light):
    assert n2v.inspect(counted(light)).noise[0].colour.waves == ()


def test_only_the_channel_with_a_wave_is_changed(model):
    plain = counted(LIGHT)
    result = n2v.denoise(np.stack([plain, STILL]), axes="CYX", time=0, **QUIET)
    assert_same(result, np.stack([model.predict(own, **QUIET) for own in (plain, STILL)]))


def test_tiles_and_dask_give_the_same_pixels(model):
    image = counted(np.tile(LIGHT + GRATING, (1, 6)))
    whole = model.predict(image, smooth=True, **QUIET)
    assert_same(model.predict(image, smooth=True, memory="25MB", **QUIET), whole)
    assert_same(model.predict(need("dask.array").from_array(image), smooth=True).compute(), whole)


@pytest.mark.slow
def test_a_stored_model_and_its_export_keep_the_wave_of_their_training_image(tmp_path):
    n2v.train(STILL, time=0, **QUIET).save(tmp_path / "m.n2v")
    with pytest.warns(n2v.N2VWarning, match="the export does not"):
        n2v.load(tmp_path / "m.n2v").export(tmp_path / "m.onnx")
    session = need("onnxruntime").InferenceSession(tmp_path / "m.onnx")
    (result,) = session.run(None, {"noisy": STILL[None, ..., None]})
    assert share_left(GRATING, result[0, ..., 0], LIGHT) > 0.8


@pytest.mark.slow
def test_training_does_not_bring_ripple_back():
    image = counted(LIGHT + 0 * RIPPLE) + RIPPLE
    before, after = (n2v.denoise(image, axes="SYX", seed=0, **own, **QUIET) for own in ({"time": 0}, {"steps": 100}))
    assert gain(after, image, LIGHT) > gain(before, image, LIGHT) - 0.1


@pytest.mark.slow
def test_training_does_not_harm_a_colour_mosaic():
    rng = np.random.default_rng(2)
    scene = ndimage.gaussian_filter(rng.normal(size=(192, 192)), 3)
    truth = 120 * np.exp(0.3 * scene / scene.std()) * np.tile([[0.6, 1.0], [1.0, 0.35]], (96, 96))
    image = np.float32(rng.poisson(truth))
    budgets = ({"time": 0}, {"steps": 150})
    before, after = (n2v.denoise(image, axes="YX", seed=0, smooth=True, **own, **QUIET) for own in budgets)
    assert gain(after, image, truth) > gain(before, image, truth) - 0.1
