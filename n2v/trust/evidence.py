"""What the measures of a verdict look at: one channel, before and after denoising."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from n2v.noise.blocks import cut_blocks, detrend, energy, flattest, holds_noise
from n2v.noise.measure import Noise, measure


@dataclass(frozen=True)
class Evidence:
    """The same blocks of a noisy image and of its result. All of them hold noise."""

    noisy: np.ndarray
    result: np.ndarray
    noise: Noise
    """That of the noisy image, measured in the plane."""

    @cached_property
    def residual(self) -> np.ndarray:
        """What was removed."""
        return np.asarray(self.noisy - self.result)

    @cached_property
    def flat(self) -> np.ndarray:
        """Indices of the blocks that hold little but noise."""
        return flattest(self.noisy)

    @cached_property
    def removed_share(self) -> float:
        """The share of the noise's variance that is in the residual."""
        removed = energy(detrend(self.residual[self.flat]))
        present = energy(detrend(self.noisy[self.flat]))
        return float(np.median(removed / present))


def gather(before: Sequence[np.ndarray], after: Sequence[np.ndarray]) -> Evidence | None:
    """The evidence in matching (Z, Y, X) excerpts of one channel, unless there is no noise to judge by."""
    noisy = cut_blocks(before)
    usable = holds_noise(noisy)
    if not usable.any():
        return None
    return Evidence(noisy=noisy[usable], result=cut_blocks(after)[usable], noise=measure(before, rank=2))
