"""The parts of the widget: they show and collect, and start nothing themselves."""

from __future__ import annotations

import html
from collections.abc import Callable, Sequence
from typing import Any

import pyqtgraph
from magicgui import widgets as w
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QSizePolicy, QTabWidget, QTextEdit
from superqt import QCollapsible

from napari_n2v import layers

_COLOURS = {"good": "#3fb950", "doubtful": "#d29922", "bad": "#f85149", "warning": "#d29922", "error": "#f85149"}
FOLDER, NOTHING, THIS, SELECTED = "a folder", "held-out pixels", "the chosen layer", "it and all selected layers"


def row(*widgets: Any, label: str = "") -> Any:
    container = w.Container(widgets=list(widgets), layout="horizontal", labels=False, label=label)
    container.margins = (0, 0, 0, 0)
    return container


class Axes:
    """One choice per slider of the layer, in words: "40 slices", "2 channels"."""

    def __init__(self) -> None:
        self.size = w.Label()
        self.boxes: list[Any] = []
        self.widget = w.Container(widgets=[self.size], labels=False, label="Contains")
        self.widget.margins = (0, 0, 0, 0)

    def show(self, layer: Any) -> None:
        for box in self.boxes:
            self.widget.remove(box)
        self.boxes = []
        if layer is None:
            self.size.value = "Open an image first"
            return
        for count, letter in zip(layers.leading_shape(layer), layers.infer_axes(layer), strict=True):
            choices = [(f"{count} {word}", key) for key, word in layers.WORDS.items()]
            self.boxes.append(w.ComboBox(choices=choices, value=letter, tooltip="Slices are denoised together, in 3D"))
            self.widget.insert(len(self.boxes) - 1, self.boxes[-1])
        height, width = layers.pixels(layer).shape[layer.ndim - 2 : layer.ndim]
        self.size.value = f"{width} × {height} pixels" + (", colour" if layer.rgb else "")

    @property
    def value(self) -> str:
        return "".join(box.value for box in self.boxes)


class LossCurve:
    def __init__(self) -> None:
        self.native = pyqtgraph.PlotWidget(background=None)
        self.native.setFixedHeight(105)
        self.native.setMinimumWidth(200)
        self.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.native.setMouseEnabled(False, False)
        self.native.hideButtons()
        self.native.setLabel("left", "loss")
        self.native.setToolTip(
            "Blue: training. Orange: validation. Both level off at the noise's variance, not at zero."
        )
        self.lines = {"loss": self.native.plot(pen="#58a6ff"), "validation_loss": self.native.plot(pen="#f0883e")}
        self.native.hide()
        self.points: list[dict[str, Any]] = []
        self.offset = 0

    def start(self, *, continued: bool) -> None:
        self.points = self.points if continued else []
        self.offset = self.points[-1]["step"] if self.points else 0

    def add(self, event: dict[str, Any]) -> None:
        self.points.append({**event, "step": event["step"] + self.offset})
        if len(self.points) > 2000:
            del self.points[1:-1:2]

    def draw(self) -> None:
        for key, line in self.lines.items():
            known = [point for point in self.points[min(10, len(self.points) // 3) :] if point[key] is not None]
            line.setData([point["step"] for point in known], [point[key] for point in known])


class Messages:
    """The verdict, warnings and errors. File and layer names in them stay text."""

    def __init__(self) -> None:
        self.native = QTextEdit()
        self.native.setReadOnly(True)
        self.native.setFixedHeight(112)
        self.native.hide()
        self.entries: list[tuple[str, str]] = []

    def add(self, kind: str, text: str) -> None:
        if (kind, text) not in self.entries:
            self.entries.insert(0, (kind, text))
            lines = (f'<div style="color:{_COLOURS.get(k, "")}">{html.escape(t)}</div>' for k, t in self.entries[:50])
            self.native.setHtml("".join(lines))
            self.native.show()

    def clear(self) -> None:
        self.entries = []
        self.native.hide()

    @property
    def text(self) -> str:
        return "\n".join(text for _, text in self.entries)


def plain_label() -> Any:
    label = w.Label()
    label.native.setTextFormat(Qt.TextFormat.PlainText)
    label.native.setWordWrap(True)
    label.native.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Preferred)
    return label


class More:
    """Everything that most users never need, collapsed."""

    def __init__(self, image_layers: Callable[[Any], Sequence[tuple[str, Any]]]) -> None:
        self.method = w.ComboBox(label="Method", choices=["auto", "n2v", "n2v2"])
        self.footprint = w.LineEdit(
            label="Footprint", value="auto", tooltip="auto, none, cross, or sizes such as 1x5 (Y by X)"
        )
        self.context = w.SpinBox(label="Time context", max=8, tooltip="For movies: how many frames on each side to use")
        self.device = w.ComboBox(label="Device", choices=["auto", "cpu", "gpu"])
        self.tta = w.CheckBox(text="Average over flips (slower)")
        self.source = w.ComboBox(label="Train on", choices=[THIS, SELECTED, FOLDER])
        self.folder = w.FileEdit(label="Folder", mode="d")
        self.folder_axes = w.LineEdit(
            label="Axes of files", tooltip="Such as ZYX. Leave it empty to use what the files say"
        )
        self.validation = w.ComboBox(
            label="Validate on", choices=lambda box: [(NOTHING, NOTHING), (FOLDER, FOLDER), *image_layers(box)]
        )
        self.validation_folder = w.FileEdit(label="Folder", mode="d")
        self.model = plain_label()
        self.load, self.save, self.export = (w.PushButton(text=text) for text in ("Load…", "Save…", "Export…"))
        self.apply, self.apply_folder = w.PushButton(text="Apply to layer"), w.PushButton(text="Apply to folder…")
        pages: dict[str, list[Any]] = {
            "Model": [self.model, row(self.load, self.save, self.export), row(self.apply, self.apply_folder)],
            "Data": [self.source, self.folder, self.validation, self.validation_folder, self.folder_axes],
            "Settings": [self.method, self.footprint, self.context, self.device, self.tta],
        }
        self.tabs = QTabWidget()
        self.pages = [w.Container(widgets=widgets, labels=name != "Model") for name, widgets in pages.items()]
        for name, page in zip(pages, self.pages, strict=True):
            page.margins = (4, 4, 4, 4)
            page.native.layout().setSpacing(3)
            page.native.layout().addStretch()
            self.tabs.addTab(page.native, name)
        self.native = QCollapsible("Model and more settings")
        self.native.addWidget(self.tabs)
        for layout in (self.native.layout(), self.native.content().layout()):
            if layout is not None:
                layout.setContentsMargins(0, 0, 0, 0)
        for choice, folder in ((self.source, self.folder), (self.validation, self.validation_folder)):
            folder.enabled = False
            choice.changed.connect(lambda value, folder=folder: setattr(folder, "enabled", value == FOLDER))
