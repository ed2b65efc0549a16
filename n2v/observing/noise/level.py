"""How strong the noise is at each intensity."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from n2v.observing.noise.blocks import SIDE, coarse_energy, intensity_groups, lowest
from n2v.observing.noise.footprints import Choice
from n2v.observing.noise.spectrum import mean_power, power_in

CALM_SHARE = 1 / 3  # of the blocks at each intensity: those with the least structure, on which the noise is measured
FEWEST_CALM_BLOCKS = 4

# Indices into the cosine spectrum, from which on a frequency counts as high.
ABOVE_ANY_SPECIMEN = 9
ABOVE_COARSE_STRUCTURE = 4  # for smooth noise, which has died out further up. Some of the specimen counts with it


class Level(NamedTuple):
    """The noise's standard deviation at each of some intensities, from dark to bright."""

    intensities: list[float]
    sigmas: list[float]

    @property
    def typical(self) -> float:
        """The standard deviation over all intensities."""
        return float(np.sqrt(np.mean(np.square(self.sigmas))))


def noise_level(blocks: np.ndarray, flat: np.ndarray, choice: Choice) -> Level:
    """Measure the noise where the specimen does not reach, in the calmest blocks at each intensity."""
    first_high = ABOVE_COARSE_STRUCTURE if choice.smooth else ABOVE_ANY_SPECIMEN
    correlated = [size > 1 or choice.ambiguous for size in choice.sizes[-2:]]
    measured = _measured_frequencies(first_high, *correlated)
    factor = choice.noise_share
    if all(correlated):
        noise = flat if choice.changes is None else choice.changes
        factor *= _whole_spectrum(mean_power(noise, measured), first_high)

    level = Level(intensities=[], sigmas=[])
    for group in intensity_groups(blocks):
        calm = blocks[group[lowest(coarse_energy(blocks[group]), CALM_SHARE, FEWEST_CALM_BLOCKS)]]
        level.intensities.append(float(calm.mean()))
        level.sigmas.append(float(np.sqrt(factor * np.median(power_in(calm, measured)))))
    return level


def _measured_frequencies(first_high: int, along_y: bool, along_x: bool) -> np.ndarray:
    """A high-pass removes the specimen. It keeps the noise's variance only along an axis with no correlation."""
    high_y, high_x = np.indices((SIDE, SIDE)) >= first_high
    if along_y and along_x:
        return np.asarray(high_y | high_x)
    return np.asarray((high_y | along_y) & (high_x | along_x))


def _whole_spectrum(power: np.ndarray, first_high: int) -> float:
    """The mean of the noise's spectrum, whose shape along each axis is read at the high frequencies across it."""
    high = slice(first_high, None)
    return float(power[:, high].mean() * power[high, :].mean() / power[high, high].mean())
