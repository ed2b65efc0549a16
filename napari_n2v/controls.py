"""Controls and displays that follow the session's state, and start nothing themselves."""

from __future__ import annotations

import html
from collections.abc import Callable, Sequence
from typing import Any

import pyqtgraph
from magicgui.widgets import ComboBox, Container, Label
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QHeaderView, QSizePolicy, QTableWidget, QTableWidgetItem, QTextEdit

import n2v
from napari_n2v import axes
from napari_n2v.from_layers import Picture
from napari_n2v.messages import FileDone, Line

NO_MARGINS = (0, 0, 0, 0)
LEAST_CHARACTERS = 12  # that a list shows of a long name, which must not widen the dock

# By kind of theme. Each has a contrast of 4.5 or more against that theme's backgrounds.
COLOURS = {
    "dark": {"green": "#56d364", "amber": "#e3b341", "red": "#ff8f87", "blue": "#79c0ff", "text": "#f0f1f2"},
    "light": {"green": "#116329", "amber": "#7d4e00", "red": "#a40e26", "blue": "#0550ae", "text": "#1e1e21"},
}
COLOUR_OF_KIND = {
    "good": "green",
    "doubtful": "amber",
    "warning": "amber",
    "bad": "red",
    "error": "red",
    "failed": "red",
}
VERDICTS = ("good", "doubtful", "bad")

# Sizes in pixels, chosen so that the dock fits a laptop's screen
CURVE_HEIGHT = 100
LEAST_HEIGHT = 70

SKIPPED_POINTS = 10  # the first losses are so high that they would flatten the rest of the curve


def row(*widgets: Any) -> Any:
    """Widgets side by side."""
    container = Container(widgets=list(widgets), layout="horizontal", labels=False)
    container.margins = NO_MARGINS
    return container


def plain_label(tooltip: str) -> Any:
    """A label that wraps, and in which a file's name stays text."""
    label = Label(tooltip=tooltip)
    label.native.setTextFormat(Qt.TextFormat.PlainText)
    label.native.setWordWrap(True)
    label.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    return label


class LayerBox(ComboBox):
    """A choice of a layer or a model, which holds on to it when it is renamed."""

    def __init__(self, label: str, tooltip: str, fixed: Sequence[tuple[str, Any]] = ()) -> None:
        offered = list(fixed)
        super().__init__(label=label, tooltip=tooltip, choices=lambda _: offered)
        self._offered = offered
        self._fixed = list(fixed)
        self.native.setMinimumContentsLength(LEAST_CHARACTERS)
        self.native.setSizeAdjustPolicy(self.native.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)

    def offer(self, layers: Sequence[Any], chosen: Any) -> None:
        """List these layers. This is not the user's doing, so no signal is sent."""
        wanted = [*self._fixed, *((layer.name, layer) for layer in layers)]
        with self.changed.blocked():
            if wanted != self._offered:
                self.choices: Any = []
                self._offered[:] = wanted
                self.reset_choices()
            if chosen in self.choices:
                self.value = chosen
            elif not self._fixed:
                self.native.setCurrentIndex(-1)


class Axes:
    """One choice per slider of the layer, in words: "40 slices", "2 channels"."""

    def __init__(self, on_choice: Callable[[str], None]) -> None:
        self.size = Label(tooltip="Layers that are the channels of one image are denoised together")
        self.boxes: list[Any] = []
        self.widget = Container(widgets=[self.size], labels=False, label="Contains")
        self.widget.margins = NO_MARGINS
        self._on_choice = on_choice
        self._shape: tuple[int, ...] = ()

    def show(self, picture: Picture | None) -> None:
        """Describe a picture."""
        shape = axes.leading_shape(picture.layers[0]) if picture else ()
        if shape != self._shape:
            self._rebuild(shape)
        if picture is None:
            self.size.value = "Open or choose an image"
            return
        for box, letter in zip(self.boxes, picture.leading, strict=True):
            with box.changed.blocked():
                box.value = letter
        layer = picture.layers[0]
        height, width = axes.pixels(layer).shape[layer.ndim - 2 : layer.ndim]
        colours = ", colour" if layer.rgb else f", {len(picture.layers)} channels" if len(picture.layers) > 1 else ""
        self.size.value = f"{width} × {height} pixels{colours}"

    def _rebuild(self, shape: tuple[int, ...]) -> None:
        for box in self.boxes:
            self.widget.remove(box)
        self._shape = shape
        self.boxes = []
        for count in shape:
            box = ComboBox(
                choices=[(f"{count} {word}", letter) for letter, word in axes.WORDS.items()],
                tooltip="Slices are denoised together, in 3D. Time points help each other",
            )
            box.changed.connect(lambda: self._on_choice(self.value))
            self.widget.insert(len(self.boxes), box)
            self.boxes.append(box)

    @property
    def value(self) -> str:
        """A letter for each slider."""
        return "".join(box.value for box in self.boxes)


def _colour(kind: str, theme: str) -> str:
    return COLOURS[theme][COLOUR_OF_KIND.get(kind, "text")]


class LossCurve:
    """The training and validation losses, step by step."""

    def __init__(self) -> None:
        self.native = pyqtgraph.PlotWidget()
        self.native.setFixedHeight(CURVE_HEIGHT)
        self.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.native.setMouseEnabled(x=False, y=False)
        self.native.setMenuEnabled(False)
        self.native.hideButtons()
        self.native.setToolTip("The loss at each step. It levels off at the noise's variance, not at zero")
        self.points: Sequence[n2v.Progress] = []
        self._lines = (self.native.plot(), self.native.plot())

    def show(self, points: Sequence[n2v.Progress], theme: str, background: str) -> None:
        """Bring the plot up to date."""
        self.points = points
        self.native.setBackground(background)
        colours = COLOURS[theme]
        shown = points[min(SKIPPED_POINTS, len(points) // 3) :]  # a short curve keeps most of its points
        _draw(self._lines[0], {point.step: point.loss for point in shown}, colours["blue"])
        _draw(self._lines[1], {point.step: point.validation_loss for point in shown}, colours["amber"])
        legend = (
            f'<font color="{colours["blue"]}">training</font> and <font color="{colours["amber"]}">validation</font>'
        )
        self.native.setTitle(f"Loss in {legend}", color=colours["text"], size="9pt")
        for side in ("left", "bottom"):
            self.native.getAxis(side).setTextPen(colours["text"])


def _draw(line: Any, losses: dict[int, float | None], colour: str) -> None:
    steps = [step for step, loss in losses.items() if loss is not None]
    line.setData(steps, [losses[step] for step in steps], pen=colour)


class Messages:
    """The verdict, warnings and errors. File and layer names in them stay text."""

    def __init__(self) -> None:
        self.native = QTextEdit()
        self.native.setReadOnly(True)
        self.native.setMinimumHeight(LEAST_HEIGHT)
        self.native.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Ignored)
        self.native.setToolTip("The verdict on the selected result, with what you should know about it")
        self.entries: list[Line] = []
        self._theme = ""

    def show(self, lines: list[Line], theme: str) -> None:
        """Unchanged text keeps its place and its selection."""
        if (lines, theme) != (self.entries, self._theme):
            self.entries = lines
            self._theme = theme
            self.native.setHtml("".join(_paragraph(line, theme) for line in lines))
        self.native.setVisible(bool(lines))

    @property
    def text(self) -> str:
        """All lines, without their colours."""
        return "\n".join(line.text for line in self.entries)


def _paragraph(line: Line, theme: str) -> str:
    text = html.escape(line.text)
    if line.kind in VERDICTS:
        verdict, _, reasons = text.partition(" ")[2].partition(" ")
        text = f"<b>Verdict: {verdict}</b> {reasons}"
    elif line.kind in ("warning", "error"):  # not by the colour alone
        text = f"<b>{line.kind.capitalize()}:</b> {text}"
    return f'<p style="color:{_colour(line.kind, theme)}; margin:0 0 5px 0; white-space:pre-wrap">{text}</p>'


class FileTable:
    """What became of each file of a folder."""

    def __init__(self) -> None:
        self.native = QTableWidget(0, 3)
        self.native.setHorizontalHeaderLabels(["File", "Verdict", "Why"])
        self.native.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.native.verticalHeader().hide()
        self.native.horizontalHeader().setSectionResizeMode(1, QHeaderView.ResizeMode.ResizeToContents)
        self.native.horizontalHeader().setStretchLastSection(True)
        self.native.setWordWrap(False)
        self.native.setMinimumHeight(LEAST_HEIGHT)
        self.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.native.setToolTip("The files of the folder. Point at a cell to read all of it")
        self._shown: tuple[Sequence[FileDone], str] = ([], "")

    def show(self, files: Sequence[FileDone], theme: str) -> None:
        """Add the rows that are new."""
        first = self.native.rowCount() if files is self._shown[0] and theme == self._shown[1] else 0
        self._shown = (files, theme)
        self.native.setRowCount(len(files))
        for number, file in enumerate(files[first:], first):
            for column, text in enumerate((file.name, file.outcome, file.details)):
                cell = QTableWidgetItem(text)
                cell.setToolTip(f"<p>{html.escape(text)}</p>")
                cell.setForeground(QColor(_colour(file.outcome if column == 1 else "", theme)))
                self.native.setItem(number, column, cell)
        self.native.setVisible(bool(files))
