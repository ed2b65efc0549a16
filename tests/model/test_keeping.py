"""The default result keeps each object's light. benchmarks/measurements.py has more jobs, on fresh seeds."""

import numpy as np
import onnxruntime
import pytest
from scipy import ndimage
from support import assert_same, ignoring, need, noisy, untrained

import n2v

QUIET = {"progress": False}


def denoised(image, axes="YX", **options):
    return n2v.denoise(np.float32(image), axes=axes, time=0, **QUIET, **options)


def distances(shape, pitch):
    """To the nearest point of a grid."""
    is_between = np.ones(shape, bool)
    is_between[(slice(pitch // 2, None, pitch),) * len(shape)] = False
    return ndimage.distance_transform_edt(is_between)


def contrast(image, inside, around):
    return image[inside].mean(dtype=float) - image[around].mean(dtype=float)


@pytest.fixture(scope="module")
def nuclei():
    """Dim ones, and the share of their light that a result keeps."""
    distance = distances((192, 192), 32)
    raw = np.float32(np.random.default_rng(0).poisson(5 + ndimage.gaussian_filter(1.0 * (distance < 8.5), 1)))
    parts = distance < 8.5, distance > 11.5
    return raw, lambda result: contrast(result, *parts) / contrast(raw, *parts)


def test_dim_nuclei_keep_their_light_unless_the_result_is_smooth(nuclei):
    raw, kept = nuclei
    assert kept(denoised(raw)) == pytest.approx(1, abs=0.1)
    assert kept(denoised(raw, smooth=True)) < 0.75


@pytest.mark.parametrize(("axes", "shape", "peak"), [("YX", (192, 192), 10), ("ZYX", (28, 70, 70), 7)])
def test_dim_spots_keep_their_light(axes, shape, peak):
    distance = distances(shape, 14)
    truth = 10 + peak * np.exp(-0.5 * (distance / 1.2) ** 2)
    raw = np.random.default_rng(1).poisson(truth)
    parts = distance <= 3.5, (distance > 4) & (distance <= 5.5)
    assert contrast(denoised(raw, axes), *parts) == pytest.approx(contrast(truth, *parts), rel=0.1)


def test_sparse_photons_keep_their_sum():
    raw = np.random.default_rng(2).poisson(0.05 * (distances((128, 128), 32) < 9))
    assert denoised(raw).sum() == pytest.approx(raw.sum(), rel=0.02)


@pytest.mark.parametrize("causal", [False, True])
def test_a_response_stays_whole_and_in_its_own_cells(causal):
    y, x = np.mgrid[:56, :56]
    inside = distances((56, 56), 14) < 4.5
    is_active = (y // 14 + x // 14) % 2 == 0
    is_on = np.arange(100) % 10 >= 8
    change = 1 + 0.2 * np.multiply.outer(is_on, inside & is_active)
    raw = np.random.default_rng(3).poisson((3 + 7 * ndimage.gaussian_filter(1.0 * inside, 0.8)) * change)
    result = denoised(raw, "TYX", causal=causal)

    def responses(movie):
        return [contrast(movie[:, inside & side].mean(axis=1), is_on, ~is_on) for side in (is_active, ~is_active)]

    (active, silent), (raw_active, raw_silent) = responses(result), responses(raw)
    assert active == pytest.approx(raw_active, rel=0.1)
    assert abs(silent - raw_silent) < 0.02 * raw_active


def test_a_blink_keeps_most_of_its_light():
    rng = np.random.default_rng(4)
    places = tuple(rng.integers((0, 5, 5), (40, 59, 59), (120, 3)).T)
    blinks = np.zeros((40, 64, 64))
    blinks[places] = 70
    raw = rng.poisson(10 + ndimage.gaussian_filter(blinks, 1.1, axes=(1, 2)))
    kept, whole = (
        ndimage.uniform_filter(movie - 10.0, (1, 7, 7))[places].mean() for movie in (denoised(raw, "TYX"), raw)
    )
    assert kept > 0.85 * whole


def test_diffraction_peaks_come_back_as_they_were():
    rng = np.random.default_rng(8)
    is_peak = distances((144, 144), 24) == 0
    raw = rng.poisson(2 + is_peak * rng.uniform(200, 5000, is_peak.shape))
    result = denoised(raw)
    assert np.array_equal(result[is_peak], raw[is_peak])
    assert result[~is_peak] == pytest.approx(2, abs=2)


@ignoring("Unlike n2v")
def test_a_model_for_movies_keeps_the_light_of_a_single_frame_and_so_does_its_export(nuclei, tmp_path):
    raw, kept = nuclei
    model = n2v.train(np.random.default_rng(5).poisson(np.tile(noisy((48, 48))[1], (16, 1, 1))), axes="TYX", time=0)
    for smooth in (True, False):
        result = model.predict(raw, smooth=smooth, **QUIET)
        model.export(tmp_path / "model.onnx", smooth=smooth)
        [exported] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"noisy": raw[None, ..., None]})
        assert_same(exported[0, ..., 0], result)
    assert kept(result) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("sigma", "has_photon_noise"), [(1.3, True), (1.3, False), (0.8, True)])
@ignoring("nearly free of noise")
def test_nothing_beside_a_very_bright_bead_is_further_from_the_truth_than_the_input(sigma, has_photon_noise):
    rng = np.random.default_rng(6)
    distance = distances((144, 144), 48)
    truth = 50_000 * np.exp(-0.5 * (distance / sigma) ** 2)
    raw = (rng.poisson(truth) if has_photon_noise else truth) + rng.normal(0, 2, truth.shape)
    error, noise = denoised(raw) - truth, raw - truth
    for ring in (distance <= 8, (distance > 6) & (distance <= 12), distance > 12):
        assert np.linalg.norm(error[ring]) <= 1.001 * np.linalg.norm(noise[ring])


@pytest.mark.parametrize(("axes", "frames"), [("YX", ()), ("TYX", (12,))])
def test_bright_cells_are_denoised_too(axes, frames):
    cells = ndimage.gaussian_filter(1.0 * (distances((96, 96), 32) < 7), 1.2)
    truth = np.broadcast_to(100 + 3000 * cells, (*frames, 96, 96))
    raw = np.random.default_rng(9).poisson(truth)
    assert np.std(denoised(raw, axes) - truth) < 0.6 * np.std(raw - truth)


@pytest.mark.parametrize(("axes", "shape"), [("YX", (256, 256)), ("ZYX", (8, 96, 96)), ("TYX", (16, 64, 64))])
def test_an_empty_field_has_less_noise_than_a_blur_leaves(axes, shape):
    raw = np.float32(np.random.default_rng(7).poisson(8, shape))
    result = denoised(raw, axes)
    assert result.std() < ndimage.gaussian_filter(raw, 2, axes=(-2, -1)).std()
    assert np.abs(result - 8)[..., 2:-2, 2:-2].max() < 1.5 * raw.std()  # at the edge, a window has few pixels


def test_dask_gives_the_same_in_both_modes(nuclei):
    raw = nuclei[0]
    model = n2v.train(raw, time=0, **QUIET)
    for smooth in (False, True):
        lazy = model.predict(need("dask.array").from_array(raw, 96), smooth=smooth)
        assert_same(lazy.compute(), model.predict(raw, smooth=smooth, **QUIET))


@pytest.mark.parametrize("method", ["n2v", "n2v2"])
def test_the_papers_methods_stay_as_published(method):
    model, image = untrained(method), noisy((40, 40))[0]
    assert np.array_equal(model.predict(image, **QUIET), model.predict(image, smooth=True, **QUIET))


def test_resuming_does_not_take_a_smooth_result_for_a_default_one(nuclei, tmp_path):
    n2v.write(tmp_path / "raw.tif", nuclei[0])
    model = n2v.train(nuclei[0], time=0, **QUIET)

    def run(**options):
        return model.predict_files(tmp_path / "raw.tif", tmp_path / "out.tif", check=False, **QUIET, **options)[0]

    run(smooth=True)
    assert n2v.read(tmp_path / "out.tif").metadata["n2v"]["smooth"] is True
    assert run(smooth=True, resume=True).skipped
    assert "not made from this input by this model with these options" in str(run(resume=True).error)
