import io
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
import tifffile
from scipy import ndimage
from support import noisy

import n2v
from n2v.imaging.stack import Stack
from n2v.observing.noise.footprints import covering, footprint_of
from n2v.observing.noise.lines import has_lasting_lines
from n2v.observing.noise.measure import measure, waves_beyond
from n2v.observing.noise.record import Noise, mismatch
from n2v.observing.noise.repeats import plane_pairs
from n2v.observing.noise.spectrum import Colour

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


@pytest.mark.parametrize("specimen", [100, TRUTH])
@pytest.mark.parametrize("kernel", [(2, 2), (3, 3)])
def test_the_level_is_right_if_both_axes_are_correlated(specimen, kernel):
    assert n2v.inspect(specimen + smeared(kernel)).noise[0].sigma == pytest.approx(20, rel=0.05)


@pytest.mark.parametrize(("spread", "white", "side"), [(0.7, 0.7, 5), (1.2, 0.5, 9)])  # as their true correlations give
def test_smooth_noise_is_found_beneath_white_noise(spread, white, side):
    smooth = ndimage.gaussian_filter(WHITE[::-1], spread)
    assert n2v.inspect(TRUTH + 20 * (smooth / smooth.std() + white * WHITE)).footprint == [side, side]


@pytest.mark.parametrize(("spread", "name"), [(0.35, "none"), (0.45, "cross"), (0.5, "cross"), (0.53, "3x3")])
def test_a_faint_correlation_along_both_axes_gets_a_cross(spread, name):
    noise = ndimage.gaussian_filter(WHITE, spread)
    assert f"footprint: {name}" in str(n2v.inspect(TRUTH + 20 * noise / noise.std()))


@pytest.mark.thorough
@pytest.mark.parametrize(("axes", "shape"), [("YX", (3, 3)), pytest.param("ZYX", (1, 3, 3), marks=pytest.mark.slow)])
def test_a_measured_cross_is_the_one_given_by_name(axes, shape, tmp_path):
    truth = noisy((8, 128, 128), "ZYX")[1] if axes == "ZYX" else TRUTH
    noise = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(truth.shape), 0.47, axes=(-2, -1))
    options = {"axes": axes, "steps": 2, "seed": 0, "config": n2v.Config(width=4)}
    measured, named = (n2v.train(truth + 40 * noise, footprint=f, **options) for f in ("auto", "cross"))
    measured.save(tmp_path / "m.n2v")
    loaded = n2v.load(tmp_path / "m.n2v")
    assert (loaded.footprint_names, loaded.footprints[0].shape, loaded.footprints[0].sum()) == (["cross"], shape, 5)
    assert loaded._model.fingerprint == named._model.fingerprint
    assert loaded._model.graph.output == loaded._model.graph.trained  # no detail is put back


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


def spots(count, peak, width, seed=0):
    """The mean photon counts of a field of spots."""
    points = np.random.default_rng(seed).poisson(count / 256**2, (256, 256)).astype(float)
    return 2 + peak * 2 * np.pi * width**2 * ndimage.gaussian_filter(points, width)


def grain(blur, seed=1, shape=(256, 256)):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(shape), blur, axes=(-2, -1))
    return field / field.std()


@pytest.mark.parametrize("count", [500, 2500, 8000])
@pytest.mark.parametrize(("peak", "width"), [(3, 1), (8, 1.3), (50, 1), (50, 2)])
def test_crowded_spots_are_not_noise(count, peak, width):
    photons = spots(count, peak, width)
    found = n2v.inspect(np.random.default_rng(1).poisson(photons))
    assert (found.footprint, found.warnings) == ([1, 1], [])
    assert found.noise[0].sigma == pytest.approx(np.sqrt(photons.mean()), rel=0.06)


def test_spots_under_noise_of_one_level_are_told_by_their_skew():
    found = n2v.inspect(spots(2500, 8, 1.3) + 3 * grain(0))
    assert (found.footprint, found.warnings) == ([1, 1], [])


def test_an_even_grain_is_told_by_its_photon_noise():
    found = n2v.inspect(np.random.default_rng(0).poisson(100 + 15 * grain(1)))
    assert (found.footprint, found.warnings) == ([1, 1], [])


EVEN_GRAIN = 100 + 15 * grain(1) + 10 * grain(0, seed=2, shape=(4, 256, 256))


@pytest.mark.parametrize("axes", ["TYX", "ZYX", "SYX"])
def test_an_even_grain_is_told_by_its_recurring(axes):
    found = n2v.inspect(EVEN_GRAIN, axes=axes)
    assert (max(found.footprint), found.warnings) == (1, [])


def test_an_even_grain_with_no_evidence_is_kept_and_named():
    found = n2v.inspect(EVEN_GRAIN[0])
    (warning,) = found.warnings
    assert (found.footprint, found.noise[0].ambiguous, warning["code"]) == ([1, 1], True, "ambiguous_grain")
    assert "footprint='5x5'" in warning["message"]


def test_training_warns_of_an_ambiguous_grain_unless_a_footprint_is_given(tmp_path):
    options = {"time": 0}
    with pytest.warns(UserWarning, match="fine grain"):
        n2v.train(EVEN_GRAIN[0], **options).save(tmp_path / "m.n2v")
    assert n2v.load(tmp_path / "m.n2v")._model.noise[0].ambiguous
    assert n2v.train(EVEN_GRAIN[0], footprint="5x5", **options).footprint_names == ["5x5"]


@pytest.mark.parametrize(("blur", "footprint"), [((0, 0.5), [1, 3]), (0.5, [3, 3])])
def test_correlated_noise_is_found_beneath_crowded_spots(blur, footprint):
    found = n2v.inspect(spots(2500, 20, 1.3) + 4 * grain(blur)).noise[0]
    assert found.footprint == footprint
    assert found.sigma == pytest.approx(4, rel=0.1)


def test_noise_as_wide_as_the_spots_is_found_in_a_frame_and_between_frames():
    movie = spots(2500, 20, 1.3) + 4 * grain(0.9, shape=(4, 256, 256))
    assert n2v.inspect(movie[0]).noise[0].correlation["X"][0] == pytest.approx(0.73, abs=0.05)
    found = n2v.inspect(movie, axes="TYX").noise[0]
    assert found.footprint == [7, 7]
    assert found.sigma == pytest.approx(4, rel=0.1)


def test_sharp_bright_spots_that_move_are_not_noise():
    still = 500 * spots(2500, 8, 0.7)
    movie = np.stack([ndimage.shift(still, 0.6 * frame, order=1, mode="reflect") for frame in range(4)])
    assert n2v.inspect(np.random.default_rng(0).poisson(movie), axes="TYX").footprint == [1, 1]


@pytest.mark.parametrize("blur", [(0.7, 5), (5, 0.7)])
def test_fibres_along_an_axis_are_not_a_scanners_noise(blur):
    assert n2v.inspect(np.random.default_rng(0).poisson(300 * np.exp(0.5 * grain(blur)))).footprint == [1, 1]


def test_plane_pairs_follow_time_and_keep_the_channels():
    frame, position, channel = np.indices((3, 2, 2))
    data = (100 * frame + 10 * position + channel)[..., None, None] * np.ones((20, 24), np.float32)
    pairs = plane_pairs([Stack(n2v.Image(data, axes="TSCYX"))])
    assert [pair.shape for pair in pairs] == [(2, 20, 24, 2)] * 6
    assert all((np.abs(pair[1] - pair[0]) == 100).all() for pair in pairs)


def test_correlation_along_z_and_per_channel():
    truth = noisy((16, 64, 64), "ZYX")[1]
    noise = np.random.default_rng(1).normal(0, 20, truth.shape)
    image = truth + np.stack([noise, ndimage.uniform_filter1d(noise, 2, 0), ndimage.uniform_filter1d(noise, 2, 2)])
    found = n2v.inspect(image, axes="CZYX")
    assert found.channel_footprints == [[1, 1, 1], [3, 1, 1], [1, 1, 3]]
    assert found.footprint == [3, 1, 3]


def test_training_takes_and_saves_each_channels_footprint(tmp_path):
    image = np.stack([IMAGE, TRUTH[::-1] + 30 * ndimage.uniform_filter1d(WHITE, 2, 1)])
    n2v.train(image, axes="CYX", time=0).save(tmp_path / "m.n2v")
    assert [footprint.shape for footprint in n2v.load(tmp_path / "m.n2v").footprints] == [(1, 1), (1, 3)]


def test_noise_against_intensity_follows_the_photon_count():
    noise = n2v.inspect(np.random.default_rng(0).poisson(noisy((512, 512))[1])).noise[0]
    assert noise.sigmas == pytest.approx(np.sqrt(noise.intensities), rel=0.08)


@pytest.mark.parametrize("shape", [(32, 32), (64, 100), pytest.param((512, 512), marks=pytest.mark.slow), (8, 64, 64)])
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
        ("widefield", [5, 5]),
    ],
)
@pytest.mark.slow
def test_the_benchmark_images_get_their_footprints(case, footprint, shared):
    image = tifffile.imread(shared / "quality" / case / "noisy.tif")
    axes = "ZYX" if case == "volume" else "SYX"[-image.ndim :]
    assert n2v.inspect(image, axes=axes).footprint == footprint


@pytest.mark.slow
def test_a_real_cameras_correlation_is_that_of_its_frames_differences(shared):
    frames = tifffile.imread(shared / "quality/widefield/noisy.tif").astype(float)
    noise = np.diff(frames, axis=0)
    noise = (noise - noise.mean()) / noise.std()
    true = {
        name: np.array([np.mean(noise * np.roll(noise, lag, axis)) for lag in range(1, 9)])
        for axis, name in enumerate("YX", 1)
    }
    found = n2v.inspect(frames[0]).noise[0]
    assert [found.correlation[name][:3] for name in "YX"] == [pytest.approx(true[name][:3], abs=0.05) for name in "YX"]
    assert found.footprint == footprint_of(true)[0]


@pytest.mark.parametrize("name", ["calcium_imaging", "two_photon_movie"])
@pytest.mark.slow
def test_real_scanners_get_a_footprint_along_their_lines(name, shared):
    assert n2v.inspect(shared / "real" / f"{name}.tif").footprint == [1, 3]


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
        ({"low": 145, "high": 155, "sigma": 0}, "intensities"),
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


def test_scaled_photon_counts_are_no_jpeg():
    for seed in range(6):
        rng = np.random.default_rng(seed)
        blobs = ndimage.gaussian_filter(rng.normal(size=(192, 192)), 7)
        counts = np.uint16(257 * rng.poisson(0.02 + 0.3 * (blobs > blobs.std())))
        assert "jpeg" not in {warning["code"] for warning in n2v.inspect(counts).warnings}


def test_a_wave_that_is_in_a_sample_of_the_noise_is_not_the_specimens():
    y, x = np.indices(TRUTH.shape)
    noise = 20 * (WHITE + np.cos(2 * np.pi * (0.3 * y - 0.1 * x)))
    image = TRUTH + 20 * np.cos(2 * np.pi * (0.125 * y + 0.36 * x)) + noise
    assert np.array(waves_beyond([image[None]], [noise[None]])) == pytest.approx(np.array([[0.125, 0.36]]), abs=0.005)


def test_a_drifting_lattice_among_bright_things_that_rest_is_no_ripple():
    y, x = np.indices((96, 96))
    things = np.zeros((96, 96))
    things[24, 24] = things[28, 70] = 2500
    steps = 0.4 * np.arange(9)[:, None, None]
    light = ndimage.gaussian_filter(things, 1.3) + 2 + 1.5 * np.cos(2 * np.pi * (0.103 * y + 0.121 * x + steps))
    colour = n2v.inspect(np.random.default_rng(0).poisson(light), axes="SYX").noise[0].colour
    assert (len(colour.waves), colour.ripples) == (1, ())


def test_drawn_noise_has_the_tail_of_interpolated_slices():
    """Training is judged with such noise. Without the tail, copying the neighbouring slices would pass for a gain."""
    noise, _ = Colour(along_z=(0.85, 0.6)).drawn(np.random.default_rng(0), (4, 64, 16, 16))
    found = [np.mean(noise[:, lag:] * noise[:, :-lag]) for lag in (1, 2, 3)]
    assert found == pytest.approx([0.85, 0.6, 0.36], abs=0.04)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("turned", [False, True])
def test_resting_tracks_in_a_picture_are_not_streaks_of_noise(seed, turned):
    rng = np.random.default_rng(seed)
    profile = 20 + 40 * ndimage.gaussian_filter1d(rng.poisson(0.3, 512).astype(float), 0.5)
    tracks = rng.poisson(np.tile(profile, (300, 1))).astype("uint16")
    result = n2v.denoise(tracks.T if turned else tracks, time=0, progress=False)
    assert np.polyfit(profile, result.mean(axis=int(turned)), 1)[0] > 0.85


def test_streaks_of_noise_do_not_last():
    assert not has_lasting_lines([(TRUTH + smeared((1, 15)))[None]])
    assert has_lasting_lines([(TRUTH + 20 * WHITE[:1] + smeared((1, 1)))[None]])
