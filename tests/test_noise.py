import io
import json

import numpy as np
import PIL.Image
import pytest
import tifffile
from scipy import ndimage
from support import noisy, python

import n2v
from n2v.noise.measure import Noise, covering

TRUTH = np.asarray(n2v.sample("2d", noisy=False))
WHITE = np.random.default_rng(0).standard_normal(TRUTH.shape)
IMAGE = TRUTH + 20 * WHITE


def codes(image, **options):
    return [warning["code"] for warning in n2v.inspect(image, **options).warnings]


@pytest.mark.parametrize(
    ("kernel", "footprint"), [((1, 1), [1, 1]), ((1, 2), [1, 3]), ((3, 1), [5, 1]), ((1, 5), [1, 9]), ((2, 2), [3, 3])]
)
def test_the_footprint_covers_the_correlation(kernel, footprint):
    noise = ndimage.uniform_filter(WHITE, kernel)
    found = n2v.inspect(TRUTH + 20 * noise / noise.std())
    assert found.footprint == footprint
    assert found.noise[0].sigma == pytest.approx(20, rel=0.15 if 1 in kernel else 0.25)  # no axis to high-pass along
    assert found.noise[0].correlation["X"][0] == pytest.approx(1 - 1 / kernel[1], abs=0.05)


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
    assert not any(loaded._model.architecture.restore)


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


CASES = {"fish": [1, 1], "two_photon": [1, 1], "nuclei": [1, 1], "dense": [1, 1], "volume": [1, 1, 1]}
CASES |= {"line_noise": [1, 3], "widefield": [7, 7]}


def spoilt(image, truth):
    sigma, (y, x) = np.std(image - truth), np.indices(truth.shape[-2:])
    return {
        "too little": image,
        "blurred": ndimage.gaussian_filter(truth, 4, axes=(-2, -1)),
        "biased": truth + 0.5 * sigma,
        "checkerboard": truth + 0.2 * sigma * (-1.0) ** (x + y),
    }


@pytest.mark.parametrize("case", ["sample", *CASES])
def test_the_truth_passes_and_spoilt_results_do_not(case, request):
    image, truth = IMAGE, TRUTH
    if case != "sample":
        folder = request.getfixturevalue("shared") / "quality" / case
        image, truth = (tifffile.imread(folder / f"{name}.tif").astype("f4") for name in ("noisy", "truth"))
    axes = "ZYX" if case == "volume" else "SYX"[-image.ndim :]
    assert n2v.inspect(image, axes=axes).footprint == CASES.get(case, [1, 1])
    sound = truth + np.mean(image - truth, axis=(-2, -1), keepdims=True)  # single frames flicker against their average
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
    assert page.count('src="data:image/png') == page.count("src=") == 3
    assert all(text in page for text in ("Verdict: good", "150 steps", "Krull"))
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
