"""Filters that make neighbours share their noise, as gains at each frequency."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import fft

from pretraining import smearing
from pretraining.drawing import Canvas


class Transfer(NamedTuple):
    """The gain at each frequency of a real Fourier transform, for the noise and for the specimen."""

    noise: np.ndarray
    specimen: np.ndarray | None = None


Filter = Callable[[Canvas], Transfer]


def filtered(film: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """With these gains on its last axes."""
    shape = film.shape[-gains.ndim :]
    return np.asarray(fft.irfftn(fft.rfftn(film, shape) * gains.astype(np.complex64), shape))


def _frequencies(canvas: Canvas) -> list[np.ndarray]:
    """Along each axis, in cycles a pixel."""
    along = [*map(fft.fftfreq, canvas.shape[:-1]), fft.rfftfreq(canvas.shape[-1])]
    return [np.abs(grid) for grid in np.meshgrid(*along, indexing="ij")]


def _radii(canvas: Canvas, power: float = 2) -> np.ndarray:
    """The frequency's size, where the axes count a little differently, and Z often not at all."""
    weights = [canvas.chance(0.5) * canvas.between(0.3, 1.2), 1, canvas.between(0.85, 1.15)][-len(canvas.shape) :]
    return np.asarray(sum((w * f) ** power for w, f in zip(weights, _frequencies(canvas), strict=True)) ** (1 / power))


def _gaussian(frequencies: np.ndarray, sigma: float) -> np.ndarray:
    return np.exp(-2 * (np.pi * sigma * frequencies) ** 2)


def optics(canvas: Canvas, sigma: float) -> np.ndarray:
    """The gains of a Gaussian blur of about this size."""
    return _gaussian(_radii(canvas), sigma)


def _of_both(canvas: Canvas, gains: np.ndarray) -> Transfer:
    """A filter that has mostly blurred the specimen too."""
    gains = gains / np.abs(gains.flat[0])
    return Transfer(gains, np.minimum(np.abs(gains), 1.5) if canvas.chance(0.6) else None)


def _smeared(canvas: Canvas) -> Transfer:
    """Slow detectors, scintillators, interpolation and halos."""
    kinds = list(smearing.KINDS)
    kernel = kinds[canvas.rng.choice(len(kinds), p=list(smearing.KINDS.values()))](canvas.rng)
    return _of_both(canvas, np.abs(fft.rfft2(kernel.T if canvas.chance(0.3) else kernel, canvas.shape[-2:])))


def smoothed(canvas: Canvas) -> Transfer:
    """Smoothing in software, or an intensifier's wide spots."""
    return _of_both(canvas, optics(canvas, canvas.between(0.4, 3)))


def _resampled(canvas: Canvas) -> Transfer:
    """Enlarged, deskewed or registered, along some axes, by interpolation of order 0 to 3."""
    count = len(canvas.shape)
    axes = canvas.rng.permutation(count)[: canvas.rng.integers(count) + 1]
    factor, order = canvas.between(1.2, 5), canvas.rng.integers(4)
    frequencies = _frequencies(canvas)
    return _of_both(canvas, np.prod([np.abs(np.sinc(factor * frequencies[axis])) ** (order + 1) for axis in axes], 0))


def _demosaiced(canvas: Canvas) -> Transfer:
    """A colour's pixels, interpolated: a spectrum that is level, falls to a round or square trough, and rises again."""
    rng = canvas.rng
    radii = _radii(canvas, rng.uniform(1, 3)) / rng.uniform(0.2, 0.42)
    passed = 1 / (1 + radii ** rng.uniform(4, 14))
    rebound = canvas.between(0.02, 0.5) * (1 - passed) * np.tanh(radii - 1).clip(0)
    return _of_both(canvas, np.sqrt((passed - rebound) ** 2 + canvas.between(0.03, 0.3) ** 2))


def _deconvolved(canvas: Canvas) -> Transfer:
    """Wiener's filter for a Gaussian blur, or unsharp masking."""
    blur = optics(canvas, canvas.between(0.7, 3.5))
    if canvas.chance(0.25):
        gains = 1 + canvas.between(0.3, 4) * (1 - blur)
    else:
        gains = blur / (blur**2 + canvas.between(0.003, 0.3))
        gains /= gains.flat[0]
    return Transfer(gains, gains * blur)


def _reassembled(canvas: Canvas) -> Transfer:
    """Structured illumination: a ring of raised noise, and nothing beyond a cut-off."""
    radii = _radii(canvas) / canvas.rng.uniform(0.22, 0.48)
    ring = np.exp(-(((radii - canvas.rng.uniform(0.3, 0.75)) / canvas.between(0.12, 0.4)) ** 2))
    window = ((1 - radii) / canvas.between(0.15, 1)).clip(0, 1)
    return Transfer((ring + canvas.between(0.1, 1)) * window, window if canvas.chance(0.7) else None)


def _back_projected(canvas: Canvas) -> Transfer:
    """A tomogram's ramp, window and missing wedge. A plane is cut across the tilt axis, or along it."""
    rng = canvas.rng
    frequencies = _frequencies(canvas)
    across = frequencies[rng.choice([-1, -2])]
    if len(frequencies) == 3:
        depth = frequencies[0]
    elif canvas.chance(0.65):
        depth, across = frequencies[:: rng.choice([1, -1])]
    else:
        depth = np.full_like(across, canvas.between(0.01, 0.2))
    radii = np.hypot(depth, across)
    window = 1 - rng.uniform(0, 0.5) * (1 - np.cos(np.pi * np.minimum(radii / rng.uniform(0.25, 0.5), 1)))
    has_wedge = np.ptp(depth) > 0 and canvas.chance(0.6)
    seen = depth <= rng.uniform(1, 2.7) * across if has_wedge else np.ones_like(radii)
    ramp = (radii / 0.25 + 0.02) ** rng.uniform(-0.3, 0.6)  # iterative methods leave less of it
    blur = optics(canvas, canvas.between(0.1, 1))
    return Transfer(ramp * window * seen * blur, seen * window if canvas.chance(0.5) else None)


def _streaked(canvas: Canvas) -> Transfer:
    """Long streaks along one axis, beneath independent noise."""
    along = _frequencies(canvas)[canvas.rng.choice([-1, -2], p=[0.65, 0.35])]
    return Transfer(np.sqrt(1 + canvas.between(1, 100) / (1 + (along / canvas.between(0.005, 0.08)) ** 2)))


def _arbitrary(canvas: Canvas) -> Transfer:
    """Any smooth spectrum, for the instruments that nobody has thought of."""
    frequencies = [*_frequencies(canvas), _radii(canvas)]
    waves = [canvas.rng.normal() / k * np.cos(2 * np.pi * k * f) for f in frequencies for k in (1, 2, 3)]
    return Transfer(np.exp(canvas.between(0.05, 0.5) * sum(waves)))


FILTERS: dict[Filter, float] = {
    _smeared: 12,
    smoothed: 1.5,
    _resampled: 2,
    _demosaiced: 1.5,
    _deconvolved: 2.5,
    _reassembled: 1,
    _back_projected: 3.5,
    _streaked: 1.5,
    _arbitrary: 1.5,
}


def any_filter(canvas: Canvas) -> Transfer:
    """One of them, by its share."""
    shares = np.array(list(FILTERS.values()))
    return list(FILTERS)[canvas.rng.choice(len(FILTERS), p=shares / shares.sum())](canvas)
