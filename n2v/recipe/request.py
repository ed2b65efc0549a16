"""What a user asks of a training run."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from n2v.config import Config, is_integer
from n2v.errors import InputError
from n2v.footprint import FootprintChoice
from n2v.imaging.image import ChannelChoice, Image
from n2v.model.model import Model
from n2v.progress import Cancel, Listener
from n2v.quantities import seconds


@dataclass(frozen=True)
class Budget:
    """How long to train. With neither field, the method chooses."""

    seconds: float | None = None
    steps: int | None = None

    @classmethod
    def parse(cls, time: float | str | None, steps: int | None) -> Budget:
        """From ``time=`` and ``steps=``."""
        if time is not None and steps is not None:
            raise InputError("give either time or steps, not both")
        if time is not None:
            return cls(seconds=seconds(time))
        if steps is None:
            return cls()
        if not is_integer(steps, 1):
            raise InputError(f"steps must be a whole number of at least 1, got {steps!r}")
        if steps > sys.maxsize:
            raise InputError(f"steps must be at most {sys.maxsize}")
        return cls(steps=int(steps))


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of ``n2v.train`` that decide the model."""

    images: Sequence[Image]
    masks: Sequence[object] = ()
    regions: Sequence[object] = ()
    """Each is empty, or has for each image None or what ``as_mask`` takes."""
    only_channels: ChannelChoice = None
    validation: Sequence[Image] = ()
    budget: Budget = field(default_factory=Budget)
    seed: int | None = None
    method: str | None = None
    footprint: FootprintChoice = "auto"
    device: str | None = None
    config: Config = field(default_factory=Config)
    start: Model | None = None
    """A model to train further."""
    checkpoint: Path | None = None
    resume: bool = False

    def __post_init__(self) -> None:
        if self.seed is not None and not is_integer(self.seed, 0):
            raise InputError(f"seed must be a whole number of at least 0, got {self.seed!r}")
        if self.resume and self.checkpoint is None:
            raise InputError("resume needs the path of a checkpoint")


@dataclass(frozen=True, kw_only=True)
class Observer:
    """The arguments of ``n2v.train`` by which a caller follows a run, and stops it."""

    listener: Listener
    wants_previews: bool = False
    preview: Callable[[], Image | None] | None = None
    """Gives the image to preview. By default it is the first image's centre."""
    cancel: Cancel | None = None
