"""Noise as detectors add it: photons, their amplification, and the readout."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from n2v.training.simulation.drawing import log_uniform
from n2v.training.simulation.smearing import smeared

NOISE_SHARES = (0.06, 3.5)  # the noise's standard deviation, over the scene's
NOISE_SHARES_OF_MOVIES = (0.05, 4.5)  # whose light is spread over many frames
LEAST_SPREAD = 0.15  # of the scene's mean, so that flat scenes get strong noise too
FEWEST_PHOTONS = 0.1  # in the mean pixel
MOST_COUNTED = 30  # from so many photons on, their noise is Gaussian, which is quicker to draw
GAUSSIAN_SHARE = 0.22  # of the images have no photon noise,
COUNTING_SHARE = 0.25  # and so many of the others no read noise
AMPLIFIED_SHARE = 0.4  # have a photomultiplier's or an EMCCD's random gain
FAINT_SHARE = 0.3  # of the images with independent noise have a correlation too faint for a footprint:
FAINT_LEAKS = (-0.03, 0.07)  # the share of a pixel's noise that goes to each neighbour, about half that correlation


class Exposure(NamedTuple):
    """What a detector adds to a scene."""

    noise: np.ndarray
    variance: np.ndarray
    """Its expected square at each pixel."""


def expose(
    rng: np.random.Generator, scene: np.ndarray, *, correlated: bool = False, is_movie: bool = False
) -> Exposure:
    """Noise of a random kind and strength. It is ``correlated`` between pixels, or else hardly at all.

    The first axis of a movie is time, along which it is never correlated.
    """
    mean = float(scene.mean())
    share = log_uniform(rng, *(NOISE_SHARES_OF_MOVIES if is_movie else NOISE_SHARES))
    variance = (share * max(float(scene.std()), LEAST_SPREAD * mean)) ** 2
    read_share = 1.0
    if rng.random() > GAUSSIAN_SHARE:
        read_share = 0.0 if rng.random() < COUNTING_SHARE else log_uniform(rng, 0.02, 0.8)
    noise = (read_share * variance) ** 0.5 * rng.standard_normal(scene.shape, np.float32)
    expected = np.full_like(scene, read_share * variance)
    if read_share < 1:
        gain_variance = rng.uniform(0.05, 1) if rng.random() < AMPLIFIED_SHARE else 0
        photon = min((1 - read_share) * variance / mean / (1 + gain_variance), mean / FEWEST_PHOTONS)
        noise += photon * _counting_noise(rng, scene / photon, gain_variance)
        expected += photon * (1 + gain_variance) * scene
    if correlated:
        noise = smeared(rng, noise, rank=scene.ndim - is_movie)
    elif rng.random() < FAINT_SHARE:
        for axis in (-1, -2)[: rng.integers(1, 3)]:
            leak = rng.uniform(*FAINT_LEAKS)
            noise = ndimage.correlate1d(noise, [leak, 1, leak], axis)
    return Exposure(noise, expected)


def _counting_noise(rng: np.random.Generator, photons: np.ndarray, gain_variance: float) -> np.ndarray:
    if photons.min() > MOST_COUNTED:
        return np.asarray(np.sqrt(photons * (1 + gain_variance)) * rng.standard_normal(photons.shape, np.float32))
    counts = rng.poisson(photons)
    amplified = rng.gamma(counts / gain_variance, gain_variance) if gain_variance else counts
    return np.asarray(amplified - photons, np.float32)
