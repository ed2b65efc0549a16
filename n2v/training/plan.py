"""From a recipe to what the training loop is given: batches, validation patches and a schedule. No TensorFlow."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from n2v.imaging.stack import Stack
from n2v.model.graph import Role
from n2v.model.model import Model
from n2v.model.normalisation import Normalisation
from n2v.model.objective import Batch, Objective
from n2v.model.unet import is_for_lines
from n2v.observing.partners.partner import PartneredStack, SideBySide
from n2v.prediction.predictor import Predictor
from n2v.quantities import round_up
from n2v.recipe import Recipe, choose
from n2v.recipe.course import CPU, Hardware
from n2v.recipe.methods import fitted_patch
from n2v.recipe.request import Request
from n2v.recipe.training_set import TrainingSet
from n2v.training.blindspot.batches import Batches, Partnering
from n2v.training.blindspot.masking import Masking
from n2v.training.blindspot.patches import Patches
from n2v.training.schedule import BudgetSchedule, Schedule

HOLD_OUT = 0.03  # of the images is never a target: enough to validate on, and too little to miss
JUDGED_PIXELS = 2**14  # so many tell the best share of a run's change to about a tenth,
MOST_HELD_OUT = 0.15  # but a small image needs most of its pixels to learn from
VALIDATION_SIDE = 32  # a held-out cell with its surroundings
VALIDATION_LENGTH = 256  # the same along a line
VALIDATION_PIXELS = 2**17  # a check then costs about three steps
MAX_VALIDATION_PATCHES = 256
MOST_FEEDING_THREADS = 4  # for each GPU; more would wait for Python's lock

# In correcting the mean, patches with a hot pixel do not count: removing one must not lift all the other pixels.
USUAL_QUANTILE = 0.99  # of what the network removes
OUTLIER_FACTOR = 30  # times that: far beyond the tail of any noise
MIN_USUAL_SHARE = 0.5  # outliers in more patches than this are single photons, which do count


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """What the training loop is given."""

    model: Model
    """With the weights to start from."""
    batches: Batches
    validation: list[Batch]
    held_out: Sequence[Batch] = ()
    """The same pixels without masks, where the run is judged against its start."""
    objective: Objective
    last_layers: int | None = None
    schedule: Schedule
    feeding_threads: int = 0
    """How many build batches ahead."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The number of patches in a step, and their sides."""
        return (self.batches.size, *self.batches.patches.shape)


def plan_run(recipe: Recipe, images: TrainingSet, hardware: Hardware = CPU) -> TrainingPlan:
    """Carry a recipe out as far as the first step."""
    course = recipe.course
    budget = course.budget
    batches = _batches(recipe, images, hardware)
    validation = _validation(recipe.model, images, batches)
    held_out: Sequence[Batch] = ()
    if course.objective.anchored:
        held_out = batches.held_out_tiles() if course.partners else batches.held_out(*validation)
    threads = min(MOST_FEEDING_THREADS * hardware.devices, os.cpu_count() or 1)
    return TrainingPlan(
        model=recipe.model,
        batches=batches,
        validation=batches.validation(*validation),
        held_out=held_out,
        objective=course.objective,
        last_layers=course.last_layers,
        schedule=BudgetSchedule(
            peak=course.peak_rate, seconds=budget.seconds, steps=budget.steps, adaptive=course.may_end_early
        ),
        feeding_threads=1 if hardware.kind == "cpu" else threads,
    )


def plan_request(request: Request, hardware: Hardware = CPU) -> TrainingPlan:
    """The plan that a request would get, for timing its steps."""
    images = TrainingSet(request)
    return plan_run(choose(images, request, hardware), images, hardware)


def masking_of(recipe: Recipe) -> Masking:
    """Where the blind spots are, and what takes their place."""
    course = recipe.course
    return Masking(
        footprints=recipe.model.footprints,
        fractions=course.mask_fractions,
        joint=recipe.model.graph.joint,
        replacement=course.replacement,
        radius=course.radius,
        noise_levels=course.noise_levels,
        through_time=course.through_time,
    )


def _batches(recipe: Recipe, images: TrainingSet, hardware: Hardware) -> Batches:
    model, course = recipe.model, recipe.course
    stacks: list[Stack] = [stack.view(model.graph.context, offsets=stack.offsets) for stack in images.stacks]
    scale = model.normalisation
    masking: Masking | Partnering = masking_of(recipe)
    if course.partners:
        stacks = [SideBySide(stack) for stack in stacks if isinstance(stack, PartneredStack)]
        scale = Normalisation(2 * scale.means, 2 * scale.stds)
        takes_turns = course.partners == "pair"
        masking = Partnering(footprints=model.footprints, takes_turns=takes_turns, noise_levels=course.noise_levels)
    patches = Patches(
        stacks,
        scale,
        course.patch,
        model.seed or 0,
        hold_out=_hold_out(recipe, images),
        any_brightness=model.graph.any_brightness,
    )
    size = round_up(course.batch_size, course.copies * hardware.devices)  # a resumed run may have more devices
    return Batches(patches, masking, size, augment=course.augment, copies=course.copies)


def _hold_out(recipe: Recipe, images: TrainingSet) -> float:
    if images.validation:
        return 0
    if not recipe.course.objective.anchored:
        return HOLD_OUT
    if recipe.course.partners:  # which teach at every pixel, so that this share is hardly missed
        return MOST_HELD_OUT
    return float(np.clip(JUDGED_PIXELS / sum(stack.pixels for stack in images.stacks), HOLD_OUT, MOST_HELD_OUT))


def _validation(model: Model, images: TrainingSet, batches: Batches) -> tuple[tuple[int, ...], int, Patches | None]:
    """The shape of its patches, their number, and the images that are meant for it, if any."""
    patch = batches.patches.shape
    side = VALIDATION_LENGTH if is_for_lines(model.graph) else VALIDATION_SIDE
    shape = fitted_patch([side] * len(patch), patch, model.graph)
    count = min(VALIDATION_PIXELS // math.prod(shape), MAX_VALIDATION_PATCHES)
    stacks = [stack.view(model.graph.context, offsets=stack.offsets) for stack in images.validation]
    return shape, count, Patches(stacks, model.normalisation, shape, batches.patches.seed) if stacks else None


def with_mean_kept(model: Model, batches: list[Batch], predictor_of: Callable[[Model], Predictor]) -> Model:
    """Add to the output layers' biases what the results on these unmasked batches lack."""
    lacking = _mean_removed(predictor_of(model), batches)
    # The output layers have units of their own, so what a bias of 1 adds is measured.
    raised = _with_biases_raised(model, np.ones_like(lacking))
    added = lacking - _mean_removed(predictor_of(raised), batches)
    return _with_biases_raised(model, np.divide(lacking, added, out=np.zeros_like(added), where=added > 0))


def _with_biases_raised(model: Model, shifts: np.ndarray) -> Model:
    outputs = model.graph.convolutions(Role.OUTPUT)
    weights = dict(model.weights)
    for step, shift in zip(outputs, np.split(shifts, len(outputs)), strict=True):
        name = step.weight_names["bias"]
        weights[name] = weights[name].copy()
        weights[name][: len(shift)] += np.nan_to_num(shift)
    return replace(model, weights=weights)


def _mean_removed(predictor: Predictor, batches: list[Batch]) -> np.ndarray:
    """For each channel, the mean of input minus output."""
    counts = np.concatenate([batch.weights.reshape(len(batch.weights), -1).sum(axis=1) for batch in batches])
    removed = np.concatenate([(batch.target - predictor.network(batch.inputs)) * batch.weights for batch in batches])
    removed = removed.reshape(len(removed), -1, removed.shape[-1])[counts > 0]  # patches, pixels, channels
    counts = counts[counts > 0]

    sizes = np.abs(removed)
    is_usual = sizes.max(axis=1) <= OUTLIER_FACTOR * np.quantile(sizes, USUAL_QUANTILE, axis=(0, 1))
    is_usual |= is_usual.mean(axis=0) < MIN_USUAL_SHARE
    totals = (removed.sum(axis=1, dtype=np.float64) * is_usual).sum(axis=0)
    return totals / (counts @ is_usual)
