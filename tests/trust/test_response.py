"""What test signals say about real ones."""

import numpy as np
import pytest
from scipy import ndimage

import n2v


@pytest.mark.parametrize(
    ("outside", "inside", "height"), [(10, 10, 10), pytest.param(2, 150, 30, marks=pytest.mark.slow)]
)
def test_the_response_tells_what_real_spots_keep(outside, inside, height):
    rng = np.random.default_rng(0)
    background = ndimage.gaussian_filter(np.where(np.arange(384) < 150, inside, outside) * np.ones((384, 1)), 2)
    points = np.zeros_like(background)
    points[12:-12:20, 12:130:20] = 1
    spots = height * 2 * np.pi * 1.2**2 * ndimage.gaussian_filter(points, 1.2)
    image = rng.poisson(background).astype("f4")
    photons = rng.poisson(spots)
    model = n2v.train(image, time=0, progress=False)
    extra = model.predict(image + photons, progress=False) - model.predict(image, progress=False)
    distance = ndimage.distance_transform_edt(points == 0)
    near, ring = distance <= 3.5, (distance > 4) & (distance <= 5)
    curve = model.response(image).spots
    said = np.interp(height, [point["height"] for point in curve], [point["kept"] for point in curve])
    assert said == pytest.approx((extra[near].mean() - extra[ring].mean()) / photons[near].mean(), abs=0.1)


@pytest.mark.thorough
def test_a_plate_is_tested_in_its_noisiest_well():
    sigmas = np.full((12, 1, 1), 2.0)
    sigmas[7] = 20
    plate = 10 * sigmas**2 + sigmas * np.random.default_rng(0).standard_normal((12, 96, 96))
    model = n2v.train(plate[:2], axes="SYX", time=0, progress=False)
    lowest = [model.response(wells, axes="SYX").spots[0]["height"] for wells in (plate, plate[7:8])]
    assert lowest[0] == pytest.approx(lowest[1], rel=0.1)


def test_the_words_name_the_highest_signal_that_was_tested():
    curve = [{"height": 18.0, "kept": 0.41, "widening": 1, "early": 0, "frames_early": 0}]
    said = str(n2v.Response(channels=[{"channel": 0, "spots": curve, "transients": curve}]))
    assert said.count("as high as 18 counts") == 2
