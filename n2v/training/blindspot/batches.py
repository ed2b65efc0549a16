"""Training and validation batches: masked patches, or examples with simulated noise."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from n2v.imaging.symmetry import Symmetry, symmetries
from n2v.model.objective import Batch
from n2v.observing.noise.profile import NoiseProfile, noise_field
from n2v.training.blindspot.masking import Masking, Patch, without_gaps
from n2v.training.blindspot.movies import add_flashes
from n2v.training.blindspot.patches import Patches, Stream
from n2v.training.simulation.drawing import log_uniform
from n2v.training.simulation.scenes import scene

SCENE_PIXELS = 2**21  # in all; about a second to draw
SCENE_SHAPE = {2: (128, 128), 3: (20, 64, 64)}
FIELD_PIXELS = 2**20  # of noise, from which each example takes a random window
NOISE_SHARES = (0.1, 2)  # the noise's standard deviation, over a generated scene's
LEAST_SPREAD = 0.15  # of a scene's mean, so that flat scenes get strong noise too
LEAST_READ_SHARE = 0.02  # of the noise's variance does not grow with intensity, so that no place is free of noise
LEAST_SIGMA = 0.05  # of the typical one, for the same reason


def generated_scenes(rng: np.random.Generator, patch: Sequence[int], most_pixels: float) -> list[np.ndarray]:
    """Scenes that hold a patch, and a few more."""
    shape = tuple(np.maximum(SCENE_SHAPE[len(patch)], patch).tolist())
    return [scene(rng, shape) for _ in range(math.ceil(min(SCENE_PIXELS, most_pixels) / math.prod(shape)))]


class SimulatedNoise:
    """One channel's examples with a known truth: the likeness of its noise, added to images that have none.

    Half of them are generated scenes. The others are the network's own results on the user's images, which show what
    kind of specimen there is. The profile is on the network's scale.
    """

    def __init__(
        self, profile: NoiseProfile, scenes: Sequence[np.ndarray], patch: Sequence[int], rng: np.random.Generator
    ) -> None:
        self.profile = profile
        self.scenes = scenes
        self.patch = tuple(patch)
        growth = max(1, (FIELD_PIXELS / math.prod(patch)) ** (1 / len(patch)))
        self.field = noise_field(rng, profile.spectrum, profile.along_z, [round(growth * side) for side in patch])
        self.typical = float(np.sqrt(np.mean(np.square(profile.sigmas))))
        self._own: list[tuple[np.ndarray, np.ndarray]] = []

    def take_results(self, results: np.ndarray) -> None:
        """Use these denoised patches as truths from now on."""
        sigmas = np.interp(results, self.profile.intensities, self.profile.sigmas).astype(np.float32)
        self._own = list(zip(results, np.maximum(sigmas, np.float32(LEAST_SIGMA * self.typical)), strict=True))

    def examples(self, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Noisy patches, their truths, and weights under which the noise has its typical variance in each."""
        drawn = [self._own_result(rng) if self._own and index % 2 else self._generated(rng) for index in range(count)]
        truths, sigmas = map(np.stack, zip(*drawn, strict=True))
        noise = np.stack([self._window(self.field, rng) for _ in drawn])
        means = sigmas.mean(axis=tuple(range(1, sigmas.ndim)), keepdims=True)
        return [truths + sigmas * noise, truths, np.float32(self.typical**2 / sigmas.size) / (means * sigmas)]

    def _own_result(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        truth, sigmas = self._own[rng.integers(len(self._own))]
        flips = self._flips(rng)
        return truth[flips], sigmas[flips]

    def _generated(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        truth = self._window(self.scenes[int(rng.integers(len(self.scenes)))], rng)[self._flips(rng)]
        mean = float(truth.mean())
        sigma = log_uniform(rng, *NOISE_SHARES) * max(float(truth.std()), LEAST_SPREAD * mean)
        read_share = rng.uniform(LEAST_READ_SHARE, 1)
        sigmas = self.typical * np.sqrt(read_share + (1 - read_share) / mean * truth)
        return truth * (self.typical / sigma), sigmas

    def _window(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        corner = rng.integers(np.subtract(image.shape, self.patch) + 1)
        return image[*map(slice, corner, corner + self.patch)]

    def _flips(self, rng: np.random.Generator) -> tuple[slice, ...]:
        return tuple(slice(None, None, 1 if rng.random() < 0.5 else -1) for _ in self.patch)


SHARE_WITHOUT_CONTEXT = 0.08  # of a movie's patches, so that its model also serves for single frames
VALIDATION_BATCH = 8  # patches; one size, so that a GPU sees one shape
SIMULATED_VALIDATION_BATCHES = 4  # every pixel of these counts, against a truth
# Unmasked batches stand for the images with this many pixels, or batches if that is less: the cost of some 20 steps.
UNMASKED_PIXELS = 2**19
UNMASKED_BATCHES = 64


class Drawn(NamedTuple):
    """The patches of a step, and the generator that its other choices come from."""

    patches: list[Patch]
    rng: np.random.Generator


@dataclass
class Batches:
    """The data of a run. A step's batch depends only on the seed and the step."""

    patches: Patches
    masking: Masking
    size: int
    augment: bool = True
    copies: int = 1
    """How often each patch comes in a row, each time under another mask."""
    simulated: Mapping[int, SimulatedNoise] = field(default_factory=dict)
    """By channel: examples that take the place of the masked patches."""

    def __post_init__(self) -> None:
        self.symmetries = [Symmetry()]
        if self.augment:
            is_square = self.patches.shape[-1] == self.patches.shape[-2]
            self.symmetries = symmetries(self.masking.footprints, transpose=is_square)

    def __call__(self, step: int) -> Batch:
        """The batch for a training step."""
        return self.build(self.draw(step))

    def draw(self, step: int) -> Drawn:
        """The first half of that, which may read the images."""
        rng = np.random.default_rng([self.patches.seed, Stream.TRAINING, step])
        patches: list[Patch] = []
        while len(patches) < self.size and not self._is_all_simulated:
            patches += [self._augmented(self.patches.draw(step, rng), rng)] * self.copies
        return Drawn(patches, rng)

    def build(self, drawn: Drawn) -> Batch:
        """The second half, which several threads can do at once."""
        patches, rng = drawn
        examples = {channel: noise.examples(self.size, rng) for channel, noise in self.simulated.items()}
        channels = len(self.masking.footprints)
        if self._is_all_simulated:
            inputs, target, weights = (np.stack(parts, axis=-1) for parts in zip(*examples.values(), strict=True))
            return Batch(inputs, target, weights / np.float32(channels))
        batch = self.masking(patches, rng)
        for channel, (inputs, target, weights) in examples.items():
            for array, values in zip(batch.arrays, (inputs, target, weights / channels, 1), strict=False):
                array[..., channel] = values
        return batch

    @property
    def _is_all_simulated(self) -> bool:
        return len(self.simulated) == len(self.masking.footprints)

    def take_results(self, network: Callable[[np.ndarray], np.ndarray]) -> None:
        """Give the simulated examples what a network makes of the images, as their truths."""
        results = np.concatenate([network(batch.inputs) for batch in self.unmasked()])
        for channel, noise in self.simulated.items():
            noise.take_results(results[..., channel])

    def _augmented(self, patch: Patch, rng: np.random.Generator) -> Patch:
        symmetry = self.symmetries[rng.integers(len(self.symmetries))]
        pixels = symmetry.apply(patch.pixels)
        if context := self.patches.context:
            if self.augment and context.is_reversible and rng.random() < 0.5:
                pixels = context.backwards(pixels)
            pixels = add_flashes(pixels, context, rng)
            if context.means and rng.random() < SHARE_WITHOUT_CONTEXT:
                pixels = pixels.copy()
                pixels[..., len(self.masking.footprints) :] = np.nan
        return Patch(pixels, symmetry.apply_to_mask(patch.targets))

    def unmasked(self, step: int = 0) -> list[Batch]:
        """Batches of patches as they are, which stand for the whole images. ``weights`` marks each measured pixel."""
        self.patches.pool.advance(step)
        wanted = UNMASKED_PIXELS // math.prod(self.patches.shape)
        patches = self.patches.tiles(int(np.clip(wanted, self.size, UNMASKED_BATCHES * self.size)))
        filler = Patch(patches[0].pixels, np.zeros_like(patches[0].targets))
        patches += [filler] * (-len(patches) % self.size)
        channels = len(self.masking.footprints)
        batches = []
        for first in range(0, len(patches), self.size):
            group = patches[first : first + self.size]
            pixels, own = map(np.stack, zip(*group, strict=True))
            inputs = without_gaps(pixels, channels)
            batches.append(Batch(inputs, inputs[..., :channels], own[..., None] & ~np.isnan(pixels[..., :channels])))
        return batches

    def validation(self, shape: Sequence[int], count: int, source: Patches | None = None) -> list[Batch]:
        """Fixed batches: from ``source`` if given, else from the cells that training never has as targets."""
        rng = np.random.default_rng([self.patches.seed, Stream.VALIDATION])
        if self._is_all_simulated:
            return [self.build(Drawn([], rng)) for _ in range(SIMULATED_VALIDATION_BATCHES)]
        drawn = [source.draw(0, rng) for _ in range(count)] if source else self.patches.held_out(shape, count, rng)
        firsts = range(0, len(drawn) - VALIDATION_BATCH + 1, VALIDATION_BATCH)
        batches = [self.masking(drawn[first : first + VALIDATION_BATCH], rng) for first in firsts]
        for batch in batches:
            batch.weights[..., list(self.simulated)] = 0  # blind spots say nothing about these channels
        return batches


class Feed:
    """Builds batches ahead of their steps, so that a GPU does not wait. They are the same for any number of threads."""

    def __init__(self, batches: Batches, threads: int) -> None:
        self.batches = batches
        self.threads = threads
        self._drawer = ThreadPoolExecutor(1, "n2v-draw")  # one, as the pool of blocks moves on in the order of steps
        self._builders = ThreadPoolExecutor(max(threads, 1), "n2v-build")
        self._ahead: deque[Future[Batch]] = deque()
        self._next_step = 0

    def __call__(self, step: int) -> Batch:
        """The batch for a step."""
        if not self.threads:
            return self.batches(step)
        if step != self._next_step:
            self.discard()
        self._next_step = step + 1
        for later in range(step + len(self._ahead), step + self.threads + 2):
            drawn = self._drawer.submit(self.batches.draw, later)
            self._ahead.append(self._builders.submit(self._build, drawn))
        return self._ahead.popleft().result()

    def _build(self, drawn: Future[Drawn]) -> Batch:
        return self.batches.build(drawn.result())

    def discard(self) -> None:
        """Forget what was built ahead. This comes before any change to the batches."""
        wait(self._ahead)
        self._ahead.clear()

    def close(self) -> None:
        """End the threads."""
        self._builders.shutdown()
        self._drawer.shutdown()
