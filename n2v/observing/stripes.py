"""Offsets that a detector adds to whole rows and columns, measured on one plane.

``stripe_evidence`` decides whether there are any. Both speak of rows; columns are the rows of the transposed plane.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import fft, linalg, ndimage

from n2v.observing.stripe_evidence import (
    FEWEST_ROWS,
    LEAST_MEASURED,
    LENGTH,
    clipped_pixels,
    clipped_segments,
    may_have_offsets,
    nearby_mean,
    offset_variance,
    precision,
    robust_variance,
    row_means,
    segment_means,
)

# Chosen on the scenes of benchmarks/stripes.py, with other seeds than its own.
SLOPE_SIGMA = 1.5  # pixels: about the width of an edge
SLOPE_WINDOW = 5
FLAT_QUANTILE = 0.1  # so much of a row is taken to be flat,
MOST_STEEPNESS = 5  # and noise alone seldom gives this many times the squared slope there
LEAST_PLAIN = 4  # pixels of a segment. Where all is plain, a few stand for the whole


class Stripes(NamedTuple):
    """What to subtract from each row and from each column, as float32. A direction without stripes has zeros."""

    rows: np.ndarray
    columns: np.ndarray


def find_stripes(plane: np.ndarray) -> Stripes | None:
    """The stripes of a 2D plane in which NaN is not measured, or None unless they are clear.

    ``plane - rows[:, None] - columns`` is free of them, and its measured pixels have the same mean.
    """
    with np.errstate(invalid="ignore"):
        plane = plane - np.fmin.reduce(plane, axis=None, initial=np.inf)  # or a camera's offset would round the sums
    rows, columns = _Rows(plane), _Rows(plane.T)
    if not (rows.variance or columns.variance):
        return None
    rows.measure(plane)
    columns.measure(plane.T)
    # Only without the stripes do the specimen's edges show. The offsets are then measured again, away from those.
    clipped = clipped_pixels(plane) if rows.variance else clipped_pixels(plane.T).T
    steepness = _steepness(np.where(clipped, np.nan, plane - rows.offsets[:, None] - columns.offsets))
    rows.measure(_plain_part(plane - columns.offsets, steepness), LEAST_PLAIN)
    columns.measure(_plain_part(plane.T - rows.offsets, steepness.T), LEAST_PLAIN)
    return Stripes(rows.offsets, columns.offsets) if rows.offsets.any() or columns.offsets.any() else None


class _Rows:
    """The rows of a plane, and what is known of their offsets."""

    def __init__(self, plane: np.ndarray) -> None:
        self.plane = plane
        self.offsets = np.zeros(len(plane), np.float32)
        self.variance = 0.0
        """Of the offsets. 0 unless the rows clearly have some."""
        self._known = np.zeros(len(plane), bool)
        is_large_enough = len(plane) >= FEWEST_ROWS and plane.shape[1] >= 2 * LENGTH  # a segment for each half
        if is_large_enough and may_have_offsets(segments := segment_means(plane)):
            self.variance = offset_variance(self._unclipped(segments), plane)

    def _unclipped(self, segments: np.ndarray) -> np.ndarray:
        return np.where(clipped_segments(self.plane), np.nan, segments.astype(np.float64))

    def measure(self, pixels: np.ndarray, least_measured: int = LEAST_MEASURED) -> None:
        """Take the offsets that these pixels of the plane show. A row of which they say nothing keeps its own."""
        if not self.variance:
            return
        found = _fit_offsets(self._unclipped(segment_means(pixels, least_measured)), self.variance)
        self._known |= np.isfinite(found)
        if self._known.any():
            offsets = np.where(np.isfinite(found), found, self.offsets)[self._known]
            counts = np.isfinite(self.plane).sum(axis=1)[self._known]
            self.offsets[self._known] = offsets - np.average(offsets, weights=counts)


def _steepness(plane: np.ndarray) -> np.ndarray:
    """The mean squared slope around each pixel, over that which the plane's noise alone gives. NaN stays."""
    measured = np.isfinite(plane)
    weights = ndimage.gaussian_filter(1.0 * measured, SLOPE_SIGMA)
    total = ndimage.gaussian_filter(np.where(measured, plane, np.float64(0)), SLOPE_SIGMA)
    slopes = np.gradient(total / np.where(weights > 0, weights, 1))
    squares = ndimage.uniform_filter(np.sum(np.square(slopes), axis=0), SLOPE_WINDOW)
    finest = np.diff(np.diff(plane.astype(np.float64), axis=0), axis=1) / 2  # which keeps white noise's variance
    variance = np.nansum(finest**2) / max(np.isfinite(finest).sum(), 1)
    of_noise = variance / (4 * np.pi * SLOPE_SIGMA**4)
    return np.where(measured, squares / (of_noise or 1), np.nan)


def _plain_part(plane: np.ndarray, steepness: np.ndarray) -> np.ndarray:
    """NaN where the slope is much steeper than in the flat part of the same row. A row that has none stays whole."""
    ranks = (FLAT_QUANTILE * np.isfinite(steepness).sum(axis=1, keepdims=True)).astype(int)
    flat = np.take_along_axis(np.sort(steepness, axis=1), ranks, axis=1)  # NaN goes last
    return np.where((steepness <= MOST_STEEPNESS * flat) | (flat > 1), plane, np.nan)


LAGS = (1, 2, 4, 8, 16, 31, 62, 123)  # between the rows compared. Long ones reach over cells, and fix low frequencies


class Steps(NamedTuple):
    """By how much each row is exceeded by the one that lies a lag further on, and one over the variance of that."""

    heights: np.ndarray
    weights: np.ndarray


def _fit_offsets(segments: np.ndarray, variance: float) -> np.ndarray:
    """The offset of each row, shrunk by its uncertainty. NaN where it cannot be told.

    The steps between rows are measured where the specimen is flat, and joined into one profile down the plane. The
    offsets are the part of that profile that looks like white noise. All is in units of their standard deviation.
    """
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
