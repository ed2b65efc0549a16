"""The loss curve, the findings and the table of files."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import Any

import pyqtgraph
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QHeaderView, QSizePolicy, QTableWidget, QTableWidgetItem, QTextEdit

import n2v
from napari_n2v.findings import Line
from napari_n2v.messages import FileDone
from napari_n2v.wording import for_napari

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
            for column, text in enumerate((file.name, file.outcome, for_napari(file.details))):
                cell = QTableWidgetItem(text)
                cell.setToolTip(f"<p>{html.escape(text)}</p>")
                cell.setForeground(QColor(_colour(file.outcome if column == 1 else "", theme)))
                self.native.setItem(number, column, cell)
        self.native.setVisible(bool(files))
