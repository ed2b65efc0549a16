"""A model and a way to train it that follow from no pixel: only from the settings, and the kind of image."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np

from n2v.config import Config
from n2v.errors import InputError
from n2v.footprint import is_planar
from n2v.imaging.movies.context import SINGLE_FRAME, TimeContext
from n2v.model.graph import Graph, Weights
from n2v.model.model import Model
from n2v.model.normalisation import Normalisation
from n2v.observing.flaws import Corrections
from n2v.recipe.auto import Auto
from n2v.recipe.method import fitted_patch
from n2v.recipe.task import Task

PATCH = {2: (48, 48), 3: (8, 24, 24)}  # by rank. A step takes one from every unit, so they are smaller than usual
ASSUMED_SIDE = 512


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    """What is declared about a model, in place of all that is otherwise measured."""

    channels: int
    footprint: np.ndarray
    """It has the network's rank."""
    chosen: Config
    simulates_noise: bool = False
    """Whether correlated noise will be simulated, and not hidden."""

    @cached_property
    def task(self) -> Task:
        """The method's view of it. Every patch comes on a scale of its own."""
        chosen = self.chosen
        if not Auto().has_starting_weights(chosen) or chosen.starting_weights is False:
            raise InputError("private training gains only from the starting weights, and these settings have none")
        rank = self.footprint.ndim
        context = TimeContext(chosen.time_context, causal=bool(chosen.causal)) if chosen.time_context else SINGLE_FRAME
        return Task(
            chosen=chosen,
            recipe=Auto.defaults.overridden_by(chosen),
            shape=(ASSUMED_SIDE,) * rank,
            pixels=ASSUMED_SIDE**rank,
            noise_levels=(1.0,) * self.channels,
            footprints=(self.footprint,) * self.channels,
            joint=chosen.channels == "joint" or self.channels == 1,
            work=0,
            context=context,
            from_starting_weights=True,
            can_simulate=frozenset(range(self.channels) if self.simulates_noise and is_planar(self.footprint) else ()),
        )

    @cached_property
    def model(self) -> Model:
        """With the starting weights."""
        task = self.task
        graph = Auto().graph(task)
        corrections = Corrections.chosen_by(self.chosen)
        used = replace(
            replace(self.chosen, **asdict(task.recipe)),
            width=graph.width,
            channels="joint" if task.joint else "independent",
            time_context=graph.context.reach,
            patch=fitted_patch(self.chosen.patch or PATCH[task.rank], task.shape, graph),
            learning_rate=self.chosen.learning_rate,
            hot_pixels=corrections.hot_pixels,
            stripes=corrections.stripes,
            starting_weights=True,
            simulate_noise=any(Auto().simulated(task)),
        )
        return Model(
            graph=graph,
            weights=Auto().initial_weights(task, graph, np.random.default_rng(0)),
            normalisation=Normalisation((0.0,) * self.channels, (1.0,) * self.channels),
            footprints=task.footprints,
            method=Auto.name,
            corrections=corrections,
            chosen=self.chosen,
            used=used,
        )


def as_vector(weights: Weights, graph: Graph) -> np.ndarray:
    """All weights in a row, in the order of a packed gradient."""
    return np.concatenate([weights[name].ravel() for name in graph.parameters]).astype(np.float32)


def as_weights(vector: np.ndarray, graph: Graph) -> Weights:
    """The same by name again."""
    shapes = {name: parameter.shape for name, parameter in graph.parameters.items()}
    parts = np.split(vector.astype(np.float32), np.cumsum([np.prod(shape) for shape in shapes.values()])[:-1])
    return {name: part.reshape(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}
