"""All of a run's choices, made once, as plain data with their reasons. Training only carries them out.

``situation`` has those that follow from the images, and ``course`` those that also follow from the budget and the
hardware. Each decision is one call of ``Table.add``. docs/method.md gives the background.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace

import numpy as np

from n2v.config import Config
from n2v.errors import InputError
from n2v.model.model import Model
from n2v.recipe.course import CPU, Beginning, Course, Hardware, choose_course, choose_effort, choose_network
from n2v.recipe.methods import AUTO, fitted_patch
from n2v.recipe.request import Request
from n2v.recipe.situation import Situation, Table, declared_situation, measured_situation
from n2v.recipe.starting import has_starting_weights
from n2v.recipe.training_set import TrainingSet

PRIVATE_PATCH = {2: (48, 48), 3: (8, 24, 24)}  # by rank. A step takes one from every unit, so they are small


@dataclass(frozen=True)
class Recipe:
    """A model as its run begins, and how it is to be trained. ``model.recipe`` has the choices in words."""

    model: Model
    course: Course
    situation: Situation | None = None
    """What it was sized for. A recipe from a checkpoint has none, and stays as it is."""

    @staticmethod
    def of(situation: Situation, hardware: Hardware = CPU) -> Recipe:
        """Make the choices that are left, which look at no image."""
        table = Table(situation.choices)
        effort = choose_effort(situation, hardware, table)
        begun = choose_network(situation, effort, table)
        course = choose_course(situation, effort, begun.graph, hardware, table)
        model = _model(situation, begun, table)
        if course.budget.seconds != 0:
            used = replace(
                model.used,
                patch=course.patch,
                batch_size=course.batch_size,
                mask_fraction=max(course.mask_fractions),
                learning_rate=course.peak_rate if situation.from_starting_weights else model.used.learning_rate,
            )
            model = replace(model, used=used)
        return Recipe(model, course, situation)

    def sized_for(self, hardware: Hardware) -> Recipe:
        """The same for other hardware, as when a GPU fails its test."""
        return Recipe.of(self.situation, hardware) if self.situation else self

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The number of patches in a step, and their sides."""
        return (self.course.batch_size, *self.course.patch)


def choose(images: TrainingSet, request: Request, hardware: Hardware = CPU) -> Recipe:
    """The recipe for a request, whose observations ``images`` has pooled."""
    return Recipe.of(measured_situation(images, request), hardware)


def choose_declared(
    channels: int, footprint: np.ndarray, chosen: Config, *, is_measured: bool = False, start: Model | None = None
) -> Recipe:
    """The recipe of a private run or a study, which follows from no pixel. ``declared_situation`` has the arguments.

    ``start`` is such a model to go on with. It keeps its graph and its steering.
    """
    if not (start or has_starting_weights(AUTO, chosen)):
        raise InputError("private training gains only from the starting weights, and these settings have none")
    situation = replace(declared_situation(channels, footprint, chosen, is_measured=is_measured), start=start)
    effort = choose_effort(situation, CPU, Table())  # such a run has steps and an optimizer of its own
    table = Table(situation.choices)
    begun = choose_network(situation, effort, table)
    graph = begun.graph
    patch = fitted_patch(chosen.patch or PRIVATE_PATCH[graph.rank], situation.shape, graph)
    usual = choose_course(situation, effort, graph, CPU, Table())
    # A unit's patch goes through alone, as a pair of twins. Adam packs its gradient in the weights' order.
    objective = replace(usual.objective, optimizer="adam", mixed_precision=False)
    course = replace(usual, patch=patch, batch_size=2, objective=objective)
    model = _model(situation, begun, table)
    return Recipe(replace(model, used=replace(model.used, patch=patch, learning_rate=chosen.learning_rate)), course)


def _model(situation: Situation, begun: Beginning, table: Table) -> Model:
    graph = begun.graph
    used = replace(
        replace(situation.chosen, **asdict(situation.settings)),
        depth=graph.depth,
        width=graph.width,
        channels="joint" if situation.joint else "independent",
        time_context=None if graph.context.means else graph.context.reach,
        causal=graph.context.causal or situation.chosen.causal,
        hot_pixels=situation.corrections.hot_pixels,
        stripes=situation.corrections.stripes,
        starting_weights=situation.from_starting_weights,
        tensorboard=None,
    )
    return Model(
        graph=graph,
        weights=begun.weights,
        steering=begun.steering,
        normalisation=situation.normalisation,
        footprints=situation.footprints,
        method=situation.method.name,
        corrections=situation.corrections,
        picked_channels=situation.picked_channels,
        chosen=situation.chosen,
        used=used,
        recipe=tuple(table),
        seed=situation.seed,
        noise=situation.noise,
        history=situation.start.history if situation.start else (),
    )
