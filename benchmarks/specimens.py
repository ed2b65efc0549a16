"""Generated specimens with no noise, and a camera that adds it.

    rng = np.random.default_rng(0)
    specimen = SPECIMENS["filaments"](rng, (256, 256))
    noisy, truth = camera(rng, 20 * specimen + 1)

Each specimen takes a random generator, a shape in Y and X, and optionally the blur of the optics in pixels, which is
otherwise drawn from ``BLURS``. It runs from 0 to about 1, and is never negative.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

Shape = tuple[int, int]

BLURS = (0.7, 2.5)  # the standard deviation of the optics' blur, in pixels: from undersampled to oversampled
BRIGHT_PERCENTILE = 99.9  # the pixel that is scaled to 1


@dataclass(frozen=True)
class Specimen:
    """A kind of specimen, seen through optics."""

    draw: Callable[[np.random.Generator, Shape], np.ndarray]
    """Draws it as it would look with no blur."""

    def __call__(self, rng: np.random.Generator, shape: Shape = (256, 256), blur: float | None = None) -> np.ndarray:
        if blur is None:
            blur = log_uniform(rng, *BLURS)
        seen = ndimage.gaussian_filter(self.draw(rng, shape), blur)
        return np.asarray(seen / (np.percentile(seen, BRIGHT_PERCENTILE) or 1))


def camera(
    rng: np.random.Generator,
    photons: np.ndarray,
    gain: float = 2,
    offset: float = 100,
    read_noise: float = 3,
    rounded: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """The noisy image of these mean photon counts, and its truth. Both are float32, in the camera's counts."""
    noisy = gain * rng.poisson(photons) + read_noise * rng.standard_normal(photons.shape) + offset
    if rounded:
        noisy = np.rint(noisy)
    return noisy.astype(np.float32), (gain * photons + offset).astype(np.float32)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """A number between two others, as likely to be in one octave as in any other."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def random_field(rng: np.random.Generator, shape: tuple[int, ...], grain: float | tuple[float, ...]) -> np.ndarray:
    """Smooth random values with a mean of 0 and a standard deviation of 1. ``grain`` is their blur in pixels."""
    field = ndimage.gaussian_filter(rng.standard_normal(shape), grain)
    return np.asarray((field - field.mean()) / field.std())


def _cells(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Oval cells with a texture, on an empty background."""
    distance, cell = _nearest_seed(rng, shape, spacing=rng.uniform(30, 60), stretch=rng.uniform(1, 1.5))
    radii = rng.uniform(7, 18, cell.max() + 1)
    brightness = rng.uniform(0.3, 1, cell.max() + 1)
    texture = np.exp(rng.uniform(0.15, 0.5) * random_field(rng, shape, rng.uniform(0.8, 3)))
    return np.asarray((distance < radii[cell]) * brightness[cell] * texture)


def _sparse_spots(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return _points(rng, shape, density=log_uniform(rng, 5e-4, 3e-3))


def _crowded_spots(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return _points(rng, shape, density=log_uniform(rng, 0.008, 0.12))


def _filaments(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    return _lines(rng, shape, bend=rng.uniform(0.03, 0.12), directions=np.pi)


def _fibres(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Straight fibres, which are nearly parallel in some specimens."""
    return _lines(rng, shape, bend=0, directions=log_uniform(rng, 0.05, np.pi))


def _fine_texture(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """A grain that fills the field and is as fine as the optics allow."""
    return np.asarray(np.exp(rng.uniform(0.4, 1.2) * random_field(rng, shape, rng.uniform(0.3, 1))))


def _membranes(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """A sheet of cells of different brightness, with bright borders."""
    cell = _nearest_seed(rng, shape, spacing=rng.uniform(15, 45))[1]
    border = ndimage.maximum_filter(cell, 2) != ndimage.minimum_filter(cell, 2)
    inside = rng.uniform(0, 0.25, cell.max() + 1)[cell]
    return np.asarray(inside + border * np.exp(0.3 * random_field(rng, shape, 8)))


def _haze(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Light from out of focus."""
    return np.asarray(np.exp(0.5 * random_field(rng, shape, rng.uniform(6, 20))))


def _brightfield(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Dark cells with a bright halo, on a bright and unevenly lit background."""
    cells = _cells(rng, shape)
    relief = cells - 0.8 * ndimage.gaussian_filter(cells, 4)
    return np.asarray(np.exp(-0.8 * relief + 0.04 * random_field(rng, shape, 25)))


def _periodic(rng: np.random.Generator, shape: Shape) -> np.ndarray:
    """Gently bent bands, as in muscle, or a lattice of two such sets."""
    y, x = np.indices(shape)
    period = rng.uniform(6, 16)
    angle = rng.uniform(0, np.pi)
    pattern = np.ones(shape)
    for turn in range(rng.integers(1, 3)):
        across = y * np.sin(angle + turn * np.pi / 2) + x * np.cos(angle + turn * np.pi / 2)
        pattern *= 1 + np.cos(2 * np.pi * across / period + random_field(rng, shape, 20))
    return pattern


def _points(rng: np.random.Generator, shape: Shape, density: float) -> np.ndarray:
    """Points of unequal brightness. ``density`` is their number per pixel."""
    count = max(1, round(density * shape[0] * shape[1]))
    return _deposit(shape, rng.random((count, 2)) * shape, rng.lognormal(0, 0.3, count))


def _lines(rng: np.random.Generator, shape: Shape, bend: float, directions: float) -> np.ndarray:
    """Lines that turn by about ``bend`` per pixel, and start within ``directions`` of one heading. In radians."""
    length = max(shape)
    count = max(2, round(log_uniform(rng, 0.04, 0.4) * min(shape)))
    start = rng.uniform(0, np.pi) + rng.uniform(-directions, directions, (count, 1))
    heading = start + np.cumsum(bend * rng.standard_normal((count, length)), axis=1)
    paths = np.cumsum(np.stack([np.sin(heading), np.cos(heading)], axis=-1), axis=1)
    paths += rng.random((count, 1, 2)) * shape - paths.mean(axis=1, keepdims=True)
    return _deposit(shape, paths.reshape(-1, 2), rng.uniform(0.3, 1, count).repeat(length))


def _deposit(shape: Shape, places: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Share each weight among the four pixels around its place. Places outside the image are dropped."""
    image = np.zeros(shape)
    for corner in np.ndindex(2, 2):
        pixels = np.floor(places).astype(int) + corner
        shares = weights * np.prod(1 - np.abs(places - pixels), axis=1)
        inside = np.all((pixels >= 0) & (pixels < shape), axis=1)
        np.add.at(image, tuple(pixels[inside].T), shares[inside])
    return image


def _nearest_seed(
    rng: np.random.Generator, shape: Shape, spacing: float, stretch: float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Scatter seeds about ``spacing`` apart. For each pixel, the distance to the nearest seed, and its number."""
    count = max(2, round(shape[0] * shape[1] / spacing**2))
    seeds = np.zeros(shape, int)
    seeds[rng.integers(shape[0], size=count), rng.integers(shape[1], size=count)] = np.arange(1, count + 1)
    distance, nearest = ndimage.distance_transform_edt(seeds == 0, sampling=(1, stretch), return_indices=True)
    return distance, seeds[tuple(nearest)]


SPECIMENS = {
    "cells": Specimen(_cells),
    "sparse_spots": Specimen(_sparse_spots),
    "crowded_spots": Specimen(_crowded_spots),
    "filaments": Specimen(_filaments),
    "fibres": Specimen(_fibres),
    "fine_texture": Specimen(_fine_texture),
    "membranes": Specimen(_membranes),
    "haze": Specimen(_haze),
    "brightfield": Specimen(_brightfield),
    "periodic": Specimen(_periodic),
}
