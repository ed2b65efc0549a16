"""How noise is described where it is known, as in a simulation. Arrays are (frames, [Z,] Y, X)."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import ndimage, optimize

from n2v.observing.noise.spectrum import (
    LEAST_POWER,
    Colour,
    finest,
    finest_power,
    in_bands,
    periodogram,
    shares,
)
from pretraining.instruments import Exposure

BLOCK = 8  # pixels on a side, in which the variance is measured
CURVE_QUANTILES = (0, 0.3, 0.7, 0.95, 1)  # of the blocks' intensities: where the curve of the variance may bend
CURVE_ROUNDS = 3
VARIANCE_FLOOR = 0.05  # of the mean, wherever the variance is divided by
EVENED_OVER = 5  # pixels: the sigma of a window that is as wide as the local units', and leaves the spectrum as it is
DESCRIBED_FRAMES = 4
LEAST_SIDE = 32  # which has a frequency in every band
_TINY = 1e-20


class Description(NamedTuple):
    """One channel's noise."""

    colour: Colour
    intensities: np.ndarray
    variances: np.ndarray
    """Of its finest detail, at ``intensities``."""

    def variance_at(self, intensities: np.ndarray) -> np.ndarray:
        """The variance of the finest detail."""
        return np.interp(intensities, self.intensities, self.variances).astype(np.float32)


def describe(exposure: Exposure) -> Description:
    """Measure the noise in a few frames."""
    some = slice(None, None, max(len(exposure.noisy) // DESCRIBED_FRAMES, 1))
    noisy, truth = exposure.noisy[some], exposure.truth[some]
    noise = noisy - truth
    of_noise, of_image = (block_means(finest(part) ** 2) for part in (noise, noisy))
    intensities, variances = _fit_curve(block_means(truth), of_noise)
    # Every place counts alike, as in a network's local units. A few bright ones may have noise of another colour.
    variance = ndimage.gaussian_filter(finest(noise) ** 2, EVENED_OVER, axes=(-2, -1))
    even = noise / np.sqrt(variance + VARIANCE_FLOOR * np.median(variance) + 1e-4 * variance.mean() + _TINY)
    floor = VARIANCE_FLOOR * np.median(of_noise) + 1e-4 * of_noise.mean() + _TINY
    colour = Colour(
        bands=tuple(np.log(np.maximum(_bands(even), LEAST_POWER)).ravel()),
        along_z=(_along_z(even, 1), _along_z(even, 2)),
        carried=exposure.fixed_share + (1 - exposure.fixed_share) * exposure.carried_share,
        fixed=exposure.fixed_share,
        texture=float(np.log(np.median((of_image + floor) / (of_noise + floor))).clip(0, 6)),
    )
    return Description(colour, intensities, variances)


def block_means(image: np.ndarray, side: int = BLOCK) -> np.ndarray:
    """Of the whole blocks in each plane."""
    rows, columns = (length // side for length in image.shape[-2:])
    whole = image[..., : rows * side, : columns * side]
    return np.asarray(whole.reshape(*image.shape[:-2], rows, side, columns, side).mean(axis=(-3, -1)))


def _bands(noise: np.ndarray) -> np.ndarray:
    planes = noise.reshape(-1, *noise.shape[-2:])
    planes = np.pad(planes, [(0, 0), *((0, max(LEAST_SIDE - side, 0)) for side in planes.shape[1:])], "symmetric")
    power = periodogram(planes).mean(axis=0) + _TINY
    bands = in_bands(power, planes.shape) / finest_power(power, planes.shape)
    bands[0, 0] = max(bands[0, 1], bands[1, 0])  # the mean was taken off
    return np.asarray(bands)


def _along_z(noise: np.ndarray, lag: int) -> float:
    if noise.ndim < 4:
        return 0.0
    return float(np.mean(noise[:, lag:] * noise[:, :-lag]) / (np.mean(noise**2) + _TINY))


def _fit_curve(intensities: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A broken line through blocks' variances, whose errors grow with them."""
    knots = np.unique(np.quantile(intensities, CURVE_QUANTILES))
    parts = shares(intensities.ravel(), knots).T
    mean = float(variances.mean()) + _TINY
    relative = variances.ravel() / mean
    heights = np.ones(len(knots))
    for _ in range(CURVE_ROUNDS):
        fitted = parts @ heights
        weights = 1 / (fitted + VARIANCE_FLOOR * np.median(fitted) + 1e-6)
        heights = optimize.nnls(parts * weights[:, None], relative * weights)[0]
    return knots, heights * mean
