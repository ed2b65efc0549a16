"""Training and validation batches: patches, augmented and masked."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from n2v.blindspot.masking import Replacer, choose_spots, hide
from n2v.blindspot.patches import Patches
from n2v.blindspot.symmetry import Symmetry, symmetries

Patch = tuple[np.ndarray, np.ndarray]
FLASHES = 0.5  # the share of patches with time context that get one


class Batch(NamedTuple):
    inputs: np.ndarray
    target: np.ndarray
    weights: np.ndarray
    """Zero except at the blind spots. They sum to one, so a weighted sum of errors is their mean."""


@dataclass(frozen=True, kw_only=True)
class Masking:
    footprints: Sequence[np.ndarray]
    fractions: Sequence[float]
    """One footprint and one share of blind spots per channel."""
    joint: bool
    """Whether all channels have the same blind spots, as they must if one network sees them all."""
    replacement: str | Replacer
    radius: int = 5

    def __call__(self, patches: Sequence[Patch], rng: np.random.Generator) -> Batch:
        inputs, allowed = (np.stack(part) for part in zip(*patches, strict=True))
        if (outside := np.isnan(inputs[..., 0])).any():
            inputs, allowed = np.nan_to_num(inputs), allowed & ~outside
        target = inputs[..., : len(self.footprints)].copy()
        weights = np.empty_like(target)
        for c, (footprint, fraction) in enumerate(zip(self.footprints, self.fractions, strict=True)):
            if c == 0 or not self.joint:
                spots = choose_spots(allowed, fraction, rng)
            inputs[..., c] = hide(target[..., c], spots, footprint, self.replacement, rng, self.radius)
            weights[..., c] = spots / np.float32(np.count_nonzero(spots) * len(self.footprints))
        return Batch(inputs, target, weights)


@dataclass
class Batches:
    patches: Patches
    masking: Masking
    size: int
    augment: bool = True
    twins: bool = False
    """Whether each patch comes twice in a row, under two masks."""

    def __post_init__(self) -> None:
        square = self.patches.shape[-1] == self.patches.shape[-2]
        self.symmetries = symmetries(self.masking.footprints, transpose=square) if self.augment else [Symmetry()]

    def __call__(self, step: int) -> Batch:
        rng = np.random.default_rng([self.patches.seed, 2, step])
        drawn: list[Patch] = []
        while len(drawn) < self.size:
            pixels, allowed = self.patches.draw(step, rng)
            symmetry = self.symmetries[rng.integers(len(self.symmetries))]
            pixels, allowed = symmetry.apply(pixels), symmetry.apply(allowed[..., None])[..., 0]
            if pixels.shape[-1] > (channels := len(self.masking.footprints)):
                pixels = _backwards(pixels, channels) if self.augment and rng.random() < 0.5 else pixels
                pixels = _flash(pixels, channels, rng) if rng.random() < FLASHES else pixels
            drawn += [(pixels, allowed)] * (1 + self.twins)
        return self.masking(drawn, rng)

    def unmasked(self, pixels: int = 2**19) -> list[Batch]:
        """Batches of patches as they are, which stand for the whole images. ``weights`` marks each pixel once."""
        patches = self.patches.tiles(max(self.size, min(64 * self.size, pixels // math.prod(self.patches.shape))))
        patches += [(patches[0][0], np.zeros_like(patches[0][1]))] * (-len(patches) % self.size)
        inputs, own = (np.stack(part) for part in zip(*patches, strict=True))
        inputs = np.nan_to_num(inputs)
        parts = inputs, inputs[..., : len(self.masking.footprints)], own[..., None]
        return [Batch(*(part[i : i + self.size] for part in parts)) for i in range(0, len(patches), self.size)]

    def validation(self, shape: Sequence[int], count: int, source: Patches | None = None) -> list[Batch]:
        """Fixed batches of eight: from ``source`` if given, else from the cells that training never has as targets."""
        rng = np.random.default_rng([self.patches.seed, 3])
        drawn = [source.draw(0, rng) for _ in range(count)] if source else self.patches.held_out(shape, count, rng)
        return [self.masking(drawn[i : i + 8], rng) for i in range(0, len(drawn) - 7, 8)]


def _backwards(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Swap each earlier frame with the later one that is as far away."""
    frames = pixels.reshape(*pixels.shape[:-1], -1, channels)
    return frames[..., [0, *(1 + (i ^ 1) for i in range(frames.shape[-2] - 1))], :].reshape(pixels.shape)


def _flash(pixels: np.ndarray, channels: int, rng: np.random.Generator) -> np.ndarray:
    """Light up spots in single frames, so that the network learns not to carry an event into another frame."""
    pixels, shape = pixels.copy(), pixels.shape[:-1]
    places: tuple[np.ndarray, ...] = np.indices(shape, np.float32, sparse=True)
    for _ in range(rng.integers(1, 5)):
        frame = rng.integers(1, pixels.shape[-1] // channels) if rng.random() < 0.8 else 0
        radius = np.exp(rng.uniform(0, 3.2))
        distance = sum(((place - rng.uniform(0, n)) / radius) ** 2 for place, n in zip(places, shape, strict=True))
        # Sharp edges only in the neighbours: in the target they would be an error that nothing could predict.
        spot = np.exp(-(np.minimum(distance, 9) ** rng.choice([1, 8] if frame else [1, 2])))
        strength = np.exp(rng.uniform(-1, 3.4 if frame else 2.3)) * rng.choice([1, 1, 1, -0.2])
        pixels[..., frame * channels : (frame + 1) * channels] += (strength * spot)[..., None].astype(np.float32)
    return pixels
