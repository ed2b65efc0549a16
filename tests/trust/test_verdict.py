"""Sound results pass, and each kind of fault is named."""

from functools import partial

import numpy as np
import pytest
import tifffile
from scipy import ndimage, signal

import n2v

TRUTH = np.asarray(n2v.sample("2d", noisy=False))
WHITE = np.random.default_rng(0).standard_normal(TRUTH.shape)
IMAGE = TRUTH + 20 * WHITE
BENCHMARK_IMAGES = ["fish", "two_photon", "nuclei", "dense", "volume", "line_noise", "widefield"]


def as_planes(*images):
    return [image.reshape(-1, *image.shape[-2:]) for image in np.broadcast_arrays(*images)]


def as_bright_as(plane, truth):
    """Single frames flicker and bleach against their average, the brightest parts most.

    The fit is to blurred copies, since the average's own noise would flatten it: by 15% for line_noise.
    """
    ours, true = (ndimage.gaussian_filter(own.astype("f8"), 2).ravel() for own in (plane, truth))
    return np.polyval(np.polyfit(true, ours, 2), truth)


def spoilt(image, truth):
    sigma, (y, x) = np.std(image - truth), np.indices(truth.shape[-2:])
    return {
        "too little": image,
        "lost about": ndimage.gaussian_filter(truth, 4, axes=(-2, -1)),
        "shifted": truth + 0.5 * sigma,
        "regular pattern": truth + 0.2 * sigma * (-1.0) ** (x + y),
    }


@pytest.mark.parametrize("case", ["sample", *(pytest.param(case, marks=pytest.mark.slow) for case in BENCHMARK_IMAGES)])
def test_the_truth_passes_and_spoilt_results_do_not(case, request):
    image, truth = IMAGE, TRUTH
    if case != "sample":
        folder = request.getfixturevalue("shared") / "quality" / case
        image, truth = (tifffile.imread(folder / f"{name}.tif").astype("f4") for name in ("noisy", "truth"))
    axes = "ZYX" if case == "volume" else "SYX"[-image.ndim :]
    sound = np.stack([as_bright_as(*planes) for planes in zip(*as_planes(image, truth), strict=True)]).reshape(
        image.shape
    )
    assert n2v.check(image, sound, axes=axes).verdict == "good"
    for reason, result in spoilt(image, sound).items():
        found = n2v.check(image, result, axes=axes)
        assert found.verdict != "good", reason
        assert reason in " ".join(found.reasons)


def test_check_needs_equal_shapes():
    with pytest.raises(n2v.InputError, match="shape"):
        n2v.check(IMAGE, TRUTH[1:])


@pytest.mark.parametrize(("factor", "noticed"), [(1, None), (1.25, "gained"), (0.7, "lost")])
def test_spots_that_changed_height_are_noticed(factor, noticed):
    spots = np.zeros(WHITE.shape)
    spots[20::48, 20::48] = 5000
    spots = ndimage.gaussian_filter(spots, 1.2)
    found = n2v.check(100 + spots + 20 * WHITE, 100 + factor * spots)
    assert found.headline.startswith(f"bright objects {noticed}") if noticed else found.verdict == "good"
    assert found.measures[0]["peaks"] == pytest.approx(abs(factor - 1), abs=0.02)


def reasons(image, result, axes=None):
    return " ".join(n2v.check(image, result, axes=axes).reasons)


def test_local_damage_is_found_and_placed():
    y, x = np.indices(TRUTH.shape)
    found = n2v.check(IMAGE, TRUTH - 150 * np.exp(-((y - 300) ** 2 + (x - 70) ** 2) / 32))
    assert found.verdict == "bad"
    assert found.worst_place == pytest.approx({"Y": 300, "X": 70}, abs=3)
    assert "local damage" in " ".join(found.reasons)


def test_a_part_that_was_left_raw_is_found():
    assert "not denoised at all" in reasons(IMAGE, np.where(np.arange(384) < 90, IMAGE, TRUTH))


def test_each_image_of_a_plate_is_judged_by_itself():
    truth = np.multiply.outer([30, 30, 0.2, 30], TRUTH[:128, :128])
    image = np.random.default_rng(0).poisson(truth)
    assert n2v.check(image, truth, axes="SYX").verdict == "good"
    truth[2] += 5
    assert "in image 2. " in reasons(image, truth, "SYX")


def test_crowded_spots_pass_and_a_blur_that_erases_them_does_not():
    rng = np.random.default_rng(0)
    truth = 5 + ndimage.gaussian_filter(400.0 * (rng.random((256, 256)) < 0.04), 1.2)
    image = rng.poisson(truth).astype("f4")
    assert n2v.check(image, truth).verdict == "good"
    assert "lost about" in reasons(image, ndimage.gaussian_filter(image, 2))


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow), pytest.param(2, marks=pytest.mark.slow)])
def test_quick_faint_events_pass_unless_they_are_smeared_or_moved(seed):
    rng = np.random.default_rng(seed)
    onsets = np.zeros((80, 96, 96))
    onsets[:, *rng.integers(8, 88, (2, 15))] = rng.random((80, 15)) < 0.05
    fading = ndimage.convolve1d(onsets, np.r_[np.zeros(14), np.exp(-np.arange(15) / 3)], axis=0, mode="constant")
    truth = 10 + 8 * 2 * np.pi * 9 * ndimage.gaussian_filter(fading, (0, 3, 3))
    movie = rng.poisson(truth).astype("f4")
    assert n2v.check(movie, truth, axes="TYX").verdict == "good"
    for spoilt_in_time in (ndimage.uniform_filter1d(truth, 12, axis=0), np.roll(truth, 3, axis=0)):
        assert "over time" in reasons(movie, spoilt_in_time, "TYX")


def discs(side, spacing, radius):
    offsets = np.indices((side, side)) % spacing - spacing // 2
    return 1.0 * (np.hypot(*offsets) < radius)


def test_faint_objects_that_were_shrunk_are_measured_and_placed():
    nuclei = discs(256, 32, 8)
    image = np.random.default_rng(0).poisson(3 + nuclei)
    assert n2v.check(image, 3 + nuclei).verdict == "good"
    found = n2v.check(image, 3 + 0.7 * nuclei)
    [detail] = [own for own in found.details if own["measure"] == "contrast"]
    assert found.measures[0]["contrast"] == pytest.approx(0.3, abs=0.08)
    assert ndimage.binary_dilation(nuclei, iterations=4)[detail["place"]["Y"], detail["place"]["X"]]


def test_light_that_has_only_just_left_its_outline_counts_as_lost():
    truth = 10 + 10 * discs(256, 32, 8)
    image = np.random.default_rng(0).poisson(truth)
    assert n2v.check(image, ndimage.gaussian_filter(truth, 1.5)).measures[0]["peaks"] > 0.1


@pytest.mark.thorough
def test_a_response_that_shows_only_in_the_mean_of_all_cells_is_judged():
    cells = discs(64, 21, 4.5)
    response = 0.1 * np.exp(-(np.arange(320) % 25) / 6)[:, None, None] * cells
    movie = np.random.default_rng(0).poisson((3 + 7 * cells) * (1 + response))
    assert n2v.check(movie, (3 + 7 * cells) * (1 + response), axes="TYX").verdict == "good"
    found = n2v.check(movie, (3 + 7 * cells) * (1 + response / 3), axes="TYX")
    assert found.measures[0]["time"] == pytest.approx(2 / 3, abs=0.15)


def test_events_that_left_no_trace_are_found():
    rng = np.random.default_rng(0)
    blinks = ndimage.gaussian_filter(70.0 * (rng.random((40, 96, 96)) < 3e-4), (0, 1.1, 1.1))
    assert "mostly gone" in reasons(rng.poisson(10 + blinks), np.full(blinks.shape, 10.0), "TYX")


def test_light_that_went_with_single_pixels_or_stripes_is_judged():
    rng = np.random.default_rng(0)
    peaks = np.full((256, 256), 2.0)
    peaks[10::20, 10::20] = 1000
    tracks = np.tile(20 + 40.0 * (rng.random(320) < 0.2), (200, 1))
    for truth in (peaks, tracks):
        image = rng.poisson(truth)
        assert n2v.check(image, np.full(truth.shape, np.median(truth))).verdict != "good"
    assert n2v.check(rng.poisson(peaks), np.full(peaks.shape, 2.0)).remedy.option == "hot_pixels"


def test_tracks_too_faint_for_any_box_are_measured_along_their_length():
    rng = np.random.default_rng(0)
    tracks = np.tile(ndimage.gaussian_filter1d(8.0 * (rng.random(320) < 0.1), 0.5), (200, 1))
    image = rng.poisson(20 + tracks)
    assert n2v.check(image, 20 + tracks).verdict == "good"
    for turned in (np.asarray, np.transpose):
        assert n2v.check(turned(image), turned(20 + tracks / 2)).measures[0]["structure"] == pytest.approx(0.5, abs=0.1)


def test_noise_that_is_partly_kept_is_no_lost_light():
    ridges = ndimage.gaussian_filter1d(130.0 * (np.indices(WHITE.shape)[1] % 24 == 12), 1.2)
    for truth in (ridges, TRUTH):
        assert n2v.check(truth + 20 * WHITE, truth + 6 * WHITE).verdict == "good"


def test_a_fine_lattice_is_no_noise_and_may_not_go():
    y, x = np.indices((256, 256))
    truth = 100 + 30 * np.cos(2 * np.pi * (0.866 * x + 0.5 * y) / 2.5)
    image = np.random.default_rng(0).poisson(truth)
    assert n2v.check(image, truth).verdict == "good"
    assert "may be the specimen's" in n2v.check(image, np.full(truth.shape, 100.0)).headline


def test_a_texture_that_passes_for_smeared_noise_leaves_doubt():
    rng = np.random.default_rng(0)
    field = ndimage.gaussian_filter(rng.standard_normal((224, 224)), 0.6)
    truth = 300 * ndimage.gaussian_filter(np.exp(0.5 * field / field.std()), 0.9)
    image = truth + ndimage.gaussian_filter1d(rng.normal(0, 10, truth.shape), 0.7)
    assert "may be the specimen's" in reasons(image, ndimage.gaussian_filter(image, 4))


def test_a_grain_that_may_be_noise_is_not_called_gone():
    rng = np.random.default_rng(0)
    grain = ndimage.gaussian_filter(rng.standard_normal((256, 256)), 1)
    kept = 100 + 15 * grain / grain.std()
    found = n2v.check(kept + rng.normal(0, 10, kept.shape), kept)
    assert (found.verdict, found.remedy.code) == ("doubtful", "footprint")
    assert "may be noise" in found.headline


def test_spots_and_damage_in_a_volume_are_measured_and_placed():
    spots = np.zeros((20, 96, 96))
    spots[3::7, 8::16, 8::16] = 1000
    spots = ndimage.gaussian_filter(spots, 1.2)
    image = np.random.default_rng(0).poisson(10 + spots)
    assert n2v.check(image, 10 + spots, axes="ZYX").verdict == "good"
    assert n2v.check(image, 10 + 0.8 * spots, axes="ZYX").measures[0]["peaks"] == pytest.approx(0.2, abs=0.03)
    spots[14, 30:35, 62:67] += 20
    found = n2v.check(image, 10 + spots, axes="ZYX")
    assert found.verdict != "good"
    assert found.worst_place == pytest.approx({"Z": 14, "Y": 32, "X": 64}, abs=1)


def test_a_few_hot_pixels_may_go():
    image = IMAGE.copy()
    image.flat[::5003] += 3000
    assert n2v.check(image, TRUTH).verdict == "good"


@pytest.mark.parametrize("photons", [0.02, 0.4])
def test_the_truth_of_sparse_amplified_photons_is_good(photons):
    rng = np.random.default_rng(0)
    light = photons * (0.03 + discs(192, 48, 14))
    tailed = partial(signal.lfilter, [1, 0.45, 0.15], 1)
    image = tailed(rng.gamma(2 * rng.poisson(light) + 1e-9, 150)) + rng.normal(200, 6, light.shape)
    assert n2v.check(image, 200 + tailed(300 * light)).verdict == "good"


def test_zeros_that_stay_zero_were_not_left_raw():
    light = 0.01 * discs(128, 64, 20)
    assert n2v.check(np.random.default_rng(0).poisson(light), light).measures[0]["left_raw"] == 0


def test_a_clean_image_may_stay_as_it_is():
    clean = TRUTH + 0.1 * WHITE
    found = n2v.check(clean, clean)
    assert (found.verdict, found.remedy) == ("good", None)
    assert "no noise" in found.headline


def test_too_few_steps_are_named_as_a_cause():
    found = n2v.check(
        IMAGE, IMAGE, model=n2v.train(IMAGE, steps=2, config=n2v.Config(width=4, depth=1), progress=False)
    )
    assert found.remedy.option == "time"
    assert "only 2 training step(s)" in str(found)


def test_an_image_without_noise_cannot_be_judged():
    found = n2v.check(np.zeros((64, 64)), np.zeros((64, 64)))
    assert (found.verdict, found.measures) == ("doubtful", [{}])


def test_the_worst_channel_decides_and_is_named():
    found = n2v.check(np.stack([IMAGE] * 3), np.stack([TRUTH, TRUTH + 30, TRUTH + 7]), axes="CYX")
    assert found.verdict == "bad"
    assert {reason.partition(":")[0] for reason in found.reasons} == {"channel 1", "channel 2"}
