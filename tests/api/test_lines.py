"""Line scans and signals along one axis, from the image to the verdict. benchmarks/lines.py has the figures."""

import csv

import numpy as np
import pytest
from scipy import ndimage, signal
from support import assert_same, gain, ignoring, need, slow

import n2v

BACKGROUND = 20


def spectra(count=12, length=1024, sigmas=(1.5, 12), height=40, seed=0):
    """Counts, and their truth."""
    rng = np.random.default_rng(seed)
    places = np.arange(64, length, 128) + rng.uniform(-15, 15, (count, length // 128))
    widths = np.exp(rng.uniform(*np.log(sigmas), places.shape))
    peaks = np.exp(-(((np.arange(length) - places[..., None]) / widths[..., None]) ** 2) / 2).sum(axis=1)
    truth = BACKGROUND + height * peaks
    return rng.poisson(truth).astype("f4"), truth


def line_scan(seed=0):
    time, x = np.ogrid[:192, :64]
    truth = 10 + 30 * np.exp(-(((x - 30) / 7) ** 2)) * np.exp(-(time % 48) / 15)
    return np.random.default_rng(seed).poisson(truth).astype("f4"), truth


def denoised(image, axes=None, **options):
    return n2v.denoise(image, axes=axes, time=0, progress=False, **options)


@pytest.fixture(scope="module")
def line_model():
    return n2v.train(spectra()[0], axes="SX", time=0, progress=False)


@pytest.mark.parametrize("sigmas", [(1, 2), (1.5, 12), (12, 20)])
def test_spectra_beat_tuned_filters(sigmas, line_model):
    noisy, truth = spectra(sigmas=sigmas)
    filtered = [ndimage.gaussian_filter1d(noisy, sigma) for sigma in np.geomspace(0.4, 20, 20)]
    filtered += [signal.savgol_filter(noisy, window, 2) for window in (5, 7, 9, 13, 19, 27, 39, 55, 75)]
    result = line_model.predict(noisy, axes="SX", smooth=True, progress=False)
    assert gain(result, noisy, truth) > max(gain(own, noisy, truth) for own in filtered)


@pytest.mark.parametrize(("sigmas", "height"), [((1, 2), 20), ((3, 6), 10), ((12, 20), 6)])
def test_faint_peaks_keep_their_areas(sigmas, height, line_model):
    noisy, truth = spectra(count=40, sigmas=sigmas, height=height)
    result = line_model.predict(noisy, axes="SX", progress=False)
    inside = truth > BACKGROUND + 0.02 * height
    assert (result - BACKGROUND)[inside].sum() == pytest.approx((noisy - BACKGROUND)[inside].sum(), rel=0.05)
    assert gain(result, noisy, truth) > 3


def test_a_signal_gets_the_same_alone_among_others_and_in_any_arrangement(line_model):
    noisy = spectra(count=3)[0]
    together = line_model.predict(noisy * [[1], [100], [0.01]], axes="SX", progress=False)
    alone = denoised(noisy[0])
    assert_same(alone, together[0])
    assert_same(denoised(noisy.T, "XS")[:, 0], alone)
    assert_same(denoised(noisy, "CX")[0], alone)
    assert_same(denoised(noisy[0][:, None], "YX")[:, 0], alone)


def test_a_long_signal_does_not_depend_on_its_tiles(line_model):
    noisy = spectra(count=1, length=2**14)[0][0]
    whole = line_model.predict(noisy, progress=False)
    assert_same(line_model.predict(noisy, memory="8MB", progress=False), whole)


def test_a_gap_in_a_signal_comes_back_as_it_was(line_model):
    noisy, truth = (own[0] for own in spectra())
    is_measured = np.arange(1024) // 50 != 7
    result = line_model.predict(np.where(is_measured, noisy, 1e4), mask=is_measured, progress=False)
    assert (result[~is_measured] == 1e4).all()
    assert gain(result[is_measured], noisy[is_measured], truth[is_measured]) > 4


def test_a_line_scan_is_the_same_in_every_form():
    noisy, truth = line_scan()
    result = denoised(noisy, "TX")
    assert gain(result, noisy, truth) > 8
    assert_same(denoised(noisy[:, None], "TYX")[:, 0], result)
    assert_same(denoised(noisy[..., None], "TYX")[..., 0], result)
    assert_same(denoised(noisy.T, "XT").T, result)
    assert_same(denoised(np.stack([noisy, noisy[::-1]], axis=1), "TCX")[:, 0], result)


@pytest.mark.parametrize("seed", [0, 1])
def test_what_a_whole_line_or_place_shows_is_no_stripe(seed):
    rng = np.random.default_rng(seed)
    truth = 100 + rng.normal(0, 3, (192, 1)) + rng.normal(0, 3, 128)
    noisy = rng.normal(truth, 3)
    assert "banding" in {warning["code"] for warning in n2v.inspect(noisy, axes="YX").warnings}
    assert n2v.inspect(noisy, axes="TX").warnings == []
    result = denoised(noisy, "TX")
    for axis in (0, 1):
        assert np.polyfit(truth.mean(axis), result.mean(axis), 1)[0] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("axes", ["TX", "SX"])
def test_a_sharp_spike_is_no_hot_pixel(axes):
    noisy = line_scan()[0]
    noisy[100, 10] = 1000
    assert denoised(noisy, axes)[100, 10] == pytest.approx(1000, rel=0.05)


@pytest.mark.parametrize("smooth", [False, True])
def test_faint_flashes_of_a_whole_line_keep_their_light(smooth):
    truth = np.where(np.arange(192)[:, None] % 17 == 8, 23, np.full(96, 20))
    noisy = np.random.default_rng(0).normal(truth, 1.5)
    assert denoised(noisy, "TX", smooth=smooth)[8::17].mean() - 20 == pytest.approx(3, rel=0.07)


def test_the_noise_of_spectra_is_measured():
    counts = n2v.inspect(spectra(height=400)[0], axes="SX")
    assert (counts.footprint, counts.warnings) == ([1, 1], [])
    assert np.square(counts.noise[0].sigmas)[-1] == pytest.approx(counts.noise[0].intensities[-1], rel=0.25)
    noise = ndimage.gaussian_filter1d(np.random.default_rng(0).normal(0, 5, (12, 1024)), 0.6)
    smeared = n2v.inspect(spectra()[1] + noise, axes="SX")
    assert smeared.footprint == [1, 3]
    assert smeared.noise[0].sigma == pytest.approx(noise.std(), rel=0.15)


def test_the_verdict_tells_kept_peaks_from_flattened_ones(line_model):
    noisy = spectra(sigmas=(1, 2))[0]
    assert n2v.check(noisy, line_model.predict(noisy, axes="SX", progress=False), axes="SX").verdict == "good"
    assert n2v.check(noisy, ndimage.gaussian_filter1d(noisy, 4), axes="SX").verdict == "bad"
    assert n2v.check(noisy, noisy, axes="SX").verdict == "bad"


@pytest.mark.parametrize("axes", ["TX", "XT", "TYX", "SX"])
def test_measuring_gives_a_row_for_each_line(axes):
    noisy, truth = line_scan()
    labels = (np.abs(np.arange(64) - 30) < 5) * 3
    arranged = {"XT": np.transpose, "TYX": lambda own: own[:, None]}.get(axes, np.asarray)
    rows = n2v.measure(arranged(noisy), arranged(truth), labels, axes=axes)
    assert [row["sample" if axes == "SX" else "frame"] for row in rows] == list(range(192))
    assert [row["raw"] for row in rows] == pytest.approx(noisy[:, labels > 0].mean(axis=1))
    assert np.std([(row["raw"] - row["denoised"]) / row["raw_error"] for row in rows]) == pytest.approx(1, abs=0.2)


def test_labels_may_follow_a_track():
    noisy, truth = line_scan()
    labels = np.eye(192, 64, dtype=int)
    rows = n2v.measure(noisy[:, None], truth[:, None], labels, axes="TYX")
    assert [row["raw"] for row in rows] == noisy.diagonal().tolist()


@pytest.mark.parametrize("axes", ["X", slow("SX"), slow("TX")])
def test_the_command_from_a_folder_to_a_report(axes, cli):
    noisy = {"X": spectra()[0][0], "SX": spectra(count=3)[0], "TX": line_scan()[0]}[axes]
    image = n2v.Image(noisy, axes, scale={"T": 0.002, "X": 0.25})
    for name in "ab":
        n2v.write(f"in/{name}.tif", image)
    n2v.write("labels.tif", n2v.Image(np.uint8(np.arange(noisy.shape[-1]) < 9), "X"))
    assert cli("denoise", "in", "-o", "out", "--time", 0, "--save-model", "m.n2v", "--report", "r.html")[0] == 0
    result = n2v.read("out/a.tif")
    assert (result.axes, result.scale) == (axes, pytest.approx(image.scale))
    assert_same(np.asarray(result), n2v.load("m.n2v").predict(image, progress=False))
    assert cli("inspect", "in/a.tif", "--report", "noise.html")[0] == 0
    assert cli("check", "in/a.tif", "out/a.tif")[0] == 0
    assert cli("measure", "in/a.tif", "out/a.tif", "--labels", "labels.tif", "-o", "m.csv")[0] == 0
    with open("m.csv") as file:
        assert len(list(csv.DictReader(file))) == noisy.size // noisy.shape[-1]


@pytest.mark.slow
@pytest.mark.parametrize("axes", ["SX", "TX"])
def test_dask_gives_the_same(axes):
    noisy = spectra(count=3)[0] if axes == "SX" else line_scan()[0]
    lazy = denoised(need("dask.array").from_array(noisy, chunks=50), axes)
    assert_same(lazy.compute(scheduler="synchronous"), denoised(noisy, axes))


def test_an_export_takes_each_row_as_a_signal(line_model, tmp_path):
    noisy = spectra(count=3)[0]
    line_model.export(tmp_path / "m.onnx")
    session = need("onnxruntime").InferenceSession(tmp_path / "m.onnx")
    [found] = session.run(None, {session.get_inputs()[0].name: noisy[None, ..., None]})
    assert_same(found[0, ..., 0], line_model.predict(noisy, axes="SX", progress=False))


@ignoring("")
def test_what_cannot_work_is_refused(line_model):
    noisy = line_scan()[0]
    with pytest.raises(n2v.InputError, match=r"no causal result.*SX"):
        denoised(noisy, "TX", causal=True)
    with pytest.raises(n2v.InputError, match="One model needs data of one kind"):
        n2v.train([noisy[0], noisy], time=0)
    with pytest.raises(n2v.InputError, match="no signals along one axis"):
        n2v.train(noisy, axes="SX", privacy=n2v.Privacy(epsilon=8, unit="image"))
    with pytest.raises(n2v.InputError, match="test signals"):
        line_model.response(noisy[0])


def test_a_model_of_the_other_kind_warns(line_model):
    with pytest.warns(n2v.N2VWarning, match="the model is for signals along one axis"):
        line_model.predict(line_scan()[0], axes="TX", progress=False)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "n2v"])
def test_spectra_can_be_trained_on(method, line_model):
    noisy, truth = spectra(count=40)
    model = n2v.train(noisy, axes="SX", steps=60, seed=0, method=method, progress=False)
    trained, untrained = (own.predict(noisy, axes="SX", smooth=True, progress=False) for own in (model, line_model))
    assert model.axes == "X"
    assert gain(trained, noisy, truth) > (gain(untrained, noisy, truth) - 0.1 if method == "auto" else 1)


@pytest.mark.slow
def test_a_model_for_signals_is_valid_bioimageio(line_model, tmp_path):
    need("bioimageio.spec")
    line_model.export(tmp_path / "m.zip")  # which validates the package, and compares its results with n2v's
    assert (tmp_path / "m.zip").is_file()
