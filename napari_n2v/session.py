"""The jobs that the widget starts, and what becomes of their events. No Qt."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import n2v
from napari_n2v import axes, messages, results
from napari_n2v.from_layers import Picture
from napari_n2v.messages import Line
from napari_n2v.models import Model, check_time_settings
from napari_n2v.process import Child
from napari_n2v.results import Findings, Shown
from napari_n2v.to_layers import ROLE
from napari_n2v.view import in_view, region_of
from napari_n2v.workspace import Workspace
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


@dataclass(kw_only=True)
class _Run:
    """What a training or a prediction has made so far. It replaces nothing, so a run that fails loses nothing."""

    picture: Picture | None
    image: n2v.Image | None
    model: Model | None = None
    lines: list[Line] = field(default_factory=list)
    curve: list[n2v.Progress] = field(default_factory=list)
    earlier_steps: int = 0
    previews: results.Previews | None = None
    input_has_changed: bool = False
    has_failed: bool = False
    has_result: bool = False


def _action(method: Callable[..., None]) -> Callable[..., None]:
    """One at a time. Bad input becomes a line in the widget."""

    @functools.wraps(method)
    def guarded(self: Session, *args: Any, **options: Any) -> None:
        if self.job:
            return
        self.findings.of_side_job = []
        with n2v.Notice.spelt_by(messages.as_control):
            try:
                method(self, *args, **options)
            except n2v.N2VError as error:
                self.findings.add("error", str(error))
        self.changed.emit()

    return guarded


class Session(Workspace):
    """It works on a ``ViewerModel`` too. ``poll`` must be called while a job runs."""

    def __init__(self, viewer: Any, child: Child) -> None:
        self.child = child
        self.job: messages.Order | None = None
        self.status = ""
        self.fraction: float | None = None
        """None while there is no telling."""
        self.findings = Findings(self._lines_of_result)
        self._run: _Run | None = None
        self._view: messages.Region = ()
        super().__init__(viewer)

    def close(self) -> None:
        """End the child."""
        self.child.close()
        super().close()

    @property
    def awaits_result(self) -> bool:
        """Whether the dock tells of a run, and not of the selected result."""
        return self._run is not None and not self._run.has_result

    @property
    def curve(self) -> list[n2v.Progress]:
        """The losses of the training that is running, or else of the model in use."""
        if self._run and isinstance(self.job, messages.Train):
            return self._run.curve
        return self.model.curve if self.model else []

    def _lines_of_result(self) -> list[Line]:
        if self._run and self.awaits_result:
            return self._run.lines
        return self.result.lines if self.result else []

    def compare(self, shown: Shown) -> None:
        """Not while a preview may lie on top."""
        if not self.awaits_result:
            super().compare(shown)

    def _data_replaced(self, event: Any) -> None:
        if self._run and self._run.picture and event.source in self._run.picture.layers:
            self._run.input_has_changed = True
        if any(event.source in (*result.source.layers, *result.layers) for result in self.results):
            self.findings.add("note", f"{event.source.name} has changed since it was denoised.")
        super()._data_replaced(event)

    # Actions

    @_action
    def denoise(self, choices: Choices, *, continued: bool = False) -> None:
        """Train, from the start or further, and denoise the chosen layer."""
        if continued and choices.training.time == "0":
            raise n2v.InputError("Train more needs some time. Choose that under Train for.")
        is_on_folder = isinstance(choices.train_on, Path)
        picture = None if is_on_folder and self.layer is None and choices.region is None else self._chosen()
        shown = picture.image() if picture else None
        run = _Run(picture=picture, image=shown)
        if shown is not None:
            check_time_settings(choices.training, shown)
        if continued:
            run.lines = self._checked_model(choices, shown.axes if shown is not None else "", trains=True)
            run.curve = list(self._model().curve)
            run.earlier_steps = run.curve[-1].step if run.curve else 0
        others = self._other_training_images(choices)
        validation = choices.validate_on
        self._view = in_view(self.viewer, picture) if picture else ()
        job = messages.Train(
            images=others if is_on_folder or shown is None else [shown, *others],
            validation=[self._like_chosen(validation)] if validation is not None else [],
            region=region_of(choices.region, picture) if picture and choices.region is not None else None,
            folders=choices.folders,
            model=self._model().path if continued else None,
            replaces_a_model=self.model is not None,
            shown=shown,
            view=self._view,
            training=choices.training,
            prediction=choices.prediction,
        )
        self._start_run(job, run)

    @_action
    def apply(self, choices: Choices) -> None:
        """Denoise the chosen layer with the model in use."""
        picture = self._chosen()
        image = picture.image()
        check_time_settings(choices.training, image)
        run = _Run(picture=picture, image=image, model=self._model(), lines=self._checked_model(choices, image.axes))
        self._start_run(messages.Apply(model=self._model().path, image=image, prediction=choices.prediction), run)

    @_action
    def apply_folder(self, folder: Path, output: Path, choices: Choices) -> None:
        """Denoise a folder's files with the model in use. Outputs that exist are left alone."""
        self.findings.of_side_job = self._checked_model(choices, (choices.folders.axes or "").upper())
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
    def export(self, path: Path, *, smooth: bool = False) -> None:
        """Write the model as ONNX or BioImage.IO, by suffix."""
        self._start(messages.Export(model=self._model().path, path=path, smooth=smooth), "Exporting and checking…")

    @_action
    def save_result(self, path: Path) -> None:
        """Write all channels of the result as one image."""
        result = self._result()
        check_is_no_source(path, self.viewer.layers)
        for caveat in caveats(result.picture):
            self.findings.add("warning", caveat)
        self._start(messages.SaveImage(image=result.image(), path=path), f"Saving {result.name}…")

    @_action
    def save_report(self, path: Path) -> None:
        """Write the HTML report on the result."""
        result = self._result()
        job = messages.Report(noisy=result.source.image(), denoised=result.image(), model=result.model.path, path=path)
        self._start(job, f"Writing the report on {result.name}…")

    def stop(self) -> None:
        """End the training and keep its model, or cancel a prediction."""
        if self.job:
            self.status = "Stopping…"
            self.child.stop()
            self.changed.emit()

    def _start_run(self, job: messages.Order, run: _Run) -> None:
        if self.comparison and self.comparison.shown is Shown.BOTH:  # a preview would open a third pane
            self._show(Shown.AFTER)
        self.findings.files = []
        self._run = run
        self._start(job, "Reading the image…")

    def _start(self, job: messages.Order, status: str) -> None:
        self.job = job
        self.status = status
        self.fraction = None
        self.child.submit(job)

    # What a job works on

    def _model(self) -> Model:
        if self.model is None:
            raise n2v.InputError("Train or load a model first.")
        return self.model

    def _checked_model(self, choices: Choices, image_axes: str, *, trains: bool = False) -> list[Line]:
        """Refuse settings that the model in use cannot follow, and give the warnings about it."""
        model = self._model()
        model.check(choices.training, trains=trains)
        return [Line("warning", limit) for limit in model.limits(choices.training, image_axes, trains=trains)]

    def _result(self) -> results.Result:
        if self.result is None:
            raise n2v.InputError("Select one result first." if self.results else "Denoise an image first.")
        return self.result

    def _chosen(self) -> Picture:
        if picture := self.picture:
            return picture
        if self.result:
            raise n2v.InputError(f"The input of {self.result.name} was closed. Open an image, or choose one.")
        raise n2v.InputError("Open an image first, or take one from File > Open Sample > n2v.")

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
        if self._run and self._run.previews and (picture := self._open_picture()):
            view = in_view(self.viewer, picture)
            if view != self._view:
                self._view = view
                self.child.send(messages.ViewMoved(view))
        if has_news:
            self.changed.emit()

    def _open_picture(self) -> Picture | None:
        """The one that is being denoised, unless it was closed or changed meanwhile."""
        run = self._run
        if run is None or run.picture is None or run.input_has_changed:
            return None
        return run.picture if self._are_open(run.picture.layers) else None

    def _say(self, kind: str, text: str) -> None:
        ends_the_job = kind in ("error", "stopped")
        if self._run and ends_the_job:
            self._run.has_failed = True
        self.findings.add(kind, text, self._run.lines if self._run and not ends_the_job else None)

    def _handle(self, event: messages.Event) -> None:
        match event:
            case n2v.Progress():
                self._take_progress(event)
            case messages.Status():
                self.status = event.text
                self.fraction = None
            case Line():
                self._say(event.kind, event.text)
            case messages.Preview():
                if self._run and (picture := self._open_picture()):
                    self._run.previews = self._run.previews or results.Previews(self.viewer, picture)
                    with self._keeping_selection():
                        self._run.previews.show(event)
            case messages.ModelReady():
                self._take_model(event)
            case messages.ModelSaved():
                assert isinstance(self.job, messages.Save)
                saved = self._model_in(self.job.model)
                saved.name = self._free_name(event.path.name, saved)
                saved.state = "saved"
            case messages.ResultLoaded() if self._run:
                self._take_result(self._run, event)
            case messages.FileDone():
                self.findings.files.append(event)
            case messages.Done():
                if self._run and self.awaits_result:
                    self._end_without_result(self._run)
                self.job = self._run = None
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
        if self._run and progress.stage == "train":
            curve = self._run.curve
            curve.append(replace(progress, step=self._run.earlier_steps + progress.step))
            if len(curve) > MOST_POINTS:
                del curve[1:-1:2]

    def _model_in(self, path: Path) -> Model:
        return next(model for model in self.models if model.path == path)

    def _take_model(self, ready: messages.ModelReady) -> None:
        named = functools.partial(Model, path=ready.path, description=ready.description, settings=ready.settings)
        if isinstance(self.job, messages.Load):
            self.models.append(named(name=self._free_name(self.job.path.name), state="loaded"))
            self.use(self.models[-1])
            return
        assert self._run and isinstance(self.job, messages.Train)
        if ready.is_trained:
            name = self._free_name(f"trained on {self.job.images[0].name}")
            self._run.model = named(name=name, state="not saved", curve=self._run.curve)
        else:
            self._run.model = named(name=self._free_name("the starting weights"), state="untrained")
        if self.job.model:
            self._model_in(self.job.model).is_trained_further = True
        self.models.append(self._run.model)

    def _take_result(self, run: _Run, loaded: messages.ResultLoaded) -> None:
        assert run.image is not None
        self._remove_previews(run)
        if (picture := self._open_picture()) is None:
            self._say("error", f"{run.image.name} was closed or changed meanwhile, so it has no new result.")
            return
        assert run.model
        loaded = replace(loaded, pixels=loaded.pixels.reshape(run.image.shape))  # TIFF drops axes of length one
        with self._keeping_selection():
            layers = results.add_denoised(self.viewer, picture, run.image, loaded)
        run.has_result = True
        reasons = "; ".join(loaded.reasons)
        self._say(loaded.verdict, f"Verdict: {loaded.verdict}. {reasons[:1].upper()}{reasons[1:]}.")
        self._add_result(results.Result(picture, layers, run.model, run.lines))

    def _end_without_result(self, run: _Run) -> None:
        """The model of a run that failed is kept, but takes no other's place."""
        self._remove_previews(run)
        for line in run.lines:
            if line.kind == "warning" or not run.has_failed:  # its notes would seem to be about the selected result
                self.findings.add(*line)
        if run.model is None or not isinstance(self.job, messages.Train):
            return
        if self.model is None or not run.has_failed:
            self.use(run.model)
        else:
            self.findings.add("note", f"The new model, '{run.model.name}', is in the list on the Model page.")

    def _remove_previews(self, run: _Run) -> None:
        previews, run.previews = run.previews, None
        results.remove(self.viewer, previews.layers if previews else ())
