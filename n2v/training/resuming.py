"""Whether a checkpoint belongs to a request, and what a resumed run takes from it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from n2v.errors import InputError
from n2v.model.checkpoint import Checkpoint, RunIdentity
from n2v.model.file import format_1
from n2v.model.file.conversion import Stored
from n2v.model.model import Model
from n2v.observing.noise.record import Noise
from n2v.recipe.request import Request
from n2v.training.plan import Plan
from n2v.training.schedule import BudgetSchedule
from n2v.training.study import Study

SAME_INTENSITY = 1e-5  # relative: above what another machine's rounding changes, and below what other images do


def identify(request: Request, study: Study, seed: int) -> RunIdentity:
    """What this run was given."""
    return RunIdentity(
        images=study.digest,
        intensities=_intensities(study.noise),
        seconds=request.budget.seconds,
        steps=request.budget.steps,
        seed=seed,
    )


def _intensities(noise: Sequence[Noise]) -> tuple[tuple[float, float], ...]:
    return tuple((channel.mean, channel.std) for channel in noise)


def check_same_run(request: Request, study: Study, saved: Stored) -> None:
    """Refuse to mix two runs. The budget and the seed need not be repeated, but must not be contradicted."""
    model, checkpoint = saved
    earlier_steps = _steps(study.start)
    before = checkpoint.identity if checkpoint else _as_far_as_known(model, request, earlier_steps)
    now = identify(request, study, before.seed if request.seed is None else request.seed)
    same_start = checkpoint is None or checkpoint.position.earlier_steps == earlier_steps
    shapes = [stack.image.shape for stack in (*study.stacks, *study.validation)]
    same_digest = before.images in (None, now.images, format_1.images_digest(shapes, model))
    agreement = {
        "other images": same_digest and _are_close(before.intensities, now.intensities),
        "another model to start from (--model)": same_start and _are_close(_scales(study), _scales(model)),
        "other settings": _same_settings(study, model),
        "another time": now.seconds in (None, before.seconds),
        "other steps": now.steps in (None, before.steps),
        "another seed": now.seed == before.seed,
    }
    for what, agrees in agreement.items():
        if not agrees:
            raise InputError(
                f"{request.checkpoint}: that run had {what}. Repeat its command, or start anew without --resume"
            )


def _as_far_as_known(model: Model, request: Request, earlier_steps: int) -> RunIdentity:
    """A finished checkpoint of release 1 is a plain model, which tells all of its run but the time that was asked."""
    return RunIdentity(
        images=None,
        intensities=_intensities(model.noise),
        seconds=request.budget.seconds,
        steps=_steps(model) - earlier_steps,
        seed=model.seed or 0,
    )


def _steps(model: Model | None) -> int:
    return model.history[-1].step if model and model.history else 0


def _scales(owner: Study | Model) -> tuple[float, ...]:
    return owner.normalisation.stds


def _are_close(before: ArrayLike, now: ArrayLike) -> bool:
    return np.shape(before) == np.shape(now) and np.allclose(before, now, rtol=SAME_INTENSITY, atol=0)


def _same_settings(study: Study, model: Model) -> bool:
    if study.method.name != model.method or replace(study.chosen, tensorboard=None) != model.chosen:
        return False
    if study.stacks[0].rank != model.graph.rank or study.picked_channels != model.picked_channels:
        return False
    return study.footprints_are_measured or all(map(np.array_equal, study.footprints, model.footprints))


def as_first_measured(study: Study, model: Model) -> Study:
    """The weights were learnt under the first part's measurements, so those hold, whatever this release measures."""
    return replace(
        study,
        normalisation=model.normalisation,
        noise=model.noise,
        footprints=model.footprints,
        joint=model.used.channels == "joint",
        resumed=model,
    )


def resumed_plan(plan: Plan, checkpoint: Checkpoint) -> Plan:
    """The schedule is under way."""
    return replace(plan, schedule=BudgetSchedule(**vars(checkpoint.schedule)))
