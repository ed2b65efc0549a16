"""Training and validation batches: of masked patches, or of patches that are taught their partner.

A partner's noise cannot be guessed from the image, so only the specimen is learnt (Lehtinen and others 2018).
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from n2v.imaging.symmetry import Symmetry, symmetries
from n2v.model.objective import Batch
from n2v.training.blindspot.masking import Masking, Patch, reliability, without_gaps
from n2v.training.blindspot.movies import add_flashes
from n2v.training.blindspot.patches import Patches, Stream


@dataclass(frozen=True, kw_only=True)
class Partnering:
    """It takes the place of ``Masking``. Each frame of a patch has the image's channels, and then the partner's."""

    footprints: Sequence[np.ndarray]
    """One per channel. They say which flips keep the noise as it is."""
    takes_turns: bool
    """Whether the partner is also seen, and the image taught."""
    noise_levels: Sequence[float] = ()

    def __call__(self, patches: Sequence[Patch], rng: np.random.Generator) -> Batch:
        """Every pixel that both have measured teaches."""
        inputs, target, taught, _ = self._batch(patches, rng.integers(1 + self.takes_turns, size=len(patches)))
        counts = taught.sum(axis=tuple(range(taught.ndim - 1)), dtype=np.float32)
        weights = taught / (np.maximum(counts, 1) * len(counts))
        trust = reliability(inputs, inputs, self.noise_levels) if self.noise_levels else None
        return Batch(inputs, target, weights, trust)

    def unmasked(self, patches: Sequence[Patch]) -> list[Batch]:
        """The patches in each turn. ``weights`` marks the pixels that teach."""
        return [self._batch(patches, [seen] * len(patches)) for seen in range(1 + self.takes_turns)]

    def _batch(self, patches: Sequence[Patch], seen: Sequence[int] | np.ndarray) -> Batch:
        channels = len(self.footprints)
        pixels, allowed = map(np.stack, zip(*patches, strict=True))
        both = pixels.reshape(*pixels.shape[:-1], -1, 2, channels)
        frames = np.stack([patch[..., side, :] for patch, side in zip(both, seen, strict=True)])
        target = np.stack([patch[..., 0, 1 - side, :] for patch, side in zip(both, seen, strict=True)])
        taught = allowed[..., None] & ~np.isnan(frames[..., 0, :] + target)
        return Batch(without_gaps(frames.reshape(*pixels.shape[:-1], -1), channels), np.nan_to_num(target), taught)


SHARE_WITHOUT_CONTEXT = 0.08  # of a movie's patches, so that its model also serves for single frames
VALIDATION_BATCH = 8  # patches; one size, so that a GPU sees one shape
# Unmasked batches stand for the images with this many pixels, or batches if that is less: the cost of some 20 steps.
UNMASKED_PIXELS = 2**19
UNMASKED_BATCHES = 64
JUDGED_TILE_PIXELS = 2**18  # judging a run on them costs some 30 steps


class Drawn(NamedTuple):
    """The patches of a step, and the generator that its other choices come from."""

    patches: list[Patch]
    rng: np.random.Generator


@dataclass
class Batches:
    """The data of a run. A step's batch depends only on the seed and the step."""

    patches: Patches
    masking: Masking | Partnering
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
        return self.build(self.draw(step))

    def draw(self, step: int) -> Drawn:
        """The first half of that, which may read the images."""
        rng = np.random.default_rng([self.patches.seed, Stream.TRAINING, step])
        patches: list[Patch] = []
        while len(patches) < self.size:
            patches += [self._augmented(self.patches.draw(step, rng), rng)] * self.copies
        return Drawn(patches, rng)

    def build(self, drawn: Drawn) -> Batch:
        """The second half, which several threads can do at once."""
        return self.masking(*drawn)

    def _augmented(self, patch: Patch, rng: np.random.Generator) -> Patch:
        symmetry = self.symmetries[rng.integers(len(self.symmetries))]
        pixels = symmetry.apply(patch.pixels)
        if context := self.patches.context:
            if self.augment and context.is_reversible and rng.random() < 0.5:
                pixels = context.backwards(pixels)
            pixels = add_flashes(pixels, context, rng)
            if context.means and rng.random() < SHARE_WITHOUT_CONTEXT:
                pixels = pixels.copy(order="C")
                context.unpack(pixels)[..., 1:, :] = np.nan
        return Patch(pixels, symmetry.apply_to_mask(patch.targets))

    def unmasked(self, step: int = 0) -> list[Batch]:
        """Batches of patches as they are, which stand for the whole images. ``weights`` marks each measured pixel."""
        self.patches.pool.advance(step)
        wanted = UNMASKED_PIXELS // math.prod(self.patches.shape)
        patches = self.patches.tiles(int(np.clip(wanted, self.size, UNMASKED_BATCHES * self.size)))
        return self._as_they_are(patches, self.size)

    def held_out(self, shape: Sequence[int], count: int, source: Patches | None = None) -> list[Batch]:
        """The pixels that ``validation`` has, without masks, and each cell once."""
        rng = np.random.default_rng([self.patches.seed, Stream.VALIDATION])
        drawn = [source.draw(0, rng) for _ in range(count)] if source else self.patches.held_out(shape, count, rng, 1)
        return self._as_they_are(drawn, VALIDATION_BATCH) if drawn else []

    def held_out_tiles(self) -> list[Batch]:
        """The same, in patches as large as those of training. Partners need no masks, so all their cells count."""
        tiles = self.patches.tiles(max(JUDGED_TILE_PIXELS // math.prod(self.patches.shape), 1), held_out=True)
        return self._as_they_are(tiles, self.size)

    def _as_they_are(self, patches: list[Patch], size: int) -> list[Batch]:
        filler = Patch(patches[0].pixels, np.zeros_like(patches[0].targets))
        patches = patches + [filler] * (-len(patches) % size)
        groups = (patches[first : first + size] for first in range(0, len(patches), size))
        return [batch for group in groups for batch in self.masking.unmasked(group)]

    def validation(self, shape: Sequence[int], count: int, source: Patches | None = None) -> list[Batch]:
        """Fixed batches: from ``source`` if given, else from the cells that training never has as targets."""
        rng = np.random.default_rng([self.patches.seed, Stream.VALIDATION])
        drawn = [source.draw(0, rng) for _ in range(count)] if source else self.patches.held_out(shape, count, rng)
        firsts = range(0, len(drawn) - VALIDATION_BATCH + 1, VALIDATION_BATCH)
        return [self.masking(drawn[first : first + VALIDATION_BATCH], rng) for first in firsts]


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
