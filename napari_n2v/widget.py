"""The dock widget: turns clicks into jobs for the child process, and its events into layers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import napari
from magicgui import widgets as w
from qtpy.QtCore import QEvent, QTimer
from qtpy.QtWidgets import QFileDialog, QVBoxLayout, QWidget

import n2v
from napari_n2v import layers, panels
from napari_n2v.process import Child, Message

TIMES = [("automatic (about a minute)", ""), *((f"{n} seconds", f"{n}s") for n in (10, 30))]
TIMES += [(f"{n} minute{'s' * (n > 1)}", f"{n}min") for n in (1, 2, 5, 10, 30)]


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
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__()
        self.viewer, self.child = napari_viewer, Child()
        self.busy = False
        self.model: str | None = None
        self._source: Any = None
        self._axes, self._view = "", list[list[int]]()
        self._preview: Any = None
        self._last: tuple[Any, Any] | None = None
        self._build()
        self.timer = QTimer(self)
        self.timer.setInterval(100)
        self.timer.timeout.connect(self._poll)
        self.destroyed.connect(self.child.close)
        for event in (self.viewer.layers.events.inserted, self.viewer.layers.events.removed):
            event.connect(self._layers_changed)
        self.viewer.layers.selection.events.active.connect(self._follow_selection)
        self._follow_selection()
        self._layer_chosen()

    def _build(self) -> None:
        self.layer = w.ComboBox(label="Image", choices=self._image_layers)
        self.axes = panels.Axes()
        self.time = w.ComboBox(label="Train for", choices=TIMES)
        self.denoise_button, self.stop_button = w.PushButton(text="Denoise"), w.PushButton(text="Stop")
        self.continue_button, self.residual_button = w.PushButton(text="Train more"), w.PushButton(text="Show residual")
        self.bar, self.status = w.ProgressBar(max=1000), panels.plain_label()
        self.curve, self.messages, self.more = panels.LossCurve(), panels.Messages(), panels.More(self._image_layers)
        self.form = w.Container(widgets=[self.layer, self.axes.widget, self.time])
        self.form.margins = (0, 0, 0, 0)
        self.rows = (
            panels.row(self.denoise_button, self.stop_button),
            panels.row(self.continue_button, self.residual_button),
        )
        layout = QVBoxLayout(self)
        layout.setSpacing(4)
        parts: list[Any] = [
            self.form,
            self.rows[0],
            self.bar,
            self.status,
            self.curve,
            self.messages,
            self.rows[1],
            self.more,
        ]
        for part in parts:
            layout.addWidget(part.native)
        layout.addStretch()
        self.more.model.value = "No model yet"
        self.more.native.toggled.connect(self._show_curve)
        self.layer.changed.connect(self._layer_chosen)
        for button, action in (
            (self.denoise_button, self.denoise),
            (self.stop_button, self.stop),
            (self.continue_button, functools.partial(self.denoise, continued=True)),
            (self.residual_button, self.show_residual),
            (self.more.apply, self.apply),
            (self.more.apply_folder, self._ask_folders),
            (self.more.load, self._ask_model),
            (self.more.save, lambda: self._ask_output(self.save, "n2v model (*.n2v)")),
            (self.more.export, lambda: self._ask_output(self.export, "BioImage.IO (*.bioimageio.zip);;ONNX (*.onnx)")),
        ):
            button.changed.connect(lambda _=None, action=action: action())

    # The dock and its layers

    def event(self, event: Any) -> bool:
        if event.type() == QEvent.Type.Close or (event.type() == QEvent.Type.ParentChange and self.parent() is None):
            self.child.close()
        elif event.type() == QEvent.Type.Show:
            for owner in (self.parent(), self.window()):
                if owner is not None and owner is not self:
                    owner.installEventFilter(self)
        return bool(super().event(event))

    def eventFilter(self, watched: Any, event: Any) -> bool:
        if event.type() == QEvent.Type.Close:  # the user may still call it off, so look again afterwards
            QTimer.singleShot(0, self._close_if_hidden)
        return False

    def _close_if_hidden(self) -> None:
        if not self.isVisible():
            self.child.close()

    def _image_layers(self, _: Any = None) -> list[tuple[str, Any]]:
        return [
            (x.name, x) for x in self.viewer.layers if type(x).__name__ == "Image" and "n2v_preview" not in x.metadata
        ]

    def _layers_changed(self) -> None:
        self.layer.reset_choices()
        self.more.validation.reset_choices()
        self._refresh()

    def _follow_selection(self) -> None:
        active = self.viewer.layers.selection.active
        if not self.busy and active in self.layer.choices and "n2v" not in active.metadata:
            self.layer.value = active

    def _layer_chosen(self) -> None:
        if self.layer.value is not getattr(self, "_described", self):
            self._described = self.layer.value
            self.axes.show(self.layer.value)
        self._refresh()

    def _refresh(self) -> None:
        idle, trained = not self.busy, self.model is not None
        self.form.enabled = self.denoise_button.enabled = self.more.load.enabled = idle
        self.stop_button.visible = self.bar.visible = self.busy
        self.rows[1].visible = trained
        for button in (self.continue_button, self.more.save, self.more.export, self.more.apply, self.more.apply_folder):
            button.enabled = idle and trained
        self.residual_button.enabled = self._last is not None
        self.status.visible = bool(self.status.value)
        self._show_curve()

    def _show_curve(self, *_: Any) -> None:
        """A laptop's screen has room for the curve or for the settings."""
        self.curve.native.setVisible(bool(self.curve.points) and not self.more.native.isExpanded())

    # Actions

    def _start(self, job: str, status: str, **fields: Any) -> None:
        if self.busy:
            return
        self.busy, self.status.value, self.bar.value = True, status, 0
        self.messages.clear()
        prediction = {"tta": self.more.tta.value, "device": self.more.device.value}
        self.child.submit({"job": job, "model": self.model, "prediction": prediction, **fields})
        self.timer.start()
        self._refresh()

    def _chosen(self) -> list[n2v.Image]:
        if self.layer.value is None:
            raise n2v.InputError("Open an image first, or take one from File > Open Sample > n2v.")
        if len(self.axes.boxes) != self.layer.value.ndim - 2:  # its data was replaced
            self.axes.show(self.layer.value)
        image = layers.to_image(self.layer.value, self.axes.value)
        self._source, self._axes = self.layer.value, image.axes
        return [image]

    def _like_chosen(self, layer: Any) -> n2v.Image:
        return layers.to_image(
            layer, self.axes.value if layer.ndim - 2 == len(self.axes.value) else layers.infer_axes(layer)
        )

    def _folder(self, choice: Any, edit: Any) -> str | None:
        if choice.value != panels.FOLDER:
            return None
        if not edit.line_edit.value:
            raise n2v.InputError("Choose the folder, under 'Model and more settings' > Data.")
        return str(edit.value)

    @_reported
    def denoise(self, *, continued: bool = False) -> None:
        """Train, from scratch or further, and denoise the chosen layer."""
        more = self.more
        folder = self._folder(more.source, more.folder)
        images = [] if folder and self.layer.value is None else self._chosen()
        if more.source.value == panels.SELECTED:
            others = [x for _, x in self._image_layers() if x in self.viewer.layers.selection and x is not self._source]
            images += [self._like_chosen(layer) for layer in others if layer is not more.validation.value]
        validation_folder = self._folder(more.validation, more.validation_folder)
        training = {
            "time": self.time.value or None,
            "method": more.method.value,
            "footprint": more.footprint.value or "auto",
        }
        self.curve.start(continued=continued)
        self._start(
            "train",
            "Starting…",
            images=images,
            shown=bool(images),
            skip=len(images) if folder else 0,
            folder=folder,
            folder_axes=more.folder_axes.value or None,
            validation=[] if isinstance(more.validation.value, str) else [self._like_chosen(more.validation.value)],
            validation_folder=validation_folder,
            model=self.model if continued else None,
            config={"time_context": more.context.value},
            training={**training, "device": more.device.value},
            view=self._region() if images else [],
        )

    def stop(self) -> None:
        """End the training and keep its model, or cancel a prediction."""
        self.status.value = "Stopping…"
        self.child.stop()

    @_reported
    def apply(self) -> None:
        self._start("apply", "Starting…", images=self._chosen())

    def apply_folder(self, folder: str | Path, output: str | Path) -> None:
        self._start(
            "apply_folder",
            "Starting…",
            folder=str(folder),
            output=str(output),
            axes=self.more.folder_axes.value or None,
        )

    def load(self, path: str | Path) -> None:
        self.curve.points = []
        self._start("load", "Loading…", path=str(path))

    def save(self, path: str | Path) -> None:
        self._start("write", "Saving…", how="save", path=str(path))

    def export(self, path: str | Path) -> None:
        self._start("write", "Exporting and checking…", how="export", path=str(path))

    def show_residual(self) -> None:
        if self._last is not None:
            data, options = layers.residual(*self._last)
            self.viewer.add_image(data, name=f"{self._last[0].name} residual", metadata={"n2v": "residual"}, **options)

    def _ask_model(self) -> None:
        kinds = "n2v models, and weights or exports of n2v 0.3 (*.n2v *.h5 *.hdf5 *.zip)"
        if path := QFileDialog.getOpenFileName(self, "Load a model", "", kinds)[0]:
            self.load(path)

    def _ask_output(self, action: Callable[[str], None], kinds: str) -> None:
        path, kind = QFileDialog.getSaveFileName(self, "Write the model to", "", kinds)
        suffix = (kind or kinds).partition("*")[2].partition(")")[0]
        if path and not path.lower().endswith((".n2v", ".onnx", ".zip")):
            path += suffix
            if Path(path).exists():  # the dialog did not ask about this name
                self.messages.add("error", f"{path} already exists. Choose it in the dialog to replace it.")
                return
        if path:
            action(path)

    def _ask_folders(self) -> None:
        if (source := QFileDialog.getExistingDirectory(self, "The folder of noisy images")) and (
            target := QFileDialog.getExistingDirectory(self, "The folder to write results to")
        ):
            self.apply_folder(source, target)

    # Events from the child

    def _region(self) -> list[list[int]]:
        self._view = layers.in_view(self.viewer, self._source, self._axes, self.more.context.value)
        return self._view

    def _poll(self) -> None:
        while not self.child.events.empty():
            event = self.child.events.get()
            getattr(self, f"_on_{event['kind']}", self._on_text)(event)
            if "data" in event:  # a layer is enough work for one turn
                break
        self.curve.draw()
        if self._preview is not None and self._source in self.viewer.layers and self._view != self._region():
            self.child.send({"view": self._view})

    def _on_text(self, event: Message) -> None:
        self.messages.add(event["kind"], event["text"])

    def _on_progress(self, event: Message) -> None:
        if event["message"]:
            self.messages.add("note", event["message"])
            return
        left = "" if event["remaining"] is None else ", {}:{:02d} left".format(*divmod(round(event["remaining"]), 60))
        self.status.value = f"{'Training' if event['stage'] == 'train' else 'Denoising'} on {event['device']}{left}"
        self.bar.value = round(1000 * event["fraction"])
        if event["stage"] == "train":
            self.curve.add(event)
            self._show_curve()

    def _on_preview(self, event: Message) -> None:
        source = self._source
        if source not in self.viewer.layers:
            return
        translate = layers.offset(source, event["region"])
        if self._preview is not None and self._preview in self.viewer.layers:
            self._preview.data, self._preview.translate = event["data"], translate
        else:
            options = {**layers.appearance(source), "translate": translate, "metadata": {"n2v_preview": True}}
            self._preview = self.viewer.add_image(event["data"], name=f"{source.name} preview", **options)

    def _on_model(self, event: Message) -> None:
        self.model, self.more.model.value = event["path"], f"Model: {event['text']}"

    def _on_result(self, event: Message) -> None:
        metadata = {"axes": self._axes, "n2v": {"verdict": event["verdict"], "reasons": event["reasons"]}}
        options = {**layers.appearance(self._source), "name": f"{self._source.name} denoised", "metadata": metadata}
        self._last = self._source, self.viewer.add_image(event["data"], **options)
        self.messages.add(event["verdict"], f"Verdict: {event['verdict']}. {'; '.join(event['reasons']).capitalize()}.")

    def _on_done(self, event: Message) -> None:
        if self._preview is not None and self._preview in self.viewer.layers:
            self.viewer.layers.remove(self._preview)
        self.busy, self._preview = False, None
        self.status.value = self.more.model.value if self.model else ""
        self.timer.stop()
        self._refresh()
