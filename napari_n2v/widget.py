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
from napari_n2v import axes, controls, dialogs, panels
from napari_n2v.comparison import Shown
from napari_n2v.findings import VERDICTS, RemedyStep
from napari_n2v.jobs import longest_training
from napari_n2v.outcome import OutcomePanel
from napari_n2v.process import Child
from napari_n2v.session import Session
from napari_n2v.to_layers import origin_of

TIMES = [
    ("automatic", ""),
    ("no time (a quick look)", "0"),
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
FORM_WIDTH = 305  # pixels, which the rows of a result need, so that the dock does not grow when they come

USE_IT = "Use this model"
SAVE_IT = "Save it…"
TRAIN_ANEW = "Train a new one"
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
        self._last_folder: Path | None = None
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
        self.time = ComboBox(label="Train for", choices=TIMES, tooltip="Longer is a little better")
        self.form = Container(widgets=[self.layer, self.axes.widget, controls.narrow(self.time)])
        self.form.margins = controls.NO_MARGINS
        self.form.min_width = FORM_WIDTH
        self.try_button = PushButton(tooltip="A quick trial on what you see, which tells how long all of it takes")
        self.denoise_button = PushButton(tooltip="Learn from this image, denoise all of it, and judge that")
        self.start_row = controls.row(self.try_button, self.denoise_button)
        self.stop_button = PushButton(text="Enough training", tooltip="Denoise now, with what has been learnt so far")
        self.cancel_button = PushButton(text="Cancel", tooltip="End this job now. What was there before stays")
        self.stop_row = controls.row(self.stop_button, self.cancel_button)
        self.bar = ProgressBar(max=BAR_STEPS, tooltip="How far this step has come")
        self.status = controls.plain_label("What is being done, or else the model in use")
        self.outcome = OutcomePanel(self.session, lambda file: self._reporting(partial(self.session.open_file, file)))
        self.compare = ComboBox(
            choices=[(f"Show: {shown.value.lower()}", shown) for shown in Shown],
            tooltip="N flips between before and after, and Shift+N shows both. What was removed should be noise alone",
        )
        self.continue_button = PushButton(text="Train more", tooltip="Go on training this model, and denoise again")
        self.save_button = PushButton(text="Save result…", tooltip="All channels in one file, with their calibration")
        self.report_button = PushButton(text="Save report…", tooltip="A web page with the verdict and its evidence")
        self.save_row = controls.row(self.save_button, self.report_button)
        self.more = panels.More()

        layout = QVBoxLayout(self)
        layout.setSpacing(SPACING)
        for part in (self.form, self.start_row, self.stop_row, self.bar, self.status):
            layout.addWidget(part.native)
        self.outcome.add_to(layout)
        for part in (controls.row(self.compare, self.continue_button), self.save_row, self.more):
            layout.addWidget(part.native)
        layout.addStretch(1)

    def _connect(self) -> None:
        session = self.session
        more = self.more
        session.changed.connect(self._refresh)
        self.timer.timeout.connect(self._poll)
        self.destroyed.connect(session.close)
        session.viewer.events.theme.connect(self._refresh)
        session.viewer.dims.events.point.connect(self._follow_sliders)
        session.viewer.cursor.events.position.connect(self._mark_frame)
        session.viewer.layers.events.removing.connect(self._make_canvas_current)
        more.native.toggled.connect(self._opened_settings)
        self.outcome.fold.native.toggled.connect(self._opened_details)
        self.layer.changed.connect(session.choose)
        self.compare.changed.connect(session.compare)
        self.compare.native.activated.connect(lambda _: session.compare(self.compare.value))  # the same choice again
        more.rows.changed.connect(session.name_rows)
        more.models.changed.connect(session.use)
        for control in more.defaults:
            control.changed.connect(self._refresh)
        for key, shown in KEYS.items():
            session.viewer.bind_key(key, lambda _, shown=shown: session.toggle(shown), overwrite=True)
        clicks: list[tuple[Any, Callable[[], object]]] = [
            (self.try_button, self._with_axes(partial(self._ask_and_denoise, trial=True))),
            (self.denoise_button, self._with_axes(self._ask_and_denoise)),
            (self.stop_button, session.stop),
            (self.cancel_button, session.cancel),
            (self.continue_button, self._with_axes(partial(self.denoise, continued=True))),
            (self.outcome.remedy, self._remedy),
            (self.outcome.save_table, self._ask_table),
            (self.save_button, self._ask_result),
            (self.report_button, self._ask_report),
            (more.apply, self._with_axes(self.apply)),
            (more.apply_folder, self._ask_folders),
            (more.inspect, self._with_axes(lambda: session.inspect(more.prediction_choices()))),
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

    def _poll(self) -> None:
        self.session.poll()
        if not self.session.needs_polling:
            self.timer.stop()

    def _poll_if_needed(self) -> None:
        if self.session.needs_polling and not self.timer.isActive():
            self.timer.start()

    def _mark_frame(self, _event: object = None) -> None:
        if self.outcome.plot.trace:
            self.outcome.plot.mark(self.session.tracer.frame)

    def _follow_sliders(self, _event: object) -> None:
        self._mark_frame()
        self._poll_if_needed()

    def _opened_settings(self, is_open: bool) -> None:
        if is_open:
            self.more.align_labels()
            self.outcome.fold.native.setChecked(False)
        self._refresh()

    def _opened_details(self, is_open: bool) -> None:
        if is_open:
            self.more.native.collapse(animate=False)
        self._refresh()

    def _refresh(self, *_: object) -> None:
        session = self.session
        more = self.more
        busy = self.busy
        self._poll_if_needed()
        if not busy:
            session.joins_channels = more.together.value
            picture = session.picture
            self.axes.show(picture)
            self.layer.offer(session.images, session.layer)
            more.follow(picture.layers[0] if picture else None, session.inputs, session.marks)
            with more.rows.changed.blocked():
                more.rows.value = picture.rows if picture else "Y"
            self.try_button.text = "Try these frames" if picture and "T" in picture.leading else "Try this view"
            self.time.native.setItemText(0, f"automatic ({longest_training(more.method.value)})")
            self.time.enabled = not more.steps.value.strip()
        more.models.offer(session.models, session.model)

        # A setting that was changed during a run would not be the run's.
        for control in (self.form, self.start_row, self.save_row, *more.pages.values()):
            control.enabled = not busy
        for control in (self.continue_button, more.save, more.export, more.apply, more.apply_folder):
            control.enabled = session.model is not None and not busy
        result = None if session.awaits_result else session.result
        is_trial = result is not None and result.is_trial
        self.denoise_button.text = "Denoise all" if is_trial else "Denoise"
        self.start_row.visible = not busy
        self.stop_row.visible = self.bar.visible = busy
        self.stop_button.visible = session.is_training
        self.bar.native.setTextVisible(session.fraction is not None)
        self.bar.value = round(BAR_STEPS * (session.fraction or 0))
        self.status.value = controls.breakable(session.status or ("" if is_trial else str(session.model or "")))
        self.status.visible = bool(self.status.value)
        is_elsewhere = session.awaits_result or (result is None and bool(session.findings.files))
        self.continue_button.visible = session.model is not None and not (is_trial or is_elsewhere)
        more.models.visible = bool(session.models)
        self.compare.visible = result is not None and session.can_compare
        self.save_row.visible = result is not None and not is_trial
        if session.comparison:
            with self.compare.changed.blocked():
                self.compare.value = session.comparison.shown
        self.outcome.present(get_theme(session.viewer.theme), has_room=not more.native.isExpanded())

    # The dock

    def event(self, event: Any) -> bool:
        """End the child when the widget is closed or taken out of its dock."""
        removed = event.type() == QEvent.Type.ParentChange and self.parent() is None
        if removed or event.type() == QEvent.Type.Close:
            self.session.close()
        elif event.type() == QEvent.Type.Hide:
            self.session.tracer.close()
        elif event.type() == QEvent.Type.Show:
            self.session.tracer.open()
            controls.align_labels(self.form)
            self._refresh()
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

    def denoise(self, *, continued: bool = False, trial: bool = False) -> None:
        """Train, from the start or further, and denoise the chosen layer. A trial takes only what is in view."""
        time = self.time.value or None
        self._reporting(
            lambda: self.session.denoise(self.more.training_choices(time), continued=continued, trial=trial)
        )

    def apply(self, *, trial: bool = False) -> None:
        """Denoise the chosen layer with the model in use."""
        self.session.apply(self.more.prediction_choices(), trial=trial)

    def _remedy(self) -> None:
        """Do what the verdict advises, through the controls, so that they say how the new result was made."""
        session = self.session
        result = session.result
        if result is None or (remedy := result.remedy) is None:
            return
        if remedy.step in (RemedyStep.COMPARE, RemedyStep.SHOW_RAW):
            session.compare(Shown.BOTH if remedy.step is RemedyStep.COMPARE else Shown.BEFORE)
            session.go_to(next(dict(line.place) for line in result.lines if line.kind in VERDICTS))
            return
        session.choose(result.source.layers[0])
        for name, value in remedy.settings.items():
            (self.time if name == "time" else getattr(self.more, name)).value = value
        if remedy.step is RemedyStep.TRAIN or result.model not in session.models:
            self.denoise(trial=result.is_trial)
            return
        session.use(result.model)
        if remedy.step is RemedyStep.TRAIN_MORE:
            self.denoise(continued=True)
        else:
            self.apply(trial=result.is_trial)

    # Questions

    def _with_axes(self, action: Callable[[], None]) -> Callable[[], None]:
        return lambda: action() if self._has_axes() else None

    def _has_axes(self) -> bool:
        """Ask what a stack is, if nothing says so. False if the user cancels."""
        picture = self.session.picture
        if picture is None or not (readings := axes.readings(picture.layers[0])):
            return True
        shape = " × ".join(map(str, axes.leading_shape(picture.layers[0])))
        question = f"What is {picture.name}? It has {shape} planes, and does not say what they are."
        if answer := dialogs.choice(self, question, list(readings)):
            self.session.name_axes(readings[answer])
        return bool(answer)

    def _ask_and_denoise(self, *, trial: bool = False) -> None:
        model = self.session.model
        answer: str | None = TRAIN_ANEW
        if model and model.state != "untrained" and self.session.layer is not None:
            question = "Use it as it is, or train a new one? This one stays in the list on the Model page."
            answer = dialogs.choice(self, f"{model}.\n\n{question}", [USE_IT, TRAIN_ANEW])
        if answer == USE_IT:
            self.apply(trial=trial)
        elif answer:
            self.denoise(trial=trial)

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
        if (model := self.session.model) and (output := self._output("Save the model", model.name, dialogs.SAVE_KINDS)):
            self.session.save(output.path)

    def _ask_export(self) -> None:
        if (model := self.session.model) and (output := self._output("Export", model.name, dialogs.EXPORT_KINDS)):
            self.session.export(output.path, smooth=self.more.smooth.value)

    def _ask_result(self) -> None:
        if (result := self.session.result) and (output := self._output("Save", result.name, dialogs.RESULT_KINDS)):
            self.session.save_result(output.path, as_input=output.as_input)

    def _ask_report(self) -> None:
        if (result := self.session.result) and (output := self._output("Report on", result.name, dialogs.REPORT_KINDS)):
            self.session.save_report(output.path)

    def _ask_table(self) -> None:
        if (result := self.session.result) and (output := self._output("Measure", result.name, dialogs.TABLE_KINDS)):
            self.session.save_table(output.path)

    def _ask_model(self) -> None:
        if path := dialogs.model_to_load(self):
            self.session.load(Path(path))

    def _output(self, title: str, name: str, kinds: dict[str, str]) -> dialogs.SaveChoice | None:
        """It proposes the folder of the input's file, or else the one that was last saved to."""
        session = self.session
        layer = session.result.source.layers[0] if session.result else session.layer
        file = None if layer is None else origin_of(layer).get("path") or layer.source.path
        folder = Path(file).parent if file else self._last_folder or Path.cwd()
        if output := dialogs.file_to_write(self, title, name, folder, kinds):
            self._last_folder = output.path.parent
        return output

    def _ask_folders(self) -> None:
        if folders := dialogs.folders_to_apply_to(self):
            source, target = folders
            self.session.apply_folder(Path(source), Path(target), self.more.prediction_choices())
