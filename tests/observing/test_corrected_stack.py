"""Pixels that were not measured teach nothing, affect nothing, and come back as they were."""

import numpy as np
import pytest
import tifffile
from support import assert_same, correcting, gain, need, noisy, untrained

import n2v

QUIET = {"progress": False}
ZERO_TO_ONE = np.random.default_rng(0).random


def stitched(shape):
    """A slanted edge and a missing corner."""
    y, x = np.indices(shape[-2:])
    measured = (x > 6 + 0.2 * y) & ((y < 0.7 * shape[-2]) | (x < 0.5 * shape[-1]))
    return np.broadcast_to(measured, shape)


def forms(image, measured):
    """Each way to say that pixels were not measured: the image, and the options."""
    junk = np.where(measured, image, np.float32(1e4 * ZERO_TO_ONE(image.shape)))
    return {
        "nan": (np.where(measured, image, np.float32(np.nan)), {}),
        "infinity": (np.where(measured, image, np.float32(np.inf)), {}),
        "zeros": (np.where(measured, image, np.float32(0)), {}),
        "constant": (np.where(measured, image, np.float32(4095)), {}),
        "mask": (junk, {"mask": measured}),
        "masked array": (np.ma.masked_array(junk, ~measured), {}),
    }


@pytest.mark.parametrize("method", ["auto", "n2v2"])
@pytest.mark.parametrize("axes", ["YX", "ZYX"])
def test_every_form_gives_the_same_result_and_keeps_the_rest(axes, method):
    image = noisy((5, 70, 90)[-len(axes) :], axes)[0]
    measured = stitched(image.shape)
    model = correcting(untrained(method, rank=len(axes)))
    results = []
    for given, options in forms(image, measured).values():
        result = model.predict(given, axes=axes, **options, **QUIET)
        assert np.ma.isMaskedArray(result) == np.ma.isMaskedArray(given)
        np.testing.assert_array_equal(np.asarray(result)[~measured], np.asarray(given)[~measured])
        results.append(np.asarray(result)[measured])
    for result in results:
        np.testing.assert_array_equal(result, results[0])


@pytest.mark.thorough
@pytest.mark.parametrize("method", ["auto", pytest.param("n2v", marks=pytest.mark.slow)])
def test_every_form_teaches_the_same(method):
    image = noisy((96, 96))[0]
    given = forms(image, stitched(image.shape))
    options = {"steps": 2, "seed": 0, "method": method, "config": n2v.Config(width=4, depth=1), **QUIET}
    first, *others = (n2v.train(given[name][0], **given[name][1], **options) for name in ("zeros", "mask"))
    for model in others:
        np.testing.assert_equal(model.weights, first.weights)


def test_the_border_is_no_worse_than_the_edge_of_an_image(model):
    image, truth = noisy((400, 96), seed=5)
    padded = model.predict(np.where(np.arange(96) < 32, 0, image), **QUIET)[:, 32:]
    cropped = model.predict(image[:, 32:], **QUIET)
    for columns, most in ((np.s_[:, :4], 1.5), (np.s_[:, 4:], 0.1)):
        assert gain(cropped[columns], padded[columns], truth[:, 32:][columns]) < most


def test_they_affect_no_noise_estimate_and_no_verdict(model):
    image = noisy((160, 160))[0]
    inspections = []
    checks = []
    for given, options in forms(image, stitched(image.shape)).values():
        inspections.append(n2v.inspect(given, **options))
        checks.append(n2v.check(given, model.predict(given, **options, **QUIET), **options))
    assert inspections[0].noise[0].sigma == pytest.approx(15, rel=0.05)
    assert all(found.noise == inspections[0].noise for found in inspections)
    assert {warning["code"] for found in inspections for warning in found.warnings} == {"padding"}
    assert all((found.verdict, found.measures) == ("good", checks[0].measures) for found in checks)


@pytest.mark.parametrize(
    ("axes", "shape", "settings"),
    [
        ("YX", (300, 560), {}),
        pytest.param("ZYX", (14, 150, 140), {}, marks=pytest.mark.slow),
        ("TYX", (3, 200, 260), {"time_context": 1}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*(hot or dead|stripes are|smallest tiles):n2v.N2VWarning")
def test_tiles_and_dask_equal_the_whole(axes, shape, settings):
    dask = need("dask.array")
    rng = np.random.default_rng(1)
    image = noisy(shape, axes)[0] + np.float32(rng.normal(0, 8, shape[-1]))
    image.flat[rng.choice(image.size, 20)] += 3000
    image[..., 50:90, 60:120] = np.nan
    image = np.where(stitched(shape), image, np.float32(0))
    model = correcting(untrained(rank=2 + ("Z" in axes), **settings))
    whole = model.predict(image, axes=axes, memory="4GB", **QUIET)
    chunks = [side // 2 + 1 for side in shape]
    for other in (
        model.predict(image, axes=axes, memory="4MB", **QUIET),
        model.predict(dask.from_array(image, chunks), axes=axes, **QUIET).compute(),
    ):
        np.testing.assert_array_equal(np.isnan(other), np.isnan(image))
        assert_same(np.nan_to_num(other), np.nan_to_num(whole))


def test_a_dark_background_of_true_zeros_is_no_padding():
    y, x = np.indices((128, 128))
    counts = np.random.default_rng(0).poisson(3 * np.exp(-((y - 64) ** 2 + (x - 64) ** 2) / 500)).astype(np.uint8)
    assert "padding" not in {warning["code"] for warning in n2v.inspect(counts).warnings}


@pytest.mark.parametrize("axes", ["TYX", "ZYX"])
@pytest.mark.parametrize(("rate", "is_padding"), [(0.0005, False), (3, True)])
def test_a_blank_plane_is_padding_unless_photons_are_rare(axes, rate, is_padding):
    counts = np.random.default_rng(0).poisson(rate, (12, 64, 64)).astype(np.uint8)
    counts[[0, 7]] = 0
    assert ("padding" in {warning["code"] for warning in n2v.inspect(counts, axes=axes).warnings}) == is_padding


@pytest.mark.thorough
def test_only_the_region_teaches_and_all_is_denoised():
    image = noisy((96, 128))[0]
    region = np.zeros(image.shape, bool)
    region[:, :64] = True
    changed = np.where(region, image, 3 * image[::-1])
    options = {"region": region, "steps": 2, "seed": 0, "config": n2v.Config(width=4, depth=1), **QUIET}
    result = n2v.denoise(image, **options)
    assert (result != image).mean() > 0.99
    np.testing.assert_array_equal(result, n2v.train(changed, **options).predict(image, **QUIET))


@pytest.mark.parametrize("choice", [[0, 2], ["red", "blue"]])
def test_other_channels_pass_through(choice):
    pixels = noisy((3, 48, 48), "CYX")[0]
    image = n2v.Image(pixels, "CYX", channel_names=["red", "green", "blue"])
    result = untrained(channels=2, joint=False).predict(image, only_channels=choice, **QUIET)
    assert [np.array_equal(*pair) for pair in zip(result, pixels, strict=True)] == [False, True, False]


@pytest.mark.thorough
def test_the_command_takes_a_mask_a_region_and_channels(cli):
    pixels = noisy((2, 64, 64), "CYX")[0]
    measured = stitched((64, 64))
    n2v.write("in.ome.tif", n2v.Image(pixels, "CYX", channel_names=["DAPI", "GFP"]))
    tifffile.imwrite("mask.tif", np.uint8(255 * measured))
    tifffile.imwrite("region.tif", np.uint8(np.indices((64, 64))[0] < 48))
    options = ["--mask", "mask.tif", "--region", "region.tif", "--only-channels", "GFP", "--save-model", "m.n2v"]
    assert cli("denoise", "in.ome.tif", "-o", "out.tif", "--steps", 2, "--set", "width=4", *options)[0] == 0
    result = tifffile.imread("out.tif")
    np.testing.assert_array_equal(result != pixels, [np.zeros_like(measured), measured])
    assert_same(n2v.load("m.n2v").predict("in.ome.tif", mask="mask.tif", **QUIET), result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": np.ones((5, 5))}, "shape"),
        ({"mask": np.zeros((48, 48))}, "true, or not 0"),
        ({"region": np.zeros((48, 48))}, "true, or not 0"),
        ({"only_channels": [2]}, "channel"),
        ({"only_channels": ["GFP"]}, "GFP"),
    ],
)
def test_a_wrong_choice_is_refused(options, message):
    with pytest.raises(n2v.InputError, match=message):
        n2v.train(noisy((2, 48, 48), "CYX")[0], axes="CYX", **options, **QUIET)
