"""The parts of the widget: they show and collect, and start nothing themselves."""

from __future__ import annotations

import html
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyqtgraph
from magicgui.widgets import CheckBox, ComboBox, Container, FileEdit, Label, LineEdit, PushButton, SpinBox
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QSizePolicy, QTabWidget, QTextEdit
from superqt import QCollapsible

import n2v
from napari_n2v import layers
from napari_n2v.messages import PredictionOptions, TrainingOptions

# What to train or validate on
THIS = "the chosen layer"
SELECTED = "it and all selected layers"
FOLDER = "a folder"
NOTHING = "held-out pixels"

GREEN = "#3fb950"
AMBER = "#d29922"
RED = "#f85149"
BLUE = "#58a6ff"
ORANGE = "#f0883e"
COLOURS = {"good": GREEN, "doubtful": AMBER, "bad": RED, "warning": AMBER, "error": RED}

# Sizes in pixels, chosen so that the dock fits a laptop's screen
NO_MARGINS = (0, 0, 0, 0)
PAGE_MARGINS = (4, 4, 4, 4)
PAGE_SPACING = 3
CURVE_HEIGHT = 105
CURVE_LEAST_WIDTH = 200
MESSAGES_HEIGHT = 112

# Choices that keep redrawing cheap
MOST_POINTS = 2000
MOST_MESSAGES = 50

SKIPPED_POINTS = 10  # the first losses are so high that they would flatten the rest of the curve
MOST_TIME_CONTEXT = 8  # the most that n2v.Config takes


def row(*widgets: Any) -> Any:
    """Widgets side by side."""
    container = Container(widgets=list(widgets), layout="horizontal", labels=False)
    container.margins = NO_MARGINS
    return container


def plain_label() -> Any:
    """A label that wraps, and in which a file's name stays text."""
    label = Label()
    label.native.setTextFormat(Qt.TextFormat.PlainText)
    label.native.setWordWrap(True)
    label.native.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Preferred)
    return label


class Axes:
    """One choice per slider of the layer, in words: "40 slices", "2 channels"."""

    def __init__(self) -> None:
        self.layer: Any = None
        self.size = Label()
        self.boxes: list[Any] = []
        self.widget = Container(widgets=[self.size], labels=False, label="Contains")
        self.widget.margins = NO_MARGINS
        self.show(None)

    def show(self, layer: Any) -> None:
        """Describe this layer, with the axes that it seems to have."""
        for box in self.boxes:
            self.widget.remove(box)
        self.boxes = []
        self.layer = layer
        if layer is None:
            self.size.value = "Open an image first"
            return
        for count, letter in zip(layers.leading_shape(layer), layers.infer_axes(layer), strict=True):
            choices = [(f"{count} {word}", key) for key, word in layers.WORDS.items()]
            box = ComboBox(choices=choices, value=letter, tooltip="Slices are denoised together, in 3D")
            self.widget.insert(len(self.boxes), box)
            self.boxes.append(box)
        height, width = layers.pixels(layer).shape[layer.ndim - 2 : layer.ndim]
        self.size.value = f"{width} × {height} pixels" + (", colour" if layer.rgb else "")

    @property
    def value(self) -> str:
        """A letter for each slider."""
        return "".join(box.value for box in self.boxes)


class LossCurve:
    """The training and validation losses, step by step."""

    def __init__(self) -> None:
        self.native = pyqtgraph.PlotWidget(background=None)
        self.native.setFixedHeight(CURVE_HEIGHT)
        self.native.setMinimumWidth(CURVE_LEAST_WIDTH)
        self.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.native.setMouseEnabled(x=False, y=False)
        self.native.hideButtons()
        self.native.setLabel("left", "loss")
        self.native.setToolTip(
            "Blue: training. Orange: validation. Both level off at the noise's variance, not at zero."
        )
        self.native.hide()
        self.points: list[n2v.Progress] = []
        self._training_line = self.native.plot(pen=BLUE)
        self._validation_line = self.native.plot(pen=ORANGE)
        self._earlier_steps = 0

    def start(self, *, continued: bool) -> None:
        """Begin a new curve, or go on from the end of this one."""
        if not continued:
            self.points = []
        self._earlier_steps = self.points[-1].step if self.points else 0

    def add(self, progress: n2v.Progress) -> None:
        """Add a point. When there are too many, every second one goes."""
        self.points.append(replace(progress, step=self._earlier_steps + progress.step))
        if len(self.points) > MOST_POINTS:
            del self.points[1:-1:2]

    def draw(self) -> None:
        """Bring the plot up to date."""
        skipped = min(SKIPPED_POINTS, len(self.points) // 3)  # a short curve keeps most of its points
        shown = self.points[skipped:]
        _draw_line(self._training_line, {point.step: point.loss for point in shown})
        _draw_line(self._validation_line, {point.step: point.validation_loss for point in shown})


def _draw_line(line: Any, losses: dict[int, float | None]) -> None:
    steps = [step for step, loss in losses.items() if loss is not None]
    line.setData(steps, [losses[step] for step in steps])


class Messages:
    """The verdict, warnings and errors, newest first. File and layer names in them stay text."""

    def __init__(self) -> None:
        self.native = QTextEdit()
        self.native.setReadOnly(True)
        self.native.setFixedHeight(MESSAGES_HEIGHT)
        self.native.hide()
        self.entries: list[tuple[str, str]] = []

    def add(self, kind: str, text: str) -> None:
        """Show a line once. ``kind`` is a verdict or the kind of a notice, and gives the colour."""
        if (kind, text) in self.entries:
            return
        self.entries.insert(0, (kind, text))
        self.native.setHtml("".join(_coloured(*entry) for entry in self.entries[:MOST_MESSAGES]))
        self.native.show()

    def clear(self) -> None:
        """Forget all lines, and hide."""
        self.entries = []
        self.native.hide()

    @property
    def text(self) -> str:
        """All lines, without their colours."""
        return "\n".join(text for _, text in self.entries)


def _coloured(kind: str, text: str) -> str:
    return f'<div style="color:{COLOURS.get(kind, "")}">{html.escape(text)}</div>'


class More:
    """Everything that most users never need, collapsed."""

    def __init__(self, image_layers: Callable[[Any], Sequence[tuple[str, Any]]]) -> None:
        self.pages = {
            "Model": self._model_page(),
            "Data": self._data_page(image_layers),
            "Settings": self._settings_page(),
        }
        self.tabs = QTabWidget()
        for name, page in self.pages.items():
            page.margins = PAGE_MARGINS
            page.native.layout().setSpacing(PAGE_SPACING)
            page.native.layout().addStretch()
            self.tabs.addTab(page.native, name)
        self.native = QCollapsible("Model and more settings")
        self.native.addWidget(self.tabs)
        self.native.layout().setContentsMargins(*NO_MARGINS)
        self.native.content().layout().setContentsMargins(*NO_MARGINS)

    def _model_page(self) -> Any:
        self.model = plain_label()
        self.model.value = "No model yet"
        self.load = PushButton(text="Load…")
        self.save = PushButton(text="Save…")
        self.export = PushButton(text="Export…")
        self.apply = PushButton(text="Apply to layer")
        self.apply_folder = PushButton(text="Apply to folder…")
        rows = [self.model, row(self.load, self.save, self.export), row(self.apply, self.apply_folder)]
        return Container(widgets=rows, labels=False)

    def _data_page(self, image_layers: Callable[[Any], Sequence[tuple[str, Any]]]) -> Any:
        self.source = ComboBox(label="Train on", choices=[THIS, SELECTED, FOLDER])
        self.folder = _folder_field(self.source)
        self.validation = ComboBox(
            label="Validate on", choices=lambda box: [(NOTHING, NOTHING), (FOLDER, FOLDER), *image_layers(box)]
        )
        self.validation_folder = _folder_field(self.validation)
        self.folder_axes = LineEdit(
            label="Axes of files", tooltip="Such as ZYX. Leave it empty to use what the files say"
        )
        return Container(widgets=[self.source, self.folder, self.validation, self.validation_folder, self.folder_axes])

    def _settings_page(self) -> Any:
        self.method = ComboBox(label="Method", choices=["auto", "n2v", "n2v2"])
        self.footprint = LineEdit(
            label="Footprint", value="auto", tooltip="auto, none, cross, or sizes such as 1x5 (Y by X)"
        )
        self.context = SpinBox(
            label="Time context", max=MOST_TIME_CONTEXT, tooltip="For movies: how many frames on each side to use"
        )
        self.device = ComboBox(label="Device", choices=["auto", "cpu", "gpu"])
        self.tta = CheckBox(text="Average over flips (slower)")
        return Container(widgets=[self.method, self.footprint, self.context, self.device, self.tta])

    def training_options(self, time: str | None) -> TrainingOptions:
        """The settings for a training of this length."""
        return TrainingOptions(
            time=time,
            method=self.method.value,
            footprint=self.footprint.value or "auto",
            time_context=self.context.value,
            device=self.device.value,
        )

    def prediction_options(self) -> PredictionOptions:
        """The settings for a prediction."""
        return PredictionOptions(tta=self.tta.value, device=self.device.value)


def _folder_field(choice: Any) -> Any:
    """A field for a folder, which is enabled while ``choice`` asks for one."""
    field = FileEdit(label="Folder", mode="d")

    def follow_choice() -> None:
        field.enabled = choice.value == FOLDER

    choice.changed.connect(follow_choice)
    follow_choice()
    return field


def chosen_folder(field: Any) -> Path:
    """The folder in a field, which must not be empty."""
    if not field.line_edit.value:
        raise n2v.InputError("Choose the folder, under 'Model and more settings' > Data.")
    return Path(field.value)
