"""Putting a method's choices together into everything that the training loop needs."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, replace

import numpy as np

from n2v.blindspot.batches import Batches
from n2v.blindspot.masking import Batch
from n2v.blindspot.patches import Patches
from n2v.blindspot.randomness import Stream
from n2v.config import Config
from n2v.corrections.flaws import Corrections
from n2v.methods.budget import work
from n2v.methods.method import fitted_patch
from n2v.methods.task import Task
from n2v.model.architecture import Architecture
from n2v.model.graph import Weights
from n2v.model.model import Model
from n2v.network.environment import Profile
from n2v.network.objective import Objective
from n2v.quantities import round_up
from n2v.training.request import Budget
from n2v.training.schedule import BudgetSchedule, Schedule
from n2v.training.study import Study

HOLD_OUT = 0.03  # of the images is never a target: enough to validate on, and too little to miss
VALIDATION_SIDE = 32  # a held-out cell with its surroundings
VALIDATION_PIXELS = 2**17  # a check then costs about three steps
MAX_VALIDATION_PATCHES = 256
MIN_NOISE_LEVEL = 0.003  # one grey level of 8 bits. It bounds the gains and weights that follow from the level


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What the training loop is given."""

    model: Model
    """With the weights to start from."""
    batches: Batches
    validation: list[Batch]
    objective: Objective
    schedule: Schedule


def plan_run(study: Study, budget: Budget, seed: int, hardware: Profile = "cpu", devices: int = 1) -> Plan:
    """Ask the method for each of its choices, for this budget on this hardware."""
    method = study.method
    pixels = sum(stack.pixels for stack in study.stacks)
    networks = 1 if study.joint else len(study.noise)
    is_adaptive = budget == Budget()
    if is_adaptive:
        budget = Budget(seconds=method.default_seconds(pixels, networks, hardware))
    task = Task(
        chosen=study.chosen,
        recipe=method.defaults.overridden_by(study.chosen),
        shape=tuple(np.median([stack.shape for stack in study.stacks], axis=0).astype(int).tolist()),
        pixels=pixels,
        noise_levels=_noise_levels(study),
        footprints=study.footprints,
        joint=study.joint,
        work=work(budget.seconds, budget.steps, networks, hardware),
        hardware=hardware,
        devices=devices,
    )
    architecture, weights = _network(study, task, seed)
    objective = method.objective(task)
    batches = _batches(study, task, architecture, seed, copies=2 if objective.twins else 1)
    model = Model(
        architecture=architecture,
        weights=weights,
        preprocessing=study.preprocessing,
        footprints=study.footprints,
        method=method.name,
        corrections=study.stacks[0].corrections,
        picked_channels=study.picked_channels,
        chosen=study.chosen,
        used=_used_settings(task, architecture, batches, study.stacks[0].corrections),
        seed=seed,
        noise=study.noise,
        history=study.start.history if study.start else (),
    )
    schedule = BudgetSchedule(
        peak=method.peak_rate(task, is_further=study.start is not None),
        seconds=budget.seconds,
        steps=budget.steps,
        adaptive=is_adaptive,
    )
    validation = _validation(study, task, architecture, batches)
    return Plan(model=model, batches=batches, validation=validation, objective=objective, schedule=schedule)


def _noise_levels(study: Study) -> tuple[float, ...]:
    """Each channel's noise on the network's scale. Where it cannot be measured, all variation counts as noise."""
    return tuple(
        float(np.clip((noise.sigma or std) / std, MIN_NOISE_LEVEL, 1)) if std else math.inf
        for noise, std in zip(study.noise, study.preprocessing.normalisation.stds, strict=True)
    )


def _network(study: Study, task: Task, seed: int) -> tuple[Architecture, Weights]:
    if study.resumed:  # it was sized for the device that the run began on, and may be of an earlier release
        return study.resumed.architecture, study.resumed.weights
    if study.start:
        rewired = replace(study.start.architecture, reads_last_channel=False)
        return study.method.adapted(rewired, task), study.start.weights
    architecture = study.method.architecture(task)
    return architecture, architecture.initial_weights(np.random.default_rng([seed, Stream.WEIGHTS]))


def _batches(study: Study, task: Task, architecture: Architecture, seed: int, copies: int) -> Batches:
    shape = study.method.patch_shape(task, architecture)
    size = round_up(study.method.batch_size(task, shape), copies * task.devices)  # a patch's copies share a device
    hold_out = 0 if study.validation else HOLD_OUT
    patches = Patches(
        study.stacks, study.preprocessing, shape, seed, hold_out=hold_out, any_brightness=architecture.local_units
    )
    return Batches(patches, study.method.masking(task), size, augment=task.recipe.augment, copies=copies)


def _validation(study: Study, task: Task, architecture: Architecture, batches: Batches) -> list[Batch]:
    shape = fitted_patch([min(side, VALIDATION_SIDE) for side in batches.patches.shape], task.shape, architecture)
    count = min(VALIDATION_PIXELS // math.prod(shape), MAX_VALIDATION_PATCHES)
    source = Patches(study.validation, study.preprocessing, shape, batches.patches.seed) if study.validation else None
    return batches.validation(shape, count, source)


def _used_settings(task: Task, architecture: Architecture, batches: Batches, corrections: Corrections) -> Config:
    return replace(
        replace(task.chosen, **asdict(task.recipe)),
        depth=len(architecture.pools),
        width=architecture.width,
        channels="joint" if task.joint else "independent",
        patch=batches.patches.shape,
        batch_size=batches.size,
        mask_fraction=max(batches.masking.fractions),
        hot_pixels=corrections.hot_pixels,
        stripes=corrections.stripes,
        tensorboard=None,
    )
