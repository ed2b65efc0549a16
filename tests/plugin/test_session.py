"""The plugin's state, its reader and its writer, with no Qt and no child process."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from napari.components import ViewerModel
from session_support import GOOD, PLANE, NoChild, halve, job_of, kinds, new_model, select, tell, visible
from support import need
from viewer_support import two_channels

import n2v
import napari_n2v
from n2v.io.formats import FORMATS
from napari_n2v import messages
from napari_n2v.comparison import Shown
from napari_n2v.files import caveats
from napari_n2v.from_layers import Picture
from napari_n2v.jobs import Choices
from napari_n2v.session import Session


@pytest.fixture
def two(session):
    """A good result of ctrl, and then a bad one of treated."""
    for name, offset, verdict in (("ctrl", 0, "good"), ("treated", 1000, "bad")):
        session.viewer.add_image(PLANE + offset, name=name)
        halve(session, verdict)
    return session


def test_it_needs_no_qt():
    code = "import sys, napari_n2v.session; assert 'qtpy' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_choice_survives_renaming_and_other_layers(session):
    _, second = (session.viewer.add_image(PLANE + n, name=name) for n, name in enumerate("AB"))
    second.name = "C"
    session.viewer.add_points([[1, 1]])
    session.denoise(Choices())
    assert [(image.name, np.min(image)) for image in session.job.images] == [("C", 1)]


def test_axes_come_from_units_and_a_choice_stays_with_its_layer(session):
    stack = np.zeros((20, 32, 32))
    session.viewer.add_image(stack, scale=(30, 0.1, 0.1), units=("s", "um", "um"))
    assert (session.picture.image().axes, session.picture.image().scale["T"]) == ("TYX", 30)
    chosen = session.viewer.add_image(stack)
    session.name_axes("T")
    session.viewer.add_image(stack + 1)
    assert session.picture.axes == "SYX"
    session.viewer.layers.selection = [chosen]
    assert session.picture.axes == "TYX"


def test_channel_layers_are_one_image_with_a_result_each(session):
    layers = session.viewer.layers
    first = session.viewer.add_image(np.stack([PLANE, 3 * PLANE]), channel_axis=0)
    session.viewer.add_image(np.stack([PLANE, PLANE]), channel_axis=0)
    session.choose(first[1])
    halve(session)
    assert session.child.job.shown.sizes == {"C": 2, "Y": 32, "X": 40}
    for source, result in zip(first, layers[-2:], strict=True):
        assert np.array_equal(result.data, source.data / 2)
        assert (source.visible, result.visible, result.colormap) == (False, True, source.colormap)
    order = list(layers)
    session.compare(Shown.BOTH)
    assert [layer for layer in layers if layer.visible] == [*first, *order[-2:]]
    session.toggle(Shown.BOTH)
    assert (list(layers), layers[2].visible) == (order, True)


def test_the_verdict_stays_until_it_is_out_of_date(session):
    source = session.viewer.add_image(PLANE, name="a")
    halve(session)
    session.save(Path("kept.n2v"))
    tell(session, messages.ModelSaved(Path("kept.n2v")), messages.Line("note", "Wrote it"))
    assert [line.kind for line in session.findings.lines] == ["good", "warning", "note"]
    assert str(session.model) == "Model: kept.n2v (2D)"
    source.data = PLANE[:10]
    session.compare(Shown.RESIDUAL)
    assert "good" not in [line.kind for line in session.findings.lines]
    assert source.visible


def test_only_the_latest_result_of_an_image_is_shown(session):
    first, second = (session.viewer.add_image(PLANE, name=name) for name in "ab")
    for layer in (first, second, first):
        session.choose(layer)
        halve(session)
    assert [layer.name for layer in session.viewer.layers if layer.visible] == ["b denoised", "a denoised (run 2)"]


def test_a_result_follows_its_sources_scale_and_outlives_it(session):
    source = session.viewer.add_image(PLANE, name="a")
    halve(session)
    source.scale = (2, 2)
    session.compare(Shown.BEFORE)
    session.viewer.layers.remove(source)
    session.save_result(Path("a.tif"))
    assert session.child.job.image.scale == {"Y": 2, "X": 2}
    assert (session.viewer.layers[0].visible, session.findings.lines[0].kind) == (True, "good")


def test_no_verdict_is_given_on_pixels_that_were_replaced(session):
    source = session.viewer.add_image(PLANE, name="a")
    halve(session)
    result = session.viewer.layers[-1]
    result.data = PLANE
    assert "n2v" not in result.metadata
    session.denoise(Choices())
    source.data = PLANE + 1
    tell(session, messages.ResultLoaded(PLANE, {}, GOOD))
    assert [line.kind for line in session.findings.lines] == ["error"]


@pytest.mark.parametrize("names", [["ctrl denoised"], ["ctrl"], ["ctrl", "ctrl denoised"], ["ctrl minus result"]])
def test_everything_acts_on_the_selected_result(two, names):
    select(two, "ctrl")
    two.compare(Shown.RESIDUAL)
    assert np.allclose(two.viewer.layers["ctrl minus result"].data, PLANE / 2)
    select(two, "treated denoised")
    assert kinds(two) == ["bad", "warning"]
    select(two, *names)
    two.viewer.add_shapes()
    two.viewer.layers["ctrl denoised"].name = "first"
    assert (two.result.name, two.model.name, kinds(two)) == ("first", "trained on ctrl", ["good", "warning"])
    saved = job_of(two, two.save_result, Path("a.tif")).image
    assert np.array_equal(saved, PLANE / 2)
    report = job_of(two, two.save_report, Path("a.html"))
    further = job_of(two, two.denoise, Choices(), continued=True)
    assert (report.noisy.name, report.denoised.name, further.shown.name) == ("ctrl", "first", "ctrl")
    jobs = [report, further, job_of(two, two.save, Path("a.n2v")), job_of(two, two.export, Path("a.onnx"))]
    assert {job.model.name for job in jobs} == {saved.metadata["n2v"]["model"]}


@pytest.mark.parametrize("names", [["other"], ["ctrl denoised", "treated denoised"], ["ctrl", "treated"]])
def test_no_result_is_guessed(two, names):
    two.viewer.add_image(PLANE, name="other")
    select(two, "ctrl denoised")
    select(two, *names)
    before = visible(two)
    two.toggle(Shown.BEFORE)
    assert job_of(two, two.save_result, Path("a.tif")) is None
    assert (kinds(two), visible(two)) == (["error"], before)


def test_the_selected_result_is_uncovered_until_another_is_selected(two):
    order = list(two.viewer.layers)
    two.viewer.add_image(PLANE, name="beside", translate=(0, 100))
    select(two, "ctrl denoised")
    assert visible(two) == ["ctrl denoised", "beside"]
    two.toggle(Shown.BEFORE)
    assert visible(two) == ["ctrl", "beside"]
    two.toggle(Shown.BEFORE)
    assert visible(two) == ["ctrl denoised", "beside"]
    two.toggle(Shown.BOTH)
    assert visible(two) == ["ctrl", "ctrl denoised"]
    select(two, "treated denoised")
    assert (visible(two), list(two.viewer.layers)[:4]) == (["treated denoised", "beside"], order)
    select(two, "beside")
    assert visible(two) == ["ctrl denoised", "treated denoised", "beside"]


def test_an_earlier_result_of_the_same_image_can_be_shown_again(two):
    halve(two, "doubtful")
    select(two, "treated denoised")
    select(two, "treated")
    assert (visible(two), kinds(two)[0]) == (["treated denoised"], "bad")


def test_one_channel_stands_for_its_whole_result(session):
    for name, colour in (("a", "green"), ("b", "magenta")):
        session.viewer.add_image(PLANE, name=name, colormap=colour)
    select(session, "a", "b")
    halve(session)
    session.compare(Shown.RESIDUAL)
    session.viewer.layers.remove("a minus result")
    session.compare(Shown.RESIDUAL)
    select(session, "b denoised")
    assert session.result.name == "a denoised and 1 more channel"
    assert job_of(session, session.save_result, Path("a.tif")).image.sizes["C"] == 2
    assert job_of(session, session.denoise, Choices(), continued=True).shown.sizes["C"] == 2


def test_deleting_layers_never_makes_one_result_stand_for_another(two):
    layers = two.viewer.layers
    layers.remove("ctrl")
    select(two, "ctrl denoised")
    assert job_of(two, two.denoise, Choices(), continued=True) is None
    assert np.array_equal(job_of(two, two.save_result, Path("a.tif")).image, PLANE / 2)
    two.viewer.add_image(PLANE, name="other")
    select(two, "treated denoised", "other")
    two.compare(Shown.BOTH)
    layers.remove("treated denoised")
    assert [layer.name for layer in layers] == ["ctrl denoised", "treated", "other"]
    assert job_of(two, two.save_result, Path("a.tif")) is None


def test_a_loaded_model_stays_in_use_while_its_input_is_selected(two):
    two.load(Path("lab.n2v"))
    tell(two, loaded := new_model())
    select(two, "ctrl")
    assert job_of(two, two.apply, Choices()).model == loaded.path
    select(two, "ctrl denoised")
    assert [model.name for model in two.unsaved_models] == ["trained on ctrl", "trained on treated"]


def test_the_menu_gives_no_file_the_record_of_another_result(two, tmp_path):
    select(two, "ctrl denoised")
    two.viewer.layers.save(str(tmp_path / "one.tif"), selected=True, plugin="n2v")
    assert n2v.read(tmp_path / "one.tif").metadata["n2v"]["verdict"] == "good"
    select(two, "ctrl denoised", "treated denoised")
    with pytest.warns(n2v.N2VWarning, match="not one result"):
        two.viewer.layers.save(str(tmp_path / "both.ome.tif"), selected=True, plugin="n2v")
    both = n2v.read(tmp_path / "both.ome.tif")
    assert (both.channel_names, both.metadata.get("n2v", {})) == (("ctrl denoised", "treated denoised"), {})


@pytest.mark.parametrize(
    ("own", "asked", "control", "training_can"),
    [
        ({"time_context": None}, {"causal": True}, "untick Causal", False),
        ({"time_context": None, "causal": True}, {}, "(tick Causal", False),
        ({"time_context": 2}, {"time_context": 0}, "with 2 on each side", False),
        ({}, {"time_context": 1}, "frame by frame", False),
        ({}, {"method": "n2v2"}, "Method", False),
        ({}, {"footprint": "1x5"}, "Footprint", True),
        ({}, {"corrects_flaws": False}, "(tick Fix flaws", True),
        ({"corrects_flaws": False}, {}, "untick Fix flaws", True),
    ],
)
def test_a_setting_that_a_model_cannot_follow_is_refused(session, own, asked, control, training_can):
    session.viewer.add_image(np.stack([PLANE] * 3), axis_labels="tyx")
    halve(session, **own)
    choices = Choices(training=messages.TrainingOptions(**asked))
    for action, *args in ([session.apply], [session.apply_folder, Path("in"), Path("out")]):
        assert job_of(session, action, *args, choices) is None
        assert control in session.findings.lines[0].text
    assert bool(job_of(session, session.denoise, choices, continued=True)) == training_can
    assert "good" in kinds(session)


def test_settings_that_hold_are_taken_and_a_models_limits_are_said(session):
    session.viewer.add_image(np.ones((2, 3, 32, 32)), axis_labels="tzyx")
    halve(session, footprints=("1x1x5",), method="n2v", corrects_flaws=None)
    session.apply(Choices(training=messages.TrainingOptions(causal=True, footprint="1×5")))
    assert (type(session.job), kinds(session)) == (messages.Apply, ["warning"] * 3)


@pytest.mark.parametrize("asked", [{"causal": True}, {"time_context": 2}])
def test_a_setting_for_movies_is_refused_for_slices(session, asked):
    session.viewer.add_image(np.stack([PLANE] * 3), axis_labels="zyx")
    session.denoise(Choices(training=messages.TrainingOptions(**asked)))
    assert (session.job, "no time points" in session.findings.lines[0].text) == (None, True)


@pytest.mark.parametrize("continued", [False, True])
@pytest.mark.parametrize("gives_a_model", [False, True])
@pytest.mark.parametrize("end", ["stopped", "error"])
def test_a_run_without_a_result_loses_nothing(two, continued, gives_a_model, end):
    def state():
        return two.model, two.result, list(two.curve), visible(two), set(two.viewer.layers.selection), two.layer

    two.choose(two.viewer.layers["ctrl"])
    before = state()
    two.denoise(Choices(), continued=continued)
    events = [
        n2v.Progress(stage="train", step=2),
        messages.NewPreview(PLANE, two.job.view),
        messages.Line("detail", "Footprint: none"),
    ]
    tell(two, *events, *[new_model()] * gives_a_model, messages.Line(end, "It ended."))
    assert state() == before
    assert (kinds(two), len(two.models)) == ([end, "bad", "warning", *["note"] * gives_a_model], 2 + gives_a_model)


def test_a_step_that_no_longer_suits_its_axis_gets_a_warning(session):
    session.viewer.add_image(np.ones((3, 32, 32)), scale=(0.5, 1, 1), units="um")
    session.name_axes("T")
    assert "0.5 micrometer is not saved" in caveats(session.picture)[0]


def test_results_and_unsaved_models_outlive_their_dock(session):
    session.viewer.add_image(PLANE, name="a")
    halve(session)
    session.close()
    reopened = Session(session.viewer, NoChild())
    assert (str(reopened.model), kinds(reopened)[0]) == ("Model: trained on a (2D, not saved)", "good")


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".ome.zarr"])
def test_a_calibrated_hyperstack_is_opened_and_saved_whole(tmp_path, suffix):
    scale = {"T": 30, "Z": 0.5, "Y": 0.1, "X": 0.1}
    image = n2v.Image(np.stack([two_channels()] * 3), "TCZYX", scale=scale, channel_names=("a", "b"))
    n2v.write(tmp_path / "in.ome.tif", image)
    viewer = ViewerModel()
    viewer.open(tmp_path / "in.ome.tif", plugin="n2v")
    viewer.layers.save(str(tmp_path / f"out{suffix}"), plugin="n2v")
    saved = n2v.read(tmp_path / f"out{suffix}")
    assert (saved.scale, saved.channel_names) == (pytest.approx(scale), ("a", "b"))
    assert np.array_equal(np.einsum(f"{saved.axes}->TCZYX", saved), image)


@pytest.mark.parametrize("plugin", ["n2v", "napari"])
def test_a_tiff_that_is_saved_as_mrc_is_turned_over(tmp_path, plugin):
    n2v.write(tmp_path / "a.tif", PLANE)
    viewer = ViewerModel()
    viewer.open(tmp_path / "a.tif", plugin=plugin)
    n2v.write(tmp_path / "a.mrc", Picture.of(viewer.layers).image())
    assert np.array_equal(need("mrcfile").read(tmp_path / "a.mrc"), PLANE[::-1])


def test_a_file_opens_at_its_first_readable_image(tmp_path):
    plate = tmp_path / "plate.zarr"
    for well in ("A/1", "A/2"):
        n2v.write(tmp_path / "well.zarr", PLANE)
        shutil.move(tmp_path / "well.zarr", plate / well / "0")
    (plate / ".zgroup").write_text('{"zarr_format": 2}')
    shutil.rmtree(plate / "A/1/0/0")
    with pytest.warns(n2v.N2VWarning, match="series 0|only A/2"):
        [layer] = ViewerModel().open(plate, plugin="n2v")
    assert np.array_equal(layer.data.compute(), PLANE)


def test_a_result_of_several_channels_is_saved_under_its_own_name(session, tmp_path):
    session.viewer.add_image(np.stack([PLANE, PLANE]), channel_axis=0, name=["c DAPI", "c GFP"])
    halve(session)
    session.save_result(tmp_path / "a.tif")
    assert session.job.image.name == "c DAPI denoised and 1 more channel"


def test_saving_never_spoils_the_file_that_a_layer_is_read_from(tmp_path):
    n2v.write(path := tmp_path / "a.ome.tif", two_channels(), axes="CZYX")
    viewer = ViewerModel()
    layers = viewer.open(path, plugin="n2v")
    viewer.layers.selection = layers[1:]
    with pytest.raises(n2v.N2VError, match=r"a\.ome\.tif"):
        viewer.layers.save(str(path), selected=True, plugin="n2v")
    assert np.array_equal(n2v.read(path), two_channels())


def test_the_reader_takes_every_suffix_that_n2v_does():
    manifest = yaml.safe_load(Path(napari_n2v.__file__).with_name("napari.yaml").read_text(encoding="utf-8"))
    patterns = set(manifest["contributions"]["readers"][0]["filename_patterns"])
    assert {f"*{Path(f'a{suffix}').suffix}" for form in FORMATS for suffix in form.suffixes} <= patterns


@pytest.mark.parametrize(
    ("option", "value", "words"),
    [
        ("footprint", "5x5", "it failed. Use '5x5' under Training > Footprint"),
        ("hot_pixels", False, "it failed. Use Settings > Fix flaws unticked"),
        ("smooth", True, "it failed. Use Settings > Smooth"),
        ("overwrite", True, "it failed"),
    ],
)
def test_advice_names_a_control_or_is_left_out(option, value, words):
    with pytest.raises(n2v.InputError) as error, messages.naming_controls():
        raise n2v.InputError(n2v.Notice("code", "it failed", "Use {}", option, value))
    assert str(error.value) == words
