"""The moments of a run at which a callback can act."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, NamedTuple

from n2v.errors import TrainingError
from n2v.model.graph import Weights
from n2v.model.model import HistoryEntry, Model
from n2v.model.objective import Errors
from n2v.training.validation import PatchErrors

if TYPE_CHECKING:
    from n2v.training.loop import Training


class Checked(NamedTuple):
    """What a check found."""

    model: Model
    entry: HistoryEntry
    errors: PatchErrors | None
    """None where the images are too small to hold anything out."""


class Callback:
    """Does nothing. A subclass overrides the moments that it needs, which are listed in their order."""

    def resume(self, training: Training, arrays: Mapping[str, Weights]) -> None:
        """Take back from a checkpoint what ``arrays`` gave it."""

    def around_run(self, training: Training) -> AbstractContextManager[object]:
        """A context that holds from before the first step until after the last."""
        return nullcontext()

    def interrupts(self) -> bool:
        """Before each step: whether to stop there, with the run unfinished."""
        return False

    def before_step(self, training: Training) -> None:
        """A step follows. Its learning rate is not yet chosen."""

    def after_update(self, training: Training, errors: Errors | None) -> None:
        """The weights have moved. ``errors`` is None if the step was skipped."""

    def after_check(self, training: Training, checked: Checked) -> None:
        """The model was validated, as it is some twenty times in a run."""

    def after_step(self, training: Training) -> None:
        """The step is complete, with its check if it had one."""

    def after_run(self, training: Training, model: Model) -> Model:
        """The run is finished or interrupted. Returns the model to go on with."""
        return model

    def after_failure(self, training: Training, model: Model, error: TrainingError) -> Model:
        """The run has diverged. Returns the model to rescue."""
        return model

    def arrays(self) -> dict[str, Weights]:
        """What a checkpoint must keep for this callback, under names of its own."""
        return {}
