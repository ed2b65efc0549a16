"""Whether a checkpoint belongs to a request, and what a resumed run takes from it."""

from __future__ import annotations

import hashlib
import math
from dataclasses import replace

import numpy as np

from n2v.errors import InputError
from n2v.model.checkpoint import Checkpoint, RunIdentity
from n2v.model.model import Model
from n2v.training.plan import Plan
from n2v.training.request import Request
from n2v.training.schedule import BudgetSchedule
from n2v.training.study import Study

SAME_INTENSITY = 1e-5  # relative: above what another machine's rounding changes, and below what other images do


def identify(request: Request, study: Study, seed: int) -> RunIdentity:
    """What this run was given."""
    shapes = [stack.image.shape for stack in (*study.stacks, *study.validation)]
    return RunIdentity(
        shapes=hashlib.sha256(repr(shapes).encode()).hexdigest(),
        intensities=tuple((noise.mean, noise.std) for noise in study.noise),
        seconds=request.budget.seconds,
        steps=request.budget.steps,
        seed=seed,
    )


def check_same_run(request: Request, study: Study, model: Model, before: RunIdentity) -> None:
    """Refuse to mix two runs. The budget and the seed need not be repeated, but must not be contradicted."""
    now = identify(request, study, before.seed if request.seed is None else request.seed)
    agreement = {
        "images": before.shapes in (None, now.shapes) and _same_intensities(before, now),
        "settings": _same_settings(study, model),
        "time": now.seconds in (None, before.seconds),
        "steps": now.steps in (None, before.steps),
        "seed": now.seed == before.seed,
    }
    for what, agrees in agreement.items():
        if not agrees:
            raise InputError(
                f"{request.checkpoint}: that run had other {what}. Repeat its command, or start anew without --resume"
            )


def _same_intensities(before: RunIdentity, now: RunIdentity) -> bool:
    if len(before.intensities) != len(now.intensities):
        return False
    return all(
        math.isclose(then, found, rel_tol=SAME_INTENSITY)
        for then, found in zip(np.ravel(before.intensities), np.ravel(now.intensities), strict=True)
    )


def _same_settings(study: Study, model: Model) -> bool:
    if study.method.name != model.method or replace(study.chosen, tensorboard=None) != model.chosen:
        return False
    if study.stacks[0].rank != model.architecture.rank:
        return False
    return study.footprints_are_measured or all(map(np.array_equal, study.footprints, model.footprints))


def as_first_measured(study: Study, model: Model) -> Study:
    """The weights were learnt under the first part's measurements, so those hold, whatever this release measures."""
    return replace(
        study,
        preprocessing=model.preprocessing,
        noise=model.noise,
        footprints=model.footprints,
        joint=model.used.channels == "joint",
    )


def resumed_plan(plan: Plan, model: Model, checkpoint: Checkpoint) -> Plan:
    """The network was sized for the device that the run began on, and the schedule is under way."""
    return replace(
        plan,
        model=replace(plan.model, architecture=model.architecture, weights=model.weights),
        schedule=BudgetSchedule(**vars(checkpoint.schedule)),
    )
