"""What a user asks of a training run."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from n2v.config import Config, is_integer, stated
from n2v.errors import InputError, Notice
from n2v.footprint import FootprintChoice, is_auto, parse_footprint
from n2v.imaging.image import ChannelChoice, Image
from n2v.model.model import Model, Partners
from n2v.observing.observation import Observation
from n2v.progress import Cancel, Listener
from n2v.quantities import seconds
from n2v.recipe.methods import AUTO, Method, method_named
from n2v.recipe.starting import has_starting_weights

# Reasons that many choices share.
ASKED = "it was asked for"
AS_BEFORE = "the model was made so"
AS_PUBLISHED = "the method is kept as published"

_NETWORK_SETTINGS = (
    "depth",
    "width",
    "kernel",
    "batch_norm",
    "pooling",
    "top_skip",
    "residual",
    "channels",
    "time_context",
    "causal",
    "starting_weights",
)


@dataclass(frozen=True)
class Budget:
    """How long to train. With neither field, the recipe chooses. With both, the first to be spent ends the run."""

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

    def in_words(self) -> str:
        """As in "300 steps"."""
        steps = f"{self.steps} steps" if self.steps else ""
        time = f"{round(self.seconds, 1):g} s" if self.seconds else ""
        return " or ".join(filter(None, (steps, time))) or "no training"


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of ``n2v.train`` that decide the model."""

    observations: Sequence[Observation]
    """What lies outside their masks and regions counts as not measured."""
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
        has_weights = has_starting_weights(
            self.used_method, self.chosen
        )  # these two raise if they contradict ``start``
        if not (has_weights or self.start) and (self.config.starting_weights or self.budget.seconds == 0):
            raise InputError(
                "there are no starting weights for these settings, so the network needs time to train. They fit the "
                "method auto, with any width from 16 and any kernel from 3, and no other change to its network"
            )
        if any(observation.partner for observation in self.observations):
            self._check_partners()

    @property
    def partners(self) -> Partners | None:
        """What all observations have."""
        first = self.observations[0]
        if first.partner is None:
            return None
        return "pair" if first.is_averaged else "targets"

    def _check_partners(self) -> None:
        if len({(bool(own.partner), own.is_averaged) for own in self.observations}) > 1:
            raise InputError("a model learns in one way, so all images need a pair, or all need targets, or none")
        if self.used_method.is_published:
            facts = f"the method {self.used_method.name} learns from blind spots, as published, and takes no partners"
            raise InputError(Notice("partners", facts, "Train a new model with {}", "method", AUTO.name))
        if not is_auto(self.footprint):
            facts = "with partners no pixel is hidden, and the noise is measured exactly"
            raise InputError(Notice("partners", facts, "Leave out {}", "footprint"))
        if self.validation:
            facts = "with partners, a few of their own pixels are held out to validate on"
            raise InputError(Notice("partners", facts, "Leave out {}", "validation"))

    @property
    def used_method(self) -> Method:
        """The one that is named, or that of the model to train further."""
        asked = AUTO if self.method is None else method_named(self.method)
        if self.start is None:
            return asked
        if asked.name not in (AUTO.name, self.start.method):  # auto is the default, so it may not have been asked for
            raise InputError(f"a model of method {self.start.method} cannot be trained further as {asked.name}")
        return method_named(self.start.method)

    @cached_property
    def chosen(self) -> Config:
        """The user's settings. In further training, they lie over those of the first run."""
        if self.start is None:
            return self.config
        for name in _NETWORK_SETTINGS:
            if not _agrees(self.start, name, getattr(self.config, name)):
                raise InputError(f"{name} is part of the network, and cannot change when a model is trained further")
        return replace(self.start.chosen, **stated(self.config))

    def given_footprint(self, rank: int) -> np.ndarray | None:
        """None if it is left to the recipe."""
        return None if is_auto(self.footprint) else parse_footprint(self.footprint, rank)


def _agrees(start: Model, name: str, value: object) -> bool:
    """Whether a setting is left open, or says what the model does anyway."""
    context = start.graph.context
    if value in (None, getattr(start.used, name), getattr(start.chosen, name)):
        return True
    if name == "causal":
        return not context or value == context.causal
    return name == "time_context" and value == context.reach and not context.means


@dataclass(frozen=True, kw_only=True)
class Observer:
    """The arguments of ``n2v.train`` by which a caller follows a run, and stops it."""

    listener: Listener
    wants_previews: bool = False
    preview: Callable[[], Image | None] | None = None
    """Gives the image to preview. By default it is the first image's centre."""
    cancel: Cancel | None = None
    on_plan: Callable[[Model, float], object] = lambda model, seconds: None
    """Hears of the model before it is trained, and of the seconds for that. They are 0 for a number of steps."""
