"""Hot pixels, dead pixels and cosmic rays are found, and photons and real details are left alone."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

from n2v.observing.hot_pixels import find_sharp_pixels

SHAPE = (200, 210)
Y, X = np.indices(SHAPE)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def find_hot_pixels(plane):
    return find_sharp_pixels(plane).hot


def blobs(rng):
    """Rounded patches of 1 on a background of 0."""
    field = ndimage.gaussian_filter(rng.normal(size=SHAPE), 7)
    return ndimage.gaussian_filter(1.0 * (field > 0.6 * field.std()), 1.3)


def exposure(rng, photons=None):
    photons = 15 * blobs(rng) + 2 if photons is None else photons
    return np.float32(rng.normal(200 + 2 * rng.poisson(photons), 3).round())


def scattered(cell):
    """One pixel at random in each square of this side. No two touch."""
    corners = np.argwhere((Y % cell == 0) & (X % cell == 0) & (Y + cell <= SHAPE[0]) & (X + cell <= SHAPE[1]))
    mask = np.zeros(SHAPE, bool)
    mask[*(corners + np.random.default_rng(1).integers(2, cell - 2, corners.shape)).T] = True
    return mask


DEFECTS = scattered(40)
FAULTS = {
    "pixels": DEFECTS,
    "pairs": ndimage.maximum_filter(DEFECTS, (1, 2)),
    "squares of 4": ndimage.maximum_filter(DEFECTS, 2),
    "squares of 9": ndimage.maximum_filter(DEFECTS, 3),
    "corners": (Y % 199 == 0) & (X % 209 == 0),
    "edges": (Y % 199 == 0) & (X % 50 == 25),
    "level track": (Y == 50) & (abs(X - 100) < 12),
    "slanted track": (Y == 2 * X // 3) & (abs(X - 100) < 20),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_bright_faults_are_found_exactly(rng, fault):
    plane = exposure(rng) + FAULTS[fault] * np.float32(rng.uniform(1500, 4000, SHAPE))
    assert np.array_equal(find_hot_pixels(plane), FAULTS[fault])


@pytest.mark.parametrize("fault", ["pixels", "pairs", "corners", "edges"])
def test_dead_pixels_are_found(rng, fault):
    found = find_hot_pixels(exposure(rng) * ~FAULTS[fault])
    assert found[FAULTS[fault]].mean() > 0.9
    assert not found[~FAULTS[fault]].any()


def test_most_weak_hot_pixels_are_found(rng):
    found = find_hot_pixels(exposure(rng) + np.float32(80) * DEFECTS)
    assert found[DEFECTS].mean() > 0.7
    assert not found[~DEFECTS].any()


@pytest.mark.parametrize("fault", ["level track", "slanted track"])
def test_an_uneven_track_is_found_whole(rng, fault):
    plane = exposure(rng) + FAULTS[fault] * np.float32(200 * 20 ** rng.random(SHAPE))
    assert np.array_equal(find_hot_pixels(plane), FAULTS[fault])


def test_a_hot_pixel_does_not_hide_a_fainter_neighbour(rng):
    plane = exposure(rng)
    plane[70, 70:72] += [60000, 400]
    assert np.argwhere(find_hot_pixels(plane)).tolist() == [[70, 70], [70, 71]]


@pytest.mark.parametrize("unmeasured", [np.nan, np.inf, -np.inf])
def test_hot_pixels_next_to_unmeasured_ones(rng, unmeasured):
    plane = exposure(rng) + np.float32(500) * DEFECTS
    plane[X < 60] = unmeasured
    plane[101] = unmeasured
    assert np.array_equal(find_hot_pixels(plane), DEFECTS & (X >= 60))


@pytest.mark.parametrize("specimen", ["wide", "spots", "faint"])
def test_any_light_shows_that_they_are_no_photons(rng, specimen):
    photons = {
        "wide": 0.05 + 3 * blobs(rng),
        "spots": 0.05 + 300 * ndimage.gaussian_filter(1.0 * np.roll(DEFECTS, 9, axis=0), 1.3),
        "faint": 50 + 8 * blobs(rng),
    }
    plane = np.float32(rng.poisson(photons[specimen]) + 1000 * DEFECTS)
    assert np.array_equal(find_hot_pixels(plane), DEFECTS)


def test_one_pixel_in_200_is_found_beside_a_bright_specimen(rng):
    hot = rng.random(SHAPE) < 1 / 200
    found = find_hot_pixels(exposure(rng, 150 * blobs(rng) + 2) + np.float32(3000) * hot)
    assert found[hot].mean() > 0.95
    assert not found[~ndimage.maximum_filter(hot, 3)].any()


@pytest.mark.parametrize("gain", [30, 300, 3000])
def test_sparse_amplified_photons_survive(rng, gain):
    for rate in (0.0005, 0.005, 0.05, 0.5):
        pulses = rng.gamma(rng.poisson(rate * blobs(rng)), gain)
        assert find_hot_pixels(np.float32(rng.normal(500 + pulses + X / 5, 8).round())) is None


def test_photons_are_not_measured_by_their_own_texture():
    for rng in map(np.random.default_rng, range(20)):
        pulses = rng.gamma(rng.poisson(0.02 + 0.4 * blobs(rng)), 120)
        assert find_hot_pixels(np.float32(rng.normal(500 + pulses, 10).round())) is None


@pytest.mark.parametrize(("disorder", "beam"), [(0, 0), (30, 0), (0, 2000), (1, 2000), (30, 30)])
def test_diffraction_peaks_survive(rng, disorder, beam):
    places = (np.argwhere(np.ones((21, 21))) - 10) @ np.array([[17, 8], [-5, 21]])
    places = rng.normal(places + 100, disorder).round().astype(int)
    places = places[((places >= 0) & (places < SHAPE)).all(axis=1)]
    photons = 2 + beam * np.exp(-((Y - 100) ** 2 + (X - 100) ** 2) / 200)
    photons[*places.T] += rng.uniform(200, 5000, len(places))
    assert find_hot_pixels(np.float32(rng.poisson(photons))) is None


@pytest.mark.parametrize("width", [1, 5])
def test_flashes_of_one_row_in_a_line_scan_survive(rng, width):
    plane = exposure(rng, 2 + np.exp(-0.5 * ((X % 70 - 30) / width) ** 2) * np.where(Y % 67 == 20, 2000, 50))
    assert find_hot_pixels(plane) is None
    assert find_hot_pixels(plane.T) is None


@pytest.mark.parametrize("level", [0.01, 0.3, 3, 1000])
def test_plain_noise_has_none(rng, level):
    for noise in (rng.normal(0, level, SHAPE), rng.poisson(level, SHAPE), rng.poisson(level * (1 + 99 * blobs(rng)))):
        assert find_hot_pixels(np.float32(noise)) is None


DETECTORS = {
    "counter": lambda rng, photons: photons,
    "counter with read noise": lambda rng, photons: rng.normal(photons, 0.08),
    "EMCCD": lambda rng, photons: rng.normal(rng.gamma(photons, 200), 10).round(),
    "EMCCD with a drifting offset": lambda rng, photons: rng.normal(rng.gamma(photons, 200) + Y / 10, 10).round(),
    "photomultiplier": lambda rng, photons: rng.gamma(2 * photons, 30),
}


@pytest.mark.parametrize("background", [0.003, 0.05, 1])
@pytest.mark.parametrize("detector", DETECTORS)
def test_single_photons_survive(rng, detector, background):
    for specimen in (0, 0.1, 10):
        photons = rng.poisson(background + specimen * blobs(rng))
        assert find_hot_pixels(np.float32(DETECTORS[detector](rng, photons))) is None


@pytest.mark.parametrize("peak", [20, 200, 1e5])
@pytest.mark.parametrize("sigma", [0.7, 1.3])
def test_spots_survive(rng, sigma, peak):
    centres = [(0, 0), (100, 209), (-1, 70), (199.6, 209.6), (50, 50), (50.5, 90.5), *rng.uniform(0, 200, (30, 2))]
    spots = sum(np.exp(-((Y - y) ** 2 + (X - x) ** 2) / (2 * sigma**2)) for y, x in centres)
    assert find_hot_pixels(exposure(rng, peak * spots + 2)) is None


def test_a_flash_that_outshines_everything_survives(rng):
    flash = 5000 * np.exp(-((Y - 90) ** 2 + (X - 60) ** 2) / 2)
    assert find_hot_pixels(exposure(rng, 15 * blobs(rng) + flash + 2)) is None


@pytest.mark.parametrize("peak", [30, 1e4])
@pytest.mark.parametrize("angle", [0, 0.3, np.pi / 4, np.pi / 2])
def test_thin_straight_fibres_survive(rng, angle, peak):
    across = (Y - 100) * np.cos(angle) + (X - 100) * np.sin(angle)
    short = ndimage.gaussian_filter(1.0 * (np.hypot(Y - 100, X - 100) < 15), 1)
    for extent in (1, short):
        assert find_hot_pixels(exposure(rng, peak * extent * np.exp(-(across**2) / (2 * 0.7**2)) + 2)) is None


def test_a_long_line_survives_however_sharp(rng):
    plane = exposure(rng, 1000 * (X == 20) + 2)
    assert find_hot_pixels(plane) is None
    assert find_hot_pixels(plane[:40, :40]) is None


def test_clipping_makes_no_hot_pixels(rng):
    plane = exposure(rng, 300 * blobs(rng) + 2)
    assert find_hot_pixels(plane.clip(max=770)) is None
    assert find_hot_pixels(plane.clip(min=212)) is None


@pytest.mark.parametrize(("gain", "offset"), [(0.013, -4), (37.7, 1000), (1e-12, 0)])
def test_gain_and_offset_change_nothing(rng, gain, offset):
    plane = exposure(rng) + np.float32(DEFECTS * rng.uniform(-150, 150, SHAPE)).round()
    plane.flags.writeable = False
    found = find_hot_pixels(plane)
    assert 0 < found.sum() < DEFECTS.sum()
    assert np.array_equal(find_hot_pixels(gain * plane + offset), found)


@pytest.mark.parametrize("shape", [(1, 1), (1, 90), (90, 1), (2, 30), (7, 7), (65, 17)])
def test_small_and_blank_planes_have_none(rng, shape):
    for plane in (rng.normal(size=shape), np.zeros(shape), np.full(shape, np.nan)):
        assert find_hot_pixels(np.float32(plane)) is None


@pytest.mark.parametrize("row", range(4))
def test_the_only_photon_of_a_plane_survives(row):
    assert find_hot_pixels(np.float32((row == Y) & (X == 9))) is None


def test_the_real_hot_pixel(shared):
    for channel in tifffile.imread(shared / "real" / "xyc_16bit__membranes_nuclei_hot_pixel.tif"):
        assert np.argwhere(find_hot_pixels(np.float32(channel))).tolist() == [[80, 282]]


@pytest.mark.parametrize("name", ["real/sem.tif", "quality/line_noise/noisy.tif"])
def test_real_electrons_and_photons_survive(shared, name):
    assert find_hot_pixels(np.float32(tifffile.imread(shared / name))) is None


@pytest.mark.parametrize("sigma", [0, 25])
@pytest.mark.slow
def test_photographs_keep_their_detail(shared, rng, sigma):
    """A glint of one pixel cannot be told from a hot pixel, so a few are lost."""
    paths = sorted((shared / "natural" / "bsd68").glob("*.png"))
    planes = [np.float32(rng.normal(np.asarray(Image.open(path)), sigma)) for path in paths]
    lost = sum(found.sum() for found in map(find_hot_pixels, planes) if found is not None)
    assert lost < 1e-6 * sum(plane.size for plane in planes)
