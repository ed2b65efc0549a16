"""Putting a method's choices together into everything that the training loop needs."""

from __future__ import annotations

import math
import os
from dataclasses import asdict, dataclass, replace

import numpy as np

from n2v.model.file.format_2 import with_own_channels
from n2v.model.graph import Graph, Weights
from n2v.model.model import Model
from n2v.model.objective import Batch, Objective, Profile
from n2v.prediction.predictor import Predictors
from n2v.quantities import round_up
from n2v.recipe.auto import MOST_TOWERS
from n2v.recipe.budget import work
from n2v.recipe.method import fitted_patch
from n2v.recipe.request import Budget
from n2v.recipe.task import Task
from n2v.training.blindspot.batches import UNMASKED_PIXELS, Batches, SimulatedNoise, generated_scenes
from n2v.training.blindspot.patches import Patches, Stream
from n2v.training.offset import with_mean_kept
from n2v.training.schedule import BudgetSchedule, Schedule
from n2v.training.study import Study

HOLD_OUT = 0.03  # of the images is never a target: enough to validate on, and too little to miss
VALIDATION_SIDE = 32  # a held-out cell with its surroundings
VALIDATION_PIXELS = 2**17  # a check then costs about three steps
MAX_VALIDATION_PATCHES = 256
MIN_NOISE_LEVEL = 0.003  # one grey level of 8 bits. It bounds the gains and weights that follow from the level
MOST_FEEDING_THREADS = 4  # for each GPU; more would wait for Python's lock
DIM_IN_SIGMAS = 1.5  # a mean this near the darkest pixels is about two photons, where the starting weights lose 2%
SCENE_USES = 4  # no more scenes are generated than a run shows this often


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What the training loop is given."""

    model: Model
    """With the weights to start from."""
    batches: Batches
    validation: list[Batch]
    objective: Objective
    schedule: Schedule
    feeding_threads: int = 0
    """How many build batches ahead."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The number of patches in a step, and their sides."""
        return (self.batches.size, *self.batches.patches.shape)


def plan_run(study: Study, budget: Budget, seed: int, hardware: Profile = "cpu", devices: int = 1) -> Plan:
    """Ask the method for each of its choices, for this budget on this hardware."""
    method = study.method
    is_adaptive = budget == Budget()
    if is_adaptive:
        seconds = method.default_seconds(
            _pixels(study), _unets(study), from_starting_weights=study.from_starting_weights
        )
        budget = Budget(seconds)
    task = _task(study, budget, hardware, devices)
    model = _model(study, task, seed)
    objective = method.objective(task)
    batches = _batches(study, task, model.graph, seed, copies=2 if objective.twins else 1)
    peak_rate = method.peak_rate(task)
    used = replace(
        model.used,
        patch=batches.patches.shape,
        batch_size=batches.size,
        mask_fraction=max(batches.masking.fractions),
        learning_rate=peak_rate if task.from_starting_weights else task.recipe.learning_rate,
    )
    return Plan(
        model=replace(model, used=used),
        batches=batches,
        validation=_validation(study, task, model.graph, batches),
        objective=objective,
        schedule=BudgetSchedule(peak=peak_rate, seconds=budget.seconds, steps=budget.steps, adaptive=is_adaptive),
        feeding_threads=1 if hardware == "cpu" else min(MOST_FEEDING_THREADS * devices, os.cpu_count() or 1),
    )


def untrained_model(study: Study, seed: int) -> Model:
    """The model that a run would begin with. In very dim images it is given their mean, which it would miss."""
    task = _task(study, Budget(seconds=0), "cpu", 1)
    model = _model(study, task, seed)
    if all(noise.mean - noise.low >= DIM_IN_SIGMAS * noise.sigma for noise in study.noise):
        return model
    batches = _batches(study, task, model.graph, seed, copies=1).unmasked()
    return with_mean_kept(model, batches, lambda own: Predictors(own).for_job("cpu", UNMASKED_PIXELS))


def _pixels(study: Study) -> int:
    return sum(stack.pixels for stack in study.stacks)


def _unets(study: Study) -> int:
    """How many share the budget."""
    channels = len(study.noise)
    has_towers = study.from_starting_weights and channels <= MOST_TOWERS
    return channels if has_towers or not study.joint else 1


def _task(study: Study, budget: Budget, hardware: Profile, devices: int) -> Task:
    return Task(
        chosen=study.chosen,
        recipe=study.method.defaults.overridden_by(study.chosen),
        shape=tuple(np.median([stack.shape for stack in study.stacks], axis=0).astype(int).tolist()),
        pixels=_pixels(study),
        noise_levels=_noise_levels(study),
        footprints=study.footprints,
        joint=study.joint,
        work=work(budget.seconds, budget.steps, _unets(study), hardware),
        context=study.context,
        repeating=tuple(channel for channel, noise in enumerate(study.noise) if noise.repeated),
        from_starting_weights=study.from_starting_weights,
        can_simulate=frozenset(study.profiles),
        is_further=study.start is not None,
        hardware=hardware,
        devices=devices,
    )


def _model(study: Study, task: Task, seed: int) -> Model:
    graph, weights = _network(study, task, seed)
    corrections = study.stacks[0].corrections
    used = replace(
        replace(task.chosen, **asdict(task.recipe)),
        depth=graph.depth,
        width=graph.width,
        channels="joint" if task.joint else "independent",
        time_context=None if graph.context.means else graph.context.reach,
        causal=graph.context.causal or task.chosen.causal,
        hot_pixels=corrections.hot_pixels,
        stripes=corrections.stripes,
        starting_weights=task.from_starting_weights,
        simulate_noise=any(study.method.simulated(task)),
        tensorboard=None,
    )
    return Model(
        graph=graph,
        weights=weights,
        normalisation=study.normalisation,
        footprints=study.footprints,
        method=study.method.name,
        corrections=corrections,
        picked_channels=study.picked_channels,
        chosen=study.chosen,
        used=used,
        seed=seed,
        noise=study.noise,
        history=study.start.history if study.start else (),
    )


def _noise_levels(study: Study) -> tuple[float, ...]:
    """Each channel's noise on the network's scale. Where it cannot be measured, all variation counts as noise."""
    return tuple(
        float(np.clip((noise.sigma or std) / std, MIN_NOISE_LEVEL, 1)) if std else math.inf
        for noise, std in zip(study.noise, study.normalisation.stds, strict=True)
    )


def _network(study: Study, task: Task, seed: int) -> tuple[Graph, Weights]:
    if study.resumed:  # it was sized for the device that the run began on, and may be of an earlier release
        return study.resumed.graph, study.resumed.weights
    if study.start:
        return study.method.adapted(with_own_channels(study.start.graph), task), study.start.weights
    graph = study.method.graph(task)
    return graph, study.method.initial_weights(task, graph, np.random.default_rng([seed, Stream.WEIGHTS]))


def _batches(study: Study, task: Task, graph: Graph, seed: int, copies: int) -> Batches:
    shape = study.method.patch_shape(task, graph)
    size = round_up(study.method.batch_size(task, shape), copies * task.devices)  # a patch's copies share a device
    hold_out = 0 if study.validation else HOLD_OUT
    patches = Patches(
        study.stacks, study.normalisation, shape, seed, hold_out=hold_out, any_brightness=graph.any_brightness
    )
    masking = study.method.masking(task)
    simulated = _simulated_noise(study, task, shape, seed)
    return Batches(patches, masking, size, augment=task.recipe.augment, copies=copies, simulated=simulated)


def _simulated_noise(study: Study, task: Task, patch: tuple[int, ...], seed: int) -> dict[int, SimulatedNoise]:
    channels = np.flatnonzero(study.method.simulated(task)).tolist()
    if not channels:
        return {}
    rng = np.random.default_rng([seed, Stream.SIMULATION])
    scenes = generated_scenes(rng, patch, most_pixels=task.work / SCENE_USES)
    scale = study.normalisation
    return {
        channel: SimulatedNoise(
            study.profiles[channel].scaled(scale.means[channel], scale.stds[channel]), scenes, patch, rng
        )
        for channel in channels
    }


def _validation(study: Study, task: Task, graph: Graph, batches: Batches) -> list[Batch]:
    shape = fitted_patch([min(side, VALIDATION_SIDE) for side in batches.patches.shape], task.shape, graph)
    count = min(VALIDATION_PIXELS // math.prod(shape), MAX_VALIDATION_PATCHES)
    source = Patches(study.validation, study.normalisation, shape, batches.patches.seed) if study.validation else None
    return batches.validation(shape, count, source)
