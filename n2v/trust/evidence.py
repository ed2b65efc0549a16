"""What the measures of a verdict look at: one channel, before and after denoising."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import fft

from n2v.observing.noise.blocks import SIDE, block_means, cut_blocks, detrend, energy, flattest, holds_noise
from n2v.observing.noise.measure import at_level_of
from n2v.observing.noise.record import Noise


@dataclass(frozen=True)
class Evidence:
    """The same blocks of a noisy image and of its result. All of them hold noise."""

    noisy: np.ndarray
    result: np.ndarray
    noise: Noise
    """That of the noisy image, with its footprint in the plane."""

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
        present = np.minimum(energy(detrend(self.noisy[self.flat])), self.variances[self.flat])
        return float(np.median(removed / present))

    @cached_property
    def variances(self) -> np.ndarray:
        """The noise's in each block, by its intensity."""
        return np.square(np.interp(block_means(self.noisy), self.noise.intensities, self.noise.sigmas))

    @property
    def is_white(self) -> bool:
        """Whether neighbours share none of their noise."""
        return max(self.noise.footprint) == 1 and not self.noise.ambiguous

    @cached_property
    def noisy_spectra(self) -> np.ndarray:
        """The blocks' cosine coefficients."""
        return spectra(self.noisy)

    @cached_property
    def residual_spectra(self) -> np.ndarray:
        """The same for what was removed."""
        return spectra(self.residual)

    @cached_property
    def noise_colour(self) -> np.ndarray:
        """The noise's power in each cosine coefficient, for a variance of 1."""
        along_y, along_x = (
            _colour(self.noise.correlation[axis], size) for axis, size in zip("YX", self.noise.footprint, strict=True)
        )
        return np.outer(along_y, along_x)


FREQUENCIES = np.hypot(*np.indices((SIDE, SIDE))) / (2 * SIDE)
"""Of each cosine coefficient, in cycles per pixel."""


def spectra(blocks: np.ndarray) -> np.ndarray:
    """In the cosine transform, under which white noise keeps its variance."""
    return np.asarray(fft.dctn(blocks, axes=(1, 2), norm="ortho"))


def _colour(correlation: Sequence[float], footprint: int) -> np.ndarray:
    """Along one axis. Beyond the footprint, or the first neighbour, the correlations are mostly chance."""
    reach = max(1, footprint // 2)
    by_lag = np.pad([1, *correlation[:reach]], (0, SIDE))
    covariance = by_lag[np.abs(np.subtract.outer(range(SIDE), range(SIDE)))]
    cosines = fft.dct(np.eye(SIDE), axis=0, norm="ortho")
    return np.asarray(np.maximum(np.diag(cosines @ covariance @ cosines.T), 0))


def gather(
    before: Sequence[np.ndarray], after: Sequence[np.ndarray], noise: Noise, *, own_level: bool
) -> Evidence | None:
    """The evidence in matching (Z, Y, X) excerpts of one channel, unless there is no noise to judge by.

    One image of a plate has its ``own_level`` of the plate's noise, as exposures may differ.
    """
    noisy = cut_blocks(before)
    usable = holds_noise(noisy)
    if not (noise.sigma and usable.any()):
        return None
    noise = replace(noise, footprint=noise.footprint[-2:])
    if own_level:
        noise = at_level_of(before, noise)
    return Evidence(noisy=noisy[usable], result=cut_blocks(after)[usable], noise=noise)
