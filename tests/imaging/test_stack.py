"""Offsets are taken off before float32, and put back."""

import warnings

import numpy as np
import pytest
from support import ignoring, need, noisy, untrained

import n2v

COUNTS = np.random.default_rng(0).poisson(noisy((96, 96))[1] / 5)
OFFSETS = [("u4", 4_000_000_000), ("i4", -2_000_000_123), ("i8", 10**12 + 345), ("f8", -1e9 - 0.5), ("f4", 10**7)]


def raised(pixels, dtype, offset):
    return pixels.astype(dtype) + np.dtype(dtype).type(offset)


@pytest.mark.parametrize(("dtype", "offset"), OFFSETS)
def test_an_offset_changes_nothing_but_the_level(model, dtype, offset):
    counts = COUNTS.copy()
    counts[40, 40] = 3000  # a hot pixel
    image = raised(counts, dtype, offset)
    image[:, :30] = counts[:, :30] = 0  # padding
    with pytest.warns(n2v.N2VWarning, match="hot"):
        found, expected = (model.predict(pixels, dtype="f8") for pixels in (image, counts))
    assert not found[:, :30].any()
    assert np.abs(found[:, 30:] - offset - expected[:, 30:]).max() < 0.02  # of a noise of 5.5

    noise, plain_noise = (n2v.inspect(pixels).noise[0] for pixels in (image, counts))
    assert (noise.mean - offset, noise.sigma) == pytest.approx((plain_noise.mean, plain_noise.sigma), rel=1e-3)
    assert n2v.check(image, found).measures[0] == pytest.approx(n2v.check(counts, expected).measures[0], abs=0.01)


@pytest.mark.parametrize(("usual", "odd"), [(0, 4_000_000_000), (4_000_000_000, 0)])
def test_a_plane_on_another_offset_is_refused_wherever_it_lies(model, usual, odd):
    for plane in range(12):
        image = raised(np.stack([COUNTS[:64, :64]] * 12), "u4", usual)
        image[plane] = raised(COUNTS[:64, :64], "u4", odd)
        with pytest.raises(n2v.InputError, match="not one offset"):
            model.predict(image, axes="SYX", dtype="f8")


def test_an_inspection_tells_intensities_on_an_offset_apart():
    assert "e+09" not in str(n2v.inspect(raised(COUNTS, *OFFSETS[0])))


def test_the_response_is_that_without_the_offset(model, few_test_signals):
    found, expected = (model.response(pixels).spots for pixels in (raised(COUNTS, *OFFSETS[0]), COUNTS))
    assert [spot["kept"] for spot in found] == pytest.approx([spot["kept"] for spot in expected], abs=0.01)


@pytest.mark.thorough
@ignoring("far from the training", "Unlike n2v")
@pytest.mark.parametrize("method", [pytest.param("auto", marks=pytest.mark.slow), "n2v"])
def test_training_under_an_offset_learns_the_same(method, tmp_path):
    options = {"method": method, "steps": 2, "seed": 0, "config": n2v.Config(width=4, depth=1), "progress": False}
    counts = [COUNTS + 960, COUNTS + 990]  # whose own offsets are rounded differently
    expected = n2v.train(counts, **options).predict(counts[1])
    images = [raised(pixels, "u4", 4_000_000_000) for pixels in counts]
    n2v.train(images, **options).save(tmp_path / "a.n2v")
    found = n2v.load(tmp_path / "a.n2v").predict(images[1], dtype="f8")
    assert np.abs(found - 4e9 - expected).max() < 0.05


@ignoring("far from the training", "Unlike n2v")
def test_an_export_takes_raw_pixels_with_their_offset(tmp_path):
    image = raised(COUNTS, "f4", 200_000)
    model = n2v.train(image, method="n2v", steps=1, config=n2v.Config(width=4, depth=1), progress=False)
    model.export(tmp_path / "a.onnx")
    session = need("onnxruntime").InferenceSession(tmp_path / "a.onnx")
    assert np.abs(session.run(None, {"noisy": image[None, ..., None]})[0].squeeze() - model.predict(image)).max() < 0.05


@pytest.mark.parametrize(("dtype", "offset"), [("i8", -(2**62) + 7), ("u8", 2**63 + 2**62)])
def test_an_offset_beyond_float64_is_kept_in_the_images_own_type(model, dtype, offset):
    image = raised(COUNTS, dtype, offset)
    found = model.predict(image, dtype="same") - image.dtype.type(offset)
    assert np.abs(found - model.predict(COUNTS)).max() < 0.52
    with pytest.raises(n2v.InputError, match="dtype='same'"):
        model.predict(image, dtype="f8")


def test_a_type_that_cannot_hold_the_offset_is_refused_before_any_work(model, cli):
    image = raised(COUNTS, *OFFSETS[0])
    beside = n2v.Image(np.stack([COUNTS.astype("u4"), image]), "CYX")
    for action in (
        lambda: model.predict(image),
        lambda: model.predict(image, dtype="u2"),
        lambda: model.predict(beside, only_channels=[0]),
        lambda: n2v.denoise(image, time="1h"),
    ):
        with pytest.raises(n2v.InputError, match=r"around 4e\+09\. Under that offset.*dtype='float64'"):
            action()
    n2v.write("a.tif", image)
    assert "Under that offset" in cli("denoise", "a.tif", "-o", "b.tif", "--time", "1h")[2]
    assert n2v.denoise(image, time=0, dtype="same", progress=False).std() < 0.9 * image.std()


def test_planes_with_offsets_far_apart_are_refused(model):
    planes = np.stack([raised(COUNTS, "u4", offset) for offset in (0, 4 * 10**9)])
    with pytest.raises(n2v.InputError, match="not one offset"):
        model.predict(planes, axes="SYX", dtype="f8")


def test_large_values_are_fine_where_float32_holds_their_detail():
    image, truth = (x.astype("f8") for x in noisy((64, 64)))
    saturated = image.astype("u4")
    saturated[3, 3] = 2**32 - 1
    marked = np.random.default_rng(0).poisson(0.01, (64, 256)).astype("u4")  # as X-ray detectors mark gaps and faults
    marked[:, 100:110] = marked[::9, 200] = 2**32 - 1
    marked[5, 110] = 2**32 - 2
    spot = 100 + 50 * np.exp(-np.square(np.indices((64, 64)) - 32).sum(axis=0) / 8)
    for pixels in ((image * 1e7).astype("u4"), image + 1e6, truth / 3, saturated, marked, spot):
        assert n2v.inspect(pixels).shape == list(pixels.shape)
        with warnings.catch_warnings(action="ignore"):
            assert untrained(depth=1).predict(pixels).dtype == np.float32
