"""From patches to a batch: what the network sees, and what it is to predict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from n2v.config import Replacement
from n2v.observing.flaws.filling import filled
from n2v.training.blindspot.hiding import Replacer, choose_spots, hide
from n2v.training.blindspot.reliability import reliability


class Patch(NamedTuple):
    """A piece of an image, on the network's scale."""

    pixels: np.ndarray
    """Channels last. NaN marks what was not measured, or lies beyond a small image's edge."""
    targets: np.ndarray
    """Which pixels may be predicted."""


class Batch(NamedTuple):
    """Patches that go through the network together."""

    inputs: np.ndarray
    target: np.ndarray
    weights: np.ndarray
    """Zero except at the blind spots. They sum to one, so a weighted sum of errors is their mean."""
    trust: np.ndarray | None = None
    """A further factor for each pixel, which counts in the loss and not in the errors that are reported."""

    @property
    def arrays(self) -> list[np.ndarray]:
        """What goes to the device."""
        return [array for array in self if array is not None]


@dataclass(frozen=True, kw_only=True)
class Masking:
    """How blind spots are put into patches."""

    footprints: Sequence[np.ndarray]
    fractions: Sequence[float]
    """One footprint and one share of blind spots per channel."""
    joint: bool
    """Whether all channels have the same blind spots, as they must if one network sees them all."""
    replacement: Replacement | Replacer
    radius: int = 5
    noise_levels: Sequence[float] = ()
    """Each channel's noise. With these, pixels in noisier places count less."""
    through_time: Sequence[int] = ()
    """The channels whose blind spots are hidden in the time context too, since their noise repeats there."""

    def __call__(self, patches: Sequence[Patch], rng: np.random.Generator) -> Batch:
        """Hide pixels of the frame itself."""
        inputs, allowed = map(np.stack, zip(*patches, strict=True))
        channels = len(self.footprints)
        target = inputs[..., :channels].copy()
        measured = ~np.isnan(target)
        weights = np.empty_like(target)
        for channel, (footprint, fraction) in enumerate(zip(self.footprints, self.fractions, strict=True)):
            if channel == 0 or not self.joint:
                eligible = measured.any(axis=-1) if self.joint else measured[..., channel]
                spots = choose_spots(allowed & eligible, fraction, rng)
            for plane in range(channel, inputs.shape[-1] if channel in self.through_time else channels, channels):
                pixels = np.ascontiguousarray(inputs[..., plane])
                inputs[..., plane] = hide(pixels, spots, footprint, self.replacement, rng, self.radius)
            taught = spots & measured[..., channel]
            weights[..., channel] = taught / np.float32((np.count_nonzero(taught) or 1) * channels)
        inputs = without_gaps(inputs, channels)  # only now, since a mirror would show the hidden pixels
        if not measured.all():
            target = np.where(measured, target, inputs[..., :channels])
        if not self.noise_levels:
            return Batch(inputs, target, weights)
        trust = reliability(inputs, target, self.noise_levels)
        return Batch(inputs, target, weights, trust)


def without_gaps(patches: np.ndarray, channels: int) -> np.ndarray:
    """A batch with its NaN filled in, as in prediction."""
    if not np.isnan(patches).any():
        return patches
    return np.stack([filled(patch, reach=patch.shape[:-1], fallbacks=[0.0] * channels) for patch in patches])
