"""The dock widget: it shows the session, and passes clicks on to it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import napari
from magicgui.widgets import ComboBox, Container, ProgressBar, PushButton
from napari.utils.theme import get_theme
from qtpy.QtCore import QEvent, QTimer
from qtpy.QtWidgets import QVBoxLayout, QWidget

import n2v
from napari_n2v import controls, dialogs, panels
from napari_n2v.process import Child
from napari_n2v.results import Shown
from napari_n2v.session import Session

TIMES = [
    ("automatic (about 15 seconds)", ""),
    ("no time (starting weights)", "0"),
    ("10 seconds", "10s"),
    ("30 seconds", "30s"),
    ("1 minute", "1min"),
    ("2 minutes", "2min"),
    ("5 minutes", "5min"),
    ("10 minutes", "10min"),
    ("30 minutes", "30min"),
]
KEYS = {"N": Shown.BEFORE, "Shift-N": Shown.BOTH}  # N for noisy, which napari leaves free
POLL_MILLISECONDS = 100  # the usual limit for a display to feel immediate
BAR_STEPS = 1000  # finer than the bar's pixels
SPACING = 4

USE_IT = "Use this model"
SAVE_IT = "Save it…"
REPLACE_IT = "Replace it"
DISCARD_IT = "Discard it"


class DenoiseWidget(QWidget):
    """The plugin's one dock widget. Its methods ask no questions; its buttons do."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self.viewer = napari_viewer
        self.child = Child()
        self.child.start()
        self.session = Session(napari_viewer, self.child)
        self.timer = QTimer(self)
        self.timer.setInterval(POLL_MILLISECONDS)
        self._build()
        self._connect()
        self._refresh()

    @property
    def busy(self) -> bool:
        """Whether a job is running."""
        return self.session.job is not None

    @property
    def model(self) -> Path | None:
        """The file of the model in use."""
        return self.session.model.path if self.session.model else None

    def _build(self) -> None:
        self.layer = controls.LayerBox("Image", "The layer to denoise, with its other channels")
        self.axes = controls.Axes(self.session.name_axes)
        self.time = ComboBox(label="Train for", choices=TIMES, tooltip="Longer is a little better. Stop ends it early")
        self.form = Container(widgets=[self.layer, self.axes.widget, self.time])
        self.form.margins = controls.NO_MARGINS
        self.denoise_button = PushButton(text="Denoise", tooltip="Learn from this image, denoise it, and judge that")
        self.stop_button = PushButton(text="Stop", tooltip="End the training now, and keep what it has learnt")
        self.bar = ProgressBar(max=BAR_STEPS, tooltip="How far this step has come")
        self.status = controls.plain_label("What is being done, or else the model in use")
        self.curve = controls.LossCurve()
        self.heading = controls.plain_label("The result that the verdict and the buttons below are about")
        self.messages = controls.Messages()
        self.files = controls.FileTable()
        self.compare = ComboBox(
            choices=[(f"Show: {shown.value.lower()}", shown) for shown in Shown],
            tooltip="N flips between before and after, and Shift+N shows both. The residual is what was removed",
        )
        self.continue_button = PushButton(text="Train more", tooltip="Go on training this model, and denoise again")
        self.save_button = PushButton(text="Save result…", tooltip="All channels in one file, with their calibration")
        self.report_button = PushButton(text="Save report…", tooltip="A web page with the verdict and its evidence")
        self.save_row = controls.row(self.save_button, self.report_button)
        self.more = panels.More()

        layout = QVBoxLayout(self)
        layout.setSpacing(SPACING)
        for part in (self.form, controls.row(self.denoise_button, self.stop_button), self.bar, self.status, self.curve):
            layout.addWidget(part.native)
        layout.addWidget(self.heading.native)
        layout.addWidget(self.messages.native, stretch=100)
        layout.addWidget(self.files.native, stretch=150)
        for part in (controls.row(self.compare, self.continue_button), self.save_row, self.more):
            layout.addWidget(part.native)
        layout.addStretch(1)

    def _connect(self) -> None:
        session = self.session
        more = self.more
        session.changed.connect(self._refresh)
        self.timer.timeout.connect(session.poll)
        self.destroyed.connect(session.close)
        session.viewer.events.theme.connect(self._refresh)
        session.viewer.layers.events.removing.connect(self._make_canvas_current)
        more.native.toggled.connect(self._refresh)
        self.layer.changed.connect(session.choose)
        self.compare.changed.connect(session.compare)
        self.compare.native.activated.connect(lambda _: session.compare(self.compare.value))  # the same choice again
        more.models.changed.connect(session.use)
        more.together.changed.connect(self._join_channels)
        for key, shown in KEYS.items():
            session.viewer.bind_key(key, lambda _, shown=shown: session.toggle(shown), overwrite=True)
        clicks: list[tuple[Any, Callable[[], object]]] = [
            (self.denoise_button, self._ask_and_denoise),
            (self.stop_button, session.stop),
            (self.continue_button, lambda: self.denoise(continued=True)),
            (
                self.save_button,
                lambda: self._ask_output("Save", session.result, dialogs.RESULT_KINDS, session.save_result),
            ),
            (self.report_button, self._ask_report),
            (more.apply, self.apply),
            (more.apply_folder, self._ask_folders),
            (more.inspect, session.inspect),
            (more.load, self._ask_model),
            (more.save, self._ask_and_save),
            (more.export, self._ask_export),
        ]
        for button, action in clicks:
            button.changed.connect(lambda _, action=action: self._reporting(action))

    def _reporting(self, action: Callable[[], object]) -> None:
        """Show a mistake in a control or a dialog, instead of raising into Qt."""
        try:
            action()
        except n2v.N2VError as error:
            self.session.findings.add("error", str(error))
            self._refresh()

    def _make_canvas_current(self, _event: object) -> None:
        """Napari frees a layer in whichever OpenGL context drew last, and may crash if that was a dock's."""
        with suppress(AttributeError):  # the canvas has no public name
            self.session.viewer.window._qt_viewer.canvas.native.makeCurrent()

    def _join_channels(self, together: bool) -> None:
        self.session.joins_channels = together
        self._refresh()

    def _refresh(self, *_: object) -> None:
        session = self.session
        more = self.more
        busy = self.busy
        if not busy:
            self.timer.stop()
            self.axes.show(session.picture)
            self.layer.offer(session.images, session.layer)
        elif not self.timer.isActive():
            self.timer.start()
        more.models.offer(session.models, session.model)
        more.validation.offer(session.images, more.validation.value)
        more.region.offer(session.marks, more.region.value)

        # A setting that was changed during a run would not be the run's.
        for control in (self.form, self.denoise_button, self.save_row, *more.pages.values()):
            control.enabled = not busy
        for control in (self.continue_button, more.save, more.export, more.apply, more.apply_folder):
            control.enabled = session.model is not None and not busy
        self.stop_button.visible = self.bar.visible = busy
        self.bar.native.setTextVisible(session.fraction is not None)
        self.bar.value = round(BAR_STEPS * (session.fraction or 0))
        self.status.value = session.status or str(session.model or "")
        self.status.visible = bool(self.status.value)
        self.continue_button.visible = session.model is not None
        more.models.visible = bool(session.models)
        self.heading.value = self._heading()
        self.heading.visible = bool(self.heading.value)
        self.compare.visible = session.can_compare and not session.awaits_result
        self.save_row.visible = session.result is not None and not session.awaits_result
        if session.comparison:
            with self.compare.changed.blocked():
                self.compare.value = session.comparison.shown

        theme = get_theme(session.viewer.theme)
        self.messages.show(session.findings.lines, theme.type)
        self.files.show(session.findings.files, theme.type)
        self.curve.show(session.curve, theme.type, theme.background.as_hex())
        # A laptop's screen has room for the curve or for the settings.
        self.curve.native.setVisible(bool(session.curve) and not (more.native.isExpanded() or session.findings.files))

    def _heading(self) -> str:
        session = self.session
        if session.awaits_result or not session.results:
            return ""
        if (result := session.result) is None:
            return "Select one result to see its verdict, or to save it."
        made_by = "" if result.model is session.model else f", by the model '{result.model.name}'"
        return f"Result: {result.name}{made_by}"

    # The dock

    def event(self, event: Any) -> bool:
        """End the child when the widget is closed or taken out of its dock."""
        removed = event.type() == QEvent.Type.ParentChange and self.parent() is None
        if removed or event.type() == QEvent.Type.Close:
            self.session.close()
        elif event.type() == QEvent.Type.Show:
            for owner in (self.parent(), self.window()):
                if owner is not None and owner is not self:
                    owner.installEventFilter(self)
        return bool(super().event(event))

    def eventFilter(self, watched: Any, event: Any) -> bool:
        """End the child when the dock or napari is closed."""
        if event.type() != QEvent.Type.Close:
            return False
        if event.spontaneous() and not self._may_lose_models():
            event.ignore()
            return True
        QTimer.singleShot(0, self._close_if_hidden)  # the user may still call it off, so look again afterwards
        return False

    def _close_if_hidden(self) -> None:
        if not self.isVisible():
            self.session.close()

    # Actions

    def denoise(self, *, continued: bool = False) -> None:
        """Train, from the start or further, and denoise the chosen layer."""
        time = self.time.value or None
        self._reporting(lambda: self.session.denoise(self.more.training_choices(time), continued=continued))

    def apply(self) -> None:
        """Denoise the chosen layer with the model in use."""
        self.session.apply(self.more.prediction_choices())

    # Questions

    def _ask_and_denoise(self) -> None:
        model = self.session.model
        answer: str | None = REPLACE_IT
        if model and model.state != "untrained" and self.session.layer is not None:
            question = "Use it with no training, or replace it with a new one? It stays in the list on the Model page."
            answer = dialogs.choice(self, f"{model}.\n\n{question}", [USE_IT, REPLACE_IT])
        if answer:
            {USE_IT: self.apply, REPLACE_IT: self.denoise}[answer]()

    def _may_lose_models(self) -> bool:
        if not (unsaved := self.session.unsaved_models):
            return True
        others = "".join(f"\nSo would '{model.name}'." for model in unsaved[1:])
        answer = dialogs.choice(self, f"{unsaved[0]}.\n\nThis model would be lost.{others}", [SAVE_IT, DISCARD_IT])
        if answer == SAVE_IT:
            self.session.use(unsaved[0])
            self._reporting(self._ask_and_save)
        return answer == DISCARD_IT

    def _ask_and_save(self) -> None:
        self._ask_output("Save the model", self.session.model, dialogs.SAVE_KINDS, self.session.save)

    def _ask_export(self) -> None:
        export = partial(self.session.export, smooth=self.more.smooth.value)
        self._ask_output("Export the model", self.session.model, dialogs.EXPORT_KINDS, export)

    def _ask_report(self) -> None:
        self._ask_output("Save the report on", self.session.result, dialogs.REPORT_KINDS, self.session.save_report)

    def _ask_model(self) -> None:
        if path := dialogs.model_to_load(self):
            self.session.load(Path(path))

    def _ask_output(self, title: str, subject: Any, kinds: dict[str, str], write: Callable[[Path], None]) -> None:
        if subject and (path := dialogs.file_to_write(self, title, subject.name, kinds)):
            write(Path(path))

    def _ask_folders(self) -> None:
        if folders := dialogs.folders_to_apply_to(self):
            source, target = folders
            self.session.apply_folder(Path(source), Path(target), self.more.prediction_choices())
