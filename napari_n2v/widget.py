"""The dock widget: turns clicks into jobs for the child process, and its events into layers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import napari
from magicgui.widgets import ComboBox, Container, ProgressBar, PushButton
from napari.layers import Image as ImageLayer
from qtpy.QtCore import QEvent, QTimer
from qtpy.QtWidgets import QVBoxLayout, QWidget

import n2v
from napari_n2v import dialogs, layers, messages, panels
from napari_n2v.process import Child
from napari_n2v.results import PREVIEW_MARK, RESULT_MARK, ResultLayers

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
POLL_MILLISECONDS = 100  # the usual limit for a display to feel immediate
BAR_STEPS = 1000  # finer than the bar's pixels
SPACING = 4


def _reported(action: Callable[..., None]) -> Callable[..., None]:
    """Show bad input in the widget, instead of raising into Qt."""

    @functools.wraps(action)
    def guarded(self: DenoiseWidget, *args: Any, **options: Any) -> None:
        try:
            action(self, *args, **options)
        except n2v.N2VError as error:
            self.messages.add("error", str(error))

    return guarded


class DenoiseWidget(QWidget):
    """The plugin's one dock widget."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self.viewer = napari_viewer
        self.child = Child()
        self.results = ResultLayers(napari_viewer)
        self.busy = False
        self.model: Path | None = None
        self._view: messages.Region = ()
        self.timer = QTimer(self)
        self.timer.setInterval(POLL_MILLISECONDS)
        self._build()
        self._connect()
        self._follow_selection()
        self._layer_chosen()

    def _build(self) -> None:
        self.layer = ComboBox(label="Image", choices=self._image_layers)
        self.axes = panels.Axes()
        self.time = ComboBox(label="Train for", choices=TIMES)
        self.form = Container(widgets=[self.layer, self.axes.widget, self.time])
        self.form.margins = panels.NO_MARGINS
        self.denoise_button = PushButton(text="Denoise")
        self.stop_button = PushButton(text="Stop")
        self.run_row = panels.row(self.denoise_button, self.stop_button)
        self.bar = ProgressBar(max=BAR_STEPS)
        self.status = panels.plain_label()
        self.curve = panels.LossCurve()
        self.messages = panels.Messages()
        self.continue_button = PushButton(text="Train more")
        self.residual_button = PushButton(text="Show residual")
        self.after_row = panels.row(self.continue_button, self.residual_button)
        self.more = panels.More(self._image_layers)

        layout = QVBoxLayout(self)
        layout.setSpacing(SPACING)
        parts = (self.form, self.run_row, self.bar, self.status, self.curve, self.messages, self.after_row, self.more)
        for part in parts:
            layout.addWidget(part.native)
        layout.addStretch()

    def _connect(self) -> None:
        self.timer.timeout.connect(self._poll)
        self.destroyed.connect(self.child.close)
        self.viewer.layers.events.inserted.connect(self._layers_changed)
        self.viewer.layers.events.removed.connect(self._layers_changed)
        self.viewer.layers.selection.events.active.connect(self._follow_selection)
        self.more.native.toggled.connect(self._show_curve)
        self.layer.changed.connect(self._layer_chosen)
        self.denoise_button.changed.connect(lambda: self.denoise())
        self.stop_button.changed.connect(lambda: self.stop())
        self.continue_button.changed.connect(lambda: self.denoise(continued=True))
        self.residual_button.changed.connect(lambda: self.results.show_residual())
        self.more.apply.changed.connect(lambda: self.apply())
        self.more.apply_folder.changed.connect(lambda: self._ask_folders())
        self.more.load.changed.connect(lambda: self._ask_model())
        self.more.save.changed.connect(lambda: self._ask_output(self.save, dialogs.SAVE_KINDS))
        self.more.export.changed.connect(lambda: self._ask_output(self.export, dialogs.EXPORT_KINDS))

    # The dock and its layers

    def event(self, event: Any) -> bool:
        """End the child when the widget is closed or taken out of its dock."""
        removed = event.type() == QEvent.Type.ParentChange and self.parent() is None
        if removed or event.type() == QEvent.Type.Close:
            self.child.close()
        elif event.type() == QEvent.Type.Show:
            for owner in (self.parent(), self.window()):
                if owner is not None and owner is not self:
                    owner.installEventFilter(self)
        return bool(super().event(event))

    def eventFilter(self, watched: Any, event: Any) -> bool:
        """End the child when the dock or napari is closed."""
        if event.type() == QEvent.Type.Close:  # the user may still call it off, so look again afterwards
            QTimer.singleShot(0, self._close_if_hidden)
        return False

    def _close_if_hidden(self) -> None:
        if not self.isVisible():
            self.child.close()

    def _image_layers(self, _box: Any = None) -> list[tuple[str, Any]]:
        images = [layer for layer in self.viewer.layers if isinstance(layer, ImageLayer)]
        return [(layer.name, layer) for layer in images if PREVIEW_MARK not in layer.metadata]

    def _layers_changed(self) -> None:
        self.layer.reset_choices()
        self.more.validation.reset_choices()
        self._refresh()

    def _follow_selection(self) -> None:
        active = self.viewer.layers.selection.active
        if not self.busy and active in self.layer.choices and RESULT_MARK not in active.metadata:
            self.layer.value = active

    def _layer_chosen(self) -> None:
        if self.layer.value is not self.axes.layer:
            self.axes.show(self.layer.value)
        self._refresh()

    def _refresh(self) -> None:
        more = self.more
        trained = self.model is not None
        for control in (self.form, self.denoise_button, more.load):
            control.enabled = not self.busy
        for control in (self.continue_button, more.save, more.export, more.apply, more.apply_folder):
            control.enabled = trained and not self.busy
        self.residual_button.enabled = self.results.has_result
        self.stop_button.visible = self.busy
        self.bar.visible = self.busy
        self.after_row.visible = trained
        self.status.visible = bool(self.status.value)
        self._show_curve()

    def _show_curve(self, *_: Any) -> None:
        """A laptop's screen has room for the curve or for the settings."""
        self.curve.native.setVisible(bool(self.curve.points) and not self.more.native.isExpanded())

    # Actions

    @_reported
    def denoise(self, *, continued: bool = False) -> None:
        """Train, from scratch or further, and denoise the chosen layer."""
        only_a_folder = self.more.source.value == panels.FOLDER and self.layer.value is None
        shown = None if only_a_folder else self._chosen_image()
        self._view = () if shown is None else self.results.view(self.more.context.value)
        job = messages.Train(
            images=self._training_images(shown),
            validation=self._validation_images(),
            folder_axes=self.more.folder_axes.value or None,
            model=self.model if continued else None,
            shown=shown,
            view=self._view,
            training=self.more.training_options(self.time.value or None),
            prediction=self.more.prediction_options(),
        )
        self.curve.start(continued=continued)
        self._start(job, "Starting…")

    def stop(self) -> None:
        """End the training and keep its model, or cancel a prediction."""
        self.status.value = "Stopping…"
        self.child.stop()

    @_reported
    def apply(self) -> None:
        """Denoise the chosen layer with the current model."""
        job = messages.Apply(model=self._model(), image=self._chosen_image(), prediction=self.more.prediction_options())
        self._start(job, "Starting…")

    @_reported
    def apply_folder(self, folder: str | Path, output: str | Path) -> None:
        """Denoise a folder's files with the current model. Outputs that exist are left alone."""
        job = messages.ApplyToFolder(
            model=self._model(),
            folder=Path(folder),
            output=Path(output),
            axes=self.more.folder_axes.value or None,
            prediction=self.more.prediction_options(),
        )
        self._start(job, "Starting…")

    def load(self, path: str | Path) -> None:
        """Make the model in a file the current one."""
        self.curve.start(continued=False)
        self._start(messages.Load(Path(path)), "Loading…")

    @_reported
    def save(self, path: str | Path) -> None:
        """Write the current model as .n2v."""
        self._start(messages.Save(model=self._model(), path=Path(path)), "Saving…")

    @_reported
    def export(self, path: str | Path) -> None:
        """Write the current model as ONNX or BioImage.IO, by suffix."""
        self._start(messages.Export(model=self._model(), path=Path(path)), "Exporting and checking…")

    def _start(self, job: messages.Job, status: str) -> None:
        if self.busy:
            return
        self.busy = True
        self.status.value = status
        self.bar.value = 0
        self.messages.clear()
        self.child.submit(job)
        self.timer.start()
        self._refresh()

    def _ask_model(self) -> None:
        if path := dialogs.model_to_load(self):
            self.load(path)

    @_reported
    def _ask_output(self, write: Callable[[str], None], kinds: dict[str, str]) -> None:
        if path := dialogs.model_to_write(self, kinds):
            write(path)

    def _ask_folders(self) -> None:
        if folders := dialogs.folders_to_apply_to(self):
            self.apply_folder(*folders)

    # What a job works on

    def _model(self) -> Path:
        if self.model is None:
            raise n2v.InputError("Train or load a model first.")
        return self.model

    def _chosen_image(self) -> n2v.Image:
        """The chosen layer, over which the results will be shown."""
        layer = self.layer.value
        if layer is None:
            raise n2v.InputError("Open an image first, or take one from File > Open Sample > n2v.")
        if len(self.axes.boxes) != layer.ndim - 2:  # its data was replaced
            self.axes.show(layer)
        image = layers.to_image(layer, self.axes.value)
        self.results.expect(layer, image.axes)
        return image

    def _like_chosen(self, layer: Any) -> n2v.Image:
        """Another layer, with the chosen one's axes if it has as many."""
        fits = layer.ndim - 2 == len(self.axes.value)
        return layers.to_image(layer, self.axes.value if fits else layers.infer_axes(layer))

    def _training_images(self, chosen: n2v.Image | None) -> list[n2v.Image | Path]:
        if chosen is None or self.more.source.value == panels.FOLDER:
            return [panels.chosen_folder(self.more.folder)]
        if self.more.source.value == panels.THIS:
            return [chosen]
        selected = [layer for _, layer in self._image_layers() if layer in self.viewer.layers.selection]
        others = [layer for layer in selected if layer not in (self.layer.value, self.more.validation.value)]
        return [chosen, *map(self._like_chosen, others)]

    def _validation_images(self) -> list[n2v.Image | Path]:
        choice = self.more.validation.value
        if choice == panels.NOTHING:
            return []
        if choice == panels.FOLDER:
            return [panels.chosen_folder(self.more.validation_folder)]
        return [self._like_chosen(choice)]

    # Events from the child

    def _poll(self) -> None:
        while not self.child.events.empty():
            event = self.child.events.get()
            self._handle(event)
            if isinstance(event, messages.Preview | messages.ResultLoaded):  # a layer is enough work for one turn
                break
        self.curve.draw()
        if self.results.previewing:
            view = self.results.view(self.more.context.value)
            if view != self._view:
                self._view = view
                self.child.send(messages.ViewMoved(view))

    def _handle(self, event: messages.Event) -> None:
        match event:
            case n2v.Progress():
                self._show_progress(event)
            case messages.Notice():
                self.messages.add(event.kind, event.text)
            case messages.Preview():
                self.results.show_preview(event)
            case messages.ModelReady():
                self.model = event.path
                self.more.model.value = f"Model: {event.description}"
            case messages.ResultLoaded():
                self.results.show_result(event)
                reasons = "; ".join(event.reasons).capitalize()
                self.messages.add(event.verdict, f"Verdict: {event.verdict}. {reasons}.")
            case messages.Done():
                self._finish()

    def _show_progress(self, progress: n2v.Progress) -> None:
        if progress.message:
            self.messages.add("note", progress.message)
            return
        activity = "Training" if progress.stage == "train" else "Denoising"
        status = f"{activity} on {progress.device}"
        if progress.remaining is not None:
            minutes, seconds = divmod(round(progress.remaining), 60)
            status += f", {minutes}:{seconds:02d} left"
        self.status.value = status
        self.bar.value = round(BAR_STEPS * progress.fraction)
        if progress.stage == "train":
            self.curve.add(progress)
            self._show_curve()

    def _finish(self) -> None:
        self.results.remove_preview()
        self.busy = False
        self.status.value = self.more.model.value if self.model else ""
        self.timer.stop()
        self._refresh()
