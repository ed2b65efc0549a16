"""The plugin's state, its reader and its writer, with no Qt and no child process. Run by test_napari.py."""

import ast
import queue
import re
import subprocess
import sys
from pathlib import Path

import npe2
import numpy as np
import pytest
import yaml
from napari.components import ViewerModel
from viewer_support import two_channels

import n2v
import napari_n2v
from n2v.images.formats import FORMATS
from napari_n2v import messages
from napari_n2v.comparison import Shown
from napari_n2v.session import Choices, Session
from napari_n2v.wording import for_napari
from napari_n2v.writer import caveats

PLANE = np.arange(32 * 40, dtype=np.float32).reshape(32, 40)


@pytest.fixture(autouse=True, scope="module")
def plugins():
    npe2.PluginManager.instance().discover()


class NoChild:
    def __init__(self):
        self.events = queue.SimpleQueue()

    def submit(self, job):
        self.job = job

    def close(self):
        pass


@pytest.fixture
def session():
    return Session(ViewerModel(), NoChild())


def tell(session, *events):
    for event in (*events, messages.Done()):
        session.child.events.put(event)
    while session.job:
        session.poll()


def halve(session):
    """Denoise, with half of the image as the result."""
    session.denoise(Choices())
    result = messages.ResultLoaded(np.asarray(session.job.shown) / 2, {}, Path("m"), "good", ["no fault"])
    tell(session, messages.ModelReady(Path("m"), "2D", is_trained=True), messages.Notice("warning", "clipped"), result)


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
    tell(session, messages.ModelSaved(Path("kept.n2v")), messages.Notice("note", "Wrote it"))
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
    assert [layer.name for layer in session.viewer.layers if layer.visible] == ["b denoised", "a denoised [1]"]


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
    tell(session, messages.ResultLoaded(PLANE, {}, Path("m"), "good", ["no fault"]))
    assert [line.kind for line in session.findings.lines] == ["error"]


def test_a_step_that_no_longer_suits_its_axis_gets_a_warning(session):
    session.viewer.add_image(np.ones((3, 32, 32)), scale=(0.5, 1, 1), units="um")
    session.name_axes("T")
    assert "0.5 micrometer is not saved" in caveats(session.picture)[0]


def test_an_unsaved_model_outlives_its_dock(session):
    session.viewer.add_image(PLANE, name="a")
    halve(session)
    session.close()
    assert str(Session(session.viewer, NoChild()).model) == "Model: trained on a (2D, not saved)"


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


def texts_in(file):
    """Its strings, with 1 for whatever is filled in. Docstrings are left out."""
    tree = ast.parse(file.read_text(encoding="utf-8"))
    hidden = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    hidden |= {part for node in ast.walk(tree) if isinstance(node, ast.JoinedStr) for part in node.values}
    for node in set(ast.walk(tree)) - hidden:
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "1" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def test_no_message_that_the_plugin_can_show_names_a_flag():
    root = Path(n2v.__file__).parent
    out_of_reach = {"cli", "legacy", "federated", "privacy", "resuming.py", "destination.py", "cluster.py"}
    files = [file for file in root.rglob("*.py") if not out_of_reach & set(file.relative_to(root).parts)]
    texts = [for_napari(text) for file in files for text in texts_in(file)]
    assert len(texts) > 1000
    assert [text for text in texts if re.search(r"(?<![\w-])--[a-z]", text)] == []
