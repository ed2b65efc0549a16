"""A real napari viewer, driven as a user would. Run by test_napari.py."""

import sys
from dataclasses import replace

import dask.array as da
import napari
import numpy as np
import psutil
import pytest
from qtpy.QtWidgets import QFileDialog

import n2v
from napari_n2v import layers, messages, panels

UNTIL_STOPPED = 10**6  # steps


@pytest.fixture
def viewer(qtbot):
    viewer = napari.Viewer()
    yield viewer
    children = psutil.Process().children()
    viewer.close()
    qtbot.waitUntil(lambda: not any(alive(child) for child in children if is_ours(child)), timeout=10_000)
    assert not {"tensorflow", "keras"} & set(sys.modules)


def alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


def is_ours(process):
    return alive(process) and "napari_n2v.child" in process.cmdline()


@pytest.fixture
def widget(viewer):
    return viewer.window.add_plugin_dock_widget("n2v", "Denoise")[1]


@pytest.fixture
def train_for(widget, monkeypatch):
    """Give the widget's next trainings a seed and a number of steps, so that the machine's speed does not matter."""
    submit = widget.child.submit

    def set_steps(steps):
        def submit_with_steps(job):
            if isinstance(job, messages.Train):
                job = replace(job, training=replace(job.training, time=None, steps=steps, seed=0))
            submit(job)

        monkeypatch.setattr(widget.child, "submit", submit_with_steps)

    return set_steps


def steps_trained(model_file):
    return n2v.load(model_file).history[-1]["step"]


@pytest.fixture
def finish(qtbot, widget):
    def wait(fails=False):
        assert widget.busy
        qtbot.waitUntil(lambda: not widget.busy, timeout=180_000)
        assert any(kind == "error" for kind, _ in widget.messages.entries) == fails, widget.messages.text

    return wait


def test_train_stop_continue_predict_save_load_export(viewer, widget, train_for, finish, qtbot, tmp_path):
    (source,) = viewer.open_sample("n2v", "2d")
    source.scale = (2, 3)
    source.translate = (10, 20)
    source.colormap = "magma"
    source.contrast_limits = (90, 400)
    train_for(UNTIL_STOPPED)
    widget.denoise_button.native.click()
    qtbot.waitUntil(lambda: "cells preview" in viewer.layers and len(widget.curve.points) > 20, timeout=120_000)
    assert "CPU" in widget.status.value or "GPU" in widget.status.value
    assert "left" in widget.status.value
    viewer.camera.zoom *= 8
    qtbot.waitUntil(lambda: viewer.layers["cells preview"].data.shape[0] < 200, timeout=120_000)
    assert viewer.layers["cells preview"].translate[0] > 100
    assert widget.minimumSizeHint().height() < 500
    widget.stop_button.native.click()
    finish()
    result = viewer.layers["cells denoised"]
    assert [layer.name for layer in viewer.layers] == ["cells", "cells denoised"]
    assert (tuple(result.scale), tuple(result.translate), result.colormap.name) == ((2, 3), (10, 20), "magma")
    assert (result.data.shape, list(result.contrast_limits)) == (source.data.shape, [90, 400])
    assert "Footprint: none" in widget.messages.text
    widget.residual_button.native.click()
    assert np.allclose(viewer.layers[-1].data, source.data - result.data)

    train_for(200)
    widget.denoise_button.native.click()
    finish()
    assert "Verdict: good" in widget.messages.text
    train_for(3)
    widget.continue_button.native.click()
    finish()
    assert widget.curve.points[-1].step == 203
    latest = viewer.layers[-1].data
    for action, name in ((widget.save, "m.n2v"), (widget.export, "m.onnx"), (widget.load, "m.n2v")):
        action(tmp_path / name)
        finish()
    assert steps_trained(tmp_path / "m.n2v") == 203
    assert (tmp_path / "m.onnx").stat().st_size > 10**5
    widget.more.apply.native.click()
    finish()
    assert np.allclose(viewer.layers[-1].data, latest, atol=0.01)

    n2v.write(tmp_path / "in/a.tif", source.data)
    n2v.write(tmp_path / "in/b.tif", source.data)
    n2v.write(tmp_path / "out/a.tif", source.data)
    (tmp_path / "in/Thumbs.db").write_text("junk")
    (tmp_path / "in/a_damaged.tif").write_text("junk")
    widget.apply_folder(tmp_path / "in", tmp_path / "out")
    finish()
    assert np.array_equal(n2v.read(tmp_path / "out/a.tif"), source.data)
    assert np.allclose(n2v.read(tmp_path / "out/b.tif"), latest, atol=0.01)
    assert "a.tif: already exists, and was left as it is" in widget.messages.text
    assert "a_damaged.tif: truncated, damaged" in widget.messages.text
    assert "Wrote 1 image(s)" in widget.messages.text

    (tmp_path / "in/a_damaged.tif").unlink()
    n2v.write(tmp_path / "movies/a.tif", np.stack([source.data[:64, :64]] * 3), axes="ZYX")
    widget.more.source.value = panels.FOLDER
    widget.more.validation.value = source
    for folder, axes in (("in", ""), ("movies", "TYX")):  # the axes are for the files, and not for the layer
        widget.more.folder.value = tmp_path / folder
        widget.more.folder_axes.value = axes
        widget.denoise_button.native.click()
        finish()
        assert (n2v.load(widget.model).axes, steps_trained(widget.model)) == ("YX", 3)


def test_layers_of_every_kind_work_with_defaults(viewer, widget, train_for, finish):
    volume = np.asarray(n2v.sample("3d"))
    plane = np.asarray(n2v.sample("2d"))
    train_for(30)
    for add in (
        lambda: viewer.open_sample("n2v", "rgb")[0],
        lambda: viewer.add_image(volume[:7]),
        lambda: viewer.add_image(da.from_array(volume[:7], chunks=(1, 128, 128)), scale=(3, 1, 1)),
        lambda: viewer.add_image([plane, plane[::2, ::2]], multiscale=True),
    ):
        viewer.layers.clear()
        source = add()
        widget.denoise_button.native.click()
        finish()
        result = viewer.layers[-1]
        pixels = np.asarray(layers.pixels(source))
        assert (result.data.shape, result.rgb) == (pixels.shape, source.rgb)
        assert result.data.mean() == pytest.approx(pixels.mean(), rel=0.02)
        widget.residual_button.native.click()
        assert viewer.layers[-1].data.shape == pixels.shape


def test_axes_in_words_errors_a_killed_child_and_closing(viewer, widget, train_for, finish, qtbot):
    train_for(UNTIL_STOPPED)
    widget.denoise_button.native.click()
    assert "Open an image" in widget.messages.text
    viewer.add_image(np.full((40, 2, 32, 32), np.nan, "f4"), name="<b>x</b>", contrast_limits=(0, 1))
    assert [box.current_choice for box in widget.axes.boxes] == ["40 slices", "2 channels"]
    widget.denoise_button.native.click()
    finish(fails=True)
    assert "<b>x</b>: the image holds NaN" in widget.messages.native.toPlainText()
    viewer.open_sample("n2v", "line_noise")
    widget.denoise_button.native.click()
    qtbot.waitUntil(lambda: "Footprint: 1x" in widget.messages.text, timeout=120_000)
    widget.child.process.kill()
    finish(fails=True)
    assert "ended unexpectedly" in widget.messages.text
    widget.denoise_button.native.click()
    qtbot.waitUntil(lambda: "Footprint" in widget.messages.text, timeout=120_000)
    child = psutil.Process(widget.child.process.pid)
    viewer.window.remove_dock_widget(widget)
    qtbot.waitUntil(lambda: not alive(child), timeout=10_000)


def test_the_dialogs_and_the_chosen_time_reach_the_jobs(viewer, widget, monkeypatch, tmp_path):
    jobs = []
    monkeypatch.setattr(widget, "_start", lambda job, status: jobs.append(job))
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "m"), ""))
    viewer.open_sample("n2v", "2d")
    widget.time.value = "2min"
    widget.denoise_button.native.click()
    assert jobs.pop().training.time == "2min"

    widget.model = tmp_path / "current.n2v"
    widget.more.export.changed.emit(True)
    assert jobs.pop() == messages.Export(model=widget.model, path=tmp_path / "m.bioimageio.zip")
    (tmp_path / "m.n2v").touch()
    widget.more.save.changed.emit(True)
    assert not jobs
    assert "m.n2v already exists" in widget.messages.text
