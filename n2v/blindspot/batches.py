"""Training and validation batches: patches, augmented and masked."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from n2v.blindspot.flashes import add_flashes
from n2v.blindspot.masking import Batch, Masking, Patch, without_gaps
from n2v.blindspot.patches import Patches
from n2v.blindspot.randomness import Stream
from n2v.blindspot.symmetry import Symmetry, symmetries

VALIDATION_BATCH = 8  # patches; one size, so that a GPU sees one shape
# Unmasked batches stand for the images with this many pixels, or batches if that is less: the cost of some 20 steps.
UNMASKED_PIXELS = 2**19
UNMASKED_BATCHES = 64


@dataclass
class Batches:
    """The data of a run. A step's batch depends only on the seed and the step."""

    patches: Patches
    masking: Masking
    size: int
    augment: bool = True
    copies: int = 1
    """How often each patch comes in a row, each time under another mask."""

    def __post_init__(self) -> None:
        self.symmetries = [Symmetry()]
        if self.augment:
            is_square = self.patches.shape[-1] == self.patches.shape[-2]
            self.symmetries = symmetries(self.masking.footprints, transpose=is_square)

    def __call__(self, step: int) -> Batch:
        """The batch for a training step."""
        rng = np.random.default_rng([self.patches.seed, Stream.TRAINING, step])
        drawn: list[Patch] = []
        while len(drawn) < self.size:
            drawn += [self._augmented(self.patches.draw(step, rng), rng)] * self.copies
        return self.masking(drawn, rng)

    def _augmented(self, patch: Patch, rng: np.random.Generator) -> Patch:
        symmetry = self.symmetries[rng.integers(len(self.symmetries))]
        pixels = symmetry.apply(patch.pixels)
        if context := self.patches.context:
            if self.augment and rng.random() < 0.5:
                pixels = context.backwards(pixels)
            pixels = add_flashes(pixels, context, rng)
        return Patch(pixels, symmetry.apply_to_mask(patch.targets))

    def unmasked(self) -> list[Batch]:
        """Batches of patches as they are, which stand for the whole images. ``weights`` marks each measured pixel."""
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
        drawn = [source.draw(0, rng) for _ in range(count)] if source else self.patches.held_out(shape, count, rng)
        firsts = range(0, len(drawn) - VALIDATION_BATCH + 1, VALIDATION_BATCH)
        return [self.masking(drawn[first : first + VALIDATION_BATCH], rng) for first in firsts]
