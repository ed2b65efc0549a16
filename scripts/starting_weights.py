"""Make the starting weights of the method `auto`, from generated scenes and simulated noise alone.

    for name in 2d 3d 2d_correlated 3d_correlated; do python scripts/starting_weights.py $name; done

The examples are always the same. Another CPU or release rounds differently, and so ends with other weights that are
as good. docs/method.md says how long it takes.
"""

from __future__ import annotations

import argparse
import io
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from n2v.blindspot.hiding import choose_spots, hide
from n2v.blindspot.masking import Batch, Masking, Patch, without_gaps
from n2v.blindspot.symmetry import symmetries
from n2v.config import Config
from n2v.files import write_bytes
from n2v.methods.auto import Auto
from n2v.methods.task import Task
from n2v.model.architecture import Architecture
from n2v.model.graph import Role, Weights
from n2v.network.device import choose
from n2v.network.learner import Learner
from n2v.network.objective import Objective, Twins
from n2v.simulation.detector import expose
from n2v.simulation.scenes import scene
from n2v.starting.shipped import FOLDER

SEED = 20261226

KEPT_SCENES = 400  # that a batch is drawn from
MASKED_SHARE = 0.25  # of the examples have blind spots, so that blind-spot training starts from a network that fits
VARIANCE_FLOOR = 0.1  # of an example's mean noise variance, in the weights of its pixels
LOG_FLOOR = 0.01  # of the noise's variance: a gain beyond 20 dB counts for little
PEAK_RATE = 2e-3
WARM_UP_STEPS = 200
WEIGHT_DECAY = 0.02
REPORTS = 20
SENSITIVITY_STEPS = 250
SENSITIVITY_RATE = 0.04


@dataclass(frozen=True, kw_only=True)
class Course:
    """How one set of weights is trained."""

    steps: int
    batch_size: int
    patch: tuple[int, ...]
    scene: tuple[int, ...]
    steps_per_scene: int
    """Each pixel of a scene is then used a few times, under other noise."""
    correlated: bool = False
    continues: str = ""
    """The set that it begins with, in place of random weights."""


_PLANES = Course(steps=40_000, batch_size=8, patch=(64, 64), scene=(128, 128), steps_per_scene=2)
_VOLUMES = Course(steps=12_000, batch_size=4, patch=(8, 32, 32), scene=(20, 64, 64), steps_per_scene=8)
COURSES = {
    "2d": _PLANES,
    "3d": _VOLUMES,
    "2d_correlated": replace(_PLANES, steps=14_000, correlated=True, continues="2d"),
    "3d_correlated": replace(_VOLUMES, steps=5_000, correlated=True, continues="3d"),
}


def network(rank: int) -> Architecture:
    """The default network for one channel."""
    method = Auto()
    task = Task(
        chosen=Config(),
        recipe=method.defaults,
        shape=(512,) * rank,
        pixels=512**rank,
        noise_levels=(1.0,),
        footprints=(np.ones((1,) * rank, bool),),
        joint=True,
        work=0,
    )
    return method.architecture(task)


def batches(course: Course, rng: np.random.Generator) -> Iterator[Batch]:
    """Noisy patches with their truth, without end."""
    scenes = deque((scene(rng, course.scene) for _ in range(KEPT_SCENES // 4)), maxlen=KEPT_SCENES)
    while True:
        scenes.append(scene(rng, course.scene))
        for _ in range(course.steps_per_scene):
            picks = rng.integers(len(scenes), size=course.batch_size)
            examples = [example(scenes[index], course, rng) for index in picks]
            inputs, truths, weights = (np.stack(parts)[..., None] for parts in zip(*examples, strict=True))
            yield Batch(without_gaps(inputs, 1), truths, weights)


def example(image: np.ndarray, course: Course, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """A noisy patch, its truth, and weights under which the noise itself has a loss of 1."""
    patch = course.patch
    point = np.ones((1,) * len(patch), bool)
    corner = rng.integers(np.subtract(image.shape, patch) + 1)
    views = symmetries([point], transpose=True)
    truth = views[rng.integers(len(views))].apply(image[*map(slice, corner, corner + patch), None])[..., 0]
    noise, variance = expose(rng, truth, correlated=course.correlated)
    noisy = truth + noise
    if not course.correlated and rng.random() < MASKED_SHARE:
        spots = choose_spots(np.ones((1, *patch), bool), Auto.defaults.mask_fraction, rng)
        noisy = hide(noisy[None], spots, point, "gaussian", rng, radius=0)[0]
    weights = 1 / np.sqrt(variance + VARIANCE_FLOOR * variance.mean())
    return tuple(np.asarray(part, np.float32) for part in (noisy, truth, weights / np.sum(weights * variance)))


def train(name: str, steps: int | None, folder: Path) -> Weights:
    """Learn against the truth. The rate falls to zero along a line."""
    course = COURSES[name]
    steps = steps or course.steps
    rng = np.random.default_rng([SEED + course.correlated, len(course.patch)])
    architecture = network(len(course.patch))
    objective = Objective(optimizer="muon", weight_decay=WEIGHT_DECAY, log_floor=LOG_FLOOR)
    weights = (
        dict(np.load(folder / f"{course.continues}.npz")) if course.continues else architecture.initial_weights(rng)
    )
    learner = Learner(architecture, weights, choose("cpu"), objective)
    began = time.monotonic()
    losses = []
    for step, batch in zip(range(1, steps + 1), batches(course, rng), strict=False):
        if errors := learner.step(batch, PEAK_RATE * min(step / WARM_UP_STEPS, 1 - step / steps)):
            losses.append(errors.mse / course.batch_size)
        if step % max(1, steps // REPORTS) == 0:
            gain = -10 * np.log10(np.median(losses))
            print(f"step {step}: {gain:.2f} dB in the median batch, {time.monotonic() - began:.0f} s", flush=True)
            losses.clear()
    return with_sensitivity(architecture, learner.weights(), course, min(steps, SENSITIVITY_STEPS))


def with_sensitivity(architecture: Architecture, weights: Weights, course: Course, steps: int) -> Weights:
    """Fit the second output, which twin masks need, and leave the rest. Untaught, it would mislead the first steps."""
    rng = np.random.default_rng([SEED, len(course.patch), 1])
    fraction = Auto.defaults.mask_fraction
    point = np.ones((1,) * len(course.patch), bool)
    masking = Masking(
        footprints=[point],
        fractions=[fraction],
        joint=True,
        replacement="gaussian",
        noise_levels=[1],
        any_brightness=True,
    )
    twins = Twins(channels=(True,), fractions=(fraction,), spans=(1,))
    learner = Learner(architecture, weights, choose("cpu"), Objective(twins=twins))
    [output] = [step for step in architecture.graph.steps if step.role is Role.OUTPUT]
    for name in output.weight_names.values():
        weights[name][..., 1] = 0
    for step in range(steps):
        truths = [scene(rng, course.patch) for _ in range(course.batch_size // 2)]
        noisy = [truth + expose(rng, truth).noise for truth in truths]
        patches = [Patch(image[..., None] / image.std(), np.ones(course.patch, bool)) for image in noisy for _ in "ab"]
        learner.load(weights, learner.optimizer_state())
        learner.step(masking(patches, rng), SENSITIVITY_RATE * (1 - step / steps))
        learnt = learner.weights()
        for name in output.weight_names.values():
            weights[name][..., 1] = learnt[name][..., 1]
    return weights


def main() -> None:
    """Train one set, and write it into the package."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=list(COURSES))
    parser.add_argument("--steps", type=int, help="for a trial; by default, those of the weights that are shipped")
    parser.add_argument("--folder", type=Path, default=FOLDER)
    options = parser.parse_args()
    content = io.BytesIO()
    np.savez(content, **train(options.name, options.steps, options.folder))
    write_bytes(options.folder / f"{options.name}.npz", content.getvalue())


if __name__ == "__main__":
    main()
