"""From a request to a model: study the images, plan the run, choose the device, and train."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from n2v.errors import InputError, warn
from n2v.files import check_output, reserved
from n2v.io import storage
from n2v.io.storage import Protected
from n2v.model.checkpoint import RunIdentity
from n2v.model.file.archive import read_model, reading, write_model
from n2v.model.file.conversion import Stored
from n2v.model.model import Model
from n2v.progress import Progress
from n2v.recipe.request import Budget, Observer, Request
from n2v.training.plan import Plan, plan_run, untrained_model
from n2v.training.resuming import as_first_measured, check_same_run, identify, resumed_plan
from n2v.training.study import Study, study_images

if TYPE_CHECKING:
    from n2v.network.device import Device

SEED_LIMIT = 2**31  # a seed that any program can read from a result's record
FEWEST_STEPS_TO_COMPARE = 10  # a shorter run is over as soon as the timing of two devices would be


def train_model(request: Request, observer: Observer) -> Model:
    """The whole of a run, as every front end starts it."""
    with holding_checkpoint(request) as saved:
        return _start_or_resume(request, observer, saved)


@contextmanager
def holding_checkpoint(request: Request) -> Iterator[Stored | None]:
    """Keep other runs from the checkpoint, and yield what there is to resume."""
    if request.checkpoint is None:
        yield None
        return
    inputs = [path for image in (*request.images, *request.validation) for path in storage.sources_of(image)]
    Protected(inputs).check(request.checkpoint)
    check_output(request.checkpoint, overwrite=True)
    with reserved(request.checkpoint):
        yield read_model(request.checkpoint) if request.resume and request.checkpoint.exists() else None


def _start_or_resume(request: Request, observer: Observer, saved: Stored | None) -> Model:
    if saved and saved.model.guarantee:
        raise InputError(f"{request.checkpoint} is of a private run. Resume it with the same epsilon")
    study = study_images(request, saved.model if saved else None)
    if request.start and request.start.guarantee and request.budget.seconds != 0:
        warn("the model is private, and this training is not. The new model has no guarantee of privacy")
    if saved is None:
        seed = secrets.randbelow(SEED_LIMIT) if request.seed is None else int(request.seed)
        if request.budget.seconds == 0:
            return _without_training(request, observer, study, seed)
        return _train(request, observer, study, identify(request, study, seed), None)
    check_same_run(request, study, saved)
    if saved.checkpoint is None or saved.checkpoint.finished:
        message = f"The run in {request.checkpoint} is finished already."
        observer.listener(Progress(stage="train", fraction=1.0, message=message))
        return saved.model
    return _train(request, observer, as_first_measured(study, saved.model), saved.checkpoint.identity, saved)


def _without_training(request: Request, observer: Observer, study: Study, seed: int) -> Model:
    model = study.start or untrained_model(study, seed)
    if request.checkpoint:
        write_model(request.checkpoint, model)
    observer.listener(Progress(stage="train", message=study.in_words()))
    which = "the model stays as it is" if study.start else "the starting weights are used as they are"
    observer.listener(Progress(stage="train", fraction=1.0, message=f"No training: {which}."))
    return model


def _train(request: Request, observer: Observer, study: Study, identity: RunIdentity, saved: Stored | None) -> Model:
    # TensorFlow is loaded only now, when the input is known to be sound.
    from n2v.training.callbacks import Termination, standard_callbacks
    from n2v.training.loop import Training

    device, plan = _plan_on_sound_device(request, study, identity, saved)
    observer.listener(Progress(stage="train", device=device.label, message=study.in_words()))
    termination = Termination()
    training = Training(plan, device, [termination, *standard_callbacks(request, observer, study, plan, identity)])
    message = f"Training on {device.label} ({device.reason}) for {plan.schedule.in_words()}."
    if plan.batches.simulated:
        message += " The correlated noise is simulated."
    if saved and saved.checkpoint and request.checkpoint:
        with reading(request.checkpoint):
            training.resume(saved.checkpoint)
        message += f" Resuming from step {training.position.step}."
    observer.listener(Progress(stage="train", device=device.label, message=message))
    with termination.postponed():
        return training.run()


def _plan_on_sound_device(
    request: Request, study: Study, identity: RunIdentity, saved: Stored | None
) -> tuple[Device, Plan]:
    """The plan depends on the device, and the self-test on the plan. So leaving a GPU takes a second plan."""
    from n2v.network.device import choose
    from n2v.network.selftest import faster, verified

    def planned(device: Device) -> Plan:
        budget = Budget(identity.seconds, identity.steps)
        plan = plan_run(study, budget, identity.seed, device.hardware, len(device.names))
        return resumed_plan(plan, saved.checkpoint) if saved and saved.checkpoint else plan

    wanted = choose(request.device)
    plan = planned(wanted)
    device = verified(wanted, plan.model.graph, plan.objective)
    if identity.steps is None or identity.steps >= FEWEST_STEPS_TO_COMPARE:
        device = faster(device, plan.model.graph, plan.objective, plan.batch_shape)
    return device, plan if device is wanted else planned(device)
