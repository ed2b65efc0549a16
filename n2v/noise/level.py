"""How strong the noise is at each intensity."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from n2v.noise.blocks import SECOND_DIFFERENCE_GAIN, coarse_energy, detrend, energy, intensity_groups, lowest

CALM_SHARE = 1 / 3  # of the blocks at each intensity: those with the least structure, on which the noise is measured
FEWEST_CALM_BLOCKS = 4


class Level(NamedTuple):
    """The noise's standard deviation at each of some intensities, from dark to bright."""

    intensities: list[float]
    sigmas: list[float]

    @property
    def typical(self) -> float:
        """The standard deviation over all intensities."""
        return float(np.sqrt(np.mean(np.square(self.sigmas))))


def noise_level(blocks: np.ndarray, footprint: Sequence[int]) -> Level:
    """Measure the noise in the calmest blocks at each intensity."""
    variances = energy(_without_specimen(blocks, footprint))
    level = Level(intensities=[], sigmas=[])
    for group in intensity_groups(blocks):
        calm = group[lowest(coarse_energy(blocks[group]), CALM_SHARE, FEWEST_CALM_BLOCKS)]
        level.intensities.append(float(blocks[calm].mean()))
        level.sigmas.append(float(np.sqrt(np.median(variances[calm]))))
    return level


def _without_specimen(blocks: np.ndarray, footprint: Sequence[int]) -> np.ndarray:
    """A high-pass removes the specimen and keeps the noise's variance, but only along an uncorrelated axis.

    If both axes are correlated, only a plane is removed. The rest of the specimen then counts as noise, so the level
    comes out too high at intensities that have no empty block.
    """
    detail = detrend(blocks)
    for axis in (-2, -1):
        if footprint[axis] == 1:
            detail = np.diff(detail, 2, axis=axis) / np.sqrt(SECOND_DIFFERENCE_GAIN)
    return detail
