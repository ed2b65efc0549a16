"""Images that a model takes as they are, with a warning, or not at all."""

import warnings

import numpy as np
import pytest
from support import assert_same, noisy

import n2v


def test_a_2d_model_takes_stacks_plane_by_plane(model):
    stack = noisy((10, 64, 64), "SYX")[0]
    assert_same(model.predict(stack, axes="ZYX")[7], model.predict(stack[7]))
    with pytest.warns(n2v.N2VWarning, match="axes='ZYX'"):
        assert_same(model.predict(stack), model.predict(stack, axes="TYX"))


def test_a_3d_model_takes_one_plane_and_says_so(model3d):
    with pytest.warns(n2v.N2VWarning, match="model is 3D"):
        result = model3d.predict(image := noisy((40, 40))[0])
    assert_same(result, model3d.predict(np.stack([image] * 3), axes="ZYX")[1])


def test_alpha_passes_through_and_a_mismatch_names_both_counts(model_rgb):
    image = noisy((40, 40, 4), "YXC")[0].clip(0, 255).astype("u1")
    with pytest.warns(n2v.N2VWarning, match="transparency"):
        result = model_rgb.predict(image, axes="YXC")
    assert np.array_equal(result[..., 3], image[..., 3])
    assert_same(result[..., :3], model_rgb.predict(image[..., :3], axes="YXC"))
    with pytest.raises(n2v.InputError, match=r"has 2 channel.*trained on 3"):
        model_rgb.predict(image[..., :2], axes="YXC")


@pytest.fixture(scope="module")
def papers_model():
    return n2v.train(noisy((128, 128))[0], method="n2v", steps=1, config=n2v.Config(width=4, depth=1), progress=False)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (noisy((128, 128))[0] * 20 / 150, "intensities .* far from the training"),
        (noisy((128, 128))[0] - 130, "intensities .* far from the training"),
        (noisy((128, 128))[0] * 256, "intensities .* far from the training"),
        (noisy((128, 128), sigma=45)[0], "noise .* far from the training"),
    ],
)
def test_unlike_images_get_a_warning_unless_brightness_makes_no_difference(model, papers_model, image, message):
    with pytest.warns(n2v.N2VWarning, match=message):
        papers_model.predict(image)
    model.predict(image)


def test_like_images_get_none(model):
    with warnings.catch_warnings():
        warnings.simplefilter("error", n2v.N2VWarning)
        assert model.predict(noisy((200, 100), seed=5)[0]).shape == (200, 100)


@pytest.mark.thorough
def test_signal_in_a_channel_that_was_constant_gets_a_warning():
    image = np.stack([noisy((600, 600))[0], np.zeros((600, 600), "f4")])
    model = n2v.train(image[:, :128, :128], axes="CYX", steps=1, config=n2v.Config(width=4, depth=1), progress=False)
    model.predict(image, axes="CYX")
    image[1, 599, 599] = 50
    with pytest.warns(n2v.N2VWarning, match="channel 1: it was constant") as caught:
        assert np.array_equal(model.predict(image, axes="CYX")[1], image[1])
    assert len(caught) == 1
