"""Finding the shift in Y and X at which one plane is most like another, and how sure that is."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np
from scipy import fft

# Saved models rely on these numbers.
FINE_SIGMA = 1  # pixels. What is finer is mostly noise, or a camera's pattern, which does not move with the specimen
COARSE_SIGMA = 3  # nor does uneven light
TAPERED_SHARE = 0.3  # of each side fades to zero, so that the edges match nothing
COARSENESS = 2  # only so much of the spectrum is kept that a first search finds every second pixel
FARTHEST_SHIFT = 24  # pixels, and
FARTHEST_SHARE = 0.25  # of a side
REFINEMENTS = 3  # of Newton's steps
SMALLEST_SIDE = 16
_TINY = 1e-30


class Match(NamedTuple):
    """How a plane compares with a template. Certainties are in standard errors."""

    shift: np.ndarray
    """By how many pixels the template must move."""
    slope: float
    """The plane's contrast over the moved template's."""
    certainty: float
    """That the two show the same at all."""
    certainty_in_place: float
    """That they do without any shift."""
    certainty_of_shift: float
    """That they agree better with it than without."""


class _Grid(NamedTuple):
    taper: np.ndarray
    rows: np.ndarray
    """Which of the whole spectrum are kept."""
    weights: np.ndarray


def taper(height: int, width: int) -> np.ndarray:
    """Tukey's window. scipy.signal has one, and takes most of a second to import."""

    def along(side: int) -> np.ndarray:
        from_edge = 1 - np.abs(np.linspace(-1, 1, side, dtype=np.float32))
        return np.square(np.sin(np.pi / 2 * np.minimum(from_edge / TAPERED_SHARE, 1)))

    return np.outer(along(height), along(width))


@functools.lru_cache(maxsize=4)
def _grid(height: int, width: int) -> _Grid:
    rows = np.rint(fft.fftfreq(height // COARSENESS) * (height // COARSENESS)).astype(int)
    along_y, along_x = _angles((len(rows), width // COARSENESS // 2 + 1))
    squared = along_y**2 + along_x**2
    weights = np.exp(-squared * FINE_SIGMA**2 / 2) * (1 - np.exp(-squared * COARSE_SIGMA**2 / 2))
    return _Grid(taper(height, width), rows, weights.astype(np.float32))


@functools.lru_cache(maxsize=4)
def _angles(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """A spectrum's frequencies along Y and X, in radians per pixel."""
    along_y = fft.fftfreq(shape[0], COARSENESS)[:, None]
    along_x = fft.rfftfreq(2 * (shape[1] - 1), COARSENESS)[None]
    return (2 * np.pi * along_y).astype(np.float32), (2 * np.pi * along_x).astype(np.float32)


def spectrum_of(pixels: np.ndarray) -> np.ndarray:
    """That of a channels-last plane or volume, with its slices and channels summed. NaN counts as the mean."""
    height, width = (side - side % (2 * COARSENESS) for side in pixels.shape[-3:-1])
    planes = np.moveaxis(pixels[..., :height, :width, :], -1, 0).reshape(-1, height, width)
    measured = ~np.isnan(planes)
    totals = planes.sum(axis=(1, 2), where=measured, keepdims=True, dtype=np.float64)
    means = totals / np.maximum(measured.sum(axis=(1, 2), keepdims=True), 1)
    plane = (planes - means.astype(np.float32)).sum(axis=0, where=measured)
    grid = _grid(height, width)
    along_x = fft.rfft(plane * grid.taper)[:, : grid.weights.shape[1]]
    return np.asarray(fft.fft(along_x, axis=0)[grid.rows] * grid.weights, np.complex128)


def moved(spectrum: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """The spectrum of the same plane, moved by so many pixels."""
    along_y, along_x = _angles(spectrum.shape)
    return np.asarray(spectrum * np.exp(-1j * along_y * shift[0]) * np.exp(-1j * along_x * shift[1]))


def match(spectrum: np.ndarray, template: np.ndarray) -> Match:
    """Compare two spectra."""
    shift = _best_shift(spectrum * template.conj())
    shifted = moved(template, shift)
    slope = _product(spectrum, shifted) / (_product(template, template) + _TINY)
    unexplained = np.square(np.abs(spectrum - slope * shifted))

    def certainty(pattern: np.ndarray) -> float:
        variance = np.sum(unexplained * np.square(np.abs(pattern))) / 2
        return float(_product(spectrum, pattern) / np.sqrt(variance + _TINY))

    return Match(shift, slope, certainty(shifted), certainty(template), certainty(shifted - template))


def _product(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.sum(a.real * b.real + a.imag * b.imag))


def _best_shift(cross_spectrum: np.ndarray) -> np.ndarray:
    correlation = fft.irfft2(cross_spectrum)
    reaches = [int(min(FARTHEST_SHIFT / COARSENESS, FARTHEST_SHARE * side)) for side in correlation.shape]
    near = correlation[np.ix_(*(np.arange(-reach, reach + 1) for reach in reaches))]
    shift = COARSENESS * np.subtract(np.unravel_index(near.argmax(), near.shape), reaches, dtype=float)
    for _ in range(REFINEMENTS):
        rest = moved(cross_spectrum, -shift)
        for axis, angles in enumerate(_angles(rest.shape)):
            profile = rest.sum(axis=1 - axis, keepdims=True)
            curvature = np.sum(angles**2 * profile.real)
            if curvature > 0:
                shift[axis] -= np.clip(np.sum(angles * profile.imag) / curvature, -1, 1)
    return shift
