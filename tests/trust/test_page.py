"""Reports, and what Jupyter shows."""

import html
import json

import numpy as np
import pytest
import tifffile
from support import DATA, python

import n2v
from n2v.trust.summary import ModelSummary, methods_paragraph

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


def test_the_report_is_self_contained_and_names_stay_text(model, tmp_path):
    found = n2v.check(n2v.Image(IMAGE, "YX", name="<script>alert(1)</script>.tif"), TRUTH)
    found.save_report(tmp_path / "r.html", model=model)
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert page.count('src="data:image/png') == page.count("src=") == 5
    assert all(text in page for text in ("Verdict: good", "20 steps", "Krull"))
    assert "footprint" in page.partition("The recipe")[2].partition("</table>")[0].lower()
    assert "<table>" in model._repr_html_()
    assert all("data:image/png" in shown._repr_html_() for shown in (found, model, n2v.inspect(IMAGE)))


@pytest.mark.thorough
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
    ],
)
def test_an_odd_record_gives_what_can_be_told(record, expected):
    assert expected in methods_paragraph(ModelSummary.from_record(record, 2)).text


def test_a_report_takes_an_odd_record_with_too_few_footprints(tmp_path):
    record = RECORD | {"method": "<b>mine</b>", "steps": [], "history": [{"loss": "low"}, 3]}
    page = report_with(record, tmp_path, "CYX", copies=(2,))
    assert html.escape("(method <b>mine</b>)") in page
    assert "footprint: 1x5" in page


def test_a_model_of_0_3_is_described_without_settings_or_pictures():
    shown = n2v.load(DATA / "old_models/plain_2d")._repr_html_()
    assert "A 2D U-Net (method n2v) was trained on the noisy images alone." in shown
    assert "<img" not in shown
    assert "<table" not in shown


def test_an_inspections_page_keeps_names_as_text(tmp_path):
    n2v.inspect(n2v.Image(IMAGE, "YX", name="</pre>&.tif")).save_report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "<title>n2v inspection</title>" in page
    assert "<pre>&lt;/pre&gt;&amp;.tif" in page
