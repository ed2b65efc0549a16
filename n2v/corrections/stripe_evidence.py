"""Whether rows have offsets."""

from __future__ import annotations

import numpy as np
from scipy import fft

from n2v.corrections.stripe_segments import LENGTH, filtered, precision, row_means

FINE = (1, -4, 6, -4, 1)
COARSE = (1, 0, -2, 0, 1)
MEDIAN_SQUARE = 0.455
FEWEST_ROWS = 24
SURE = 6.0
LEAST_RATIO = 1.7
MOST_COARSE = 2.5
LEAST_BROAD = 0.3
WEAKEST = 0.05
STRONGEST = 20


def offset_variance(segments: np.ndarray) -> float:
    """The variance of the rows' offsets, or 0 unless they clearly have some."""
    fine = filtered(segments, FINE)
    weights = precision(fine)
    common, differing = _halves(fine, weights)
    if len(common) < FEWEST_ROWS:
        return 0.0
    if _agreement(common, differing) < SURE:
        return 0.0
    if _variance(common) <= LEAST_RATIO * _variance(differing):
        return 0.0
    variance = _variance(common) - _variance(differing)
    noise = LENGTH * _variance((fine - row_means(fine, weights)[:, None])[weights > 0])
    if not WEAKEST**2 * noise < variance < STRONGEST**2 * noise:
        return 0.0
    coarse = filtered(segments, COARSE)
    coarse_common, coarse_differing = _halves(coarse, precision(coarse))
    if (
        len(coarse_common) < FEWEST_ROWS
        or _variance(coarse_common) - _variance(coarse_differing) > MOST_COARSE * variance
    ):
        return 0.0
    if _broad_variance(common) < LEAST_BROAD * _variance(common):
        return 0.0
    return variance


def _halves(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    running = np.cumsum(weights, axis=1)
    left_weights = weights * (running - weights / 2 < running[:, -1:] / 2)
    right_weights = weights - left_weights
    both = left_weights.any(axis=1) & right_weights.any(axis=1)
    left = row_means(values, left_weights)[both]
    right = row_means(values, right_weights)[both]
    return (left + right) / 2, (left - right) / 2


def _agreement(common: np.ndarray, differing: np.ndarray) -> float:
    left = (common + differing).argsort().argsort()
    right = (common - differing).argsort().argsort()
    return np.arctanh(0.9999 * np.corrcoef(left, right)[0, 1]) * np.sqrt(len(left))


def _variance(values: np.ndarray) -> float:
    return float(np.median(values**2)) / MEDIAN_SQUARE


def _broad_variance(fine: np.ndarray) -> float:
    window = np.hanning(len(fine))
    frequencies = fft.rfftfreq(len(fine))
    band = frequencies > 0.25
    response = np.abs(fft.rfft(FINE, len(fine))[band]) ** 2 / np.sum(np.square(FINE))
    power = np.abs(fft.rfft(fine * window)[band]) ** 2 / np.sum(window**2)
    return float(np.median(power / response) / np.log(2))
