"""Padding is found with its rim, and other flat areas are left alone."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage

from n2v.observing.padding import find_padding

SIDE = 160
Y, X = np.indices((SIDE, SIDE))


def blobs(seed=0, blur=1.3):
    """Rounded patches of 1 on a background of 0."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=Y.shape), 7)
    return ndimage.gaussian_filter(1.0 * (field > 0.5 * field.std()), blur)


def counts(photons):
    return np.random.default_rng(1).poisson(photons).astype(np.float32)


def exposure(photons=None):
    photons = 10 * blobs() + 2 if photons is None else photons
    return np.float32(np.random.default_rng(2).normal(200 + 2 * counts(photons), 3).round())


def padded(plane, where, value=0):
    return np.where(where, np.float32(value), plane)


SHAPES = {
    "one row": Y == SIDE - 1,
    "one column": X == 0,
    "thin frame": (np.minimum(Y, X) < 2) | (np.maximum(Y, X) >= SIDE - 1),
    "wedge": X < 0.37 * Y - 5,
    "deskewed": np.abs(X - Y) > 50,
    "missing tile": (abs(Y - 70) < 10) & (abs(X - 90) < 20),
    "seams": (Y == 80) | (X == 80),
    "all but a tile": (Y > 40) | (X > 40),
    "round field": np.hypot(Y - 80, X - 80) > 75,
}


@pytest.mark.parametrize("value", [0, 65535, 207.3])
@pytest.mark.parametrize("shape", SHAPES)
def test_padding_is_found_exactly(shape, value):
    assert np.array_equal(find_padding(padded(exposure(), SHAPES[shape], value)), SHAPES[shape])


@pytest.mark.parametrize("shape", ["one row", "wedge", "missing tile"])
def test_padding_with_a_value_that_the_image_has_too(shape):
    for plane, value in [(exposure(), np.median(exposure())), (counts(3 * blobs() + 1), 0)]:
        found = find_padding(padded(plane, SHAPES[shape], value))
        assert found[SHAPES[shape]].all()
        assert found[~SHAPES[shape]].mean() < 0.005


def test_two_values_of_padding():
    plane = padded(padded(exposure(), X < 9), Y > 140, 4095)
    assert np.array_equal(find_padding(plane), (X < 9) | (Y > 140))


@pytest.mark.parametrize("value", [0, 65535])
@pytest.mark.parametrize("angle", [4, 17, 40])
def test_the_interpolated_rim_is_padding(angle, value):
    settings = {"angle": angle, "reshape": False, "order": 1, "mode": "grid-constant"}
    found = find_padding(ndimage.rotate(exposure(), cval=value, **settings))
    padding_share = ndimage.rotate(np.zeros(Y.shape), cval=1, **settings)
    assert found[padding_share > 0.2].all()  # with less of 0 in it, a pixel at a tip is still in the image's range
    assert not found[ndimage.distance_transform_edt(padding_share == 0) > 3].any()


def test_nan_is_not_padding_and_does_not_hide_it():
    plane = padded(padded(exposure(), SHAPES["wedge"]), Y > 130, np.nan)
    assert np.array_equal(find_padding(plane), SHAPES["wedge"] & (Y <= 130))
    assert find_padding(padded(exposure(), SHAPES["wedge"], np.nan)) is None


def test_a_white_border_is_told_from_saturation():
    plane = padded(exposure(500 * blobs() * (X > 20) + 2).clip(max=700), X < 2, 700)
    assert np.array_equal(find_padding(plane), X < 2)


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (3, 2), (50, 60)])
def test_a_constant_plane_is_all_padding(shape):
    assert find_padding(np.full(shape, 7, np.float32)).all()
    assert find_padding(np.full(shape, np.nan, np.float32)) is None


BAND = ndimage.gaussian_filter(1.0 * (np.abs(X - 0.3 * Y - 50) < 15), 1.3)
UNPADDED = {
    "camera": exposure,
    "sparse counts": lambda: counts(np.full(Y.shape, 0.02)),
    "counts with empty areas": lambda: counts(20 * blobs()),
    "counts with sharp outlines": lambda: counts(50 * blobs(blur=0)),
    "counts in a straight band": lambda: counts(30 * BAND),
    "background subtracted": lambda: (exposure(50 * blobs() + 2) - 215).clip(0),
    "saturated": lambda: exposure(500 * blobs() + 2).clip(max=700),
    "saturated straight band": lambda: exposure(5000 * BAND + 2).clip(max=700),
    "saturated background": lambda: exposure(500 - 400 * blobs()).clip(max=1000),
    "rectangles without noise": lambda: np.float32(Y // 40 + 5 * (X // 50)),
    "ramp without noise": lambda: padded(np.float32(X + Y), X < 30),
}


@pytest.mark.parametrize("scene", UNPADDED)
def test_other_flat_areas_are_no_padding(scene):
    assert find_padding(UNPADDED[scene]()) is None


@pytest.mark.parametrize(("gain", "offset"), [(0.013, -4), (37.7, 1000), (1e-12, 0)])
def test_gain_and_offset_change_nothing(gain, offset):
    plane = ndimage.rotate(exposure(), 10, reshape=False, order=1, mode="grid-constant").round()
    plane.flags.writeable = False
    assert np.array_equal(find_padding(gain * plane + offset), find_padding(plane))


@pytest.mark.parametrize("shape", [(1, 90), (90, 1), (2, 30), (13, 13), (30, 40)])
def test_odd_planes_give_no_warning_and_only_measured_pixels(shape):
    rng = np.random.default_rng(0)
    for unmeasured in (np.nan, np.inf, -np.inf):
        plane = np.float32(rng.normal(50, 5, shape))
        plane.flat[: plane.size // 2] = 0
        plane[rng.random(shape) < 0.03] = unmeasured
        found = find_padding(plane)
        assert found is None or np.isfinite(plane[found]).all()


@pytest.mark.parametrize(
    "name", ["real/sem.tif", "real/xyz_8bit__nucleus.tif", "quality/line_noise/noisy.tif", "quality/fish/noisy.tif"]
)
def test_real_saturation_and_darkness_are_no_padding(shared, name):
    pixels = tifffile.imread(shared / name).astype(np.float32)
    assert all(find_padding(plane) is None for plane in pixels.reshape(-1, *pixels.shape[-2:]))
