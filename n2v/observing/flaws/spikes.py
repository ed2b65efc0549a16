"""A closer look at pixels that stand out: how high and how sharp each one is."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from n2v.observing.flaws.windows import distances_from_centre, quantiles, windows_at

RADIUS = 5  # of the window in which a pixel's noise is measured
STEP_SHARE = 0.7  # a quantile of the steps in that window, low enough for a track not to count
STEP_IN_SIGMAS = 1.036 * 2**0.5  # derived: that quantile in white noise of standard deviation 1


@dataclass(frozen=True)
class Spikes:
    """Pixels and their surroundings. A dark pixel is turned over, so that its height is positive too."""

    places: np.ndarray
    signs: np.ndarray
    bases: np.ndarray
    """The median of the pixels two steps away."""
    heights: np.ndarray
    sides: np.ndarray
    """The heights of the four neighbours above the base, as (spike, axis, side)."""


def measure_spikes(plane: np.ndarray, places: np.ndarray) -> Spikes:
    """Measure the pixel at each (row, column) of ``places``."""
    windows = windows_at(plane, places, 2)
    bases = quantiles(windows[:, distances_from_centre(2) == 2], 0.5)
    rises = windows[:, 2, 2] - bases
    signs = np.sign(rises)
    neighbours = np.stack([windows[:, [1, 3], 2], windows[:, 2, [1, 3]]], axis=1)
    sides = signs[:, None, None] * (neighbours - bases[:, None, None])
    return Spikes(places, signs, bases, np.abs(rises), sides)


def roughness(plane: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The standard deviation of the noise around each place. Fine detail counts as noise."""
    windows = windows_at(plane, places, RADIUS)
    steps = np.concatenate([np.diff(windows, axis=1), np.diff(windows, axis=2).swapaxes(1, 2)], axis=1)
    sizes = np.abs(steps).reshape(len(steps), steps.shape[1] * steps.shape[2])
    return quantiles(sizes, STEP_SHARE) / STEP_IN_SIGMAS
