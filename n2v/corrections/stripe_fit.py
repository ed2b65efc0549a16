"""The offset of each row, once it is known that rows have offsets."""

from __future__ import annotations

import numpy as np
from scipy import fft, linalg, ndimage

from n2v.corrections.stripe_segments import filtered, nearby_mean, precision, row_means

LAGS = (1, 2, 3, 5, 8, 13, 21, 34)
ROUNDS = 3
FLAT_ROWS = 5
CHANCE = 3
COHERENCE = 10
JUMP = 4.5
LINE = 4.0
PEAK = 14
COST = 2


def fit_offsets(segments: np.ndarray, variance: float) -> np.ndarray:
    """The offset of each row, shrunk by its uncertainty."""
    segments = segments / np.float32(np.sqrt(variance))
    profile = _profile(segments)
    trend = ndimage.median_filter(profile, 31, mode="mirror")
    smooth = ndimage.convolve1d(profile - trend, np.array([1, 2, 1]) / np.sqrt(6), mode="constant")
    lines = ndimage.binary_dilation(np.abs(smooth) > LINE)
    offsets = _white_part(np.where(lines, trend, profile))
    return np.where(lines, 0, offsets) * np.sqrt(variance)


def _profile(segments: np.ndarray) -> np.ndarray:
    rough = filtered(segments, (1, -2, 1))
    rough -= row_means(rough, precision(rough))[:, None]
    rough[0] = rough[1]
    rough[-1] = rough[-2]
    weights = precision(rough)
    noise = np.divide(1, weights, out=np.full_like(weights, np.nan), where=weights > 0)
    count = len(segments)
    lags = [lag for lag in LAGS if lag < count]
    bands = np.zeros((lags[-1] + 1, count))
    bands[0] = 1
    pull = np.zeros(count)
    for lag in lags:
        step, weight = _steps(segments[lag:] - segments[:-lag], noise[lag:] + noise[:-lag])
        weight = weight / len(lags)
        bands[0, lag:] += weight
        bands[0, :-lag] += weight
        bands[lag, :-lag] = -weight
        pull[lag:] += weight * step
        pull[:-lag] -= weight * step
    return linalg.solveh_banded(bands, pull, lower=True)


def _steps(differences: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    known = np.isfinite(noise)
    differences = np.where(known, differences, 0)
    noise = np.where(known, noise, 1)
    weights = known / noise
    for _ in range(ROUNDS):
        misfit = nearby_mean(known * (differences - row_means(differences, weights)[:, None]), FLAT_ROWS)
        specimen = np.maximum(nearby_mean(misfit**2, FLAT_ROWS) - CHANCE * noise / FLAT_ROWS, 0)
        weights = known / (noise + COHERENCE * specimen)
    steps = row_means(differences, weights)
    return steps, weights.sum(axis=1, dtype=np.float64) * (np.abs(steps) < JUMP * np.sqrt(2))


def _white_part(profile: np.ndarray) -> np.ndarray:
    spectrum = fft.dct(profile, norm="ortho")[1:]
    index = np.arange(1, len(profile))
    corners = np.geomspace(0.5, len(profile) / 2, 30)[:, None]
    models = 1 + np.concatenate([0 * corners[:1] * index, (corners / index) ** 2, (corners / index) ** 4])
    costs = np.sum(np.log(models) + np.minimum(spectrum**2 / models, PEAK + np.log1p(spectrum**2 / models)), axis=1)
    costs[1:] += COST
    model = models[costs.argmin()]
    gain = (spectrum**2 < PEAK * model) / model
    return fft.idct(np.r_[0, gain * spectrum], norm="ortho")
