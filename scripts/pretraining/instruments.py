"""The noise of detectors, and of what their software does to it. Arrays are (frames, [Z,] Y, X).

The shares say how often an example has each trait. About half have plain, independent noise, as most images do.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pretraining.drawing import Canvas, log_uniform
from pretraining.filters import Filter, any_filter, filtered, optics
from pretraining.specimens import shifted_rows, with_beads

USUAL_NOISE = (0.06, 3.5)  # the noise's standard deviation, over the scene's
ANY_NOISE = (0.01, 12)
UNUSUAL_SHARE = 0.2
LEAST_SPREAD = 0.15  # of the scene's mean, so that flat scenes get strong noise too
FEWEST_PHOTONS = 0.002  # in the mean pixel
MOST_COUNTED = 30  # from so many photons on, their noise is Gaussian, which is quicker to draw
MOST_ITERATED_FRAMES = 100  # more would take too long to deconvolve
_TINY = 1e-9


class Exposure(NamedTuple):
    """A recording, the mean of endlessly many such, and what its frames share."""

    noisy: np.ndarray
    truth: np.ndarray
    fixed_share: float = 0.0
    """Of the noise's variance: a pattern that is the same in every frame."""
    carried_share: float = 0.0
    """The correlation of the remaining noise from one frame to the next."""


Recording = tuple[np.ndarray, np.ndarray]
"""The noisy frames, and their truth."""
Instrument = Callable[[Canvas, np.ndarray, float], Recording]
"""It takes the light, and about how large the noise is to be."""


def expose(rng: np.random.Generator, light: np.ndarray, instrument: Instrument | None = None) -> Exposure:
    """Record ``light``, whose mean is 1, with this instrument or a random one."""
    canvas = Canvas(rng, light.shape[1:])
    share = canvas.between(*(ANY_NOISE if canvas.chance(UNUSUAL_SHARE) else USUAL_NOISE))
    sigma = share * max(float(light.std()), LEAST_SPREAD)
    truth = with_beads(rng, light) if canvas.chance(0.07) else light
    instrument = instrument or list(INSTRUMENTS)[rng.choice(len(INSTRUMENTS), p=list(INSTRUMENTS.values()))]
    noisy, truth = instrument(canvas, truth, sigma)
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


def _detected(canvas: Canvas, light: np.ndarray, sigma: float) -> Recording:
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


def _speckled(canvas: Canvas, light: np.ndarray, _: float) -> Recording:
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


# Software


def processed(canvas: Canvas, light: np.ndarray, sigma: float, through: Filter = any_filter) -> Recording:
    """Noise that neighbours share."""
    sigma *= 0.7  # smooth noise of one variance hides more
    transfer = through(canvas)
    gain = float(np.sqrt(np.mean(np.abs(transfer.noise) ** 2))) + _TINY
    noisy, truth = _detected(canvas, light, sigma / gain)
    noise = filtered(noisy - truth, transfer.noise)
    if transfer.specimen is not None:
        truth = filtered(truth, transfer.specimen)
    if canvas.chance(0.5):
        noise += sigma * canvas.between(0.02, 1) * _normal(canvas, noise.shape)
    return truth + noise, truth


def _iterated(canvas: Canvas, light: np.ndarray, sigma: float) -> Recording:
    """Richardson and Lucy's deconvolution. Bright things come out far sharper than the noise around them."""
    if len(light) > MOST_ITERATED_FRAMES:
        return processed(canvas, light, sigma)
    blur = optics(canvas, canvas.between(0.9, 2.6))
    if canvas.chance(0.35):  # points of light, which it sharpens most
        points = canvas.rng.random(canvas.shape) < canvas.between(2e-4, 5e-3)
        heights = np.exp(0.6 * _normal(canvas, canvas.shape)) * canvas.between(5, 400) * sigma / blur.mean() / 4
        light = light * canvas.rng.choice([0, 0.2, 1]) + points * heights
    seen = filtered(light, blur ** canvas.rng.uniform(0.6, 1.3)).clip(0) + canvas.between(0.3, 15) * sigma
    both = np.float32(_detected(canvas, seen, sigma * canvas.between(0.1, 0.8))).clip(_TINY)
    sharp = np.full_like(both, both.mean()) if canvas.chance(0.7) else both
    for _ in range(round(canvas.between(4, 50))):
        sharp = sharp * filtered(both / filtered(sharp, blur).clip(1e-4 * sigma), blur).clip(0)
    return sharp[0], sharp[1]


def _demosaiced(canvas: Canvas, light: np.ndarray, sigma: float) -> Recording:
    """One colour of a Bayer camera. Red and blue may be interpolated as their difference from green."""
    y, x = np.ogrid[: light.shape[-2], : light.shape[-1]]
    is_green, is_red = (y + x) % 2 == 1, (y % 2 == 0) & (x % 2 == 0)
    both = np.float32(_detected(canvas, light, sigma))
    green = ndimage.convolve(both * is_green, [[0, 1, 0], [1, 4, 1], [0, 1, 0]], mode="mirror", axes=(-2, -1)) / 4
    guide = green * canvas.rng.choice([0, 1, canvas.rng.random()])
    red = (
        guide + ndimage.convolve((both - guide) * is_red, np.outer(*[[1, 2, 1]] * 2), mode="mirror", axes=(-2, -1)) / 4
    )
    noisy, truth = green if canvas.chance(0.4) else red
    return noisy, truth


INSTRUMENTS: dict[Instrument, float] = {
    _detected: 0.5,
    processed: 0.34,
    _speckled: 0.06,
    _iterated: 0.08,
    _demosaiced: 0.02,
}


# Further traits. Each takes and returns the noisy frames and their truth.


def _leaking(canvas: Canvas, noisy: np.ndarray, truth: np.ndarray) -> Recording:
    """A faint correlation between neighbours, as nearly every detector has."""
    noise = noisy - truth
    for axis in (-1, -2)[: canvas.rng.integers(1, 3)]:
        leak = canvas.rng.uniform(-0.04, 0.08)
        noise = ndimage.correlate1d(noise, [leak, 1, leak], axis)
    return truth + noise, truth


def _banded(canvas: Canvas, noisy: np.ndarray, truth: np.ndarray) -> Recording:
    """An offset for each row or column, new in every plane."""
    for axis in canvas.rng.permutation([-1, -2])[: canvas.rng.integers(1, 3)]:
        shape = list(noisy.shape)
        shape[axis] = 1
        noisy = noisy + canvas.between(0.05, 0.8) * _spread(noisy, truth) * _normal(canvas, tuple(shape))
    return noisy, truth


def _rippled(canvas: Canvas, noisy: np.ndarray, truth: np.ndarray) -> Recording:
    """Electrical pickup. In a still its phase slips from line to line, since a steady wave could be the specimen."""
    rng = canvas.rng
    is_steady = len(noisy) > 1 and canvas.chance(0.7)
    slips = rng.uniform(0, 1) + (not is_steady) * canvas.between(0.05, 0.5) * _normal(canvas, (*noisy.shape[:-1], 1))
    starts = slips.cumsum(axis=-2) + rng.random((*noisy.shape[:-2], 1, 1))
    wave = np.sin(2 * np.pi * (starts + np.arange(noisy.shape[-1]) / canvas.between(2.5, 40)))
    return noisy + canvas.between(0.2, 2.5) * _spread(noisy, truth) * wave, truth


def _irradiated(canvas: Canvas, noisy: np.ndarray, truth: np.ndarray) -> Recording:
    """Many hits of gamma rays or electrons, a pixel or a few in size. They are sharper than optics allow."""
    rng = canvas.rng
    hits = (rng.random(noisy.shape, np.float32) < canvas.between(0.001, 0.02)) * np.exp(_normal(canvas, noisy.shape))
    for _ in range(rng.integers(3)):
        tails = hits * (rng.random(noisy.shape, np.float32) < 0.5)
        hits = hits + rng.uniform(0.3, 1) * np.roll(tails, rng.integers(-1, 2, 2), (-2, -1))
    return noisy + canvas.between(2, 20) * _spread(noisy, truth) * hits, truth


def _flat_fielded(canvas: Canvas, noisy: np.ndarray, truth: np.ndarray) -> Recording:
    """After a correction of the shading, the noise depends on the place too."""
    return truth + (noisy - truth) * np.exp(canvas.between(0.1, 0.5) * canvas.smooth_field(25)), truth


def _rounded(canvas: Canvas, noisy: np.ndarray, truth: np.ndarray) -> Recording:
    """Stored as integers."""
    step = canvas.between(0.05, 1) * _spread(noisy, truth)
    return step * np.round(noisy / step), truth


def _saturated(canvas: Canvas, noisy: np.ndarray, truth: np.ndarray) -> Recording:
    """The brightest places reach the detector's limit."""
    limit = np.percentile(truth[0], canvas.rng.uniform(93, 100)) + 2 * _spread(noisy, truth)
    return np.minimum(noisy, limit), np.minimum(truth, limit)


def _with_constant_area(canvas: Canvas, noisy: np.ndarray, truth: np.ndarray) -> Recording:
    """Padding, a saturated band or a burnt-in label, which the search for them has missed."""
    rng = canvas.rng
    y, x = np.ogrid[: noisy.shape[-2], : noisy.shape[-1]]
    angle = rng.integers(4) * np.pi / 2 + canvas.chance(0.3) * rng.uniform(0, 1.5)
    along = x * np.cos(angle) + y * np.sin(angle)
    area = np.abs(along - rng.uniform(along.min(), along.max())) < canvas.between(1, 20)
    value = np.float32(rng.choice([-1, 1]) * canvas.between(1, 1000) * canvas.chance(0.7))
    return np.where(area, value, noisy), np.where(area, value, truth)


def _inverted(canvas: Canvas, noisy: np.ndarray, truth: np.ndarray) -> Recording:
    """Stored as a negative, so that the dark places have the most noise."""
    return -noisy, -truth


TRAITS: dict[Callable[[Canvas, np.ndarray, np.ndarray], Recording], float] = {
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
