"""The offset of each row, once it is known that rows have offsets.

The steps between rows are measured where the specimen is flat, and joined into one profile down the plane. The offsets
are the part of that profile that looks like white noise. All is in units of the offsets' standard deviation.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import fft, linalg, ndimage

from n2v.observing.flaws.stripe_segments import nearby_mean, precision, robust_variance, row_means

LAGS = (1, 2, 4, 8, 16, 31, 62, 123)  # between the rows compared. Long ones reach over cells, and fix low frequencies


class Steps(NamedTuple):
    """By how much each row is exceeded by the one that lies a lag further on, and one over the variance of that."""

    heights: np.ndarray
    weights: np.ndarray


def fit_offsets(segments: np.ndarray, variance: float) -> np.ndarray:
    """The offset of each row, shrunk by its uncertainty. NaN where it cannot be told."""
    unit = np.sqrt(variance)
    segments = segments / unit
    noise = _noise_variance(segments)
    steps = {lag: _steps(segments, noise, lag) for lag in LAGS if lag < len(segments) - FLAT_ROWS}
    usable = np.isfinite(noise).any(axis=1) & ~_fibres(steps[1].heights)
    offsets = np.full(len(segments), np.nan)
    if usable.any():
        offsets[usable] = unit * _white_part(_profile(steps, usable)[usable])
    return offsets


def _noise_variance(segments: np.ndarray) -> np.ndarray:
    """Of each segment, or NaN. It is measured on the segments, so it holds for noise that is correlated along rows."""
    rough = np.diff(segments, 2, axis=0) / np.sqrt(6)
    rough -= row_means(rough, precision(rough))[:, None]
    weights = np.pad(precision(rough), ((1, 1), (0, 0)), mode="edge")
    return np.asarray(1 / np.where((weights > 0) & np.isfinite(segments), weights, np.nan))


ROUNDS = 4  # of finding the flat segments; more gain under 1%
FLAT_ROWS = 5  # a misfit that lasts for so many rows is the specimen's,
CHANCE_MISFIT = 3  # as far as its square exceeds this many variances of the noise
MISFIT_COST = 5  # it counts so many times over, as it does not average out like noise


def _steps(segments: np.ndarray, noise: np.ndarray, lag: int) -> Steps:
    variance = noise[lag:] + noise[:-lag]
    known = np.isfinite(variance)
    variance[~known] = 1
    differences = np.where(known, segments[lag:] - segments[:-lag], 0)
    weights = known / variance
    heights = row_means(differences, weights**3)  # the quietest segments lead at first: they are the background
    for _ in range(ROUNDS):
        misfit = nearby_mean(known * (differences - heights[:, None]), FLAT_ROWS)
        specimen = np.maximum(misfit**2 - CHANCE_MISFIT * variance / FLAT_ROWS, 0)
        weights = known / (variance + MISFIT_COST * specimen)
        heights = row_means(differences, weights)
    return Steps(heights, weights.sum(axis=1))


FIBRE_SURROUNDINGS = 21  # rows, whose median a fibre stands out from
FIBRE_SHAPE = np.array([1, 2, 1]) / np.sqrt(6)  # the thinnest that optics give, scaled to keep the noise's variance
FIBRE_SIGMAS = 4.5  # offsets alone reach this in one row of 150,000
FLANK_SIGMAS = 2  # a fibre goes on as far as it exceeds this, and for one more row


def _fibres(steps_to_next: np.ndarray) -> np.ndarray:
    """The rows that stand out too far for offsets."""
    profile = np.r_[0, np.cumsum(steps_to_next)]
    relief = profile - ndimage.median_filter(profile, FIBRE_SURROUNDINGS, mode="mirror")
    height = np.abs(ndimage.convolve1d(relief, FIBRE_SHAPE, mode="constant"))
    sigmas = height / np.sqrt(max(robust_variance(height), 1))  # the specimen may add to the offsets' variance
    fibres = ndimage.binary_propagation(sigmas > FIBRE_SIGMAS, mask=sigmas > FLANK_SIGMAS)
    return np.asarray(ndimage.binary_dilation(fibres))


EDGE_HEIGHT = 4.5 * np.sqrt(2)  # the same number of standard deviations for a step. A higher one is an edge or a seam


def _profile(steps: dict[int, Steps], usable: np.ndarray) -> np.ndarray:
    """The level of each row that fits the steps best, by least squares with a prior variance of 1."""
    bands = np.zeros((max(steps) + 1, len(usable)))
    bands[0] = 1
    pull = np.zeros(len(usable))
    for lag, (heights, weights) in steps.items():
        trusted = usable[lag:] & usable[:-lag] & (np.abs(heights) < EDGE_HEIGHT)
        shares = trusted * weights / len(steps)  # all lags use the same pixels
        bands[0, lag:] += shares
        bands[0, :-lag] += shares
        bands[lag, :-lag] = -shares
        pull[lag:] += shares * heights
        pull[:-lag] -= shares * heights
    return np.asarray(linalg.solveh_banded(bands, pull, lower=True))


SLOPES = (2, 4)  # how fast the specimen's power may fall with frequency: as that of edges, or of smooth shading
CORNERS = 30  # how many frequencies are tried as the one where it falls below that of the offsets
SPECIMEN_COST = 3  # in twice the log likelihood; so a profile of offsets alone is rarely given a specimen
PEAK = 20  # a frequency with this many times the expected power is a periodic specimen's


def _white_part(profile: np.ndarray) -> np.ndarray:
    """A Wiener filter, for the likeliest spectrum of the specimen."""
    spectrum = fft.dct(profile, norm="ortho")[1:]
    frequencies = np.arange(1, len(profile))
    corners = np.geomspace(0.5, len(profile) / 2, CORNERS)
    specimens = [(corner / frequencies) ** slope for slope in SLOPES for corner in corners]
    powers = 1 + np.array([np.zeros_like(spectrum), *specimens])
    ratios = spectrum**2 / powers
    costs = np.sum(np.log(powers) + np.minimum(ratios, PEAK + np.log1p(ratios)), axis=1)
    costs[1:] += SPECIMEN_COST
    best = costs.argmin()
    gain = (ratios[best] < PEAK) / powers[best]
    return np.asarray(fft.idct(np.r_[0, gain * spectrum], norm="ortho"))
