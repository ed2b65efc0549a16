"""The widget's state, and all that can be done with it. No Qt."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from napari.layers import Image as ImageLayer
from napari.layers import Labels, Shapes
from psygnal import Signal

import n2v
from napari_n2v import axes, messages, results
from napari_n2v.channels import channel_layers
from napari_n2v.comparison import Comparison, Shown
from napari_n2v.findings import Findings
from napari_n2v.from_layers import Picture
from napari_n2v.origins import RECORD, ROLE
from napari_n2v.process import Child
from napari_n2v.regions import region_of
from napari_n2v.view import in_view
from napari_n2v.writer import caveats, check_is_no_source

MOST_POINTS = 2000  # of the loss curve, so that redrawing it stays cheap


@dataclass(frozen=True, kw_only=True)
class Choices:
    """What the controls say when a job is started."""

    training: messages.TrainingOptions = field(default_factory=messages.TrainingOptions)
    prediction: messages.PredictionOptions = field(default_factory=messages.PredictionOptions)
    folders: messages.FolderOptions = field(default_factory=messages.FolderOptions)
    train_on: Literal["chosen", "selected"] | Path = "chosen"
    validate_on: Any = None
    """A layer or a folder."""
    region: Any = None
    """A Shapes or Labels layer."""


@dataclass(frozen=True, kw_only=True)
class ModelInUse:
    """``path`` is the plugin's own copy."""

    path: Path
    name: str
    description: str
    state: Literal["untrained", "not saved", "saved", "loaded"]

    def __str__(self) -> str:
        return f"Model: {self.name} ({self.description}{', not saved' if self.state == 'not saved' else ''})"


_models_of_closed_docks: weakref.WeakKeyDictionary[Any, ModelInUse] = weakref.WeakKeyDictionary()


def _action(method: Callable[..., None]) -> Callable[..., None]:
    """One at a time. Bad input becomes a line in the widget."""

    @functools.wraps(method)
    def guarded(self: Session, *args: Any, **options: Any) -> None:
        if self.job:
            return
        self.findings.of_side_job = []
        try:
            method(self, *args, **options)
        except n2v.N2VError as error:
            self.findings.add("error", str(error), about_result=False)
        self.changed.emit()

    return guarded


class Session:
    """It works on a ``ViewerModel`` too. ``poll`` must be called while a job runs."""

    changed = Signal()

    def __init__(self, viewer: Any, child: Child) -> None:
        self.viewer = getattr(viewer, "__wrapped__", viewer)  # napari's proxy would give a new object for each layer
        self.child = child
        self.layer: Any = None
        self.joins_channels = True
        self.model = _models_of_closed_docks.pop(self.viewer, None)
        self.job: messages.Job | None = None
        self.status = ""
        self.fraction: float | None = None
        """None while there is no telling."""
        self.curve: list[n2v.Progress] = []
        self.findings = Findings()
        self.comparison: Comparison | None = None
        self._results: list[results.Result] = []
        self._working_on: tuple[Picture, n2v.Image] | None = None
        self._previews: results.Previews | None = None
        self._source_has_changed = False
        self._view: messages.Region = ()
        self._earlier_steps = 0
        events = self.viewer.layers.events
        for emitter in (events.inserted, events.removed):
            emitter.connect(self._layers_changed)
        self.viewer.layers.selection.events.changed.connect(self._follow_selection)
        self._layers_changed()
        self._follow_selection()

    def close(self) -> None:
        """End the child. The model waits for the dock to be opened again."""
        self.child.close()
        if self.model:
            _models_of_closed_docks[self.viewer] = self.model

    # The layers

    @property
    def images(self) -> list[Any]:
        """The layers that can be denoised."""
        images = [layer for layer in self.viewer.layers if isinstance(layer, ImageLayer)]
        return [layer for layer in images if layer.metadata.get(ROLE) != "preview"]

    @property
    def marks(self) -> list[Any]:
        """The layers that can be a region."""
        return [layer for layer in self.viewer.layers if isinstance(layer, Shapes | Labels)]

    @property
    def picture(self) -> Picture | None:
        """The chosen layer with its other channels."""
        return None if self.layer is None else self._picture_of(self.layer)

    def _picture_of(self, layer: Any) -> Picture:
        if not self.joins_channels:
            return Picture.of([layer])
        return Picture.of(channel_layers(layer, self.images, self.viewer.layers.selection))

    def choose(self, layer: Any) -> None:
        """Make a layer the one to work on."""
        self.layer = layer
        self.changed.emit()

    def name_axes(self, letters: str) -> None:
        """The choice stays with the layers."""
        for layer in self.picture.layers if self.picture else ():
            layer.metadata[axes.CHOSEN] = letters
        self.changed.emit()

    def _follow_selection(self, _event: object = None) -> None:
        selected = [layer for layer in self.images if layer in self.viewer.layers.selection]
        sources = [layer for layer in selected if ROLE not in layer.metadata]
        if sources and not self.job and self.layer not in sources:
            self.layer = sources[0]
        self.changed.emit()

    def _layers_changed(self, _event: object = None) -> None:
        for layer in self.viewer.layers:
            layer.events.name.connect(self._layers_changed)  # napari connects it only once
        if self.layer not in self.images:
            self.layer = next((layer for layer in self.images if ROLE not in layer.metadata), None)
        self._results = [result for result in self._results if any(map(self._is_open, result.layers))]
        if self.comparison and not all(map(self._is_open, self.comparison.result.layers)):
            self._forget_result()
        elif self.comparison and not self.can_compare:
            self.comparison.show(Shown.AFTER)
        self.changed.emit()

    def _is_open(self, layer: Any) -> bool:
        return layer in self.viewer.layers

    @property
    def can_compare(self) -> bool:
        """Whether there is a result whose source is still open."""
        return self.comparison is not None and all(map(self._is_open, self.comparison.result.source.layers))

    def _data_replaced(self, event: Any) -> None:
        event.source.metadata.pop(RECORD, None)  # it tells how other pixels were made
        self._source_has_changed |= bool(self._working_on and event.source in self._working_on[0].layers)
        if self.comparison and event.source in (*self.comparison.result.source.layers, *self.comparison.result.layers):
            self._forget_result()
            self.findings.add("note", f"{event.source.name} has changed since it was denoised.", about_result=False)
        self.changed.emit()

    def _forget_result(self) -> None:
        """What was said about it is out of date."""
        comparison, self.comparison = self.comparison, None
        self.findings.of_result = []
        if comparison and all(layer in self.viewer.layers for layer in comparison.result.source.layers):
            comparison.show(Shown.BEFORE)
        elif comparison:
            comparison.leave_grid()

    def compare(self, shown: Shown) -> None:
        """Show the result, its source, both, or their difference."""
        if self.comparison and self.can_compare:
            self.comparison.show(shown)
            self.changed.emit()

    def toggle(self, shown: Shown) -> None:
        """Show that, or go back to the result."""
        self.compare(Shown.AFTER if self.comparison and self.comparison.shown is shown else shown)

    # Actions

    @_action
    def denoise(self, choices: Choices, *, continued: bool = False) -> None:
        """Train, from the start or further, and denoise the chosen layer."""
        picture = None if isinstance(choices.train_on, Path) and self.layer is None else self._chosen()
        shown = picture.image() if picture else None
        others = self._other_training_images(choices)
        is_on_folder = isinstance(choices.train_on, Path)
        validation = choices.validate_on
        self._view = in_view(self.viewer, picture) if picture else ()
        job = messages.Train(
            images=others if is_on_folder or shown is None else [shown, *others],
            validation=[self._like_chosen(validation)] if validation is not None else [],
            region=region_of(choices.region, picture) if picture and choices.region is not None else None,
            folders=choices.folders,
            model=self._model().path if continued else None,
            shown=shown,
            view=self._view,
            training=choices.training,
            prediction=choices.prediction,
        )
        if not continued:
            self.curve = []
        self._earlier_steps = self.curve[-1].step if self.curve else 0
        self._start_denoising(job, picture, shown)

    @_action
    def apply(self, choices: Choices) -> None:
        """Denoise the chosen layer with the model in use."""
        picture = self._chosen()
        job = messages.Apply(model=self._model().path, image=picture.image(), prediction=choices.prediction)
        self._start_denoising(job, picture, job.image)

    @_action
    def apply_folder(self, folder: Path, output: Path, choices: Choices) -> None:
        """Denoise a folder's files with the model in use. Outputs that exist are left alone."""
        job = messages.ApplyToFolder(
            model=self._model().path,
            folder=folder,
            output=output,
            folders=choices.folders,
            prediction=choices.prediction,
        )
        self.findings.files = []
        self._start(job, "Looking through the folder…")

    @_action
    def inspect(self) -> None:
        """Describe the chosen layer's noise."""
        self._start(messages.Inspect(self._chosen().image()), "Measuring the noise…")

    @_action
    def load(self, path: Path) -> None:
        """Use the model in a file."""
        self._start(messages.Load(path), "Loading the model…")

    @_action
    def save(self, path: Path) -> None:
        """Write the model as .n2v."""
        self._start(messages.Save(model=self._model().path, path=path), "Saving the model…")

    @_action
    def export(self, path: Path) -> None:
        """Write the model as ONNX or BioImage.IO, by suffix."""
        self._start(messages.Export(model=self._model().path, path=path), "Exporting and checking…")

    @_action
    def save_result(self, path: Path) -> None:
        """Write all channels of the result as one image."""
        result = self._result()
        check_is_no_source(path, self.viewer.layers)
        for caveat in caveats(result.picture):
            self.findings.add("warning", caveat, about_result=False)
        self._start(messages.SaveImage(image=result.picture.image(), path=path), "Saving the result…")

    @_action
    def save_report(self, path: Path) -> None:
        """Write the HTML report on the result."""
        result = self._result()
        job = messages.Report(
            noisy=result.source.image(), denoised=result.picture.image(), model=result.model, path=path
        )
        self._start(job, "Writing the report…")

    def stop(self) -> None:
        """End the training and keep its model, or cancel a prediction."""
        if self.job:
            self.status = "Stopping…"
            self.child.stop()
            self.changed.emit()

    def _start_denoising(self, job: messages.Job, picture: Picture | None, image: n2v.Image | None) -> None:
        if self.comparison and picture and set(picture.layers) & set(self.comparison.result.source.layers):
            self._forget_result()
        elif self.comparison:
            self.comparison.show(Shown.AFTER)
        self.comparison = None
        self.findings = Findings()
        self._working_on = (picture, image) if picture and image else None
        self._source_has_changed = False
        for layer in picture.layers if picture else ():
            layer.events.data.connect(self._data_replaced)
        self._start(job, "Reading the image…")

    def _start(self, job: messages.Job, status: str) -> None:
        self.job = job
        self.status = status
        self.fraction = None
        self.child.submit(job)

    # What a job works on

    def _model(self) -> ModelInUse:
        if self.model is None:
            raise n2v.InputError("Train or load a model first.")
        return self.model

    def _result(self) -> results.Result:
        if self.comparison is None:
            raise n2v.InputError("Denoise an image first.")
        return self.comparison.result

    def _chosen(self) -> Picture:
        if (picture := self.picture) is None:
            raise n2v.InputError("Open an image first, or take one from File > Open Sample > n2v.")
        return picture

    def _like_chosen(self, source: Any) -> n2v.Image | Path:
        """A folder as it is. A layer takes the chosen one's axes, if it has as many and names none."""
        if isinstance(source, Path):
            return source
        own = self._picture_of(source)
        chosen = self.picture
        if chosen and len(own.leading) == len(chosen.leading) and not axes.stated_axes(source):
            own = replace(own, leading=chosen.leading)
        return own.image()

    def _other_training_images(self, choices: Choices) -> list[n2v.Image | Path]:
        if isinstance(choices.train_on, Path):
            return [choices.train_on]
        if choices.train_on == "chosen":
            return []
        taken = {*self._chosen().layers, choices.validate_on}
        others = []
        for layer in self.images:
            if layer in self.viewer.layers.selection and layer not in taken and ROLE not in layer.metadata:
                taken.update(self._picture_of(layer).layers)
                others.append(self._like_chosen(layer))
        return others

    # Events from the child

    def poll(self) -> None:
        """Take in what has happened."""
        has_news = not self.child.events.empty()  # drawing for nothing would take time from the training
        while not self.child.events.empty():
            event = self.child.events.get()
            self._handle(event)
            if isinstance(event, messages.Preview | messages.ResultLoaded):  # a layer is enough work for one turn
                break
        if self._previews and (picture := self._open_picture()):
            view = in_view(self.viewer, picture)
            if view != self._view:
                self._view = view
                self.child.send(messages.ViewMoved(view))
        if has_news:
            self.changed.emit()

    def _open_picture(self) -> Picture | None:
        """The one that is being denoised, unless it was closed or changed meanwhile."""
        if self._working_on is None or self._source_has_changed:
            return None
        picture, _ = self._working_on
        return picture if all(map(self._is_open, picture.layers)) else None

    def _say(self, kind: str, text: str) -> None:
        self.findings.add(kind, text, about_result=isinstance(self.job, messages.Train | messages.Apply))

    def _handle(self, event: messages.Event) -> None:
        match event:
            case n2v.Progress():
                self._take_progress(event)
            case messages.Status():
                self.status = event.text
                self.fraction = None
            case messages.Notice():
                self._say(event.kind, event.text)
            case messages.Preview():
                if picture := self._open_picture():
                    self._previews = self._previews or results.Previews(self.viewer, picture)
                    self._previews.show(event)
            case messages.ModelReady():
                self._take_model(event)
            case messages.ModelSaved():
                self.model = replace(self._model(), name=event.path.name, state="saved")
            case messages.ResultLoaded():
                self._take_result(event)
            case messages.FileDone():
                self.findings.files.append(event)
            case messages.Done():
                self._remove_previews()
                self.job = self._working_on = None
                self.status = ""

    def _take_progress(self, progress: n2v.Progress) -> None:
        if progress.message:
            self._say("note", progress.message)
            return
        self.status = f"{'Training' if progress.stage == 'train' else 'Denoising'} on {progress.device}"
        if progress.remaining is not None:
            minutes, seconds = divmod(round(progress.remaining), 60)
            self.status += f", {minutes}:{seconds:02d} left"
        self.fraction = progress.fraction
        if progress.stage == "train":
            self.curve.append(replace(progress, step=self._earlier_steps + progress.step))
            if len(self.curve) > MOST_POINTS:
                del self.curve[1:-1:2]

    def _take_model(self, ready: messages.ModelReady) -> None:
        named = functools.partial(ModelInUse, path=ready.path, description=ready.description)
        if isinstance(self.job, messages.Load):
            self.model = named(name=self.job.path.name, state="loaded")
            self.curve = []
        elif isinstance(self.job, messages.Train) and ready.is_trained:
            self.model = named(name=f"trained on {self.job.images[0].name}", state="not saved")
        else:
            self.model = named(name="the starting weights", state="untrained")

    def _take_result(self, loaded: messages.ResultLoaded) -> None:
        self._remove_previews()
        assert self._working_on
        picture, image = self._working_on
        if self._open_picture() is None:
            self._say("error", f"{image.name} was closed or changed meanwhile. The model is kept: use Apply to layer.")
            self.findings.of_result = []
            return
        result = results.Result.added_to(self.viewer, picture, image, loaded)
        self.viewer.layers.selection = result.layers
        for earlier in self._results:
            earlier.hide_over(picture)
        self._results.append(result)
        for layer in result.layers:
            layer.events.data.connect(self._data_replaced)
        self.comparison = Comparison(self.viewer, result)
        self.comparison.show(Shown.AFTER)
        reasons = "; ".join(loaded.reasons)
        self._say(loaded.verdict, f"Verdict: {loaded.verdict}. {reasons[:1].upper()}{reasons[1:]}.")

    def _remove_previews(self) -> None:
        previews, self._previews = self._previews, None
        results.remove(self.viewer, previews.layers if previews else ())
