"""The middle of the dock: the verdict with its remedy and its details, a plot, or a batch's files."""

from __future__ import annotations

import html
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyqtgraph
from magicgui.widgets import ComboBox, PushButton
from matplotlib.ticker import MaxNLocator
from qtpy.QtWidgets import QSizePolicy, QVBoxLayout

import n2v
from napari_n2v import controls
from napari_n2v.messages import FileDone
from napari_n2v.session import Session
from napari_n2v.tracing import Trace

# The plots' sizes in pixels, chosen so that the dock fits a laptop's screen
LEAST_HEIGHT = 90
MOST_HEIGHT = 220
CURVE_HEIGHT = 120
MARGINS = (1, 1, 8, 4)  # or the last tick's number and the axis's name would be cut

RAW_OPACITY = 0.6  # so that the denoised line stands out where they cross
TICKS = 4  # at most so many steps along an axis, whose labels would otherwise touch
SKIPPED_POINTS = 10  # the first losses are so high that they would flatten the rest of the curve


class OutcomePanel:
    """A laptop's screen has room for one of these at a time: the settings, the details, the files, or a plot."""

    def __init__(self, session: Session, open_file: Callable[[FileDone], None]) -> None:
        self._session = session
        self.news = controls.Text("What the last job has to say", session.go_to)
        self.files = controls.FileList(open_file)
        self.files_hint = controls.plain_label("The list is also in the results' folder, as a CSV table")
        self.files_hint.value = "Double-click a file to compare."
        self.close_files = PushButton(text="Close list", tooltip="Put the list of files away")
        self.files_row = controls.row(self.files_hint, self.close_files, stretches=self.files_hint)
        self.heading = controls.plain_label("The result that the verdict and the buttons below are about")
        self.verdict = controls.Text("Whether the result has kept what the raw data shows", session.go_to)
        self.remedy = PushButton(tooltip="The one thing to try. It replaces no result")
        self.fold = PushButton(tooltip="Other findings, warnings, and how the result was made")
        self.fold.native.setCheckable(True)
        self.details = controls.Text("Other findings, warnings, and how the result was made", session.go_to)
        self.details.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.curve = LossCurve()
        self.plot = TracePlot(session.tracer.show_frame)
        self.hint = controls.plain_label("A Shapes or Labels layer works too: select it, or click its objects")
        self.channel = controls.narrow(ComboBox(tooltip="The channel that is plotted"))
        self.save_table = PushButton(text="Save table…", tooltip="The means of all objects in that layer, as CSV")
        self.trace_row = controls.row(self.hint, self.channel, self.save_table, stretches=self.hint)
        self.channel.changed.connect(session.tracer.choose_channel)
        self.close_files.changed.connect(lambda _: session.close_files())

    def add_to(self, layout: QVBoxLayout) -> None:
        """Its parts share the dock's height with the others."""
        layout.addWidget(self.news)
        layout.addWidget(self.files, stretch=100)
        for part in (self.files_row.native, self.heading.native, self.verdict):
            layout.addWidget(part)
        layout.addWidget(controls.row(self.remedy, self.fold).native)
        for part in (self.details, self.curve.native, self.plot.native):
            layout.addWidget(part, stretch=100)
        layout.addWidget(self.trace_row.native)

    def present(self, theme: Any, *, has_room: bool) -> None:
        """Follow the session."""
        session = self._session
        findings = session.findings
        is_busy = session.job is not None
        result = None if session.awaits_result else session.result
        self.news.present(findings.news, theme.type)
        self.heading.value = controls.breakable(self._heading())
        self.heading.visible = bool(self.heading.value)
        self.verdict.present(findings.headlines, theme.type)
        remedy = result.remedy if result and session.can_compare else None
        self.remedy.visible = remedy is not None
        self.remedy.text = remedy.words if remedy else ""
        self.remedy.enabled = not is_busy

        warnings = sum(line.kind in ("warning", "fault") for line in findings.details)
        is_unfolded = self.fold.native.isChecked() and bool(findings.details)
        count = f" ({warnings} warning{'s' * (warnings > 1)})" if warnings else ""
        self.fold.text = "Hide details" if is_unfolded else f"Details{count}"
        self.fold.visible = bool(findings.details) and (warnings > 0 or is_unfolded or not session.awaits_result)
        self.details.present(findings.details if is_unfolded else [], theme.type)
        has_room &= not is_unfolded

        self.files.present(findings.files, theme)
        self.files.setVisible(has_room and bool(findings.files))
        self.files_row.visible = has_room and bool(findings.files) and not is_busy
        has_room &= not findings.files

        self.curve.show(session.curve, theme)
        self.curve.native.setVisible(has_room and any(point.step for point in session.curve))
        self._present_trace(theme, is_wanted=has_room and result is not None and session.can_compare)

    def _present_trace(self, theme: Any, *, is_wanted: bool) -> None:
        session = self._session
        tracer = session.tracer
        trace = tracer.trace if is_wanted else None
        self.plot.show(trace, theme)
        self.plot.mark(tracer.frame)
        self.plot.native.setVisible(trace is not None)
        self.trace_row.visible = is_wanted
        if not is_wanted or (result := session.result) is None:
            return
        names = result.source.channel_names
        if list(names) != [self.channel.native.itemText(index) for index in range(len(self.channel.choices))]:
            with self.channel.changed.blocked():
                self.channel.choices = []
                self.channel.choices = lambda _: [(name, number) for number, name in enumerate(names)]
        with self.channel.changed.blocked():
            self.channel.value = min(tracer.channel, len(names) - 1)
        self.channel.visible = trace is not None and len(names) > 1
        self.save_table.visible = trace is not None and not result.is_trial
        self.save_table.enabled = session.job is None
        if trace is not None:
            self.hint.value = "" if len(names) > 1 else "Shift+click adds another."
        elif "T" in result.source.axes:
            self.hint.value = tracer.problem or "Click a cell to plot it over time."
        else:
            self.hint.value = tracer.problem or "Click the image to plot it along a line."

    def _heading(self) -> str:
        session = self._session
        if session.awaits_result or not session.results:
            return ""
        if (result := session.result) is None:
            return "" if session.findings.files else "Select one result to see its verdict, or to save it."
        is_of_another = result.model is not session.model and not result.is_trial
        made_by = f", by the model '{result.model.name}'" if is_of_another else ""
        return f"Result: {result.name}{made_by}"


# The plots, of which one is shown at a time


class _Axis(pyqtgraph.AxisItem):
    """With few ticks, at round numbers."""

    counts = False
    """Whether those are whole."""

    def tickValues(self, minVal: float, maxVal: float, size: float) -> list[tuple[float, list[float]]]:
        ticks = MaxNLocator(TICKS, steps=[1, 2, 5, 10], integer=self.counts).tick_values(minVal, maxVal)
        return [(float(ticks[1] - ticks[0]), [float(tick) for tick in ticks if minVal <= tick <= maxVal])]

    def tickStrings(self, values: list[float], scale: float, spacing: float) -> list[str]:
        return [np.format_float_positional(value, precision=12, fractional=False, trim="-") for value in values]


class _Plot(pyqtgraph.PlotWidget):
    """Two lines, which the title names in their colours."""

    def __init__(self, tooltip: str, height: int) -> None:
        super().__init__(axisItems={side: _Axis(side) for side in ("left", "bottom")})
        self.setMinimumHeight(LEAST_HEIGHT)
        self.setMaximumHeight(height)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.setMouseEnabled(x=False, y=False)
        self.setMenuEnabled(False)
        self.hideButtons()
        self.getAxis("bottom").setStyle(hideOverlappingLabels=False)
        self.getPlotItem().layout.setContentsMargins(*MARGINS)
        self.setToolTip(tooltip)
        self.lines = (self.plot(), self.plot())

    def describe(self, title: str, names: dict[str, str], unit: str, theme: Any) -> None:
        """``title`` has a ``{}`` for each line, and ``names`` gives each one's colour."""
        colours = controls.COLOURS[theme.type]
        self.setBackground(theme.background.as_hex())
        legend = [f'<font color="{colours[colour]}">{name}</font>' for name, colour in names.items()]
        self.setTitle(title.format(*legend), color=colours["text"], size="9pt")
        for line, colour in zip(self.lines, names.values(), strict=True):
            line.setPen(colours[colour])
        for side in ("left", "bottom"):
            self.getAxis(side).setTextPen(colours["text"])
        self.getAxis("bottom").enableAutoSIPrefix(False)
        self.getAxis("bottom").setLabel(html.escape(unit), color=colours["text"])


class LossCurve:
    """The training and validation losses, step by step. Their values mean nothing to a user, so they have no axis."""

    def __init__(self) -> None:
        self.native = _Plot("It levels off well above zero, since noise cannot be predicted", CURVE_HEIGHT)
        self.native.hideAxis("left")
        self.native.getAxis("bottom").counts = True
        self.points: Sequence[n2v.Progress] = []

    def show(self, points: Sequence[n2v.Progress], theme: Any) -> None:
        """Bring the plot up to date."""
        self.points = points
        shown = points[min(SKIPPED_POINTS, len(points) // 3) :]  # a short curve keeps most of its points
        losses = ({own.step: own.loss for own in shown}, {own.step: own.validation_loss for own in shown})
        for line, own in zip(self.native.lines, losses, strict=True):
            steps = [step for step, loss in own.items() if loss is not None]
            line.setData(steps, [own[step] for step in steps])
        self.native.describe("Error on {} and {} pixels", {"practice": "blue", "test": "amber"}, "step", theme)


class TracePlot:
    """Raw and denoised values, with a line at the current frame. A click goes to that frame."""

    def __init__(self, show_frame: Callable[[int], None]) -> None:
        self.native = _Plot("Raw and denoised values. In a movie, click to go to a frame", MOST_HEIGHT)
        self.trace: Trace | None = None
        self.native.lines[0].setOpacity(RAW_OPACITY)
        self.now = self.native.addLine(x=0)
        self._show_frame = show_frame
        self._theme = None
        self.native.scene().sigMouseClicked.connect(self._clicked)

    def show(self, trace: Trace | None, theme: Any) -> None:
        """Draw it, unless it is there already."""
        is_new = trace is not self.trace or theme.id != self._theme
        self.trace = trace
        self._theme = theme.id
        if trace is None or not is_new:
            return
        for line, values in zip(self.native.lines, (trace.raw, trace.denoised), strict=True):
            line.setData(trace.places, values, connect="finite")
        self.native.setXRange(trace.places[0], trace.places[-1], padding=0.03)
        self.native.getAxis("bottom").counts = trace.unit == "frame"
        self.native.describe(f"{trace.title}: {{}} and {{}}", {"raw": "grey", "denoised": "blue"}, trace.unit, theme)
        self.now.setPen(controls.COLOURS[theme.type]["amber"])

    def mark(self, frame: int | None) -> None:
        """Move the line."""
        moments = self.trace.moments if self.trace else None
        if moments is None or frame is None or not 0 <= frame < len(moments):
            self.now.hide()
            return
        self.now.setValue(float(moments[frame]))
        self.now.show()

    def _clicked(self, event: Any) -> None:
        if self.trace and self.trace.moments is not None:
            clicked = self.native.getViewBox().mapSceneToView(event.scenePos()).x()
            self._show_frame(int(np.abs(self.trace.moments - clicked).argmin()))
