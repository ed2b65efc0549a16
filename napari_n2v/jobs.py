"""The job that is running: what the controls ask of it, what it has made so far, and what becomes of its events."""

from __future__ import annotations

import functools
import math
import re
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

import n2v
from napari_n2v import messages, results, view
from napari_n2v.comparison import Shown
from napari_n2v.findings import Findings, forecast, lines_of, remedy_for
from napari_n2v.from_layers import Picture
from napari_n2v.marks import mask_of
from napari_n2v.messages import Line
from napari_n2v.models import ListedModel
from napari_n2v.process import Child
from napari_n2v.results import Previews
from napari_n2v.tracing import Tracer
from napari_n2v.view import cropped
from napari_n2v.workspace import Workspace

TRIAL_TIME = "10s"  # of training: most of its gain, from the starting weights
MOST_CHECKING = 8  # times a trial's. A rough rule: the verdict takes only excerpts of a large image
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
    """A layer, as are the next three."""
    mask: Any = None
    pair: Any = None
    targets: Any = None
    is_inside_mask: bool = True
    """Whether the mask marks what was measured, or what was not."""

    def mask_on(self, picture: Picture) -> n2v.Image | None:
        """The mask as n2v takes it."""
        return None if self.mask is None else mask_of(self.mask, picture, is_inside=self.is_inside_mask)

    def for_a_trial(self) -> Choices:
        """It learns from its own pixels alone, and briefly. A method that starts from nothing needs all its time."""
        training = self.training
        if training.method == "auto" and training.time != "0" and training.steps is None:
            training = replace(training, time=TRIAL_TIME)
        return replace(self, training=training, train_on="chosen", validate_on=None, region=None)

    @property
    def training_in_words(self) -> str:
        """How long it takes. Empty if there is none."""
        training = self.training
        if training.steps:
            return f"{training.steps:,} steps"
        if training.time is None:
            return longest_training(training.method)
        return "" if training.time == "0" else re.sub(r"(\d)([a-z])", r"\1 \2", training.time)


def longest_training(method: str) -> str:
    """What n2v takes by itself."""
    return "up to 1 minute" if method == "auto" else "up to 2.5 min"


@dataclass(kw_only=True)
class Run:
    """It replaces nothing, so a run that fails loses nothing."""

    picture: Picture | None
    crop: dict[str, slice] | None = None
    """The part of the picture that a trial has."""
    image: n2v.Image | None = None
    mask: n2v.Image | None = None
    pair: n2v.Image | None = None
    targets: n2v.Image | None = None
    training_in_words: str = ""
    """That of the run on the whole picture."""
    model: ListedModel | None = None
    lines: list[Line] = field(default_factory=list)
    curve: list[n2v.Progress] = field(default_factory=list)
    predicting_seconds: float = 0.0
    previews: Previews | None = None
    is_training: bool = False
    input_has_changed: bool = False
    has_failed: bool = False
    has_result: bool = False

    def part_of(self, image: n2v.Image | None) -> n2v.Image | None:
        """What the run needs of the picture's image, or of one that lies on it."""
        return cropped(image, self.crop) if image is not None and self.crop else image

    def take(self, progress: n2v.Progress) -> None:
        """Keep what the curve and the forecast need."""
        if progress.stage == "predict":
            self.predicting_seconds = progress.elapsed
            return
        self.is_training = progress.fraction < 1
        self.curve.append(progress)
        if len(self.curve) > MOST_POINTS:
            del self.curve[1:-1:2]

    def forecast(self, loaded: messages.ResultLoaded) -> Line:
        """A trial's own time, scaled by the pixels."""
        assert self.picture and self.image is not None
        count = math.prod(part.stop for part in self.picture.whole.values())
        factor = count / math.prod(self.image.shape)
        seconds = self.predicting_seconds * factor + loaded.checking_seconds * min(math.sqrt(factor), MOST_CHECKING)
        return forecast(self.picture.name, seconds, self.training_in_words, count * loaded.pixels.dtype.itemsize)


class Jobs(Workspace):
    """One at a time. ``poll`` must be called while ``needs_polling``."""

    def __init__(self, viewer: Any, child: Child) -> None:
        self.child = child
        self.job: messages.Order | None = None
        self.status = ""
        self.fraction: float | None = None
        """None while there is no telling."""
        self.findings = Findings(self._lines_of_result)
        self._run: Run | None = None
        self._view: messages.Region = ()
        self._is_cancelled = False
        super().__init__(viewer)
        self.tracer = Tracer(self)

    def close(self) -> None:
        """End the child."""
        self.child.close()
        self.tracer.close()
        super().close()

    @property
    def needs_polling(self) -> bool:
        """Whether a job or a trace is under way."""
        return self.job is not None or self.tracer.is_behind

    @property
    def awaits_result(self) -> bool:
        """Whether the dock tells of a run, and not of the selected result."""
        return self._run is not None and not self._run.has_result

    @property
    def is_training(self) -> bool:
        """Whether steps are being taken, so that ``stop`` would leave a model."""
        return self._run is not None and self._run.is_training

    @property
    def curve(self) -> list[n2v.Progress]:
        """The losses of the run that is under way."""
        return self._run.curve if self._run and self.awaits_result else []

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

    def stop(self) -> None:
        """End the training, and denoise with what it has learnt."""
        if self.is_training:
            self.child.send(messages.StopTraining())

    def cancel(self) -> None:
        """End the job. What it has finished stays."""
        if self.job:
            self._is_cancelled = True
            self.status = "Cancelling…"
            self.child.cancel()
            if self._run:
                self._remove_previews(self._run)  # napari takes its time over that, and so does the child
            self.changed.emit()

    def _start_run(self, job: messages.Order, run: Run) -> None:
        if self.comparison and self.comparison.has_panes:  # a preview would open another
            self._show(Shown.AFTER)
        self.findings.files = []
        self._run = run
        self._start(job)

    def _start(self, job: messages.Order) -> None:
        self.job = job
        self.status = "Starting…"
        self.fraction = None
        self._is_cancelled = False
        self.child.submit(job)

    # Events from the child

    def poll(self) -> None:
        """Take in what has happened."""
        self.tracer.poll()
        has_news = not self.child.events.empty()  # drawing for nothing would take time from the training
        while not self.child.events.empty():
            event = self.child.events.get()
            self._handle(event)
            if isinstance(event, messages.NewPreview | messages.ResultLoaded):  # a layer is enough work for one turn
                break
        if self._run and self._run.previews and (picture := self._open_picture()):
            region = view.in_view(self.viewer, picture)
            if region != self._view:
                self._view = region
                self.child.send(messages.ViewMoved(region))
        if has_news:
            self.changed.emit()

    def _open_picture(self) -> Picture | None:
        """The one that is being denoised, unless it was closed or changed meanwhile."""
        run = self._run
        if run is None or run.picture is None or run.input_has_changed:
            return None
        return run.picture if self._are_open(run.picture.layers) else None

    def _say(self, line: Line) -> None:
        ends_the_job = line.kind in ("error", "stopped")
        if self._run and ends_the_job:
            self._run.has_failed = True
        (self._run.lines if self._run and not ends_the_job else self.findings.of_side_job).append(line)

    def _show_status(self, text: str, fraction: float | None) -> None:
        if not self._is_cancelled:
            self.status = text
            self.fraction = fraction

    def _handle(self, event: messages.Event) -> None:
        match event:
            case n2v.Progress():
                self._take_progress(event)
            case messages.Status():
                self._show_status(event.text, event.fraction)
            case Line():
                self._say(event)
            case messages.NewPreview():
                if self._run and not self._is_cancelled and (picture := self._open_picture()):
                    self._run.previews = self._run.previews or results.Previews(self.viewer, picture)
                    if self.comparison:
                        self.comparison.remove_captions()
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
            self._say(Line("detail", progress.message))
            return
        status = f"{'Training' if progress.stage == 'train' else 'Denoising'} on {progress.device}"
        if progress.remaining is not None:
            status += f", {str(timedelta(seconds=round(progress.remaining))).removeprefix('0:').removeprefix('0')} left"
        self._show_status(status, progress.fraction)
        if self._run:
            self._run.take(progress)

    def _model_in(self, path: Path) -> ListedModel:
        return next(model for model in self.models if model.path == path)

    def _take_model(self, ready: messages.ModelReady) -> None:
        named = functools.partial(ListedModel, path=ready.path, description=ready.description, settings=ready.settings)
        if isinstance(self.job, messages.Load):
            self.models.append(named(name=self._free_name(self.job.path.name), state="loaded"))
            self.use(self.models[-1])
            return
        run = self._run
        assert run and isinstance(self.job, messages.Train)
        run.is_training = False
        if ready.is_trained:
            partner = " and its pair" if run.pair is not None else " and its target" if run.targets is not None else ""
            name = self._free_name(f"trained on {self.job.images[0].name}{partner}")
            run.model = named(name=name, state="not saved")
        else:
            run.model = named(name=self._free_name(f"untrained, for {self.job.images[0].name}"), state="untrained")
        if self.job.model:
            self._model_in(self.job.model).is_trained_further = True
        if run.crop is None:  # a trial's model has seen too little to be kept
            self.models.append(run.model)

    def _take_result(self, run: Run, loaded: messages.ResultLoaded) -> None:
        assert run.image is not None
        self._remove_previews(run)
        if (picture := self._open_picture()) is None:
            self._say(Line("error", f"{run.image.name} was closed or changed meanwhile, so it has no new result."))
            return
        assert run.model
        loaded = replace(loaded, pixels=loaded.pixels.reshape(run.image.shape))  # TIFF drops axes of length one
        self._select(None)
        with self._keeping_selection():
            self._remove_trials(picture)
            layers = results.add_denoised(self.viewer, picture, run.image, loaded, run.crop)
        run.has_result = True
        run.lines = [*(line for line in run.lines if line.kind != "note"), *lines_of(loaded.found)]
        if run.crop:
            run.lines.append(run.forecast(loaded))
        remedy = remedy_for(loaded.found.remedy, run.model.settings.footprints, is_trial=run.crop is not None)
        result = results.Result(
            source=picture,
            layers=layers,
            model=run.model,
            lines=run.lines,
            remedy=remedy,
            mask=run.mask,
            pair=run.pair,
            crop=run.crop,
        )
        self._add_result(result)

    def _end_without_result(self, run: Run) -> None:
        """The model of a run that failed is kept, but takes no other's place."""
        self._remove_previews(run)
        if self.comparison:
            self.comparison.add_captions()
        # Its other lines would seem to be about the selected result.
        kept = ("warning",) if run.has_failed else ("warning", "detail")
        self.findings.of_side_job += [line for line in run.lines if line.kind in kept]
        if run.model not in self.models or not isinstance(self.job, messages.Train):
            return
        assert run.model
        if self.model is None or not run.has_failed:
            self.use(run.model)
        elif run.model.state == "untrained":
            self.models.remove(run.model)
        else:
            self.findings.add("note", f"The new model, '{run.model.name}', is in the list on the Model page.")

    def _remove_previews(self, run: Run) -> None:
        previews, run.previews = run.previews, None
        results.remove(self.viewer, previews.layers if previews else ())
