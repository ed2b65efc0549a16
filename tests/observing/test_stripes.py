"""Row and column offsets go, and a specimen that resembles them stays."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import n2v
from n2v.observing.stripes import find_stripes

SIDE = 256
Y, X = np.indices((SIDE, SIDE))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def cells(rng, shape=(SIDE, SIDE)):
    """Bright patches on a sixth of a dark field, in photons."""
    field = ndimage.gaussian_filter(rng.standard_normal(shape), 7)
    return 2 + 15 * ndimage.gaussian_filter(1.0 * (field > field.std()), 1.3)


def photographed(rng, photons):
    """The noise is 4.1 counts where there are 2 photons."""
    return np.float32(np.rint(100 + 2 * rng.poisson(photons) + 3 * rng.standard_normal(photons.shape)))


def offsets(rng, rows=2.0, columns=2.0, shape=(SIDE, SIDE)):
    return np.float32(rows * rng.standard_normal((shape[0], 1)) + columns * rng.standard_normal(shape[1]))


def removed(plane):
    stripes = find_stripes(plane)
    assert stripes is not None
    return stripes.rows[:, None] + stripes.columns


def fibres(centres, sigma=0.7):
    """Along the rows, each with a peak of 1."""
    return np.exp(-0.5 * ((Y[:, :1] - np.asarray(centres)) / sigma) ** 2).sum(axis=1, keepdims=True)


@pytest.mark.parametrize("strength", [0.7, 2, 10])
def test_offsets_are_removed(rng, strength):
    added = offsets(rng, strength, strength, (320, 400))
    plane = photographed(rng, cells(rng, added.shape)) + added
    assert np.std(added - removed(plane)) < 0.5


def test_low_frequencies_are_removed_too(rng):
    added = offsets(rng, 5, 5)
    left = added - removed(photographed(rng, cells(rng)) + added)
    assert ndimage.gaussian_filter(left, 8).std() < 0.3 * ndimage.gaussian_filter(added, 8).std()


def test_cells_over_most_of_a_row_do_not_pass_for_its_offset(rng):
    centres = rng.uniform(0, SIDE, (70, 2, 1, 1))
    discs = (np.hypot(Y - centres[:, 0], X - centres[:, 1]) < 13) * rng.uniform(0.4, 1, (70, 1, 1))
    added = offsets(rng)
    left = added - removed(photographed(rng, 2 + 20 * ndimage.gaussian_filter(discs.max(axis=0), 1.3)) + added)
    assert ndimage.gaussian_filter(left, 2).std() < 0.3


@pytest.mark.parametrize("striped", ["rows", "columns"])
def test_a_direction_without_stripes_gets_zeros(rng, striped):
    plane = photographed(rng, cells(rng)) + offsets(rng, **{"rows": 0, "columns": 0, striped: 2})
    for direction, found in find_stripes(plane)._asdict().items():
        assert found.dtype == np.float32
        assert found.any() == (direction == striped)


def test_uncertain_offsets_are_shrunk(rng):
    """Unshrunk, they would hold the noise of the rows' means, and be larger than the true ones."""
    added = offsets(rng, 0.5, 0, (1024, 96))
    assert removed(photographed(rng, np.full(added.shape, 2)) + added).std() < 0.9 * added.std()


def test_the_plane_is_not_touched_and_the_result_repeats(rng):
    plane = photographed(rng, cells(rng)) + offsets(rng)
    plane[::40, ::40] = np.nan
    plane.flags.writeable = False
    np.testing.assert_array_equal(removed(plane), removed(plane))


@pytest.mark.parametrize(("gain", "offset"), [(1, 30000), (1, -100), (1e-20, 0), (1e20, 0), (-3, 7)])
def test_they_scale_with_gain_and_ignore_the_offset(rng, gain, offset):
    plane = np.rint(photographed(rng, cells(rng)) + offsets(rng))
    np.testing.assert_allclose(removed(gain * plane + offset) / gain, removed(plane), atol=0.02)


def test_unmeasured_pixels_are_left_out_and_the_mean_is_kept(rng):
    added = offsets(rng)
    plane = photographed(rng, cells(rng)) + added
    plane[(Y > 220) | (X < 0.3 * Y) | (rng.random(plane.shape) < 0.02)] = np.nan
    plane[100:103] = np.nan
    measured = np.isfinite(plane)
    found = removed(plane)
    assert np.std((added - found)[measured]) < 0.7
    assert abs(found[measured].mean()) < 1e-5
    assert not find_stripes(plane).rows[~measured.any(axis=1)].any()


@pytest.mark.parametrize("level", [0, 4095])
def test_clipped_areas_do_not_mislead(rng, level):
    added = offsets(rng)
    clipped = np.hypot(Y - 128, X - 110) < 90
    plane = photographed(rng, np.full((SIDE, SIDE), 2)) + added
    error, error_if_unmeasured = (
        np.std(added - removed(np.where(clipped, np.float32(value), plane))) for value in (level, np.nan)
    )
    assert error < 1.2 * error_if_unmeasured < 0.25 * added.std()


def test_a_partly_clipped_background_does_not_weaken_them(rng):
    added = offsets(rng, columns=0)
    plane = np.maximum(photographed(rng, np.where(X < 128, 2, 12)) + added, 104)
    assert np.std(added - removed(plane)) < 0.7


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 2), (31, 31), (32, 40), (45, 33), (64, 64)])
@pytest.mark.parametrize("value", [0, 7, np.nan, np.inf])
def test_blank_and_tiny_planes_have_none(rng, shape, value):
    plane = np.full(shape, value, np.float32)
    assert find_stripes(plane) is None
    plane[: shape[0] // 2] = rng.standard_normal((shape[0] // 2, shape[1]))
    assert find_stripes(plane) is None


SPECIMENS = {
    "cells": lambda rng: cells(rng) / 15,
    "one fibre": lambda rng: fibres([100]),
    "one short fibre": lambda rng: fibres([100.3]) * (abs(X - 100) < 50),
    "many fibres": lambda rng: fibres(rng.uniform(0, SIDE, 30)),
    "many short fibres": lambda rng: fibres(rng.uniform(0, SIDE, 30)) * (X < 170),
    "crowded fibres": lambda rng: fibres(rng.integers(0, SIDE, 200)),
    "wide fibres": lambda rng: fibres(rng.uniform(0, SIDE, 20), sigma=2),
    "regular fibres": lambda rng: fibres(np.arange(0, SIDE, 5)),
    "fine waves": lambda rng: 1 + np.cos(2 * np.pi * Y / 2.6),
    "lattice": lambda rng: 2 + np.cos(2 * np.pi * Y / 7.3) + np.cos(2 * np.pi * X / 4),
    "edge": lambda rng: Y > 90,
    "seams": lambda rng: rng.random((8, 8))[Y // 32, X // 32],
    "gradient": lambda rng: (Y / SIDE) ** 2,
}


@pytest.mark.parametrize("name", SPECIMENS)
def test_specimens_are_not_taken_for_stripes(rng, name):
    specimen = np.broadcast_to(SPECIMENS[name](rng), (SIDE, SIDE))
    for photons in (0.3, 1, 3, 10, 100, 3000):
        plane = photographed(rng, 2 + photons * specimen)
        assert find_stripes(plane) is None
        assert find_stripes(plane.T) is None


@pytest.mark.parametrize("name", SPECIMENS)
def test_specimens_without_noise_are_not_taken_for_stripes(rng, name):
    plane = np.float32(np.broadcast_to(100.0 * SPECIMENS[name](rng), (SIDE, SIDE)))
    assert find_stripes(plane) is None
    assert find_stripes(np.rint(plane)) is None


@pytest.mark.parametrize(("photons", "width"), [(8, SIDE), (500, SIDE), (2, 60), (500, 160)])
@pytest.mark.parametrize("sigma", [0.7, 2])
def test_fibres_among_stripes_keep_their_brightness(rng, photons, width, sigma):
    centres = [40, 100, 170, 200]
    added = offsets(rng)
    error = removed(photographed(rng, 2 + photons * fibres(centres, sigma) * (width > X)) + added) - added
    lost = error[centres].mean() - error.mean()
    assert abs(lost) < min(0.2 * 2 * photons, 3)
    assert error.std() < 1.1


@pytest.mark.parametrize(("name", "photons"), [("edge", 4), ("edge", 300), ("seams", 10), ("gradient", 30)])
def test_shading_among_stripes_stays(rng, name, photons):
    added = offsets(rng)
    plane = photographed(rng, 2 + photons * SPECIMENS[name](rng)) + added
    assert np.std(added - removed(plane)) < 0.5 * added.std()


def test_waves_among_stripes_stay(rng):
    wave = np.cos(2 * np.pi * Y / 12.7)
    added = offsets(rng)
    error = removed(photographed(rng, 4 + 2 * wave) + added) - added
    assert abs(np.mean(error * wave) / np.mean(wave**2)) < 0.15 * 4
    assert error.std() < 0.4 * added.std()


def resting(rng):
    return ndimage.gaussian_filter1d(1.0 * rng.poisson(0.3, (SIDE, 1)), 0.5, axis=0)


def flicker(rng):
    return rng.standard_normal((SIDE, 1))


OVER_TIME = {
    "resting particles": lambda rng: photographed(rng, 20 + 40 * resting(rng) + 0 * X),
    "also moving ones": lambda rng: photographed(
        rng, 2 + 10 * resting(rng) + 10 * np.exp(-(((Y - X / 2) % 50 - 9) ** 2))
    ),
    "resting particles in even noise": lambda rng: rng.normal(20 * resting(rng), 10, X.shape),
    "a flickering line": lambda rng: photographed(rng, 30 + 3 * flicker(rng) + 0 * X),
    "flickering cells in even noise": lambda rng: rng.normal((10 + flicker(rng)) * (2 + np.sin(X / 20)), 5),
}


@pytest.mark.parametrize("name", OVER_TIME)
def test_kymographs_and_line_scans_have_none(rng, name):
    plane = np.float32(OVER_TIME[name](rng))
    assert find_stripes(plane) is None
    assert find_stripes(plane.T) is None


@pytest.mark.parametrize("rate", [0.001, 0.03, 0.3, 2])
def test_photon_counts_have_none(rng, rate):
    for _ in range(10):
        assert find_stripes(np.float32(rng.poisson(rate, (128, SIDE)))) is None


@pytest.mark.parametrize("smear", [1, 4])
def test_noise_that_is_correlated_along_x_has_none(rng, smear):
    for _ in range(10):
        noise = ndimage.gaussian_filter1d(rng.standard_normal((512, 128), np.float32), smear, axis=1)
        assert find_stripes(noise) is None


def test_a_real_scanner_has_none(shared):
    assert find_stripes(np.float32(tifffile.imread(shared / "quality" / "line_noise" / "noisy.tif"))) is None


@pytest.mark.slow
def test_photographs_have_none(rng, shared):
    files = sorted((shared / "natural" / "bsd68").glob("*.png"))
    assert files
    for file in files:
        clean = np.asarray(n2v.read(file), np.float32)
        assert find_stripes(clean) is None
        assert find_stripes(clean + 15 * rng.standard_normal(clean.shape, np.float32)) is None
