import io
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
import tifffile
from scipy import ndimage, stats
from support import noisy

import n2v
from n2v.noise.blocks import cut_blocks
from n2v.noise.footprints import covering
from n2v.noise.level import noise_level
from n2v.noise.measure import Noise, measure
from n2v.noise.mismatch import mismatch

TRUTH = np.asarray(n2v.sample("2d", noisy=False))
WHITE = np.random.default_rng(0).standard_normal(TRUTH.shape)
IMAGE = TRUTH + 20 * WHITE


def codes(image, **options):
    return [warning["code"] for warning in n2v.inspect(image, **options).warnings]


def smeared(kernel):
    """Noise with a standard deviation of 20, averaged over a box of pixels."""
    noise = ndimage.uniform_filter(WHITE, kernel)
    return 20 * noise / noise.std()


@pytest.mark.parametrize(
    ("kernel", "footprint"), [((1, 1), [1, 1]), ((1, 2), [1, 3]), ((3, 1), [5, 1]), ((1, 5), [1, 9]), ((2, 2), [3, 3])]
)
def test_the_footprint_covers_the_correlation(kernel, footprint):
    found = n2v.inspect(TRUTH + smeared(kernel))
    assert found.footprint == footprint
    assert found.noise[0].correlation["X"][0] == pytest.approx(1 - 1 / kernel[1], abs=0.05)


@pytest.mark.parametrize("kernel", [(1, 1), (1, 2), (3, 1), (1, 5)])
def test_the_level_is_right_if_one_axis_is_uncorrelated(kernel):
    assert n2v.inspect(TRUTH + smeared(kernel)).noise[0].sigma == pytest.approx(20, rel=0.02)


def level_of_2x2_noise_alone():
    """What the estimate should be for ``smeared((2, 2))`` on an empty field, from the noise's covariance.

    It is below 20, because a plane is removed from each 16 x 16 block, and the third of the blocks with the least
    coarse detail is chosen. Both take away some noise.
    """
    along_axis = np.eye(16) + 0.5 * (np.eye(16, k=1) + np.eye(16, k=-1))
    covariance = 20**2 * np.kron(along_axis, along_axis)
    plane = np.column_stack([np.ones(256), *np.indices((16, 16)).reshape(2, -1)])
    detrending = np.eye(256) - plane @ np.linalg.pinv(plane)
    detrended = detrending @ covariance @ detrending
    variance = np.trace(detrended) / 256

    quarter_means = np.kron(np.eye(4), np.full(4, 1 / 4))
    cell_means = np.kron(quarter_means, quarter_means)
    coarse_variance = np.trace(cell_means @ detrended @ cell_means.T) / 16
    coarse = stats.chi2(16 - 3)  # 16 cells, less the plane
    kept_by_calmest = coarse.expect(ub=coarse.ppf(1 / 3), conditional=True) / coarse.mean()
    return np.sqrt(variance - coarse_variance * (1 - kept_by_calmest))


def test_the_level_of_noise_that_is_correlated_both_ways_runs_low_on_an_empty_field():
    found = n2v.inspect(100 + smeared((2, 2))).noise[0]
    assert found.sigma == pytest.approx(level_of_2x2_noise_alone(), rel=0.015)


def test_the_level_of_noise_that_is_correlated_both_ways_includes_the_specimens_detail():
    # With no uncorrelated axis to high-pass along, the detail in the calmest blocks adds its variance to the noise's.
    detail = noise_level(cut_blocks([TRUTH[np.newaxis]]), footprint=[3, 3]).typical
    found = n2v.inspect(TRUTH + smeared((2, 2))).noise[0]
    assert found.sigma == pytest.approx(np.hypot(level_of_2x2_noise_alone(), detail), rel=0.02)
    assert found.sigmas[0] == pytest.approx(level_of_2x2_noise_alone(), rel=0.03)  # the background has no detail


@pytest.mark.parametrize(("spread", "white", "side"), [(0.7, 0.7, 5), (1.2, 0.5, 7)])
def test_smooth_noise_is_found_beneath_white_noise(spread, white, side):
    smooth = ndimage.gaussian_filter(WHITE[::-1], spread)
    assert n2v.inspect(TRUTH + 20 * (smooth / smooth.std() + white * WHITE)).footprint == [side, side]


@pytest.mark.parametrize(("spread", "name"), [(0.35, "none"), (0.45, "cross"), (0.5, "cross"), (0.53, "3x3")])
def test_a_faint_correlation_along_both_axes_gets_a_cross(spread, name):
    noise = ndimage.gaussian_filter(WHITE, spread)
    assert f"footprint: {name}" in str(n2v.inspect(TRUTH + 20 * noise / noise.std()))


@pytest.mark.parametrize(("axes", "shape"), [("YX", (3, 3)), ("ZYX", (1, 3, 3))])
def test_a_measured_cross_is_the_one_given_by_name(axes, shape, tmp_path):
    truth = noisy((8, 128, 128), "ZYX")[1] if axes == "ZYX" else TRUTH
    noise = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(truth.shape), 0.47, axes=(-2, -1))
    options = {"axes": axes, "steps": 2, "seed": 0, "config": n2v.Config(width=4)}
    measured, named = (n2v.train(truth + 40 * noise, footprint=f, **options) for f in ("auto", "cross"))
    measured.save(tmp_path / "m.n2v")
    loaded = n2v.load(tmp_path / "m.n2v")
    assert (loaded.footprint_names, loaded.footprints[0].shape, loaded.footprints[0].sum()) == (["cross"], shape, 5)
    assert loaded._model.fingerprint == named._model.fingerprint
    assert not any(loaded._model.architecture.restoration_boxes)


@pytest.mark.parametrize(
    ("sizes", "hidden"),
    [([[1, 3], [3, 1]], 5), (["cross", [1, 1]], 5), (["cross", [3, 3]], 9), (["cross", [1, 5]], 15)],
)
def test_joint_channels_share_a_footprint_that_covers_each(sizes, hidden):
    plain = {"mean": 0, "std": 1, "low": 0, "high": 1}
    noises = [Noise(**plain, footprint=[3, 3] if s == "cross" else s, cross=s == "cross") for s in sizes]
    assert covering(noises).sum() == hidden


def test_the_same_grain_in_the_specimen_alone_is_not_noise():
    grain = ndimage.gaussian_filter(WHITE[::-1], 1.0)
    specimen = TRUTH + 30 * grain / grain.std() * (np.quantile(TRUTH, 0.3) < TRUTH)
    assert n2v.inspect(specimen + 14 * WHITE).footprint == [1, 1]


def test_correlation_along_z_and_per_channel():
    truth = noisy((16, 64, 64), "ZYX")[1]
    noise = np.random.default_rng(1).normal(0, 20, truth.shape)
    image = truth + np.stack([noise, ndimage.uniform_filter1d(noise, 2, 0), ndimage.uniform_filter1d(noise, 2, 2)])
    found = n2v.inspect(image, axes="CZYX")
    assert found.channel_footprints == [[1, 1, 1], [3, 1, 1], [1, 1, 3]]
    assert found.footprint == [3, 1, 3]


def test_training_takes_and_saves_each_channels_footprint(tmp_path):
    image = np.stack([IMAGE, TRUTH[::-1] + 30 * ndimage.uniform_filter1d(WHITE, 2, 1)])
    n2v.train(image, axes="CYX", steps=1, config=n2v.Config(width=4)).save(tmp_path / "m.n2v")
    assert [footprint.shape for footprint in n2v.load(tmp_path / "m.n2v").footprints] == [(1, 1), (1, 3)]


def test_noise_against_intensity_follows_the_photon_count():
    noise = n2v.inspect(np.random.default_rng(0).poisson(noisy((512, 512))[1])).noise[0]
    assert noise.sigmas == pytest.approx(np.sqrt(noise.intensities), rel=0.08)


@pytest.mark.parametrize("shape", [(32, 32), (64, 100), (512, 512), (8, 64, 64)])
@pytest.mark.parametrize("kind", ["float", "uint8", "counts", "scene"])
def test_white_noise_gets_no_warning_and_no_footprint(shape, kind):
    axes = "ZYX"[-len(shape) :]
    for seed in range(3):
        rng = np.random.default_rng(seed)
        plain = rng.normal(128, 20, shape)
        scene = noisy(shape, axes, seed=seed)[0]
        image = {"float": plain, "uint8": plain.round().astype("u1"), "counts": rng.poisson(2, shape), "scene": scene}[
            kind
        ]
        found = n2v.inspect(image, axes=axes)
        assert (found.warnings, max(found.footprint)) == ([], 1)


@pytest.mark.parametrize("rank", [2, 3])
def test_pixels_that_were_not_measured_do_not_count(rank):
    volume = ndimage.uniform_filter(noisy((8, 64, 64), "ZYX")[0], (2, 1, 2))
    padded = np.pad(volume, [(0, 0), (16, 32), (32, 21)], constant_values=np.nan)
    assert measure([padded, np.full_like(padded, np.nan)], rank) == measure([volume], rank)


def test_nothing_is_known_where_nothing_was_measured():
    found = measure([np.full((8, 32, 32), np.nan, np.float32)], rank=3)
    assert found == Noise(mean=0, std=0, low=0, high=0, footprint=[1, 1, 1])


def jpeg(image):
    PIL.Image.fromarray((image / 2).clip(0, 255).astype("u1")).save(buffer := io.BytesIO(), "JPEG", quality=85)
    return np.asarray(PIL.Image.open(buffer))[3:, 2:]


@pytest.mark.parametrize(
    ("code", "image"),
    [
        ("clipping", (5 + 25 * WHITE).clip(0, 255).astype("u1")),
        ("clipping", IMAGE.clip(0, 255).astype("u1")),
        ("jpeg", jpeg(IMAGE)),
        ("upsampled", IMAGE.repeat(2, 0).repeat(2, 1)),
        ("upsampled", ndimage.zoom(IMAGE, 1.5, order=1)),
        ("upsampled", ndimage.zoom(IMAGE, 2, order=3)),
        ("hot_pixels", np.where(np.abs(WHITE) > 3.8, 4000, IMAGE)),
        ("banding", IMAGE + 8 * WHITE[:1].T),
        ("banding", IMAGE + 8 * WHITE[:1]),
    ],
)
def test_defects_are_named(code, image):
    assert codes(image) == [code]


@pytest.mark.parametrize("image", [TRUTH, TRUTH.round(), noisy((256, 256))[1], noisy((256, 256), sigma=0.3)[0]])
def test_a_clean_image_is_not_taken_for_correlated_noise(image):
    assert "clean" in codes(image)
    assert n2v.inspect(image).footprint == [1, 1]


@pytest.mark.parametrize(
    ("case", "footprint"),
    [
        ("fish", [1, 1]),
        ("two_photon", [1, 1]),
        ("nuclei", [1, 1]),
        ("dense", [1, 1]),
        ("volume", [1, 1, 1]),
        ("line_noise", [1, 3]),
        ("widefield", [7, 7]),
    ],
)
def test_the_benchmark_images_get_their_footprints(case, footprint, shared):
    image = tifffile.imread(shared / "quality" / case / "noisy.tif")
    axes = "ZYX" if case == "volume" else "SYX"[-image.ndim :]
    assert n2v.inspect(image, axes=axes).footprint == footprint


def test_a_warning_names_its_channels_unless_all_have_it():
    banded = IMAGE + 8 * WHITE[:1]
    (some,) = n2v.inspect(np.stack([banded, IMAGE, banded]), axes="CYX").warnings
    (every,) = n2v.inspect(np.stack([banded, banded]), axes="CYX").warnings
    assert some["message"] == f"channel 0, 2: {every['message']}"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"mean": 260}, "intensities"),
        ({"high": 500}, "intensities"),
        ({"low": 145, "high": 155}, "intensities"),
        ({"sigmas": [20, 24]}, "sigma"),
        ({"sigmas": [5, 6]}, "sigma"),
        ({"correlation": {"X": [0.4]}}, "more correlated along X"),
    ],
)
def test_a_mismatch_with_the_training_data_is_named(change, reason):
    level = {"sigma": 11, "intensities": [100, 200], "sigmas": [10, 12]}
    trained = Noise(mean=150, std=30, low=100, high=200, footprint=[1, 1], correlation={"X": [0.0]}, **level)
    assert mismatch(trained, trained) is None
    assert reason in mismatch(trained, replace(trained, **change))
