"""Labels, scale bars and bands come back as they were, and do no harm beside them."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from support import noisy

from n2v.observing.flaws import ALL_CORRECTIONS, find_flaws
from n2v.observing.ink import find_ink


def label(size, *, antialiased=False):
    """Its cover of each pixel, from 0 to 1."""
    canvas = Image.new("L", (160, 96))
    draw = ImageDraw.Draw(canvas)
    draw.fontmode = "L" if antialiased else "1"
    draw.text((5, 5), "t = 1.5 min", 255, ImageFont.load_default(size))
    draw.line([(100, 80), (140, 80)], 255)
    return np.float32(canvas) / 255


@pytest.mark.parametrize("value", [0, 400, 65535])
@pytest.mark.parametrize("size", [10, 24])
def test_a_label_comes_back_as_it_was_and_affects_nothing(model, size, value):
    ink = label(size) > 0
    image = np.where(ink, np.float32(value), noisy(ink.shape, sigma=5)[0])
    result = model.predict(image, progress=False)
    np.testing.assert_array_equal(result, model.predict(image, mask=~ink, progress=False))
    assert (result[ink] == value).all()


@pytest.mark.parametrize("value", [400, 65535])
@pytest.mark.parametrize("size", [10, 14, 24])
def test_an_antialiased_label_holds_no_hot_pixels(size, value):
    cover = label(size, antialiased=True)
    image = noisy(cover.shape, sigma=5)[0]
    assert find_flaws(image + cover * (value - image), ALL_CORRECTIONS).hot_pixels is None


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_a_band_is_found_in_every_small_frame(unit):
    frames = noisy((40, 24, 20), "TYX")[0]
    frames[..., :3] = 4095
    for frame in frames:
        assert np.array_equal(find_ink(unit * frame), frame == 4095)


def test_saturated_hot_pixels_are_no_ink():
    image = noisy((64, 64))[0]
    image[10, 10] = image[30:33, 40:43] = 4095
    assert find_ink(image) is None
