"""Brightness, offset, hot pixels and stripes, as they show in results."""

import numpy as np
import pytest
from support import assert_same, correcting, gain, ignoring, need, noisy, untrained

import n2v

QUIET = {"progress": False}


def with_hot_pixels(image):
    flawed = image.copy()
    flawed[..., 20::37, 11::41] += 5000
    return flawed


def with_stripes(image):
    return image + np.float32(np.random.default_rng(0).normal(0, 10, image.shape[-1]))


@pytest.mark.parametrize(("factor", "offset"), [(1, 20), (1, -1000), (1e-3, 0), (500, 3e4)])
@pytest.mark.parametrize("axes", ["YX", "ZYX"])
def test_auto_is_indifferent_to_gain_and_offset(axes, factor, offset):
    image = noisy((4, 48, 48)[-len(axes) :], axes)[0]
    model = untrained(rank=len(axes))
    result = model.predict(factor * image + offset, axes=axes, **QUIET)
    assert_same((result - offset) / factor, model.predict(image, axes=axes, **QUIET))


def test_a_dim_part_of_an_image_gains_as_much_as_a_bright_one(model):
    image, truth = noisy((128, 128), seed=3)
    result = model.predict(np.hstack([image, image / 100]), **QUIET)
    away = np.s_[:, 48:]
    assert_same(100 * result[:, 128:][:, 64:], model.predict(image, **QUIET)[:, 64:])
    assert gain(100 * result[:, 128:][away], image[away], truth[away]) > 8


def test_areas_without_noise_stay_as_they_are():
    image = noisy((160, 160))[0]
    image[:, 60:] = 255
    np.testing.assert_allclose(untrained().predict(image, smooth=True, **QUIET)[:, 80:], 255, atol=1e-2)
    np.testing.assert_allclose(untrained().predict(image, **QUIET)[:, 100:], 255, atol=1e-2)


def test_hot_pixels_leave_no_trace_and_are_counted(model):
    image = noisy((128, 128), seed=3)[0]
    with pytest.warns(n2v.N2VWarning, match=r"filled in \(9 in all\).*hot_pixels=False"):
        result = model.predict(with_hot_pixels(image), **QUIET)
    assert np.abs(result - model.predict(image, **QUIET)).max() < 15 / 2


def test_stripes_are_removed_and_named(model):
    image, truth = noisy((256, 256), seed=3)
    with pytest.warns(n2v.N2VWarning, match="stripes are removed.*stripes=False"):
        result = model.predict(with_stripes(image), **QUIET)
    assert np.diff((result - truth).mean(axis=0)).std() < 10 / 8


@ignoring("hot or dead", "offsets")
def test_the_corrections_can_be_turned_off_and_the_file_remembers(tmp_path):
    image = with_stripes(with_hot_pixels(noisy((128, 128))[0]))
    config = n2v.Config(hot_pixels=False, stripes=False, width=4, depth=1)
    n2v.train(image, steps=1, seed=0, config=config, **QUIET).save(tmp_path / "m.n2v")
    model = n2v.load(tmp_path / "m.n2v")
    assert (model.config.hot_pixels, model.config.stripes) == (False, False)
    assert model.predict(image, **QUIET)[20, 11] > 400


def test_an_export_says_which_steps_it_lacks(tmp_path):
    onnx = need("onnx", "onnxruntime")
    with pytest.warns(n2v.N2VWarning, match="padding.*hot.*stripes"):
        correcting(untrained()).export(tmp_path / "m.onnx")
    assert "stripes" in onnx.load(tmp_path / "m.onnx").doc_string
