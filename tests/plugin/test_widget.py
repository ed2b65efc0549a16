"""A real napari viewer, driven as a user would."""

import csv
import shutil
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
import pytest
import tifffile
from qtpy.QtCore import QPoint, Qt, QUrl
from qtpy.QtWidgets import QAbstractButton, QComboBox, QFileDialog, QLineEdit, QTabBar
from scipy import ndimage
from support import unavailable
from viewer_support import alive, said, two_channels, write_czi

import n2v
from napari_n2v import axes, dialogs, messages, panels, view
from napari_n2v.comparison import Shown
from napari_n2v.dialogs import SeriesList
from napari_n2v.widget import TRAIN_ANEW, USE_IT

UNTIL_STOPPED = 10**6  # steps
CAPTIONS = 80  # rows of the canvas


def steps_trained(model_file):
    return n2v.load(model_file).history[-1]["step"]


def noise_on_screen(viewer):
    screen = viewer.screenshot(canvas_only=True, flash=False)[:-CAPTIONS, :, :3].astype(float)
    return np.std(screen - ndimage.gaussian_filter(screen, (6, 6, 0)))


def zoom(viewer, factor):
    viewer.scene.camera.zoom *= factor


def visible(viewer):
    return [layer for layer in viewer.layers if layer.visible]


def rows_of(table):
    with table.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_calcium_movie_gives_a_table_of_traces(viewer, widget, finish, answer, qtbot, monkeypatch, tmp_path):
    movie, truth = (np.asarray(n2v.sample("movie", noisy=kind))[:110, 48:, :48] for kind in (True, False))
    source = viewer.add_image(movie, name="neurons", scale=(1, 0.24, 0.24))
    widget.time.value = "0"
    asked = answer("A movie")
    monkeypatch.setattr("napari_n2v.view.TRIAL", view.TRIAL._replace(frames=20))
    widget.try_button.native.click()
    finish()
    assert (len(viewer.layers[-1].data), widget.denoise_button.text) == (20, "Denoise all")
    assert "and gives 1.0 MB" in widget.outcome.verdict.toPlainText()
    widget.denoise_button.native.click()
    finish()
    assert (len(asked), [layer.name for layer in viewer.layers]) == (1, ["neurons", "neurons denoised"])
    assert "for movies" in widget.status.value

    liveliest = np.add(np.unravel_index(truth[:, 5:-5, 5:-5].std(axis=0).argmax(), (38, 38)), 5)
    canvas = viewer.window._qt_viewer.canvas.native
    camera = viewer.scene.camera
    down, right = (source.data_to_world([0, *liveliest])[1:] - np.array(camera.center[1:])) * camera.zoom
    on_screen = QPoint(round(canvas.width() / 2 + right), round(canvas.height() / 2 + down))
    qtbot.mouseClick(canvas, Qt.MouseButton.LeftButton, pos=on_screen)
    plot = widget.outcome.plot
    qtbot.waitUntil(plot.native.isVisible, timeout=60_000)
    viewer.dims.set_point(0, 17)
    assert plot.now.value() == 17

    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "traces"), ""))
    widget.outcome.save_table.native.click()
    finish()
    rows = rows_of(tmp_path / "traces.csv")
    cell = np.hypot(*(np.indices((48, 48)) - liveliest[:, None, None])) <= 3.5
    expected = n2v.measure(movie, viewer.layers["neurons denoised"].data, cell, axes="TYX")
    for name in ("label", "frame", "raw", "raw_error", "denoised"):
        assert [float(row[name]) for row in rows] == pytest.approx([row[name] for row in expected])
    raw, denoised = (line.getData()[1] for line in plot.native.lines)
    assert (raw, denoised) == tuple(pytest.approx([row[name] for row in expected]) for name in ("raw", "denoised"))
    true = truth[:, cell].mean(axis=1)
    assert np.std(denoised - true) < np.std(raw - true)

    widget.more.source.value = widget.more.validation.value = panels.FOLDER
    for unfold in (widget.outcome.fold.native.click, widget.more.native.expand):
        unfold()
        assert widget.minimumSizeHint().height() <= 635  # what a window of 700 pixels leaves it


def test_the_remedy_is_a_button_and_the_verdict_leads_to_its_place(viewer, widget, finish):
    rng = np.random.default_rng(0)
    spots = np.zeros((256, 256))
    spots[tuple(rng.integers(8, 248, (2, 150)))] = 250
    viewer.add_image(rng.normal(100 + ndimage.gaussian_filter(spots, 1.2), 10), name="spots")
    widget.time.value = "0"
    widget.more.smooth.value = True
    widget.denoise_button.native.click()
    finish()
    outcome = widget.outcome
    [headline] = outcome.verdict.entries
    assert ("Smoothing" in headline.text, outcome.details.isVisible()) == (True, False)
    outcome.verdict.anchorClicked.emit(QUrl("0"))
    assert viewer.scene.camera.center[1:] == pytest.approx([dict(headline.place)[axis] for axis in "YX"])
    outcome.remedy.native.click()
    finish()
    assert [layer.name for layer in viewer.layers] == ["spots", "spots denoised (smooth)", "spots denoised", "clicked"]
    assert (widget.more.smooth.value, "Smoothing" in said(widget)) == (False, False)


def test_cancel_waits_neither_for_a_layer_nor_for_the_child(viewer, widget, finish, qtbot, tmp_path):
    may_read = threading.Event()

    def read(block, block_id=None):
        if block_id[0] % 50 == 30:
            may_read.wait()
        return block

    stack = da.ones((200, 32, 32), chunks=(1, 32, 32)).map_blocks(read, meta=np.empty((0, 0, 0)))
    viewer.add_image(stack, axis_labels="tyx", contrast_limits=(0, 1))
    widget.time.value = "0"
    try:
        widget.denoise_button.native.click()
        qtbot.waitUntil(lambda: "Reading" in widget.status.value and widget.bar.value > 0, timeout=60_000)
        child = psutil.Process(widget.child.process.pid)
        child.suspend()  # as deaf as in a long call of a library
        widget.cancel_button.native.click()
        finish()
        child.resume()
    finally:
        may_read.set()
    assert (said(widget), len(viewer.layers)) == ("Cancelled.", 1)
    viewer.add_image(PLANE, name="next")
    widget.denoise_button.native.click()
    finish()
    assert (len(viewer.layers), viewer.layers[-1].name, alive(child)) == (3, "next denoised", False)
    assert list(widget.child.folder.glob("input-*")) == []

    for number in range(20):
        n2v.write(tmp_path / f"in/a{number:02}.tif", PLANE)
    widget.session.apply_folder(tmp_path / "in", tmp_path / "out", widget.more.prediction_choices())
    qtbot.waitUntil(lambda: widget.outcome.files.count() > 0, timeout=60_000)
    widget.cancel_button.native.click()
    finish()
    qtbot.waitUntil((tmp_path / "out/summary.csv").exists, timeout=60_000)
    assert rows_of(tmp_path / "out/summary.csv")[0]["output"] == "a00.tif"
    assert list(tmp_path.glob("out/*.partial")) == []


def test_a_czi_stack_is_denoised_compared_saved_and_reopened(
    viewer, widget, train_for, finish, qtbot, monkeypatch, tmp_path
):
    sources = viewer.open(write_czi(tmp_path / "cells.czi", two_channels()), plugin="n2v")
    assert [layer.name for layer in sources] == ["cells DAPI", "cells GFP"]
    assert "2 channels" in widget.axes.size.value
    zoom(viewer, 3)
    before = noise_on_screen(viewer)
    train_for(2)
    widget.denoise_button.native.click()
    finish()
    results = list(viewer.layers)[2:]
    assert [layer.name for layer in results] == ["cells DAPI denoised", "cells GFP denoised"]
    assert noise_on_screen(viewer) < before / 2
    assert "above their background" in said(widget)

    canvas = viewer.window._qt_viewer.canvas.native
    assert visible(viewer) == results
    qtbot.keyClick(canvas, Qt.Key.Key_N)
    assert (visible(viewer), widget.compare.value) == (sources, Shown.BEFORE)
    qtbot.keyClick(canvas, Qt.Key.Key_N, Qt.KeyboardModifier.ShiftModifier)
    assert (visible(viewer), widget.compare.value) == (sources + results, Shown.BOTH)
    widget.compare.value = Shown.AFTER

    for button, name in ((widget.save_button, "clean.ome.tif"), (widget.report_button, "report.html")):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, name=name: (str(tmp_path / name), ""))
        button.native.click()
        finish()
    assert "Verdict: " in said(widget)
    assert "2 steps" in (tmp_path / "report.html").read_text(encoding="utf-8")
    viewer.layers.selection = results
    viewer.layers.save(str(tmp_path / "by_menu.tif"), selected=True, plugin="n2v")
    for name in ("clean.ome.tif", "by_menu.tif"):
        for opened, result in zip(viewer.open(tmp_path / name, plugin="n2v"), results, strict=True):
            assert np.array_equal(np.asarray(opened.data), result.data)
            assert opened.scale == pytest.approx([0.5, 0.1, 0.1])
            assert (opened.units, opened.axis_labels) == (result.units, ("z", "y", "x"))
            assert np.allclose(opened.colormap.map([1.0]), result.colormap.map([1.0]))
        saved = n2v.read(tmp_path / name)
        assert (saved.channel_names, saved.metadata["n2v"]["steps"]) == (("DAPI", "GFP"), 2)


def test_the_selected_one_of_two_results_is_saved(viewer, widget, finish, qtbot, monkeypatch, tmp_path):
    plane = np.asarray(n2v.sample("2d"))[:96, :96]
    widget.time.value = "0"
    for name, pixels in (("ctrl", plane), ("treated", 2 * plane.T)):
        viewer.add_image(pixels, name=name)
        widget.denoise_button.native.click()
        finish()
    ctrl, result, _, other = viewer.layers
    viewer.layers.selection = [result]
    assert (widget.outcome.heading.value, widget.layer.value) == ("Result: ctrl denoised", ctrl)
    monkeypatch.setattr(
        QFileDialog, "getSaveFileName", lambda _, title, name, kinds: (str(tmp_path / Path(name).name), "")
    )
    widget.save_button.native.click()
    finish()
    assert np.array_equal(n2v.read(tmp_path / "ctrl denoised.ome.tif"), result.data)
    assert "Wrote ctrl denoised to" in widget.outcome.news.toPlainText()
    qtbot.keyClick(viewer.window._qt_viewer.canvas.native, Qt.Key.Key_N)
    assert visible(viewer) == [ctrl]
    viewer.layers.selection = [result, other]
    assert (widget.save_row.visible, "Verdict" in said(widget)) == (False, False)


def test_a_layer_on_a_large_offset_gets_a_result_that_holds_its_detail(viewer, widget, finish):
    noisy, truth = (np.asarray(n2v.sample(noisy=kind), np.float64)[:96, :96] for kind in (True, False))
    widget.time.value = "0"
    viewer.add_image(np.uint32(noisy + 4e9))
    widget.denoise_button.native.click()
    finish()
    assert np.std(viewer.layers[-1].data - 4e9 - truth) < np.std(noisy - truth) / 2
    assert "ImageJ" not in said(widget)


def test_removing_a_layer_after_a_dock_was_drawn_does_not_crash(viewer, widget, qtbot):
    window = viewer.window._qt_window
    for _ in range(4):
        viewer.add_image(np.random.default_rng(0).random((64, 64), np.float32))
        window.grab()
    while len(viewer.layers) > 1:
        qtbot.wait(200)
        widget.repaint()
        viewer.layers.pop(0)
        window.grab()
        assert noise_on_screen(viewer) > 10


def test_a_file_of_several_images_offers_a_choice(viewer, tmp_path):
    with tifffile.TiffWriter(tmp_path / "wells.ome.tif", ome=True) as file:  # its own UUID would open a socket
        for name, side in (("A1", 40), ("B2", 50)):
            file.write(np.ones((side, side), np.uint8), metadata={"Name": name, "UUID": uuid.uuid4().urn})
    viewer.open(tmp_path / "wells.ome.tif", plugin="n2v")
    choice = viewer.window._qt_window.findChild(SeriesList)
    choice.item(1).setCheckState(Qt.CheckState.Checked)
    choice.item(0).setCheckState(Qt.CheckState.Unchecked)
    assert [(layer.name, layer.data.shape) for layer in viewer.layers] == [("wells B2", (50, 50))]


def test_every_control_has_a_tooltip(viewer, widget):
    viewer.add_image(np.ones((5, 2, 8, 8)))
    controls = [part for kind in (QAbstractButton, QComboBox, QLineEdit) for part in widget.findChildren(kind)]
    ours = [part for part in controls if not isinstance(part.parent(), QTabBar)]
    assert len(ours) > 25
    assert [part for part in ours if not part.toolTip()] == []


def test_train_stop_continue_predict_save_load_export(viewer, widget, train_for, finish, answer, qtbot, tmp_path):
    (source,) = viewer.open_sample("n2v", "2d")
    source.scale = (2, 3)
    source.translate = (10, 20)
    source.colormap = "magma"
    source.contrast_limits = (90, 400)
    train_for(UNTIL_STOPPED)
    widget.denoise_button.native.click()
    qtbot.waitUntil(lambda: "cells preview" in viewer.layers and len(widget.outcome.curve.points) > 20, timeout=120_000)
    assert "CPU" in widget.status.value or "GPU" in widget.status.value
    assert "left" in widget.status.value
    viewer.reset_view()
    zoom(viewer, 8)
    preview = viewer.layers["cells preview"]
    qtbot.waitUntil(lambda: preview.data.shape[0] < 200 and preview.translate[0] > 100, timeout=60_000)
    assert widget.minimumSizeHint().height() < 500
    widget.stop_button.native.click()
    finish()
    result = viewer.layers["cells denoised"]
    assert [layer.name for layer in viewer.layers] == ["cells", "cells denoised"]
    assert (tuple(result.scale), tuple(result.translate), result.colormap.name) == ((2, 3), (10, 20), "magma")
    assert (result.data.shape, list(result.contrast_limits)) == (source.data.shape, [90, 400])
    assert "Footprint: none" in said(widget)
    assert "not saved" in widget.status.value
    widget.compare.value = Shown.RESIDUAL
    assert np.allclose(viewer.layers[-1].data, source.data - result.data)

    asked = answer(None)
    widget.denoise_button.native.click()
    assert (len(asked), widget.busy) == (1, False)
    answer(TRAIN_ANEW)
    train_for(20)
    widget.denoise_button.native.click()
    finish()
    assert "Verdict: good" in said(widget)
    train_for(3)
    widget.continue_button.native.click()
    finish()
    viewer.theme = "light"
    assert widget.outcome.curve.native.backgroundBrush().color().lightness() > 200
    latest = viewer.layers[-1].data
    session = widget.session
    for action, name in ((session.save, "m.n2v"), (session.export, "m.onnx"), (session.load, "m.n2v")):
        action(tmp_path / name)
        finish()
    assert steps_trained(tmp_path / "m.n2v") == 23
    assert (tmp_path / "m.onnx").stat().st_size > 10**5
    answer(USE_IT)
    widget.denoise_button.native.click()
    finish()
    assert np.allclose(viewer.layers[-1].data, latest, atol=0.01)

    n2v.write(tmp_path / "in/a.tif", source.data)
    n2v.write(tmp_path / "in/b.tif", source.data)
    n2v.write(tmp_path / "out/a.tif", source.data)
    (tmp_path / "in/Thumbs.db").write_text("junk")
    (tmp_path / "in/a_damaged.tif").write_text("junk")
    session.apply_folder(tmp_path / "in", tmp_path / "out", widget.more.prediction_choices())
    finish()
    assert np.array_equal(n2v.read(tmp_path / "out/a.tif"), source.data)
    assert np.allclose(n2v.read(tmp_path / "out/b.tif"), latest, atol=0.01)
    files = widget.outcome.files
    rows = [files.item(row).text().partition("\n")[0] for row in range(files.count())]
    assert rows == ["Failed: a_damaged.tif", "Skipped: a.tif", "Good: b.tif"]
    assert ("Wrote 1 of 3 images" in said(widget), "Verdict" in said(widget)) == (True, False)
    statuses = [(row["input"], row["status"], row["verdict"]) for row in rows_of(tmp_path / "out/summary.csv")]
    assert statuses == [("a.tif", "failed", ""), ("a_damaged.tif", "failed", ""), ("b.tif", "done", "good")]
    for press in (qtbot.mouseClick, qtbot.mouseDClick):
        press(files.viewport(), Qt.MouseButton.LeftButton, pos=files.visualItemRect(files.item(2)).center())
    assert [layer.name for layer in visible(viewer)] == ["b", "b denoised"]
    viewer.layers.selection = [source]

    (tmp_path / "in/a_damaged.tif").unlink()
    n2v.write(tmp_path / "movies/a.tif", np.stack([source.data[:64, :64]] * 3), axes="ZYX")
    answer(TRAIN_ANEW)
    widget.more.source.value = panels.FOLDER
    widget.more.validation.value = source
    for folder, letters in (("in", ""), ("movies", "TYX")):  # the axes are for the files, and not for the layer
        widget.more.folder.value = tmp_path / folder
        widget.more.folder_axes.value = letters
        widget.denoise_button.native.click()
        finish()
        assert (n2v.load(widget.model).axes, steps_trained(widget.model)) == ("YX", 3)


def test_a_pair_a_target_and_a_mask_reach_the_result(viewer, widget, train_for, finish, tmp_path):
    truth = np.asarray(n2v.sample(noisy=False))[:128, :128]
    first, second = np.random.default_rng(0).normal(truth, 30, (2, 128, 128)).astype(np.float32)
    target, pair, source = (
        viewer.add_image(own, name=name) for name, own in (("t", 5 * truth), ("b", second), ("a", first))
    )
    more = widget.more
    more.mask.value = viewer.add_shapes([[(0, 0), (127, 19)]])
    more.mask_side.value = False
    more.partner.value = pair
    widget.time.value = "0"
    widget.denoise_button.native.click()
    finish()
    measured = np.indices(truth.shape)[1] >= 20
    expected = n2v.Job(first, pair=second, mask=measured).predict(n2v.load(widget.model), progress=False)
    assert np.allclose(viewer.layers["a denoised (pair)"].data, expected, atol=0.01)
    widget.session.save_report(tmp_path / "report.html")
    finish()

    more.partner.value, more.partner_kind.value = target, panels.TARGET
    train_for(2)
    widget.denoise_button.native.click()
    finish()
    result = viewer.layers["a denoised"]
    assert (result.metadata["n2v"]["settings"]["partners"], "its target" in widget.status.value) == ("targets", True)
    assert np.array_equal(result.data[~measured], first[~measured])
    for layer, partner in ((pair, panels.NONE), (source, target)):
        viewer.layers.selection = [layer]
        assert more.partner.value == partner


PLANE = np.asarray(n2v.sample("2d"))[:96, :96]
VOLUME = np.asarray(n2v.sample("3d"))[:7, :64, :64]
KINDS = {
    "colour": (np.asarray(n2v.sample("rgb"))[:96, :96], {"rgb": True}),
    "unnamed stack": (VOLUME, {}),
    "axes of length one": (PLANE[None, None], {}),
    "movie": (np.asarray(n2v.sample("movie"))[:20, :48, :48], {"axis_labels": "tyx"}),
    "line scan": (np.asarray(n2v.sample("movie"))[:100, 20], {"axis_labels": "tx"}),
    "signals": (PLANE, {"metadata": {"axes": "SX"}}),
    "lazy volume": (da.from_array(VOLUME, chunks=(1, 32, 32)), {"scale": (3, 1, 1)}),
    "pyramid": ([PLANE, PLANE[::2, ::2]], {"multiscale": True}),
}


@pytest.mark.slow
def test_layers_of_every_kind_work_with_defaults(viewer, widget, finish):
    viewer.window._qt_window.hide()  # drawing without a GPU would take most of the time
    widget.time.value = "0"
    for kind, (data, options) in KINDS.items():
        viewer.layers.clear()
        source = viewer.add_image(data, **options)
        widget.denoise()
        finish()
        result = viewer.layers[-1]
        pixels = np.asarray(axes.pixels(source))
        assert (result.data.shape, result.rgb) == (pixels.shape, source.rgb), kind
        assert result.data.mean() == pytest.approx(pixels.mean(), rel=0.02), kind
        widget.compare.value = Shown.RESIDUAL
        assert viewer.layers[-1].data.shape == pixels.shape, kind


def test_settings_hold_and_what_was_there_stays(viewer, widget, train_for, finish, answer, qtbot, monkeypatch):
    monkeypatch.setattr("napari_n2v.process.GRACE_SECONDS", 100)  # the child ends the job by itself
    viewer.add_image(np.asarray(n2v.sample("movie"))[:20, :48, :48], name="movie", axis_labels="tyx")
    train_for(2)
    widget.denoise_button.native.click()
    assert not widget.more.causal.enabled
    finish()

    def state():
        verdicts = [line for line in widget.outcome.verdict.entries if line.text.startswith("Verdict")]
        return widget.model, widget.status.value, verdicts, widget.save_row.visible, visible(viewer), len(viewer.layers)

    before = state()
    widget.more.causal.value = True
    answer(USE_IT)
    for button in (widget.denoise_button, widget.continue_button):
        button.native.click()
        assert ("is not causal" in said(widget), state()) == (True, before)

    answer(TRAIN_ANEW)
    train_for(UNTIL_STOPPED)
    widget.denoise_button.native.click()
    qtbot.waitUntil(lambda: widget.stop_button.visible, timeout=120_000)
    widget.cancel_button.native.click()
    finish()
    assert ("Cancelled" in said(widget), state()) == (True, before)

    widget.more.corrects.value = False
    train_for(2)
    widget.denoise_button.native.click()
    finish()
    assert ("causal" in widget.status.value, n2v.load(widget.model).config.hot_pixels) == (True, False)
    widget.more.corrects.value = True
    widget.continue_button.native.click()
    finish()
    assert (n2v.load(widget.model).config.causal, n2v.load(widget.model).config.hot_pixels) == (True, True)

    before = state()
    train_for(UNTIL_STOPPED)
    widget.continue_button.native.click()
    qtbot.waitUntil(lambda: "Footprint" in said(widget), timeout=120_000)
    widget.child.process.kill()
    finish(fails=True)
    assert ("ended unexpectedly" in said(widget), state()) == (True, before)


def test_axes_in_words_errors_and_a_new_child_after_a_killed_one(viewer, widget, finish, answer):
    widget.child.process.kill()
    widget.child.process.wait()
    widget.time.value = "0"
    widget.denoise_button.native.click()
    assert "Open an image" in said(widget)
    viewer.add_image(np.full((40, 2, 32, 32), np.nan, "f4"), name="<b>x</b>", contrast_limits=(0, 1))
    assert [box.native.currentText() for box in widget.axes.boxes] == ["", "2 channels"]
    answer("A volume")
    widget.denoise_button.native.click()
    assert [box.current_choice for box in widget.axes.boxes] == ["40 slices", "2 channels"]
    finish(fails=True)
    assert "<b>x</b>: " in widget.outcome.news.toPlainText()
    viewer.open_sample("n2v", "line_noise")
    widget.denoise_button.native.click()
    finish()
    assert "Footprint: 1x" in said(widget)


@pytest.mark.parametrize("closed", ["the dock", "the viewer"])
def test_the_child_ends_with_what_is_closed(viewer, qtbot, closed):
    widget = viewer.window.add_plugin_dock_widget("n2v", "Denoise")[1]
    viewer.add_image(PLANE)
    widget.denoise_button.native.click()
    qtbot.waitUntil(lambda: widget.child.process is not None)
    child = psutil.Process(widget.child.process.pid)
    viewer.window.remove_dock_widget(widget) if closed == "the dock" else viewer.close()
    qtbot.waitUntil(lambda: not alive(child), timeout=10_000)


def test_the_controls_reach_the_job(viewer, widget, monkeypatch):
    jobs = []
    monkeypatch.setattr(widget.child, "submit", jobs.append)
    viewer.open_sample("n2v", "movie")
    marks = viewer.add_shapes([[(0, 0), (20, 30)]], shape_type="rectangle")
    widget.time.value = "2min"
    widget.more.causal.value = True
    widget.more.region.value = widget.more.mask.value = marks
    widget.more.mask_side.value = False
    assert "3 changed" in widget.more.native.text()
    widget.denoise_button.native.click()
    [job] = jobs
    assert (job.training.time, job.training.causal, job.shown.axes) == ("2min", True, "TYX")
    assert (np.sum(job.region), np.array_equal(job.mask, ~np.asarray(job.region))) == (21 * 31, True)

    widget.child.events.put(messages.Done())
    widget.session.poll()
    viewer.add_image(PLANE)
    more = widget.more
    more.method.value, more.steps.value, more.patch.value, more.batch.value = "n2v2", "30", "32", "x"
    widget.denoise_button.native.click()
    assert "Batch must be a whole number" in said(widget)
    more.batch.value, more.seed.value = "4", "0"
    widget.denoise_button.native.click()
    asked = jobs[1].training.keywords()
    assert [asked[name] for name in ("method", "time", "steps", "seed")] == ["n2v2", None, 30, 0]
    assert (asked["config"].patch, asked["config"].batch_size, jobs[1].mask) == ((32, 32), 4, None)


def test_smooth_gives_the_smooth_result_and_export(viewer, widget, finish, monkeypatch, tmp_path):
    viewer.add_image(PLANE)
    widget.time.value = "0"
    widget.more.smooth.value = True
    widget.denoise_button.native.click()
    finish()
    model = n2v.load(widget.model)
    assert np.allclose(viewer.layers[-1].data, model.predict(PLANE, smooth=True, progress=False), atol=0.01)
    assert not np.allclose(viewer.layers[-1].data, model.predict(PLANE, progress=False), atol=0.01)

    jobs = []
    monkeypatch.setattr(widget.child, "submit", jobs.append)
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, **__: (str(tmp_path / "m.onnx"), "ONNX (*.onnx)"))
    widget.more.export.native.click()
    assert [job.smooth for job in jobs] == [True]


def test_saving_takes_the_name_and_the_type_that_are_chosen(viewer, widget, finish, monkeypatch, tmp_path):
    n2v.write(tmp_path / "raw/a.tif", PLANE)
    viewer.open(tmp_path / "raw/a.tif", plugin="n2v")
    widget.time.value = "0"
    widget.denoise_button.native.click()
    finish()
    assert "untrained" in widget.status.value
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "m"), ""))
    widget.more.save.native.click()
    finish()
    assert n2v.load(tmp_path / "m.n2v").axes == "YX"
    widget.more.save.native.click()
    assert "m.n2v already exists" in said(widget)

    as_input = next(kind for kind in dialogs.RESULT_KINDS if dialogs.AS_INPUT in kind)
    for typed, kind, name in ((".png", "", "a denoised.png"), (" 0.5s", as_input, "a denoised 0.5s.ome.tif")):
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *args, t=typed, k=kind: (args[2] + t, k))
        widget.save_button.native.click()
        finish()
        saved = np.asarray(n2v.read(tmp_path / "raw" / name))
        assert (saved.dtype, np.array_equal(saved, viewer.layers[-1].data.round())) == (np.uint16, True)


WHOLE_JOB = """
import dataclasses, pathlib, time, napari, n2v
from napari_n2v.jobs import Choices

def finish():
    while widget.busy:
        widget.session.poll()
        time.sleep(0.05)
    assert "error" not in [line.kind for line in widget.session.findings.lines]

viewer = napari.Viewer()
widget = viewer.window.add_plugin_dock_widget("n2v", "Denoise")[1]
viewer.open("cells.czi", plugin="n2v")
widget.session.denoise(Choices(training=dataclasses.replace(Choices().training, steps=1)))
finish()
widget.session.save_result(pathlib.Path("result.ome.tif"))
finish()
widget.session.save_report(pathlib.Path("report.html"))
finish()
viewer.layers.selection = viewer.layers[-2:]
viewer.layers.save("by_menu.ome.tif", selected=True, plugin="n2v")
viewer.close()
"""


def test_a_job_opens_no_network_socket(tmp_path):
    if not shutil.which("strace") or subprocess.run(["strace", "true"], capture_output=True).returncode:
        unavailable("strace is not installed, or may not trace here")
    write_czi(tmp_path / "cells.czi", two_channels()[:, :1, :48, :48])
    watch = ["strace", "-f", "--seccomp-bpf", "-e", "trace=socket", "-o", "calls.txt"]
    done = subprocess.run([*watch, sys.executable, "-c", WHOLE_JOB], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert {"result.ome.tif", "report.html", "by_menu.ome.tif"} <= {path.name for path in tmp_path.iterdir()}
    calls = (tmp_path / "calls.txt").read_text().splitlines()
    assert any("AF_UNIX" in call for call in calls)  # the screen is reached so: the trace works
    assert [call for call in calls if "AF_INET" in call] == []
