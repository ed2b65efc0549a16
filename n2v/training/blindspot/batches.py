"""Training and validation batches: patches, augmented and masked."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from n2v.imaging.symmetry import Symmetry, symmetries
from n2v.training.blindspot.flashes import add_flashes
from n2v.training.blindspot.masking import Batch, Masking, Patch, without_gaps
from n2v.training.blindspot.patches import Patches
from n2v.training.blindspot.randomness import Stream
from n2v.training.blindspot.simulated import SimulatedNoise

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
