import sys
from dataclasses import replace

import napari
import psutil
import pytest
from viewer_support import alive

from napari_n2v import dialogs, messages


@pytest.fixture
def viewer(qtbot):
    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    yield viewer
    children = [child for child in psutil.Process().children() if is_ours(child)]
    viewer.close()
    qtbot.waitUntil(lambda: not any(map(alive, children)), timeout=10_000)
    assert not {"tensorflow", "keras"} & set(sys.modules)


def is_ours(process):
    try:
        return "napari_n2v.child" in process.cmdline()
    except psutil.NoSuchProcess:
        return False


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


@pytest.fixture
def finish(qtbot, widget):
    def wait(fails=False):
        assert widget.busy, widget.messages.text
        qtbot.waitUntil(lambda: not widget.busy, timeout=180_000)
        assert any(kind == "error" for kind, _ in widget.messages.entries) == fails, widget.messages.text
        assert " --" not in widget.messages.text

    return wait


@pytest.fixture
def answer(monkeypatch):
    """Answer the next questions so. Gives the list of those that were asked."""

    def with_answer(text):
        asked = []
        monkeypatch.setattr(dialogs, "choice", lambda _, question, answers: asked.append(question) or text)
        return asked

    return with_answer
