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
    near = ndimage.distance_transform_edt(points == 0) <= 3.5
    curve = model.response(image).spots
    said = np.interp(height, [point["height"] for point in curve], [point["kept"] for point in curve])
    assert said == pytest.approx(extra[near].sum() / photons[near].sum(), abs=0.1)
