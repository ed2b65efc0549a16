"""From a request to a model: measure the images, choose the recipe or take a checkpoint's, and train."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from n2v.config import Config
from n2v.errors import InputError, Notice, warn
from n2v.files import check_output, reserved
from n2v.io import storage
from n2v.model.checkpoint import Checkpoint, RunIdentity
from n2v.model.file.archive import Stored, read_model, reading, write_model
from n2v.model.file.migrations import images_digest
from n2v.model.model import Model
from n2v.observing.flaws import Tally
from n2v.observing.noise.record import Noise
from n2v.prediction.suitability import warn_if_unlike
from n2v.progress import Progress
from n2v.recipe import Recipe, choose
from n2v.recipe.course import Course, Hardware
from n2v.recipe.request import Budget, Observer, Request
from n2v.recipe.training_set import TrainingSet, picked_channels
from n2v.training.plan import plan_run
from n2v.training.schedule import BudgetSchedule

if TYPE_CHECKING:
    from n2v.network.device import Device

FEWEST_STEPS_TO_COMPARE = 10  # a shorter run is over as soon as the timing of two devices would be
SAME_INTENSITY = 1e-5  # relative: above what another machine's rounding changes, and below what other images do
ANNOUNCED = ("partners", "footprint", "channels", "other frames")  # the choices that users hear of at once


def train_model(request: Request, observer: Observer) -> Model:
    """The whole of a run, as every front end starts it."""
    with holding_checkpoint(request) as saved:
        if saved and saved.model.guarantee:
            facts = f"{request.checkpoint} is of a private run"
            raise InputError(Notice("private_checkpoint", facts, "Resume it with the same {}", "privacy"))
        images = TrainingSet(request, saved.model.corrections, _offsets(saved)) if saved else TrainingSet(request)
        if request.start:
            warn_if_unlike(request.start, images.stacks[0], images.noise)
            if request.start.guarantee and request.budget.seconds != 0:
                warn("the model is private, and this training is not. The new model has no guarantee of privacy")
        if saved is None:
            recipe = choose(images, request)
            carry_out = _without_training if recipe.course.budget.seconds == 0 else _train
            return carry_out(request, observer, images, recipe)
        _check_same_run(request, images, saved)
        if saved.checkpoint is None or saved.checkpoint.finished:
            message = f"The run in {request.checkpoint} is finished already."
            observer.listener(Progress(stage="train", fraction=1.0, message=message))
            return saved.model
        recipe = _resumed_recipe(request, images, saved.model, saved.checkpoint)
        return _train(request, observer, images, recipe, saved.checkpoint)


@contextmanager
def holding_checkpoint(request: Request) -> Iterator[Stored | None]:
    """Keep other runs from the checkpoint, and yield what there is to resume."""
    if request.checkpoint is None:
        yield None
        return
    images = [*(image for observation in request.observations for image in observation.images), *request.validation]
    storage.Protected([path for image in images for path in storage.sources_of(image)]).check(request.checkpoint)
    check_output(request.checkpoint, overwrite=True)
    with reserved(request.checkpoint):
        yield read_model(request.checkpoint) if request.resume and request.checkpoint.exists() else None


def _without_training(request: Request, observer: Observer, images: TrainingSet, recipe: Recipe) -> Model:
    model = request.start or recipe.model
    if request.checkpoint:
        write_model(request.checkpoint, model)
    observer.listener(Progress(stage="train", message=_announcement(recipe, images)))
    which = "the model stays as it is" if request.start else "the starting weights are used as they are"
    if request.budget.seconds != 0:
        which += ", since under a wide footprint it would not better them"
    observer.listener(Progress(stage="train", fraction=1.0, message=f"No training: {which}."))
    return model


def _train(
    request: Request, observer: Observer, images: TrainingSet, recipe: Recipe, checkpoint: Checkpoint | None = None
) -> Model:
    # TensorFlow is loaded only now, when the input is known to be sound and the training to be worth it.
    from n2v.network import device as devices
    from n2v.training.callbacks import StopOnSigterm, standard_callbacks
    from n2v.training.loop import Training

    wanted = devices.choose(request.device)
    if wanted.gpu:
        recipe = recipe.sized_for(hardware_of(wanted))
    device = sound_device(wanted, recipe)
    if hardware_of(device) != hardware_of(wanted):
        recipe = recipe.sized_for(hardware_of(device))
    plan = plan_run(recipe, images, hardware_of(device))
    identity = _identity(request, images, recipe.model.seed or 0)
    if checkpoint:
        identity = replace(checkpoint.identity, images=images.digest)  # format 1 has another kind of hash
        plan = replace(plan, schedule=BudgetSchedule(**vars(checkpoint.schedule)))
    observer.listener(Progress(stage="train", device=device.label, message=_announcement(recipe, images)))

    sigterm = StopOnSigterm()
    training = Training(plan, device, [sigterm, *standard_callbacks(request, observer, images, recipe, identity)])
    message = f"Training on {device.label} ({device.reason}) for {plan.schedule.in_words()}."
    if checkpoint and request.checkpoint:
        with reading(request.checkpoint):
            training.resume(checkpoint)
        message += f" Resuming from step {training.position.step}."
    observer.listener(Progress(stage="train", device=device.label, message=message))
    observer.on_plan(plan.model, recipe.course.budget.seconds or 0)
    with sigterm.postponed():
        return training.run()


def hardware_of(device: Device) -> Hardware:
    """What a recipe needs to know of a device."""
    return Hardware(device.hardware, len(device.names))


def sound_device(wanted: Device, recipe: Recipe) -> Device:
    """As much of a device as trains this network correctly, or the CPU if that is faster."""
    from n2v.network.selftest import faster, verified

    graph, course = recipe.model.graph, recipe.course
    device = verified(wanted, graph, course.objective)
    if course.budget.steps and course.budget.steps < FEWEST_STEPS_TO_COMPARE:
        return device
    return faster(device, graph, course.objective, recipe.batch_shape)


def _announcement(recipe: Recipe, images: TrainingSet) -> str:
    choices = {choice.name: choice for choice in recipe.model.recipe}
    told = [choices[name] for name in ANNOUNCED if name in choices]
    sentences = [f"{choice.name.capitalize()}: {choice.value}, as {choice.reason}." for choice in told]
    tally = Tally.total(stack.tally for stack in images.stacks)
    if tally.padding:
        sentences.append(f"{tally.padding_in_words}, which is left out.")
    if matched := images.of_partners.get("matched"):
        sentences.append(f"{matched}.")
    return " ".join(sentences)


# Resuming


def _offsets(saved: Stored) -> tuple[float, ...] | float | None:
    """What the run took off its images. A checkpoint without a recipe is of a release that took nothing off."""
    return 0.0 if saved.checkpoint and saved.checkpoint.recipe is None else saved.model.offsets


def _resumed_recipe(request: Request, images: TrainingSet, model: Model, checkpoint: Checkpoint) -> Recipe:
    """The stored one. A checkpoint of an earlier format has none, so its model is trained further by today's."""
    if checkpoint.recipe is not None and request.checkpoint:
        with reading(request.checkpoint):
            return Recipe(model, Course.from_json(checkpoint.recipe, model.graph))
    run = checkpoint.identity
    further = replace(request, start=model, config=Config(), budget=Budget(run.seconds, run.steps), seed=run.seed)
    return choose(images, further)


def _identity(request: Request, images: TrainingSet, seed: int) -> RunIdentity:
    return RunIdentity(
        images=images.digest,
        intensities=_intensities(images.noise),
        seconds=request.budget.seconds,
        steps=request.budget.steps,
        seed=seed,
    )


def _check_same_run(request: Request, images: TrainingSet, saved: Stored) -> None:
    """Refuse to mix two runs. The budget and the seed need not be repeated, but must not be contradicted."""
    model, checkpoint = saved
    earlier_steps = _steps(request.start)
    before = checkpoint.identity if checkpoint else _as_far_as_known(model, request, earlier_steps)
    now = _identity(request, images, before.seed if request.seed is None else request.seed)
    same_start = checkpoint is None or checkpoint.position.earlier_steps == earlier_steps
    same_scale = _are_close((request.start or images).normalisation.stds, model.normalisation.stds)
    same_digest = before.images in (None, now.images, images_digest(images.shapes, model))
    agreement = {
        "other images": same_digest and _are_close(before.intensities, now.intensities),
        "another model to start from": same_start and same_scale,
        "other settings": _same_settings(request, images, model),
        "another time": now.seconds in (None, before.seconds),
        "other steps": now.steps in (None, before.steps),
        "another seed": now.seed == before.seed,
    }
    for what, agrees in agreement.items():
        if not agrees:
            facts = f"{request.checkpoint}: that run had {what}"
            raise InputError(Notice("other_run", facts, "Repeat its options, or start anew without {}", "resume", True))


def _as_far_as_known(model: Model, request: Request, earlier_steps: int) -> RunIdentity:
    """For a file that is a plain model, which tells all of its run but the time that was asked."""
    return RunIdentity(
        images=None,
        intensities=_intensities(model.noise),
        seconds=request.budget.seconds,
        steps=_steps(model) - earlier_steps,
        seed=model.seed or 0,
    )


def _same_settings(request: Request, images: TrainingSet, model: Model) -> bool:
    first = images.stacks[0]
    if request.used_method.name != model.method or replace(request.chosen, tensorboard=None) != model.chosen:
        return False
    if request.partners != model.partners:
        return False
    if first.rank != model.graph.rank or picked_channels(first) != model.picked_channels:
        return False
    if (given := request.given_footprint(first.rank)) is not None:
        return all(np.array_equal(given, footprint) for footprint in model.footprints)
    return request.start is None or all(map(np.array_equal, request.start.footprints, model.footprints))


def _intensities(noise: Sequence[Noise]) -> tuple[tuple[float, float], ...]:
    return tuple((channel.mean, channel.std) for channel in noise)


def _steps(model: Model | None) -> int:
    return model.history[-1].step if model and model.history else 0


def _are_close(before: ArrayLike, now: ArrayLike) -> bool:
    return np.shape(before) == np.shape(now) and np.allclose(before, now, rtol=SAME_INTENSITY, atol=0)
