"""DP-SGD (Abadi et al. 2016) from the starting weights: a few large steps, each with Gaussian noise."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from n2v.errors import InputError, warn
from n2v.footprint import footprint_name, is_wide, parse_footprint
from n2v.imaging.stack import Stack, check_pixels
from n2v.imaging.symmetry import Symmetry, symmetries
from n2v.io.sources import announce
from n2v.model.file.archive import write_model
from n2v.model.model import Model, Spending
from n2v.observing.noise.footprints import covering
from n2v.observing.noise.record import Noise
from n2v.observing.observation import Observation, pooled
from n2v.privacy import mechanism
from n2v.privacy.accounting import Privacy, guarantee_of, named_unit, spending_for, units_needed, warn_if_too_few
from n2v.privacy.mechanism import Descent, as_vector, as_weights, clipped_sum, grouped, private_rate, sensitivity
from n2v.privacy.units import Sample, Samples, draw_patch, noise_of, units_of
from n2v.progress import Progress
from n2v.recipe import Recipe, choose_declared
from n2v.recipe.request import Observer, Request
from n2v.recipe.situation import check_are_images
from n2v.recipe.training_set import picked_channels, trainable
from n2v.training.blindspot.masking import Patch
from n2v.training.plan import masking_of
from n2v.training.start import holding_checkpoint, sound_device

STEPS = 16
PASSES = 16  # how often a run uses each unit. More steps each take fewer of them
CHECKPOINT_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class _Run:
    """All that is settled before the first step."""

    privacy: Privacy
    recipe: Recipe
    units: list[Samples]
    begins_as: Model
    """With the guarantee of its earlier runs."""
    planned: Spending
    done: int
    """The steps that a checkpoint has behind it."""

    def model(self, descent: Descent, steps: int) -> Model:
        """The model after so many steps, with what they have spent."""
        earlier = self.begins_as.guarantee
        runs = (*(earlier.runs if earlier else ()), replace(self.planned, steps=steps))
        guarantee = guarantee_of(runs, self.privacy.delta, self.privacy.unit)
        weights = as_weights(descent.weights, self.begins_as.graph)
        return replace(self.begins_as, weights=weights, guarantee=guarantee)


def train_privately(request: Request, privacy: Privacy, observer: Observer) -> Model:
    """The whole of a private run."""
    _check(request, privacy)
    with holding_checkpoint(request) as saved:
        is_trained = request.budget.seconds != 0
        run = _planned(request, privacy, saved.model if saved and is_trained else None)
        if not is_trained or is_wide(run.begins_as.footprints[0]):  # under which no unit can teach
            observer.listener(Progress(stage="train", fraction=1.0, message="No training: nothing is spent."))
            return run.model(Descent.starting_at(as_vector(run.begins_as.weights, run.begins_as.graph)), run.done)
        if run.begins_as.chosen.batch_size:
            message = "With a batch size, the model's sampling rate tells the number of units, which is then no secret."
            observer.listener(Progress(stage="train", message=message))
        if request.seed is not None:
            observer.listener(Progress(stage="train", message="The seed is not used: private noise must not repeat."))
        return _train(run, request, observer)


def _check(request: Request, privacy: Privacy) -> None:
    if request.budget.seconds:
        raise InputError("private training takes steps and not time, since its noise follows from their number")
    if request.validation or request.config.tensorboard:
        raise InputError("private training has no validation and no TensorBoard logs: both would show the images")
    if request.method not in (None, "auto"):
        raise InputError(f"private training needs the method auto and its starting weights, got {request.method!r}")
    if request.start is None:
        return
    if request.start.guarantee is None:
        raise InputError(
            "the model was trained without privacy, and no further training takes back what it may reveal. "
            "Train a new private model"
        )
    if request.start.guarantee.unit != privacy.unit:
        raise InputError(f"the model's privacy unit is {request.start.guarantee.unit!r}, and cannot change")


def _planned(request: Request, privacy: Privacy, saved: Model | None) -> _Run:
    start = request.start
    chosen = request.chosen
    observations = trainable(request)
    stacks = [observation.stack_for() for observation in observations]
    check_are_images(stacks)
    units = units_of(stacks, named_unit(privacy))
    announce([stack.image for stack in stacks])
    check_pixels(stacks)
    footprint = request.given_footprint(stacks[0].rank)
    if start:
        if footprint is not None and footprint_name(footprint) != footprint_name(start.footprints[0]):
            raise InputError("the footprint of a private model cannot change when it is trained further")
        footprint = start.footprints[0]
    elif footprint is None:
        footprint = parse_footprint(None, stacks[0].rank)

    steps = request.budget.steps or STEPS
    sampling_rate = min(1.0, chosen.batch_size / len(units) if chosen.batch_size else PASSES / steps)
    planned = spending_for(privacy, sampling_rate, steps)
    done = _steps_done(saved, request, privacy, planned, (footprint,) * stacks[0].channels) if saved else 0

    recipe = choose_declared(stacks[0].channels, footprint, chosen, start=saved or start)
    earlier = start.guarantee if start else None
    model = replace(recipe.model, picked_channels=_same_channels(stacks), guarantee=earlier)
    for stack in stacks:
        stack.use_context(model.graph.context)
    if request.budget.seconds != 0:
        warn_if_useless(observations, footprint)
        if not is_wide(footprint):
            warn_if_too_few(len(units), units_needed(planned, sensitivity(privacy.microbatches)), privacy.delta)
    return _Run(privacy=privacy, recipe=recipe, units=units, begins_as=model, planned=planned, done=done)


def can_teach(noise: Noise, footprint: np.ndarray) -> bool:
    """Whether blind spots under this footprint teach a network anything useful about pixels with such noise.

    Visible neighbours that share it would teach copying it. The holes of a wide footprint, and a grain that may be
    the specimen's, would teach erasing detail.
    """
    needed = covering([noise])
    is_covered = np.less_equal(needed.shape, footprint.shape).all() and not is_wide(needed)
    return bool(noise.sigma and is_covered and not (is_wide(footprint) or noise.textured or noise.ambiguous))


def warn_if_useless(observations: Sequence[Observation], footprint: np.ndarray | None = None) -> None:
    """Tell the images' owner, and nobody else, if they teach nothing under the declared footprint, or under none."""
    noises = pooled(observations).noise
    needed = covering(noises)
    if footprint is None:
        footprint = parse_footprint(None, needed.ndim)
    if all(can_teach(noise, footprint) for noise in noises if noise.sigma):
        return
    cause = "a fine grain may be the specimen's"
    if is_wide(footprint):
        cause = "a wide footprint hides the detail"
    elif needed.size > 1:
        remedy = (
            "any useful footprint" if is_wide(needed) else f"the footprint (they call for {footprint_name(needed)})"
        )
        cause = f"the noise is correlated beyond {remedy}"
    warn(f"private training learns nothing where {cause}, as in these images. The model still denoises them")


def _same_channels(stacks: Sequence[Stack]) -> tuple[bool, ...]:
    """The model's file says which channels were read, so that must not depend on any one image."""
    first = picked_channels(stacks[0])
    for stack in stacks:
        if picked_channels(stack) != first:
            raise InputError(
                f"{stacks[0].image.name} and {stack.image.name} differ in the number or order of their channels, "
                "which a private model's file would tell. Save all images with the same channels"
            )
    return first


def _steps_done(
    saved: Model, request: Request, privacy: Privacy, planned: Spending, footprints: Sequence[np.ndarray]
) -> int:
    """A private checkpoint holds nothing about its images, so only the settings can be compared."""
    earlier = request.start.guarantee.runs if request.start and request.start.guarantee else ()
    if saved.guarantee and saved.guarantee.unit == privacy.unit and saved.chosen == request.chosen:
        *before, last = saved.guarantee.runs
        is_same = tuple(before) == earlier and replace(last, steps=planned.steps) == planned
        if is_same and last.steps <= planned.steps and np.array_equal(saved.footprints, footprints):
            return last.steps
    raise InputError(f"{request.checkpoint} is of a run with other settings or other privacy, and cannot be resumed")


def _train(run: _Run, request: Request, observer: Observer) -> Model:
    from n2v.training.callbacks import Interruption  # which loads TensorFlow

    model, planned, done = run.begins_as, run.planned, run.done
    gradients = UnitGradients(run.recipe, run.units, request.device)
    device = gradients.device.label
    message = (
        f"Private training on {device}: {planned.steps} steps over {len(run.units)} units, each one "
        f"{run.privacy.unit}, with the noise multiplier {planned.noise_multiplier:.3g}."
    )
    observer.listener(Progress(stage="train", device=device, message=message))
    noise = planned.noise_multiplier * sensitivity(run.privacy.microbatches)
    descent = Descent.starting_at(as_vector(model.weights, model.graph))
    began = saved_at = time.monotonic()
    interruption = Interruption(observer.cancel)
    with interruption.catching_signals():
        while done < planned.steps and not interruption.interrupts():
            total = gradients.clipped_sum(descent.weights, planned.sampling_rate, run.privacy.microbatches)
            total += noise * mechanism.normal(len(total))
            descent = descent.down(total, private_rate(done, planned.steps, run.begins_as.chosen.learning_rate))
            done += 1
            if request.checkpoint and time.monotonic() - saved_at > CHECKPOINT_SECONDS:
                write_model(request.checkpoint, run.model(descent, done))
                saved_at = time.monotonic()
            elapsed = time.monotonic() - began
            remaining = elapsed / max(descent.steps, 1) * (planned.steps - done)
            event = Progress(stage="train", device=device, step=done, elapsed=elapsed, remaining=remaining)
            observer.listener(replace(event, fraction=done / planned.steps))
    model = run.model(descent, done)
    if request.checkpoint:
        write_model(request.checkpoint, model)
    assert model.guarantee
    message = f"The model is private, with {model.guarantee.in_words()}."
    observer.listener(Progress(stage="train", fraction=done / planned.steps, message=message))
    return model


class UnitGradients:
    """The gradient of each unit. It goes through the network alone, so any number works, and none affects another."""

    def __init__(self, recipe: Recipe, units: Sequence[Samples], device: str | None) -> None:
        # These load TensorFlow.
        from n2v.network.device import choose
        from n2v.network.learner import Learner

        model, course = recipe.model, recipe.course
        self.units = units
        self._model = model
        self._noises: dict[Sample, list[Noise]] = {}
        self._patch = course.patch
        self._masking = masking_of(recipe)
        self._symmetries = [Symmetry()]
        if course.augment:
            self._symmetries = symmetries(model.footprints, transpose=self._patch[-1] == self._patch[-2])
        wanted = choose(device)
        self.device = sound_device(replace(wanted, names=wanted.names[:1]), recipe)
        self._learner = Learner(model.graph, model.weights, self.device, course.objective)

    def of_unit(self, samples: Samples, rng: np.random.Generator) -> np.ndarray:
        """That of one patch, under its twin masks. Channels that cannot teach have no part in it.

        It may depend on the unit's own noise at no cost in privacy, since it is clipped whatever it is.
        """
        sample, (pixels, targets) = draw_patch(samples, self._patch, rng)
        if sample not in self._noises:
            self._noises[sample] = noise_of(sample, rng)
        noises, model = self._noises[sample], self._model
        teaching = [can_teach(noise, model.footprints[0]) for noise in noises]
        if not any(teaching):
            return np.zeros(1)  # which adds nothing to any weight
        told = model.told_of(noises)  # as in prediction, so that it learns only what telling leaves open
        for name, variable in self._learner.trainable.items():  # ``load`` would take longer than the gradient
            variable.assign(told.weights[name])
        patch = Patch(self._symmetries[rng.integers(len(self._symmetries))].apply(pixels), targets)
        with np.errstate(all="ignore"), self.device.scope():
            batch = self._masking([patch, patch], rng)
            batch.weights[...] *= teaching
            return _as_untold(np.asarray(self._learner.gradients(*batch.arrays)[1]), model, told)

    def clipped_sum(self, weights: np.ndarray, sampling_rate: float, microbatches: int | None = None) -> np.ndarray:
        """Each unit takes part by a toss of its own, so there may be none."""
        self._model = replace(self._model, weights=as_weights(weights, self._model.graph))
        rng = np.random.default_rng()
        sampled = np.flatnonzero(mechanism.uniform(len(self.units)) < sampling_rate)
        groups = grouped(sampled, mechanism.uniform(len(sampled)), microbatches)
        return clipped_sum(((self.of_unit(self.units[unit], rng) for unit in group) for group in groups), len(weights))


def _as_untold(gradient: np.ndarray, model: Model, told: Model) -> np.ndarray:
    """From the gradient of the told weights to that of the model's. Telling scales kernels, and only shifts biases."""
    if not (model.steering and told.steering) or told is model:
        return gradient
    parts = as_weights(gradient, model.graph)
    scaled = model.steering.retold(model.graph, parts, told.steering.colours)
    return as_vector(parts | {name: own for name, own in scaled.items() if name.endswith(".kernel")}, model.graph)
