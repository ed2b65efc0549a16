"""What a network is told about the noise, and how that is measured where the noise itself is known.

It is known in a simulation, and from the difference of two exposures. Arrays are (frames, [Z,] Y, X).
The weights rely on every number here.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage, optimize

# The middles of the spectrum's bands, in cycles a pixel. They crowd near zero, where streaks and smooth noise lie.
PLANE_KNOTS = (0, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2)
SLICE_KNOTS = (0, 1 / 8, 1 / 4, 1 / 2)
LEAST_POWER = 0.01  # of the finest detail's. Below that, a band is as good as free of noise
BLOCK = 8  # pixels on a side, in which the variance is measured
CURVE_QUANTILES = (0, 0.3, 0.7, 0.95, 1)  # of the blocks' intensities: where the curve of the variance may bend
CURVE_ROUNDS = 3
VARIANCE_FLOOR = 0.05  # of the mean, wherever the variance is divided by
_TINY = 1e-20


@dataclass(frozen=True)
class Description:
    """One channel's noise."""

    spectrum: np.ndarray
    """The logarithm of its power in each band, over that of its finest detail. Zeros for white noise."""
    tails: float
    """The logarithm of its mean square over its squared mean size, beyond that of Gaussian noise."""
    intensities: np.ndarray
    variances: np.ndarray
    """Of its finest detail, at ``intensities``."""
    fixed_share: float = 0.0
    carried_share: float = 0.0
    """As in ``instruments.Exposure``."""

    def variance_at(self, intensities: np.ndarray) -> np.ndarray:
        """The variance of the finest detail."""
        return np.interp(intensities, self.intensities, self.variances).astype(np.float32)

    def told(self, doubt: float, *, knows_spectrum: bool = True, knows_level: bool = True) -> np.ndarray:
        """The network's second input. ``doubt`` is 0 for a measurement, and 1 for the worst of estimates."""
        spectrum = self.spectrum * knows_spectrum
        in_plane = spectrum
        along_z = np.zeros(0)
        if spectrum.ndim == 3:
            in_plane = np.log(np.tensordot(_areas(SLICE_KNOTS), np.exp(spectrum), 1))
            along_z = (spectrum - in_plane).ravel()
        areas = _areas(PLANE_KNOTS)
        log_size = np.log(areas @ np.exp(in_plane) @ areas) / 2
        traits = [self.tails * knows_spectrum, self.fixed_share**0.5, self.carried_share]
        trust = [doubt, not knows_spectrum, not knows_level]
        # Halved, the bands are logarithms of amplitudes, and about as large as the other numbers.
        return np.concatenate([[log_size], traits, trust, in_plane.ravel() / 2, along_z / 2], dtype=np.float32)


def band_shape(rank: int) -> tuple[int, ...]:
    """That of a description's spectrum."""
    return tuple(map(len, _knots(rank)))


def told_size(rank: int) -> int:
    """How many numbers a network is told."""
    return len(Description(np.zeros(band_shape(rank)), 0, np.zeros(1), np.zeros(1)).told(0))


def describe(noise: np.ndarray, intensity: np.ndarray) -> Description:
    """Measure ``noise``, which lies on an image of this ``intensity``."""
    intensities, variances = fit_curve(block_means(intensity), block_means(finest(noise) ** 2))
    variance = np.interp(intensity, intensities, variances).astype(np.float32)
    even = noise / np.sqrt(variance + VARIANCE_FLOOR * variance.mean() + _TINY)
    even -= even.mean()
    tails = np.log((np.mean(even**2) + _TINY) / (np.mean(np.abs(even)) ** 2 * np.pi / 2 + _TINY))
    return Description(_spectrum(even), float(tails), intensities, variances)


def near_mean(image: np.ndarray) -> np.ndarray:
    """Over 3 x 3 pixels."""
    return np.asarray(ndimage.uniform_filter(image, 3, axes=(-2, -1)))


def finest(image: np.ndarray) -> np.ndarray:
    """What is left after the near mean is taken off twice. Optics pass little of it, so it is mostly noise."""
    detail = image - near_mean(image)
    return detail - near_mean(detail)


def block_means(image: np.ndarray) -> np.ndarray:
    """Of the whole blocks in each plane."""
    rows, columns = (side // BLOCK for side in image.shape[-2:])
    whole = image[..., : rows * BLOCK, : columns * BLOCK]
    return np.asarray(whole.reshape(*image.shape[:-2], rows, BLOCK, columns, BLOCK).mean(axis=(-3, -1)))


def fit_curve(
    intensities: np.ndarray, variances: np.ndarray, trust: np.ndarray | float = 1.0
) -> tuple[np.ndarray, np.ndarray]:
    """A broken line through blocks' variances. A block's error grows with its variance, and falls with its trust."""
    knots = np.unique(np.quantile(intensities, CURVE_QUANTILES))
    shares = _shares(intensities.ravel(), knots).T
    mean = float(variances.mean()) + _TINY
    relative = variances.ravel() / mean
    heights = np.ones(len(knots))
    for _ in range(CURVE_ROUNDS):
        fitted = shares @ heights
        weights = np.ravel(trust) / (fitted + VARIANCE_FLOOR * np.median(fitted) + 1e-6)
        heights = optimize.nnls(shares * weights[:, None], relative * weights)[0]
    return knots, heights * mean


def _knots(rank: int) -> tuple[tuple[float, ...], ...]:
    return (SLICE_KNOTS, PLANE_KNOTS, PLANE_KNOTS)[-rank:]


def _shares(places: np.ndarray, knots: np.ndarray | tuple[float, ...]) -> np.ndarray:
    """As (knots, places): how much each knot counts in a linear interpolation."""
    return np.stack([np.interp(places, knots, row) for row in np.eye(len(knots))])


def _areas(knots: tuple[float, ...]) -> np.ndarray:
    """Each band's share of all frequencies."""
    return np.asarray(np.trapezoid(np.eye(len(knots)), 2 * np.array(knots)))


def _spectrum(noise: np.ndarray) -> np.ndarray:
    shape = noise.shape[1:]
    for axis, side in enumerate(reversed(shape)):  # a window, or smooth noise would leak into all bands
        noise = noise * np.sin(np.pi * (np.arange(side, dtype=np.float32) + 0.5) / side).reshape(-1, *[1] * axis)
    power = np.mean(np.abs(fft.rfftn(noise, shape)) ** 2, axis=0) + _TINY
    frequencies = [*(np.abs(fft.fftfreq(side)) for side in shape[:-1]), fft.rfftfreq(shape[-1])]
    along_y, along_x = ((1 + 2 * np.cos(2 * np.pi * f)) / 3 for f in frequencies[-2:])
    passed = (1 - np.outer(along_y, along_x)) ** 4  # the power that `finest` lets through
    power /= np.mean(power * passed) / np.mean(passed)
    for along, knots in zip(frequencies, _knots(len(shape)), strict=True):
        shares = _shares(along, knots)
        power = np.tensordot(power, shares / shares.sum(axis=1, keepdims=True), (0, 1))
    return np.log(np.maximum(power, LEAST_POWER))
