import html
import json

import numpy as np
import pytest
import tifffile
from scipy import ndimage
from support import DATA, python

import n2v

TRUTH = np.asarray(n2v.sample("2d", noisy=False))
WHITE = np.random.default_rng(0).standard_normal(TRUTH.shape)
IMAGE = TRUTH + 20 * WHITE

SETTINGS = {
    "batch_size": 8,
    "patch": [64, 64],
    "depth": 2,
    "width": 16,
    "mask_fraction": 0.2,
    "replacement": "gaussian",
    "loss": "mse",
    "time_context": 0,
    "seed": 7,
}
RECORD = {
    "method": "auto",
    "footprints": ["1x5"],
    "steps": 60,
    "settings": SETTINGS,
    "history": [{"step": 0, "validation_loss": 2.0}, {"step": 60, "loss": 1.0, "validation_loss": 1.1}],
}


def as_planes(*images):
    return [image.reshape(-1, *image.shape[-2:]) for image in np.broadcast_arrays(*images)]


def as_bright_as(plane, truth):
    """Single frames flicker and bleach against their average, the brightest parts most."""
    return np.polyval(np.polyfit(truth.ravel().astype("f8"), plane.ravel(), 2), truth)


def spoilt(image, truth):
    sigma, (y, x) = np.std(image - truth), np.indices(truth.shape[-2:])
    return {
        "too little": image,
        "blurred": ndimage.gaussian_filter(truth, 4, axes=(-2, -1)),
        "biased": truth + 0.5 * sigma,
        "checkerboard": truth + 0.2 * sigma * (-1.0) ** (x + y),
    }


@pytest.mark.parametrize(
    "case", ["sample", "fish", "two_photon", "nuclei", "dense", "volume", "line_noise", "widefield"]
)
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


def test_the_report_is_self_contained_and_names_stay_text(model, tmp_path):
    found = n2v.check(n2v.Image(IMAGE, "YX", name="<script>alert(1)</script>.tif"), TRUTH)
    found.save_report(tmp_path / "r.html", model=model)
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert page.count('src="data:image/png') == page.count("src=") == 5
    assert all(text in page for text in ("Verdict: good", "20 steps", "Krull"))
    assert all("data:image/png" in shown._repr_html_() for shown in (found, model, n2v.inspect(IMAGE)))


def test_inspecting_and_checking_need_no_tensorflow(tmp_path, model_file):
    tifffile.imwrite(tmp_path / "a.tif", IMAGE)
    code = """
import sys, n2v
from n2v.cli import main
assert "numpy" not in sys.modules
image, report, model = sys.argv[1:]
assert main(["inspect", image, "--json"]) == 0
sys.stdout = sys.stderr
assert main(["--help"]) == main(["check", image, image, "--report", report, "--model", model]) == 0
assert not {"tensorflow", "keras"} & set(sys.modules)
"""
    found = json.loads(python(code, tmp_path / "a.tif", tmp_path / "r.html", model_file))
    assert (found["axes"], found["shape"], found["footprint"], found["warnings"]) == ("YX", [384, 384], [1, 1], [])


@pytest.mark.parametrize(("factor", "noticed"), [(1, False), (1.25, True), (0.7, True)])
def test_spots_that_changed_height_are_noticed(factor, noticed):
    spots = np.zeros(WHITE.shape)
    spots[20::48, 20::48] = 5000
    spots = ndimage.gaussian_filter(spots, 1.2)
    found = n2v.check(100 + spots + 20 * WHITE, 100 + factor * spots)
    assert any("brightest" in reason for reason in found.reasons) == noticed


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
    assert "in image 2 (" in reasons(image, truth, "SYX")


def test_crowded_spots_pass_and_a_blur_that_erases_them_does_not():
    rng = np.random.default_rng(0)
    truth = 5 + ndimage.gaussian_filter(400.0 * (rng.random((256, 256)) < 0.04), 1.2)
    image = rng.poisson(truth).astype("f4")
    assert n2v.check(image, truth).verdict == "good"
    assert "contrast" in reasons(image, ndimage.gaussian_filter(image, 2))


@pytest.mark.parametrize("seed", range(3))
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


def test_too_few_steps_are_named_as_a_cause():
    found = n2v.check(IMAGE, IMAGE, model=n2v.train(IMAGE, steps=2, progress=False))
    assert "only 2 training step(s)" in found.reasons[-1]


@pytest.mark.parametrize(("outside", "inside", "height"), [(10, 10, 10), (2, 150, 30)])
def test_the_response_tells_what_real_spots_keep(outside, inside, height):
    rng = np.random.default_rng(0)
    background = ndimage.gaussian_filter(np.where(np.arange(384) < 150, inside, outside) * np.ones((384, 1)), 2)
    points = np.zeros_like(background)
    points[12:-12:20, 12:130:20] = 1
    spots = height * 2 * np.pi * 1.2**2 * ndimage.gaussian_filter(points, 1.2)
    image = rng.poisson(background).astype("f4")
    photons = rng.poisson(spots)
    model = n2v.train(image, time=0, progress=False)
    extra = model.predict(image + photons, progress=False) - model.predict(image, progress=False)
    near = ndimage.distance_transform_edt(points == 0) <= 3.5
    curve = model.response(image).spots
    said = np.interp(height, [point["height"] for point in curve], [point["kept"] for point in curve])
    assert said == pytest.approx(extra[near].sum() / photons[near].sum(), abs=0.1)


def test_an_image_without_noise_cannot_be_judged():
    found = n2v.check(np.zeros((64, 64)), np.zeros((64, 64)))
    assert (found.verdict, found.measures) == ("doubtful", [{}])


def test_the_worst_channel_decides_and_is_named():
    found = n2v.check(np.stack([IMAGE] * 3), np.stack([TRUTH, TRUTH + 30, TRUTH + 7]), axes="CYX")
    assert found.verdict == "bad"
    assert {reason.partition(":")[0] for reason in found.reasons} == {"channel 1", "channel 2"}


def report_with(record, folder, axes="YX", copies=()):
    """The report on a result whose file holds this record."""
    image, truth = (np.tile(pixels[:64, :64], (*copies, 1, 1)) for pixels in (IMAGE, TRUTH))
    result = n2v.Image(truth, axes, metadata={"n2v": record})
    n2v.check(image, result, axes=axes).save_report(folder / "r.html")
    return (folder / "r.html").read_text(encoding="utf-8")


def test_the_report_describes_the_model_from_the_results_own_record(tmp_path):
    page = report_with(RECORD, tmp_path, "ZYX", copies=(2,))
    assert "A 2D U-Net (method auto)" in page  # though the image is a volume
    assert "for 60 steps, on batches of 8 patches of 64x64 pixels" in page
    assert all(text in page for text in ("MSE loss (seed 7)", "footprint: 1x5", "Broaddus", "Loss curve"))


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ("some text", "does not record"),
        ({}, "does not record"),
        (RECORD | {"footprints": ["2x2"]}, "does not record"),
        (RECORD | {"footprints": 5}, "does not record"),
        (RECORD | {"footprints": ["none", "cross"]}, "none and cross"),
        (RECORD | {"settings": {"depth": 2}}, "for 60 steps."),
        (RECORD | {"settings": SETTINGS | {"mask_fraction": "many"}}, "for 60 steps."),
        (RECORD | {"settings": SETTINGS | {"from_a_later_version": 1}}, "(seed 7)"),
        (RECORD | {"steps": [], "history": [{"loss": "low"}, 3]}, "alone, on batches"),
        (RECORD | {"method": "<b>mine</b>"}, html.escape("(method <b>mine</b>)")),
    ],
)
def test_an_odd_record_gives_what_can_be_told(record, expected, tmp_path):
    assert expected in report_with(record, tmp_path)


def test_a_report_takes_a_record_with_too_few_footprints(tmp_path):
    assert "footprint: 1x5" in report_with(RECORD, tmp_path, "CYX", copies=(2,))


def test_a_model_of_0_3_is_described_without_settings_or_pictures():
    shown = n2v.load(DATA / "old_models/plain_2d")._repr_html_()
    assert "A 2D U-Net (method n2v) was trained on the noisy images alone." in shown
    assert "<img" not in shown


def test_an_inspections_page_keeps_names_as_text(tmp_path):
    n2v.inspect(n2v.Image(IMAGE, "YX", name="</pre>&.tif")).save_report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<title>n2v inspection</title>" in page
    assert "<pre>&lt;/pre&gt;&amp;.tif" in page
