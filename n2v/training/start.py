"""A whole training job, from images to a model, as every front end starts it."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from n2v.config import Config, is_integer
from n2v.errors import InputError
from n2v.files import check_output
from n2v.images.image import Image
from n2v.images.stack import Stack
from n2v.model.archive import read_model, reading
from n2v.model.model import Model
from n2v.progress import Cancel, Listener, Progress
from n2v.training.plan import Data, describe, plan_run, study
from n2v.training.schedule import parse_budget


@dataclass(frozen=True, kw_only=True)
class Job:
    images: Sequence[Image]
    validation: Sequence[Image]
    time: Any
    steps: Any
    seed: Any
    method: str | None
    footprint: Any
    device: str | None
    config: Config
    start: Model | None
    checkpoint: Path | None
    resume: bool


def centre(stack: Stack) -> Image:
    """A small piece from the middle of an image, for previews."""
    wanted = {"Y": 256, "X": 256, "C": stack.sizes.get("C", 1), "T": 2 * stack.context + 1}
    wanted |= {"Z": 12, "Y": 128, "X": 128} if len(stack.spatial) == 3 else {}
    lengths = {a: min(n, wanted.get(a, 1)) for a, n in stack.sizes.items()}
    key = tuple(slice((n - lengths[a]) // 2, (n + lengths[a]) // 2) for a, n in stack.sizes.items())
    return replace(stack.image, data=stack.image[key])


def _fingerprint(data: Data) -> str:
    shapes = [stack.image.shape for stack in (*data.stacks, *data.validation)]
    levels = [f"{noise.mean:.5g} {noise.std:.5g}" for noise in data.noise]
    choices = data.method, replace(data.config, tensorboard=None), [footprint.tolist() for footprint in data.footprints]
    return hashlib.sha256(repr((shapes, levels, choices)).encode()).hexdigest()[:16]


def run_job(
    job: Job, listener: Listener, cancel: Cancel | None, preview: Callable[[], Image | None] | None, send_previews: bool
) -> tuple[Model, bool]:
    """The model, and whether the run reached its end."""
    seconds, steps = parse_budget(job.time, job.steps)
    if job.seed is not None and not is_integer(job.seed, 0):
        raise InputError(f"seed must be a whole number of at least 0, got {job.seed!r}")
    seed = secrets.randbelow(2**31) if job.seed is None else int(job.seed)
    if job.resume and job.checkpoint is None:
        raise InputError("resume needs the path of a checkpoint")
    saved = None
    if job.checkpoint is not None:
        check_output(job.checkpoint, overwrite=True)
        if job.resume and job.checkpoint.exists():
            saved = read_model(job.checkpoint)
    data = study(job.images, job.validation, job.method, job.footprint, job.config, job.start)
    identity = {"data": _fingerprint(data), "seconds": seconds, "steps": steps, "seed": seed}
    if saved is not None:
        if saved[1] is None:
            listener(Progress(stage="train", fraction=1.0, message=f"The run in {job.checkpoint} is finished already."))
            return saved[0], True
        before = saved[1].state["identity"]
        asked = {**identity, "seed": job.seed}
        if changed := [name for name, value in asked.items() if value not in (None, before[name])]:
            what = {"data": "images or settings", "seconds": "time"}.get(changed[0], changed[0])
            raise InputError(
                f"{job.checkpoint}: that run had other {what}. Repeat its command, or start anew without --resume"
            )
        identity = before
        seconds, steps, seed = before["seconds"], before["steps"], before["seed"]

    from n2v.network.device import choose
    from n2v.network.selftest import verified
    from n2v.training.loop import Training
    from n2v.training.monitor import Monitor

    def planned() -> Any:
        return plan_run(data, seconds, steps, seed, device.profile if device.gpu else "cpu", len(device.names))

    device = choose(job.device)
    run = planned()
    if (checked := verified(device, saved[0].architecture if saved else run.model.architecture)) is not device:
        device = checked
        run = planned()
    if saved is not None:  # the network was sized for the device that the run began on
        run.model = replace(run.model, architecture=saved[0].architecture, weights=saved[0].weights)
    budget = f"{steps} steps" if steps else f"{'up to ' * run.schedule.adaptive}{run.schedule.seconds:.0f} s"
    listener(Progress(stage="train", device=device.label, message=describe(data)))
    middle = centre(data.stacks[0])
    monitor = Monitor(
        device,
        listener,
        preview=preview or (lambda: middle),
        send_previews=send_previews,
        tensorboard=job.config.tensorboard,
    )
    training = Training(run, device, monitor, checkpoint=job.checkpoint, identity=identity)
    message = f"Training on {device.label} ({device.reason}) for {budget}."
    if saved is not None and saved[1] is not None and job.checkpoint is not None:
        with reading(job.checkpoint):
            training.resume(saved[0], saved[1])
        message += f" Resuming from step {training.at.step}."
    listener(Progress(stage="train", device=device.label, message=message))
    return training(cancel), training.finished
