"""What an unfinished run needs, beside its model, to go on exactly where it stopped."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from n2v.model.graph import Weights
from n2v.model.model import HistoryEntry


@dataclass(frozen=True, kw_only=True)
class RunIdentity:
    """What a run was given, beyond the settings that its model keeps. Resuming needs the same."""

    images: str | None
    """A hash of the images' shapes and excerpts. None where it is not known."""
    intensities: tuple[tuple[float, float], ...]
    """The mean and the standard deviation of each channel's excerpts."""
    seconds: float | None
    steps: int | None
    seed: int


@dataclass(kw_only=True)
class Position:
    """How far a run has come."""

    earlier_steps: int = 0
    earlier_seconds: float = 0.0
    """What the model had behind it when this run began."""
    step: int = 0
    skipped: int = 0
    steps_since_check: int = 0
    """Skipped steps do not count."""
    mse_since_check: float = 0.0
    mae_since_check: float = 0.0
    """Sums over those steps."""


@dataclass(kw_only=True)
class ScheduleState:
    """The learning rate's course. Times are shares of the budget."""

    peak: float
    seconds: float | None = None
    steps: int | None = None
    adaptive: bool = False
    """Whether the run may end early, once it stops improving."""
    fall: float
    """When the rate starts to fall."""
    end: float = 1.0
    checked: float = 0.0
    checked_step: int = 0
    """When the last check was."""
    best: float | None = None
    best_at: float = 0.0
    """The lowest validation loss, and when it was reached."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Checkpoint:
    """The state of a run between two steps, or at its end."""

    identity: RunIdentity
    position: Position
    elapsed: float
    schedule: ScheduleState
    history: tuple[HistoryEntry, ...]
    """The checks so far. The model's own history has one more entry, for the moment of the interruption."""
    arrays: dict[str, Weights] = field(repr=False)
    """By owner: the raw weights, the optimizer's state, and what each callback keeps. Empty once it is finished."""
    finished: bool = False
    recipe: dict[str, Any] | None = None
    """The ``Course`` of the run's recipe, as JSON. Without one, a resumed run takes this release's."""
