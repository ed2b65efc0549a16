"""The noise of detectors, and of what their software does to it. Arrays are (frames, [Z,] Y, X).

The shares say how often an example has each trait. About half have plain, independent noise, as most images do.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from pretraining import smearing
from pretraining.drawing import Canvas, log_uniform
from pretraining.specimens import shifted_rows, with_beads

USUAL_NOISE = (0.06, 3.5)  # the noise's standard deviation, over the scene's
ANY_NOISE = (0.01, 12)
UNUSUAL_SHARE = 0.2
LEAST_SPREAD = 0.15  # of the scene's mean, so that flat scenes get strong noise too
FEWEST_PHOTONS = 0.002  # in the mean pixel
MOST_COUNTED = 30  # from so many photons on, their noise is Gaussian, which is quicker to draw
FILTERED_SHARE = 0.4
SPECKLE_SHARE = 0.06
_TINY = 1e-9


class Exposure(NamedTuple):
    """A recording, the mean of endlessly many such, and what its frames share."""

    noisy: np.ndarray
    truth: np.ndarray
    fixed_share: float = 0.0
    """Of the noise's variance: a pattern that is the same in every frame."""
    carried_share: float = 0.0
    """The correlation of the remaining noise from one frame to the next."""


class Transfer(NamedTuple):
    """The gain at each frequency of a real Fourier transform, for the noise and for the specimen."""

    noise: np.ndarray
    specimen: np.ndarray | None = None


def expose(rng: np.random.Generator, light: np.ndarray) -> Exposure:
    """Record ``light``, whose mean is 1, with a random instrument."""
    canvas = Canvas(rng, light.shape[1:])
    share = canvas.between(*(ANY_NOISE if canvas.chance(UNUSUAL_SHARE) else USUAL_NOISE))
    sigma = share * max(float(light.std()), LEAST_SPREAD)
    truth = with_beads(rng, light) if canvas.chance(0.07) else light
    if canvas.chance(SPECKLE_SHARE):
        noisy, truth = _speckled(canvas, truth)
    elif canvas.chance(FILTERED_SHARE):
        noisy, truth = _processed(canvas, truth, sigma * 0.7)  # the same variance hides more where it is smooth
    else:
        noisy, truth = _detected(canvas, truth, sigma)
    for trait, trait_share in TRAITS.items():
        if canvas.chance(trait_share):
            noisy, truth = trait(canvas, noisy, truth)
    exposure = Exposure(noisy.astype(np.float32), truth.astype(np.float32))
    return _with_repeats(canvas, exposure) if len(light) > 1 else exposure


def _normal(canvas: Canvas, shape: tuple[int, ...]) -> np.ndarray:
    return canvas.rng.standard_normal(shape, np.float32)


def _spread(noisy: np.ndarray, truth: np.ndarray) -> float:
    """The noise's size, which a few bright places hardly change."""
    return 1.25 * float(np.abs(noisy[0] - truth[0]).mean()) + _TINY


def _detected(canvas: Canvas, light: np.ndarray, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """Photons, their amplification, and the readout. Lines may jitter."""
    rng = canvas.rng
    seen = light
    if canvas.chance(0.04):
        jitter = ndimage.gaussian_filter1d(_normal(canvas, (*light.shape[:-1], 1)), canvas.between(0.2, 2), axis=-2)
        seen = shifted_rows(light, canvas.between(0.15, 1.5) * jitter / jitter.std())
    if canvas.chance(0.2):
        return seen + sigma * _normal(canvas, light.shape), light
    read_share = 0.0 if canvas.chance(0.25) else canvas.between(*((0.02, 0.8) if canvas.chance(0.8) else (1e-3, 0.02)))
    gain_variance = rng.uniform(0.05, 1) if canvas.chance(0.45) else 0
    photon = min((1 - read_share) * sigma**2 / (1 + gain_variance), 1 / FEWEST_PHOTONS)
    photons = seen / photon
    if photons.min() > MOST_COUNTED:
        counts = photons + np.sqrt(photons * (1 + gain_variance)) * _normal(canvas, light.shape)
    else:
        counts = rng.poisson(photons).astype(np.float32)
        if gain_variance:
            counts = gain_variance * rng.standard_gamma(counts / gain_variance, dtype=np.float32)
    if not read_share:
        return photon * counts, light
    read = sigma * read_share**0.5
    if canvas.chance(0.15):  # each pixel of an sCMOS camera has an amplifier of its own
        read = read * np.exp(rng.uniform(0.1, 0.5) * _normal(canvas, light.shape[-2:]))
    return photon * counts + read * _normal(canvas, light.shape), light


def _speckled(canvas: Canvas, light: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coherent light or sound, as the mean of a few looks. It is stored as intensity, amplitude or their logarithm."""
    grain = canvas.between(0.3, 2)
    grains = [0, *(grain * canvas.between(0.6, 1.6) for _ in canvas.shape)]
    fields = 2 * round(canvas.between(1, 6 if len(light) == 1 else 2))  # more looks would take too long for a movie
    speckle = sum(
        ndimage.gaussian_filter(_normal(canvas, light.shape), grains, mode="wrap") ** 2 for _ in range(fields)
    )
    if canvas.chance(0.3):
        speckle = np.log(speckle / speckle.mean() + 0.02)
        truth = np.log(light + 0.05)
        return truth + speckle - speckle.mean(), truth
    speckle = speckle ** canvas.rng.choice([1, 0.5])
    return light * speckle / speckle.mean(), light


# Filters


def _processed(canvas: Canvas, light: np.ndarray, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """Noise that neighbours share, with ``sigma`` as its size after the filter."""
    kinds = list(FILTERS)
    shares = np.array(list(FILTERS.values()))
    transfer = kinds[canvas.rng.choice(len(kinds), p=shares / shares.sum())](canvas)
    gain = float(np.sqrt(np.mean(np.abs(transfer.noise) ** 2))) + _TINY
    noisy, truth = _detected(canvas, light, sigma / gain)
    noise = _filtered(noisy - truth, transfer.noise)
    if transfer.specimen is not None:
        truth = _filtered(truth, transfer.specimen)
    if canvas.chance(0.5):
        noise += sigma * canvas.between(0.02, 1) * _normal(canvas, noise.shape)
    return truth + noise, truth


def _filtered(film: np.ndarray, gains: np.ndarray) -> np.ndarray:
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


def _of_both(canvas: Canvas, gains: np.ndarray) -> Transfer:
    """A filter that has mostly blurred the specimen too."""
    gains = gains / np.abs(gains.flat[0])
    return Transfer(gains, np.minimum(np.abs(gains), 1.5) if canvas.chance(0.6) else None)


def _smeared(canvas: Canvas) -> Transfer:
    """Slow detectors, scintillators, interpolation and halos."""
    kinds = list(smearing.KINDS)
    kernel = kinds[canvas.rng.choice(len(kinds), p=list(smearing.KINDS.values()))](canvas.rng)
    return _of_both(canvas, np.abs(fft.rfft2(kernel.T if canvas.chance(0.3) else kernel, canvas.shape[-2:])))


def _blurred(canvas: Canvas) -> Transfer:
    """Smoothing in software, or an intensifier's wide spots."""
    return _of_both(canvas, _gaussian(_radii(canvas), canvas.between(0.4, 2.5)))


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
    optics = _gaussian(_radii(canvas), canvas.between(0.7, 2.5))
    if canvas.chance(0.25):
        gains = 1 + canvas.between(0.3, 4) * (1 - optics)
    else:
        gains = optics / (optics**2 + canvas.between(0.003, 0.3))
        gains /= gains.flat[0]
    return Transfer(gains, gains * optics)


def _back_projected(canvas: Canvas) -> Transfer:
    """A tomogram's ramp, window and missing wedge. A plane is cut across the tilt axis, or along it."""
    rng = canvas.rng
    frequencies = _frequencies(canvas)
    across = frequencies[rng.choice([-1, -2])]
    if len(frequencies) == 3:
        depth = frequencies[0]
    elif canvas.chance(0.5):
        depth, across = frequencies
    else:
        depth = np.full_like(across, canvas.between(0.01, 0.2))
    radii = np.hypot(depth, across)
    window = 1 - rng.uniform(0, 0.5) * (1 - np.cos(np.pi * np.minimum(radii / rng.uniform(0.25, 0.5), 1)))
    has_wedge = depth.std() > _TINY and canvas.chance(0.6)
    seen = depth <= rng.uniform(1, 2.7) * across if has_wedge else np.ones_like(radii)
    ramp = (radii / 0.25 + 0.02) ** rng.uniform(-0.3, 0.6)  # iterative methods leave less of it
    blur = _gaussian(_radii(canvas), canvas.between(0.1, 1))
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


FILTERS: dict[Callable[[Canvas], Transfer], float] = {
    _smeared: 14,
    _blurred: 1.5,
    _resampled: 2,
    _demosaiced: 2,
    _deconvolved: 2,
    _back_projected: 2.5,
    _streaked: 1.5,
    _arbitrary: 1.5,
}


# Further traits. Each takes and returns the noisy frames and their truth.


def _leaking(canvas: Canvas, noisy: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A faint correlation between neighbours, as nearly every detector has."""
    noise = noisy - truth
    for axis in (-1, -2)[: canvas.rng.integers(1, 3)]:
        leak = canvas.rng.uniform(-0.04, 0.08)
        noise = ndimage.correlate1d(noise, [leak, 1, leak], axis)
    return truth + noise, truth


def _banded(canvas: Canvas, noisy: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An offset for each row or column, new in every plane."""
    for axis in canvas.rng.permutation([-1, -2])[: canvas.rng.integers(1, 3)]:
        shape = list(noisy.shape)
        shape[axis] = 1
        noisy = noisy + canvas.between(0.05, 0.8) * _spread(noisy, truth) * _normal(canvas, tuple(shape))
    return noisy, truth


def _rippled(canvas: Canvas, noisy: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Electrical pickup. In a still its phase slips from line to line, since a steady wave could be the specimen."""
    rng = canvas.rng
    is_steady = len(noisy) > 1 and canvas.chance(0.7)
    slips = rng.uniform(0, 1) + (not is_steady) * canvas.between(0.05, 0.5) * _normal(canvas, (*noisy.shape[:-1], 1))
    starts = slips.cumsum(axis=-2) + rng.random((*noisy.shape[:-2], 1, 1))
    wave = np.sin(2 * np.pi * (starts + np.arange(noisy.shape[-1]) / canvas.between(2.5, 40)))
    return noisy + canvas.between(0.2, 2.5) * _spread(noisy, truth) * wave, truth


def _irradiated(canvas: Canvas, noisy: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Many hits of gamma rays or electrons, a pixel or a few in size. They are sharper than optics allow."""
    rng = canvas.rng
    hits = (rng.random(noisy.shape, np.float32) < canvas.between(0.001, 0.02)) * np.exp(_normal(canvas, noisy.shape))
    for _ in range(rng.integers(3)):
        tails = hits * (rng.random(noisy.shape, np.float32) < 0.5)
        hits = hits + rng.uniform(0.3, 1) * np.roll(tails, rng.integers(-1, 2, 2), (-2, -1))
    return noisy + canvas.between(2, 20) * _spread(noisy, truth) * hits, truth


def _flat_fielded(canvas: Canvas, noisy: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """After a correction of the shading, the noise depends on the place too."""
    return truth + (noisy - truth) * np.exp(canvas.between(0.1, 0.5) * canvas.smooth_field(25)), truth


def _rounded(canvas: Canvas, noisy: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Stored as integers."""
    step = canvas.between(0.05, 1) * _spread(noisy, truth)
    return step * np.round(noisy / step), truth


def _saturated(canvas: Canvas, noisy: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The brightest places reach the detector's limit."""
    limit = np.percentile(truth[0], canvas.rng.uniform(93, 100)) + 2 * _spread(noisy, truth)
    return np.minimum(noisy, limit), np.minimum(truth, limit)


def _with_constant_area(canvas: Canvas, noisy: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Padding, a saturated band or a burnt-in label, which the search for them has missed."""
    rng = canvas.rng
    y, x = np.ogrid[: noisy.shape[-2], : noisy.shape[-1]]
    angle = rng.integers(4) * np.pi / 2 + canvas.chance(0.3) * rng.uniform(0, 1.5)
    along = x * np.cos(angle) + y * np.sin(angle)
    area = np.abs(along - rng.uniform(along.min(), along.max())) < canvas.between(1, 20)
    value = np.float32(rng.choice([-1, 1]) * canvas.between(1, 1000) * canvas.chance(0.7))
    return np.where(area, value, noisy), np.where(area, value, truth)


def _inverted(canvas: Canvas, noisy: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Stored as a negative, so that the dark places have the most noise."""
    return -noisy, -truth


TRAITS: dict[Callable[[Canvas, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]], float] = {
    _leaking: 0.25,
    _banded: 0.05,
    _rippled: 0.05,
    _irradiated: 0.02,
    _flat_fielded: 0.05,
    _rounded: 0.2,
    _saturated: 0.04,
    _with_constant_area: 0.025,
    _inverted: 0.04,
}


def _with_repeats(canvas: Canvas, exposure: Exposure) -> Exposure:
    """What a movie's frames share: the running average of the camera's software, or a fixed pattern."""
    noisy, truth = exposure.noisy, exposure.truth
    carried = fixed = 0.0
    if canvas.chance(0.05):
        carried = canvas.rng.uniform(0.15, 0.8)
        noise = noisy - truth
        for frame in range(1, len(noise)):
            noise[frame] = carried * noise[frame - 1] + (1 - carried**2) ** 0.5 * noise[frame]
        noisy = truth + noise
    if canvas.chance(0.15):
        pattern = _normal(canvas, noisy.shape[-2:])
        pattern = pattern + canvas.chance(0.4) * canvas.between(0.1, 1) * _normal(canvas, noisy.shape[-1:])
        if canvas.chance(0.4):  # of the gain
            pattern = pattern * truth / (np.abs(truth).mean() + _TINY)
        fixed_pattern = log_uniform(canvas.rng, 0.05, 1.5) * _spread(noisy, truth) * pattern
        energy = float(np.mean(fixed_pattern**2))
        fixed = energy / (energy + float(np.mean((noisy - truth) ** 2)) + _TINY**2)
        noisy = noisy + fixed_pattern
    return Exposure(noisy, truth, fixed, carried)
