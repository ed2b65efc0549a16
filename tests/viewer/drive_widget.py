"""A real napari viewer, driven as a user would. Run by test_napari.py."""

import sys

import dask.array as da
import napari
import numpy as np
import psutil
import pytest

import n2v
from napari_n2v import layers, panels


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
    widget = viewer.window.add_plugin_dock_widget("n2v", "Denoise")[1]
    widget.time.set_choice("a moment", "0.3s")
    return widget


@pytest.fixture
def finish(qtbot, widget):
    def wait(fails=False):
        assert widget.busy
        qtbot.waitUntil(lambda: not widget.busy, timeout=180_000)
        assert any(kind == "error" for kind, _ in widget.messages.entries) == fails, widget.messages.text

    return wait


def test_train_stop_continue_predict_save_load_export(viewer, widget, finish, qtbot, tmp_path):
    (source,) = viewer.open_sample("n2v", "2d")
    source.scale, source.translate, source.colormap, source.contrast_limits = (2, 3), (10, 20), "magma", (90, 400)
    widget.denoise_button.native.click()
    qtbot.waitUntil(lambda: "cells preview" in viewer.layers and len(widget.curve.points) > 20, timeout=120_000)
    assert "CPU" in widget.status.value or "GPU" in widget.status.value
    assert "left" in widget.status.value
    viewer.camera.zoom *= 8
    qtbot.waitUntil(lambda: viewer.layers["cells preview"].data.shape[0] < 200, timeout=30_000)
    assert viewer.layers["cells preview"].translate[0] > 100
    assert widget.minimumSizeHint().height() < 500
    qtbot.waitUntil(lambda: widget.curve.points[-1]["step"] >= 200, timeout=120_000)  # enough for a good verdict
    widget.stop_button.native.click()
    finish()
    result = viewer.layers["cells denoised"]
    assert [layer.name for layer in viewer.layers] == ["cells", "cells denoised"]
    assert (tuple(result.scale), tuple(result.translate), result.colormap.name) == ((2, 3), (10, 20), "magma")
    assert (result.data.shape, list(result.contrast_limits)) == (source.data.shape, [90, 400])
    assert "Verdict: good" in widget.messages.text
    assert "Footprint: none" in widget.messages.text
    widget.residual_button.native.click()
    assert np.allclose(viewer.layers[-1].data, source.data - result.data)

    steps = n2v.load(widget.model).history[-1]["step"]
    widget.time.value = "0.3s"
    widget.continue_button.native.click()
    finish()
    latest = viewer.layers[-1].data
    for action, name in ((widget.save, "m.n2v"), (widget.export, "m.onnx"), (widget.load, "m.n2v")):
        action(tmp_path / name)
        finish()
    assert n2v.load(tmp_path / "m.n2v").history[-1]["step"] > steps
    assert (tmp_path / "m.onnx").stat().st_size > 10**5
    widget.more.apply.native.click()
    finish()
    assert np.allclose(viewer.layers[-1].data, latest, atol=0.01)

    n2v.write(tmp_path / "in/a.tif", source.data)
    (tmp_path / "in/Thumbs.db").write_text("junk")
    widget.apply_folder(tmp_path / "in", tmp_path / "out")
    finish()
    assert np.allclose(n2v.read(tmp_path / "out/a.tif"), latest, atol=0.01)
    widget.more.source.value, widget.more.folder.value, widget.more.validation.value = (
        panels.FOLDER,
        tmp_path / "in",
        source,
    )
    widget.denoise_button.native.click()
    finish()
    assert n2v.load(widget.model).history[-1]["step"] < steps


def test_layers_of_every_kind_work_with_defaults(viewer, widget, finish):
    volume, plane = np.asarray(n2v.sample("3d")), np.asarray(n2v.sample("2d"))
    widget.time.value = "0.3s"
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
        result, pixels = viewer.layers[-1], np.asarray(layers.pixels(source))
        assert (result.data.shape, result.rgb) == (pixels.shape, source.rgb)
        assert result.data.mean() == pytest.approx(pixels.mean(), abs=0.3 * pixels.std())  # barely trained
        widget.residual_button.native.click()
        assert viewer.layers[-1].data.shape == pixels.shape


def test_axes_in_words_errors_a_killed_child_and_closing(viewer, widget, finish, qtbot):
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
