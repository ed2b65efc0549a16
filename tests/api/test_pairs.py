"""Pairs of exposures and targets, through the calls and the commands."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage
from support import assert_same, gain, ignoring, need, noisy, slow

import n2v

QUIET = {"time": 0, "progress": False}


def exposures(shape=(128, 128), axes="YX", smear=0.0, seed=0, count=2):
    """The scene, and exposures of it."""
    truth = noisy(shape, axes, seed=seed)[1]
    noise = np.random.default_rng([seed, 1]).standard_normal((count, *shape), np.float32)
    noise = ndimage.gaussian_filter(noise, smear, axes=(-2, -1))
    return truth, *(truth + 15 * noise / noise.std())


TRUTH, FIRST, SECOND = exposures()


@pytest.fixture(scope="module")
def untrained():
    return n2v.train(FIRST, **QUIET)


@pytest.fixture(scope="module")
def of_pair():
    return n2v.denoise(FIRST, pair=SECOND, **QUIET)


def test_on_white_noise_a_pair_gives_what_its_mean_gives(of_pair):
    assert_same(of_pair, n2v.denoise((FIRST + SECOND) / 2, **QUIET))


def test_a_pair_tells_noise_that_one_image_takes_for_the_specimen():
    truth, first, second = exposures((192, 192), smear=1.5)
    [noise] = n2v.inspect(first, pair=second).noise
    assert noise.sigma == pytest.approx(15, rel=0.05)
    assert noise.correlation["X"][0] == pytest.approx(np.exp(-1 / 9), abs=0.04)
    result = n2v.denoise(first, pair=second, smooth=True, **QUIET)
    assert gain(result, (first + second) / 2, truth) > 0.5


@pytest.mark.parametrize(("shift", "contrast", "offset"), [((5, -9), 1, 0), ((0.5, -2.3), 1, 0), ((0, 0), 1.4, -60)])
def test_a_partner_is_matched_and_the_image_stays_in_its_place(of_pair, shift, contrast, offset):
    moved = np.fft.ifft2(ndimage.fourier_shift(np.fft.fft2(TRUTH), shift)).real
    partner = contrast * (moved + SECOND - TRUTH) + offset
    result = n2v.denoise(FIRST, pair=partner, **QUIET)
    in_both = np.s_[12:-12, 12:-12]
    assert gain(result[in_both], of_pair[in_both], TRUTH[in_both]) > -0.3
    assert [warning["code"] for warning in n2v.inspect(FIRST, pair=partner).warnings] == ["matched"]


def test_a_much_noisier_partner_does_no_harm(untrained):
    dim = TRUTH + 3 * (SECOND - TRUTH)
    with_it = n2v.Job(FIRST, pair=dim).predict(untrained, progress=False)
    assert gain(with_it, untrained.predict(FIRST, progress=False), TRUTH) > 0


@pytest.mark.parametrize("axes", ["SYX", "TYX"])
def test_each_field_and_each_frame_has_its_own_shift(untrained, axes):
    truth, first, second = exposures((3, 96, 96), "SYX")
    second[1] = np.roll(second[1], 4, axis=1)
    result = n2v.Job(first, axes=axes, pair=second, smooth=True).predict(untrained, progress=False)
    assert min(gain(*own) for own in zip(result, first, truth, strict=True)) > 11


def test_a_shift_between_slices_is_matched():
    _, first, second = exposures((16, 48, 48), "ZYX")
    found = n2v.inspect(first, axes="ZYX", pair=np.roll(second, 2, axis=0))
    assert "Z +2.00" in found.warnings[0]["message"]
    assert found.noise[0].sigma == pytest.approx(15, rel=0.05)


@pytest.mark.parametrize(
    ("partner", "cause"),
    [
        (FIRST.copy(), "same image"),
        (np.roll(2 * FIRST + 5, 3, axis=1), "noise of its own"),
        ((FIRST + SECOND) / 2, "noise of its own"),
        (ndimage.gaussian_filter(FIRST, 1.2), "made from the other|blurred"),
        (exposures(seed=1)[1], "different fields"),
        (ndimage.rotate(TRUTH, 3, reshape=False, mode="mirror") + SECOND - TRUTH, "rotated"),
        (np.zeros_like(FIRST), "blank"),
        (SECOND[1:], "shape"),
    ],
)
def test_what_is_no_partner_is_refused_with_the_cause(partner, cause):
    with pytest.raises(n2v.InputError, match=cause):
        n2v.denoise(FIRST, pair=partner, **QUIET)


def test_fields_in_which_one_shift_aligns_a_single_object_are_refused():
    rng = np.random.default_rng(0)

    def vesicles(*middles):
        distances = [np.linalg.norm(np.indices((32, 96, 96)).T - middle, axis=-1).T for middle in middles]
        return sum(1.5 * np.exp(-((distance - 8) ** 2) / 4) for distance in distances) + rng.normal(size=(32, 96, 96))

    first = vesicles((16, 20, 20), (10, 70, 30), (22, 30, 75), (12, 78, 70))
    second = vesicles((16, 30, 26), (22, 60, 14), (10, 14, 60), (20, 60, 80))
    with pytest.raises(n2v.InputError, match="less than half of what they show agrees"):
        n2v.inspect(first, axes="ZYX", pair=second)


def test_a_movie_is_no_partner_of_its_later_frames():
    movie = TRUTH + np.random.default_rng(0).normal(0, 15, (5, *TRUTH.shape))
    with pytest.raises(n2v.InputError, match="same frames"):
        n2v.inspect(movie[:-1], axes="TYX", pair=movie[1:])


def test_one_wrong_field_of_a_plate_is_named():
    _, first, second = exposures((4, 96, 96), "SYX")
    second[2] = second[3]
    with pytest.raises(n2v.InputError, match="in image 2, they show different fields"):
        n2v.train(first, axes="SYX", pair=second, **QUIET)


def test_a_small_patch_that_does_not_match_stands_alone():
    truth, first, second = exposures((24, 48, 48), "SYX")
    second[7] = second[8]
    with pytest.warns(n2v.N2VWarning, match="such as 7, do not match"):
        result = n2v.denoise(first, axes="SYX", pair=second, **QUIET)
    assert gain(result[7], first[7], truth[7]) > 8


def test_dark_frames_are_partners():
    assert n2v.inspect(FIRST - TRUTH, pair=SECOND - TRUTH).noise[0].sigma == pytest.approx(15, rel=0.03)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"pair": SECOND, "targets": TRUTH}, "not both"),
        ({"pair": SECOND, "privacy": n2v.Privacy(epsilon=1)}, "private"),
        ({"targets": TRUTH, "privacy": n2v.Privacy(epsilon=1)}, "private"),
        ({"pair": SECOND, "method": "n2v2"}, "blind spots"),
        ({"pair": SECOND, "footprint": "3x3"}, "Leave out footprint"),
        ({"pair": SECOND, "validation": FIRST}, "Leave out validation"),
        ({"pair": [SECOND, SECOND]}, "2 image"),
        ({"targets": TRUTH + 3 * (SECOND - TRUTH)}, "swapped"),
    ],
)
def test_options_that_contradict_partners_are_refused(options, cause):
    with pytest.raises(n2v.InputError, match=cause):
        n2v.train(FIRST, steps=1, progress=False, **options)


def test_masks_other_channels_and_an_offset_stay_the_images():
    first, second = (np.stack([own, np.arange(128) // 32 + 0 * own]).astype(float) + 1e9 for own in (FIRST, SECOND))
    mask = np.ones(FIRST.shape, bool)
    mask[:20] = False
    options = {"axes": "CYX", "only_channels": [0], "mask": mask, "dtype": "float64"}
    result = n2v.denoise(first, pair=second, **options, **QUIET)
    assert np.array_equal(result[1], first[1])
    assert np.array_equal(result[0, :20], first[0, :20])
    assert gain(result[0, 20:] - 1e9, FIRST[20:], TRUTH[20:]) > 10


def test_tiles_do_not_change_a_partner_that_is_moved(untrained):
    truth, first, second = exposures((200, 900))
    second = ndimage.shift(truth, (0.4, 6.3), mode="mirror") + second - truth
    whole, tiled = (
        n2v.Job(first, pair=second, memory=own).predict(untrained, progress=False) for own in (None, "60MB")
    )
    assert_same(tiled, whole)


# The gain


@pytest.mark.parametrize(("sigma", "contrast"), [(0.4, 1), (0.8, 1), (0.8, 0.7)])
def test_the_interval_holds_the_true_gain(sigma, contrast):
    result = ndimage.gaussian_filter(FIRST, sigma)
    found = n2v.check(FIRST, result, pair=contrast * TRUTH + SECOND - TRUTH)
    low, high = found.gain_interval_db
    assert low < gain(result, FIRST, TRUTH) < high < low + 3
    assert low < found.gain_db < high


def test_a_gain_that_is_too_high_to_tell_is_at_least():
    found = n2v.check(FIRST, TRUTH, pair=SECOND)
    assert (found.gain_interval_db, "at least" in str(found)) == ([found.gain_db, None], True)
    assert found.gain_db > 12
    assert n2v.check(FIRST, FIRST, pair=SECOND).gain_db == 0
    assert n2v.check(FIRST, TRUTH).gain_db is None


def test_a_result_that_has_seen_the_pair_has_no_gain_and_is_judged_against_the_mean(of_pair):
    found = n2v.check(FIRST, of_pair, pair=SECOND)
    assert (found.gain_db, found.verdict, "both exposures" in found.gain) == (None, "good", True)
    assert n2v.check(FIRST, SECOND, pair=SECOND).gain_db is None


# Files and folders


def write_folders(names=("a", "b")):
    for seed, name in enumerate(names):
        _, first, second = exposures((96, 96), seed=seed)
        n2v.write(f"odd/{name}.tif", first)
        n2v.write(f"even/{name}.ome.tif", second)


@ignoring("no image of their name")
def test_folders_are_paired_by_name_and_what_is_left_over_is_listed(cli):
    write_folders()
    n2v.write("odd/lone.tif", FIRST)
    n2v.write("even/spare.tif", SECOND)
    status, _, err = cli("denoise", "odd", "--pair", "even", "-o", "out", "--time", 0)
    assert (status, sorted(path.name for path in Path("out").iterdir())) == (1, ["a.tif", "b.tif"])
    assert "lone.tif: there is no file of its name" in err
    with pytest.warns(n2v.N2VWarning, match=r"lone\.tif|spare\.tif") as warned:
        n2v.train("odd", pair="even", **QUIET)
    assert len(warned) == 2

    _, out, _ = cli("check", "odd", "out", "--pair", "even", "--json")
    assert ["both exposures" in entry.get("gain", "") for entry in json.loads(out)] == [True, True, False]


def test_a_word_that_names_the_half_does_not_count(tmp_path):
    for seed in range(2):
        for half, pixels in zip(("odd", "even"), exposures((96, 96), seed=seed)[1:], strict=True):
            n2v.write(tmp_path / half / f"tomo{seed}_{half}.tif", pixels)
    assert n2v.train(tmp_path / "odd", pair=tmp_path / "even", **QUIET).axes == "YX"


def test_both_halves_may_lie_in_one_folder_and_exposures_may_form_a_chain(tmp_path):
    files = [tmp_path / f"cell1_{half}.tif" for half in ("odd", "even", "third")]
    for file, pixels in zip(files, exposures(count=3)[1:], strict=True):
        n2v.write(file, pixels)
    assert n2v.train(files[:2], pair=files[1:], **QUIET).axes == "YX"
    files[2].unlink()
    assert n2v.inspect(files[0], pair=tmp_path).noise[0].sigma == pytest.approx(15, rel=0.03)


def test_a_file_is_no_partner_of_itself_and_a_partner_is_never_replaced(cli):
    write_folders("a")
    status, _, err = cli("denoise", "odd/a.tif", "--pair", "odd/a.tif", "-o", "b.tif", "--time", 0)
    assert (status, "same image" in err, Path("b.tif").exists()) == (2, True, False)
    before = Path("even/a.ome.tif").read_bytes()
    for command in ("denoise", "train"):
        status, _, err = cli(command, "odd/a.tif", "--pair", "even/a.ome.tif", "-o", "even/a.ome.tif", "--overwrite")
        assert (status, "is also an input" in err) == (2, True)
    with pytest.raises(n2v.InputError, match="is also an input"):
        n2v.Job("odd/a.tif", "even/a.ome.tif", pair="even/a.ome.tif").predict(n2v.train(FIRST, **QUIET))
    assert Path("even/a.ome.tif").read_bytes() == before


def test_an_mrc_pair_gives_an_mrc_and_the_report_names_the_method(cli):
    need("mrcfile")
    truth, *halves = exposures((12, 48, 48), "ZYX")
    for half, pixels in zip(("odd", "even"), halves, strict=True):
        n2v.write(f"{half}/t.mrc", n2v.Image(pixels, "ZYX", scale=dict.fromkeys("ZYX", 0.001)))
    assert cli("denoise", "odd", "--pair", "even", "-o", "out", "--time", 0, "--report", "r.html")[0] == 0
    result = n2v.read("out/t.mrc")
    assert result.scale == pytest.approx(dict.fromkeys("ZYX", 0.001))
    assert gain(result[...], n2v.read("odd/t.mrc")[...], truth) > 12
    assert "Noise2Noise" in Path("r.html").read_text(encoding="utf-8")


def test_the_commands_give_the_gain_and_the_noise(cli):
    result = ndimage.gaussian_filter(FIRST, 0.7)
    for name, pixels in {"a": FIRST, "b": SECOND, "d": result}.items():
        n2v.write(f"{name}.tif", pixels)
    found = json.loads(cli("check", "a.tif", "d.tif", "--pair", "b.tif", "--json", "--report", "r.html")[1])
    assert found["gain_db"] == pytest.approx(gain(result, FIRST, TRUTH), abs=0.6)
    assert "True gain" in Path("r.html").read_text(encoding="utf-8")
    found = json.loads(cli("inspect", "a.tif", "--pair", "b.tif", "--json")[1])
    assert found["noise"][0]["sigma"] == pytest.approx(15, rel=0.03)


# Training


@pytest.mark.thorough
def test_targets_teach_other_fields_and_results_keep_the_inputs_units(tmp_path):
    def with_ghost(seed):
        """Noise that no single image tells from a specimen: bright blobs."""
        image, truth = noisy((128, 128), sigma=5, seed=seed)
        blobs = ndimage.gaussian_filter(900.0 * (np.random.default_rng(seed).random(truth.shape) < 0.004), 1)
        return np.float32(image + blobs - blobs.mean()), truth

    image, truth = with_ghost(0)
    other, others_truth = with_ghost(1)
    n2v.train(image, targets=np.roll(9 * truth + 500, 2, axis=0), steps=30, seed=0, progress=False).save(tmp_path / "m")
    taught, alone = (
        model.predict(other, smooth=True, progress=False)
        for model in (n2v.load(tmp_path / "m"), n2v.train(image, **QUIET))
    )
    assert gain(taught, alone, others_truth) > 1
    assert taught.mean() == pytest.approx(other.mean(), abs=3)


@pytest.mark.parametrize(
    ("shape", "axes"), [slow((96, 96), "YX"), slow((16, 48, 48), "ZYX"), slow((12, 2, 64, 64), "TCYX")]
)
def test_training_on_a_pair_never_ends_below_no_training(shape, axes):
    truth, first, second = exposures(shape, axes)
    options = {"axes": axes, "pair": second, "smooth": True, "progress": False}
    ruinous = n2v.Config(learning_rate=0.1)
    trained = n2v.denoise(first, steps=6, seed=0, config=ruinous, **options)
    assert gain(trained, n2v.denoise(first, time=0, **options), truth) > -0.1


@pytest.mark.slow
def test_a_run_resumes_only_with_its_partners(tmp_path):
    options = {"steps": 2, "seed": 0, "checkpoint": tmp_path / "c.n2v", "resume": True, "progress": False}
    model = n2v.train(FIRST, pair=SECOND, **options)
    assert n2v.train(FIRST, pair=SECOND, **options).history == model.history
    for other in ({}, {"targets": SECOND}, {"pair": exposures(count=3)[3]}):
        with pytest.raises(n2v.InputError, match="that run had"):
            n2v.train(FIRST, **other, **options)


# Exposures that differ in more than their noise


def spots(photons, sigma, background):
    places = np.random.default_rng(0).random((160, 160)) < 0.002
    return ndimage.gaussian_filter(float(photons) * places, sigma) + background


@pytest.mark.parametrize("dark", [0, 1])
def test_a_channel_that_is_dark_in_one_exposure_is_refused(dark):
    both = np.stack([[FIRST, FIRST.T], [SECOND, SECOND.T]])
    both[dark, 1] -= TRUTH.T
    with pytest.raises(n2v.InputError, match=r"one is dark.*channel 1"):
        n2v.inspect(both[0], axes="CYX", pair=both[1])


def test_an_empty_field_is_no_partner_of_a_specimen():
    with pytest.raises(n2v.InputError, match="what the second shows"):
        n2v.inspect(FIRST - TRUTH, pair=SECOND)


def test_frames_keep_their_light_where_the_partners_lamp_flickers(untrained):
    truth, first, second = exposures((5, 64, 64), "TYX")
    second -= truth * np.array([0, 0, 1, 0.2, 0])[:, None, None]
    result = n2v.Job(first, axes="TYX", pair=second).predict(untrained, progress=False)
    assert result.mean(axis=(1, 2)) == pytest.approx(truth.mean(axis=(1, 2)), rel=0.01)


@pytest.mark.parametrize("blurred", [0, 1])
def test_an_exposure_that_is_out_of_focus_does_not_change_the_gain(blurred):
    rng = np.random.default_rng(1)
    truths = [spots(5000, 1.6, 60)] * 2
    truths[blurred] = ndimage.gaussian_filter(truths[0], 0.7)
    first, second = rng.poisson(truths).astype(float)
    result = ndimage.gaussian_filter(first, 1)
    found = n2v.check(first, result, pair=second)
    assert found.gain_interval_db[0] < gain(result, first, truths[0]) < found.gain_interval_db[1]
    assert found.gain_db == pytest.approx(gain(result, first, truths[0]), abs=1)


def test_a_blur_of_the_mean_has_no_gain():
    first, second = np.random.default_rng(1).poisson([spots(400, 1.6, 4)] * 2).astype(float)
    assert n2v.check(first, ndimage.gaussian_filter((first + second) / 2, 1.2), pair=second).gain_db is None


def test_very_bright_beads_are_not_taken_for_shared_noise():
    first, second = np.random.default_rng(1).poisson([spots(3e5, 1, 20)] * 2)
    assert n2v.inspect(first, pair=second).noise


def test_signals_that_share_their_noise_are_refused_and_crowded_peaks_are_not():
    _, first, second = exposures((1, 4000))
    with pytest.raises(n2v.InputError, match="noise of its own"):
        n2v.inspect(first[0], pair=(first + second)[0] / 2)
    rng = np.random.default_rng(0)
    peaks = ndimage.gaussian_filter(1e4 * (rng.random(4000) < 0.1), 0.8) + 2
    assert n2v.inspect(rng.poisson(peaks), pair=rng.poisson(peaks)).noise
