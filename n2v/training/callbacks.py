"""The callbacks of an ordinary run, and those of them that stop it and save it."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from n2v.errors import FileError, TrainingError, warn
from n2v.model.checkpoint import Checkpoint, RunIdentity, ScheduleState
from n2v.model.file.archive import write_model
from n2v.model.graph import Weights
from n2v.model.model import Model
from n2v.model.objective import Errors
from n2v.progress import Cancel
from n2v.recipe import Recipe
from n2v.recipe.course import Course
from n2v.recipe.request import Observer, Request
from n2v.recipe.training_set import TrainingSet
from n2v.training.loop import Callback, Training
from n2v.training.reports import Preview, Reports, TensorBoard
from n2v.training.weights import BestWeights, HelpfulShare, MeanCorrection

# A kill loses at most this share of the run so far, within these bounds in seconds.
SHARE_AT_RISK = 0.05
MIN_INTERVAL = 5
MAX_INTERVAL = 60

MAX_SKIPPED_IN_A_ROW = 20  # one odd batch may overflow, but so many mean that the weights or the data are at fault


def standard_callbacks(
    request: Request, observer: Observer, images: TrainingSet, recipe: Recipe, identity: RunIdentity
) -> list[Callback]:
    """The callbacks of ``n2v.train``. At each moment they are called in this order."""
    model, course = recipe.model, recipe.course
    preview = (
        Preview(observer.preview) if observer.preview else Preview.of_centre(images.stacks[0], model.graph.context)
    )
    callbacks: list[Callback] = [Interruption(observer.cancel)]
    callbacks.append(HelpfulShare(model.weights) if course.objective.anchored else BestWeights())
    if course.corrects_mean:
        callbacks.append(MeanCorrection())
    # Whatever changes the model goes above this line, so that the checkpoint holds the result.
    if request.checkpoint:
        callbacks.append(Checkpoints(request.checkpoint, identity, course))
    callbacks.append(Divergence())
    if request.config.tensorboard is not None:
        callbacks.append(TensorBoard(request.config.tensorboard, preview))
    callbacks.append(Reports(observer.listener, preview if observer.wants_previews else None))
    return callbacks


class Interruption(Callback):
    """The first Ctrl-C ends the run and keeps its model. A second one raises as usual."""

    def __init__(self, cancel: Cancel | None = None) -> None:
        self.cancel = cancel
        self.was_signalled = False

    def interrupts(self) -> bool:
        """Whether either has happened."""
        return self.was_signalled or (self.cancel is not None and self.cancel.is_set())

    @contextmanager
    def around_run(self, training: Training) -> Iterator[None]:
        """Handle Ctrl-C while the run lasts."""
        try:
            with self.catching_signals():
                yield
        except KeyboardInterrupt:  # one that came without a signal, as from a listener, counts as the first
            if self.was_signalled:
                raise

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Note the first Ctrl-C, and raise nothing."""
        if threading.current_thread() is not threading.main_thread():  # only that one may handle signals
            yield
            return
        usual = signal.getsignal(signal.SIGINT) or signal.default_int_handler

        def handle(*_: object) -> None:
            self.was_signalled = True
            signal.signal(signal.SIGINT, usual)

        signal.signal(signal.SIGINT, handle)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, usual)


class StopOnSigterm(Callback):
    """SIGTERM, by which a cluster ends a job, stops the run like Ctrl-C. It then has its usual effect."""

    def __init__(self) -> None:
        self.was_signalled = False

    def interrupts(self) -> bool:
        """Whether the signal has come."""
        return self.was_signalled

    @contextmanager
    def postponed(self) -> Iterator[None]:
        """Keep the signal from its handler during a block, which unlike ``around_run`` spans the last checkpoint."""
        usual = signal.getsignal(signal.SIGTERM)
        cannot_be_passed_on = usual in (None, signal.SIG_IGN)  # None is a handler that Python did not install
        if cannot_be_passed_on or threading.current_thread() is not threading.main_thread():
            yield
            return
        signal.signal(signal.SIGTERM, self._note)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, usual)
            if self.was_signalled:
                signal.raise_signal(signal.SIGTERM)

    def _note(self, *_: object) -> None:
        self.was_signalled = True


class Checkpoints(Callback):
    """The file is a usable model at all times. Once the run is finished, it keeps only what says which run it was."""

    def __init__(self, path: Path, identity: RunIdentity, course: Course) -> None:
        self.path = path
        self.identity = identity
        self.course = course
        self.saved_at = 0.0
        self.has_failed = False

    def resume(self, training: Training, arrays: Mapping[str, Weights]) -> None:
        """The file is up to date."""
        self.saved_at = training.elapsed

    def after_step(self, training: Training) -> None:
        """Save when it is due."""
        interval = np.clip(SHARE_AT_RISK * training.elapsed, MIN_INTERVAL, MAX_INTERVAL)
        if not training.finished and training.elapsed - self.saved_at >= interval:
            self._save(training, training.model)

    def after_run(self, training: Training, model: Model) -> Model:
        """Save the result."""
        self._save(training, model)
        return model

    def after_failure(self, training: Training, model: Model, error: TrainingError) -> Model:
        """Save the rescued model, and end the error's message with where it is."""
        self._save(training, model)
        if not self.has_failed:
            error.args = (f"{error} in {self.path}",)
        return model

    def _save(self, training: Training, model: Model) -> None:
        if self.has_failed:
            return
        try:
            write_model(self.path, model, self._state(training))
        except FileError as error:
            warn(f"{error}. Training goes on without checkpoints")
            self.has_failed = True
        self.saved_at = training.elapsed

    def _state(self, training: Training) -> Checkpoint:
        schedule = training.plan.schedule
        assert isinstance(schedule, ScheduleState), "a schedule that is to be stored keeps its state in these fields"
        return Checkpoint(
            identity=self.identity,
            position=training.position,
            elapsed=training.elapsed,
            schedule=schedule,
            history=tuple(training.history),
            arrays={} if training.finished else training.arrays(),
            finished=training.finished,
            recipe=self.course.to_json(),
        )


class Divergence(Callback):
    """A step with a non-finite gradient changes nothing. This counts them, and tells the user."""

    def __init__(self) -> None:
        self.in_a_row = 0

    def after_update(self, training: Training, errors: Errors | None) -> None:
        """Raise a ``TrainingError`` after too many, or at the end of a run that has had nothing else."""
        self.in_a_row = self.in_a_row + 1 if errors is None else 0
        learnt_nothing = training.finished and training.position.skipped == training.position.step
        if self.in_a_row >= MAX_SKIPPED_IN_A_ROW or learnt_nothing:
            raise TrainingError(
                f"training diverged: {self.in_a_row} steps in a row had a non-finite gradient. Lower the learning "
                "rate, and look for extreme values in the images. The last good weights were kept"
            )

    def after_run(self, training: Training, model: Model) -> Model:
        """Warn if any step was skipped."""
        position = training.position
        if position.skipped:
            warn(f"{position.skipped} of {position.step} training steps had a non-finite gradient and were skipped")
        return model
