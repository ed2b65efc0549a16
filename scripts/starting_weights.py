"""Make the starting weights of the method `auto`, from generated scenes and simulated noise alone.

    for name in {2d,3d}{,_movie}{,_correlated}; do python scripts/starting_weights.py $name; done

The examples are always the same. Another CPU or release rounds differently, and so ends with other weights that are
as good. docs/method.md says how long it takes.
"""

from __future__ import annotations

import argparse
import io
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from n2v.files import write_bytes
from n2v.imaging.movies.context import SINGLE_FRAME, TimeContext
from n2v.imaging.movies.track import Track
from n2v.imaging.movies.window import Window
from n2v.imaging.symmetry import symmetries
from n2v.model.graph import Graph, Role, Weights
from n2v.model.objective import Batch, Objective, Twins
from n2v.network.device import choose
from n2v.network.learner import Learner
from n2v.recipe.methods import AUTO
from n2v.recipe.starting import FOLDER, shipped, started, starting_graph
from n2v.training.blindspot.masking import Masking, Patch, choose_spots, hide, without_gaps
from n2v.training.simulation.detector import expose
from n2v.training.simulation.drawing import log_uniform
from n2v.training.simulation.movies import movie
from n2v.training.simulation.scenes import scene

SEED = 20261226

KEPT_SCENES = 400  # that a batch is drawn from
KEPT_MOVIES = 200  # up to 5 GB
MASKED_SHARE = 0.25  # of the examples have blind spots, so that blind-spot training starts from a network that fits
VARIANCE_FLOOR = 0.1  # of an example's mean noise variance, in the weights of its pixels
LOG_FLOOR = 0.01  # of the noise's variance: a gain beyond 20 dB counts for little
LOG_FLOOR_OF_MOVIES = 0.003  # 25 dB, since other frames allow more
PEAK_RATE = 2e-3
WARM_UP_STEPS = 200
WEIGHT_DECAY = 0.02
REPORTS = 20
SENSITIVITY_STEPS = 250
SENSITIVITY_RATE = 0.04

FEWEST_FRAMES = 12
SHOTS_PER_MOVIE = 24  # frames that are kept with their context
LAST_FRAME_SHARE = 0.12  # of them end their movie, which is how a causal network sees every frame
SINGLE_FRAME_SHARE = 0.08  # have no context, so that the weights serve for single frames too


@dataclass(frozen=True, kw_only=True)
class Curriculum:
    """How one set of weights is trained."""

    steps: int
    batch_size: int
    patch: tuple[int, ...]
    scene: tuple[int, ...]
    steps_per_scene: int
    """Each pixel of a scene is then used a few times, under other noise."""
    correlated: bool = False
    masked_share: float = MASKED_SHARE
    continues: str = ""
    """The set that it begins with, in place of random weights."""
    most_frames: int = 0
    """Of a movie. Zero is for stills."""

    @property
    def context(self) -> TimeContext:
        """What the network sees."""
        return TimeContext(means=True) if self.most_frames else SINGLE_FRAME


_PLANES = Curriculum(steps=40_000, batch_size=8, patch=(64, 64), scene=(128, 128), steps_per_scene=2)
_VOLUMES = Curriculum(steps=12_000, batch_size=4, patch=(8, 32, 32), scene=(20, 64, 64), steps_per_scene=8)
_FILMS = Curriculum(steps=15_000, batch_size=12, patch=(48, 48), scene=(64, 64), steps_per_scene=6, most_frames=600)
_FILMED_VOLUMES = replace(_VOLUMES, steps=7_000, scene=(10, 40, 40), steps_per_scene=16, most_frames=300)
CURRICULA = {
    "2d": _PLANES,
    "3d": _VOLUMES,
    "2d_correlated": replace(_PLANES, steps=14_000, correlated=True, continues="2d"),
    "3d_correlated": replace(_VOLUMES, steps=5_000, correlated=True, continues="3d"),
    "2d_movie": replace(_FILMS, continues="2d"),
    "3d_movie": replace(_FILMED_VOLUMES, continues="3d"),
    "2d_movie_correlated": replace(_FILMS, steps=6_000, correlated=True, continues="2d_movie"),
    "3d_movie_correlated": replace(_FILMED_VOLUMES, steps=3_000, correlated=True, continues="3d_movie"),
}


def batches(curriculum: Curriculum, rng: np.random.Generator) -> Iterator[Batch]:
    """Noisy patches with their truth, without end."""
    kept = KEPT_MOVIES if curriculum.context else KEPT_SCENES
    scenes = deque((new_scene(curriculum, rng) for _ in range(kept // 4)), maxlen=kept)
    while True:
        scenes.append(new_scene(curriculum, rng))
        for _ in range(curriculum.steps_per_scene):
            picks = rng.integers(len(scenes), size=curriculum.batch_size)
            examples = [example(scenes[index], curriculum, rng) for index in picks]
            inputs, truths, weights = map(np.stack, zip(*examples, strict=True))
            yield Batch(without_gaps(inputs, 1), truths, weights)


def new_scene(curriculum: Curriculum, rng: np.random.Generator) -> np.ndarray:
    """A still's truth, which gets new noise at each use, or some shots of a noisy movie. Channels are last."""
    return shots(curriculum, rng) if curriculum.context else scene(rng, curriculum.scene)[..., None]


def shots(curriculum: Curriculum, rng: np.random.Generator) -> np.ndarray:
    """Frames of a movie. Each has its truth, the noise's variance, and then the input that prediction would make."""
    frames = round(log_uniform(rng, FEWEST_FRAMES, curriculum.most_frames))
    truth = movie(rng, frames, curriculum.scene)
    noise, variance = expose(rng, truth, correlated=curriculum.correlated, is_movie=True)
    noisy = (truth + noise)[..., None]
    whole = tuple(slice(0, side) for side in curriculum.scene)
    track = Track(frames, curriculum.scene)

    def window(length: int) -> Window:
        return Window(
            lambda frame, box: noisy[frame][box], whole, range(length), curriculum.context, track, keeps_all=True
        )

    with closing(window(frames)) as of_all:
        taken = []
        for frame in rng.integers(frames, size=SHOTS_PER_MOVIE).tolist():
            with closing(window(frame + 1)) as so_far:
                planes = (so_far if rng.random() < LAST_FRAME_SHARE else of_all).with_context(frame, whole)
            taken.append(np.concatenate([truth[frame, ..., None], variance[frame, ..., None], planes], axis=-1))
    return np.stack(taken)


def exposed_patch(source: np.ndarray, curriculum: Curriculum, rng: np.random.Generator) -> list[np.ndarray]:
    """A patch's truth, its noise's variance, and the network's input."""
    if curriculum.context:
        source = source[rng.integers(len(source))]
    corner = rng.integers(np.subtract(curriculum.scene, curriculum.patch) + 1)
    views = symmetries([np.ones((1,) * len(curriculum.patch), bool)], transpose=True)
    patch = views[rng.integers(len(views))].apply(source[*map(slice, corner, corner + curriculum.patch)])
    if not curriculum.context:
        noise, variance = expose(rng, patch[..., 0], correlated=curriculum.correlated)
        return [patch, variance[..., None], patch + noise[..., None]]
    truth, variance, noisy = np.split(patch.copy(), [1, 2], axis=-1)
    if rng.random() < SINGLE_FRAME_SHARE:
        noisy[..., 1:] = np.nan
    return [truth, variance, noisy]


def example(source: np.ndarray, curriculum: Curriculum, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """A noisy patch, its truth, and weights under which the noise itself has a loss of 1."""
    truth, variance, noisy = exposed_patch(source, curriculum, rng)
    if not curriculum.correlated and rng.random() < curriculum.masked_share:
        point = np.ones((1,) * len(curriculum.patch), bool)
        spots = choose_spots(np.ones((1, *curriculum.patch), bool), AUTO.defaults.mask_fraction, rng)
        noisy[..., 0] = hide(noisy[None, ..., 0], spots, point, "gaussian", rng, radius=0)[0]
    weights = 1 / np.sqrt(variance + VARIANCE_FLOOR * variance.mean())
    return tuple(np.asarray(part, np.float32) for part in (noisy, truth, weights / np.sum(weights * variance)))


def train(name: str, steps: int | None, folder: Path) -> Weights:
    """Learn against the truth. The rate falls to zero along a line."""
    curriculum = CURRICULA[name]
    steps = steps or curriculum.steps
    rng = np.random.default_rng([SEED + curriculum.correlated, len(curriculum.patch)])
    graph = starting_graph(len(curriculum.patch), curriculum.context)
    log_floor = LOG_FLOOR_OF_MOVIES if curriculum.context else LOG_FLOOR
    objective = Objective(optimizer="muon", weight_decay=WEIGHT_DECAY, log_floor=log_floor)
    if curriculum.continues:
        unused = graph.initial_weights(np.random.default_rng(0))
        weights = started(graph, unused, [shipped(curriculum.continues, folder)])
    else:
        weights = graph.initial_weights(rng)
    learner = Learner(graph, weights, choose("cpu"), objective)
    began = time.monotonic()
    losses = []
    for step, batch in zip(range(1, steps + 1), batches(curriculum, rng), strict=False):
        if errors := learner.step(batch, PEAK_RATE * min(step / WARM_UP_STEPS, 1 - step / steps)):
            losses.append(errors.mse / curriculum.batch_size)
        if step % max(1, steps // REPORTS) == 0:
            gain = -10 * np.log10(np.median(losses))
            print(f"step {step}: {gain:.2f} dB in the median batch, {time.monotonic() - began:.0f} s", flush=True)
            losses.clear()
    return with_sensitivity(graph, learner.weights(), curriculum, min(steps, SENSITIVITY_STEPS))


def with_sensitivity(graph: Graph, weights: Weights, curriculum: Curriculum, steps: int) -> Weights:
    """Fit the second output, which twin masks need, and leave the rest. Untaught, it would mislead the first steps."""
    rng = np.random.default_rng([SEED, len(curriculum.patch), 1])
    fraction = AUTO.defaults.mask_fraction
    point = np.ones((1,) * len(curriculum.patch), bool)
    masking = Masking(
        footprints=[point],
        fractions=[fraction],
        joint=True,
        replacement="gaussian",
        noise_levels=[1],
    )
    twins = Twins(channels=(True,), fractions=(fraction,), spans=(1,))
    learner = Learner(graph, weights, choose("cpu"), Objective(twins=twins))
    [output] = graph.convolutions(Role.OUTPUT)
    for name in output.weight_names.values():
        weights[name][..., 1] = 0
    for step, inputs in zip(range(steps), unmasked_inputs(curriculum, rng), strict=False):
        patches = [Patch(image / image.std(), np.ones(curriculum.patch, bool)) for image in inputs for _ in "ab"]
        learner.load(weights, learner.optimizer_state())
        learner.step(masking(patches, rng), SENSITIVITY_RATE * (1 - step / steps))
        learnt = learner.weights()
        for name in output.weight_names.values():
            weights[name][..., 1] = learnt[name][..., 1]
    return weights


def unmasked_inputs(curriculum: Curriculum, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Half batches with independent noise, without end."""
    curriculum = replace(curriculum, correlated=False, batch_size=curriculum.batch_size // 2, masked_share=0)
    return (batch.inputs for batch in batches(curriculum, rng))


def main() -> None:
    """Train one set, and write it into the package."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=list(CURRICULA))
    parser.add_argument("--steps", type=int, help="for a trial; by default, those of the weights that are shipped")
    parser.add_argument("--folder", type=Path, default=FOLDER)
    options = parser.parse_args()
    content = io.BytesIO()
    np.savez(content, **train(options.name, options.steps, options.folder))
    write_bytes(options.folder / f"{options.name}.npz", content.getvalue())


if __name__ == "__main__":
    main()
