"""Places where a result lacks what the noisy image has, or has what it lacks, by more than noise can explain."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from n2v.observing.noise.blocks import finest
from n2v.trust.photons import photon_gain

SPOT = 3  # pixels on a side
WINDOWS = (SPOT, 7, 15)
PLANES = 5  # frames, or else slices, over which the middle window is averaged too
NOISE_WINDOW = 15
LEAST_VARIANCE = 0.05  # of the mean one, for places that are saturated or black
LEAST_NOISY = 2 * LEAST_VARIANCE
CHANCE = 5.5  # standard errors, which noise passes in one place of ten million
SPOT_CHANCE = 4
SPOTS_BY_CHANCE = 4e-5  # per pixel, at that limit
NOTHING_REMOVED = 0.005  # of the noise's variance
SPREAD_OF_QUARTILES = 1.349  # of a normal distribution
SAMPLED = 2**15  # values that give quartiles to a per cent

_PLANE = (-2, -1)


class Damage(NamedTuple):
    """What was found in one channel of a chunk."""

    worst: float
    """The largest mean error in a window beyond chance, in standard deviations of the noise there."""
    at: tuple[int, ...]
    """Where that is."""
    lost_spots: int
    """How many spots stand out in the residual."""
    spots_by_chance: float
    raw_share: float
    """Of the pixels, those that have noise around them of which next to nothing was removed."""


def find_damage(before: np.ndarray, after: np.ndarray) -> Damage | None:
    """In (T, Z, Y, X) arrays. None if they are too small, or hold no noise."""
    if min(before.shape[-2:]) < NOISE_WINDOW:
        return None
    measured = ~np.isnan(before)
    variance = _local_variance(before)
    if not variance.any():
        return None
    gain = np.float32(photon_gain(before - after, after))
    residual = np.nan_to_num(before - after)
    is_noisy = measured & (variance > LEAST_NOISY * variance.mean())
    is_raw = ndimage.uniform_filter(residual**2, NOISE_WINDOW, axes=_PLANE) < NOTHING_REMOVED * variance
    raw_share = float(np.sum(is_raw & is_noisy) / measured.sum())
    level = np.where(measured, after, np.nanmean(after))
    variance += gain * np.maximum(level - ndimage.uniform_filter(level, NOISE_WINDOW, axes=_PLANE), 0)

    def scores(side: int, planes: int = 1) -> tuple[np.ndarray, float]:
        """The residual's means in units of the noise, and their standard error."""
        mean, noise = (_mean(pixels, side, planes) for pixels in (residual, variance))
        mean /= np.sqrt(noise + gain / 2 * np.maximum(mean, 0))  # a few photons are no rare event, however dark it is
        low, middle, high = np.percentile(mean[measured][:: mean.size // SAMPLED | 1], [25, 50, 75])
        independent = 1 / (side * np.sqrt(planes))
        return mean - np.float32(middle), max(independent, (high - low) / SPREAD_OF_QUARTILES)

    unit = scores(1)[1]  # above 1 where the noise is correlated, as its finest part is then not all of it
    windows = [(side, 1) for side in WINDOWS] + [(WINDOWS[1], PLANES)] * (max(before.shape[:2]) >= PLANES)
    places = []
    lost_spots = 0
    for side, planes in windows:
        means, error = scores(side, planes)
        index = np.unravel_index(np.abs(means).argmax(), means.shape)
        places.append((float((abs(means[index]) - CHANCE * error) / unit), tuple(map(int, index))))
        if side == SPOT:
            lost_spots = ndimage.label(means > SPOT_CHANCE * error)[1]
    return Damage(*max(places), lost_spots, SPOTS_BY_CHANCE * measured.sum(), raw_share)


def _mean(pixels: np.ndarray, side: int, planes: int = 1) -> np.ndarray:
    """What lies beyond the edges counts as zero, since a mirror would count the residual's noise twice."""
    along_planes = (planes, 1) if len(pixels) >= planes else (1, planes)
    return np.asarray(ndimage.uniform_filter(pixels, (*along_planes, side, side), mode="constant"))


def _local_variance(noisy: np.ndarray) -> np.ndarray:
    squares = np.pad(np.square(finest(noisy)), [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=np.nan)
    known = ~np.isnan(squares)
    if not known.any():
        return np.zeros_like(noisy)
    typical = squares[known].mean()
    means = ndimage.uniform_filter(np.where(known, squares, typical), NOISE_WINDOW, axes=_PLANE)
    return np.asarray(np.maximum(means, LEAST_VARIANCE * typical))
