"""What scenes are drawn with. Everything here works on planes and on volumes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import fft

_TINY = 1e-12


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """A number between two others, as likely to be in one octave as in any other."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def standardised(x: np.ndarray) -> np.ndarray:
    """With a mean of 0 and a standard deviation of 1."""
    return np.asarray((x - x.mean()) / (x.std() + _TINY), np.float32)


@dataclass(frozen=True)
class Canvas:
    """A grid of pixels, and the generator that draws on it. Lengths are in pixels along X."""

    rng: np.random.Generator
    shape: tuple[int, ...]
    slice_step: float = 1.0
    """The distance between the slices of a volume."""

    @property
    def steps(self) -> np.ndarray:
        """The distance between pixels along each axis."""
        return np.array([self.slice_step, 1, 1][-len(self.shape) :], float)

    def blank(self) -> np.ndarray:
        """Zeros."""
        return np.zeros(self.shape, np.float32)

    def between(self, low: float, high: float) -> float:
        """A random size or strength."""
        return log_uniform(self.rng, low, high)

    def chance(self, share: float) -> bool:
        """True in this share of the cases."""
        return bool(self.rng.random() < share)

    def smooth_field(self, grain: float, most_stretch: float = 1.5) -> np.ndarray:
        """Standardised random values, blurred over ``grain``, and further along one direction."""
        frequencies = self._frequencies(most_stretch)
        return self._filtered(np.exp(-2 * (np.pi * grain * frequencies) ** 2) + _TINY)

    def rough_field(self, most_stretch: float = 1.5) -> np.ndarray:
        """The same with detail of every size, as natural textures have."""
        knee = 1 / self.between(6, 100)
        return self._filtered((knee**2 + self._frequencies(most_stretch) ** 2) ** -self.rng.uniform(0.5, 1.2))

    def wavy_field(self, period: float) -> np.ndarray:
        """The same with one wavelength."""
        width = self.between(0.05, 0.4)
        return self._filtered(np.exp(-(((self._frequencies(4) * period - 1) / width) ** 2)) + _TINY)

    def _frequencies(self, most_stretch: float) -> np.ndarray:
        along = [fft.fftfreq(side, step) for side, step in zip(self.shape, self.steps, strict=True)]
        along[-1] = fft.rfftfreq(self.shape[-1])
        grids = np.meshgrid(*(values.astype(np.float32) for values in along), indexing="ij", sparse=True)
        extra = (self.between(1, most_stretch) ** 2 - 1) ** 0.5 * self.direction()
        stretched = sum(float(part) * grid for part, grid in zip(extra, grids, strict=True))
        return np.asarray(np.sqrt(sum(grid**2 for grid in grids) + stretched**2))

    def _filtered(self, amplitudes: np.ndarray) -> np.ndarray:
        spectrum = fft.rfftn(self.rng.standard_normal(self.shape, np.float32)) * amplitudes
        spectrum.flat[0] = 0
        return standardised(fft.irfftn(spectrum, self.shape))

    def direction(self) -> np.ndarray:
        """A random unit vector."""
        vector = self.rng.standard_normal(len(self.shape))
        return np.asarray(vector / np.linalg.norm(vector))

    def places(self, spacing: float) -> np.ndarray:
        """Random positions, about this far apart, as (count, axes)."""
        extent = self.steps * self.shape
        count = max(1, round(np.prod(np.maximum(extent / spacing, 1))))
        return np.asarray(self.rng.random((count, len(extent))) * extent)

    def dots(self, places: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each weight, shared among the pixels around its place. What leaves one side comes in at the other."""
        pixels = places / self.steps
        first = np.floor(pixels).astype(int)
        total = np.zeros(int(np.prod(self.shape)))
        for corner in np.ndindex((2,) * len(self.shape)):
            shares = np.prod(1 - np.abs(first + corner - pixels), axis=1)
            indices = np.ravel_multi_index(tuple((first + corner).T), self.shape, mode="wrap")
            total += np.bincount(indices, weights * shares, len(total))
        return total.reshape(self.shape).astype(np.float32)

    def ovals(self, radii: np.ndarray, places: np.ndarray) -> Iterator[tuple[tuple[slice, ...], np.ndarray]]:
        """For each oval, the box around it, and there each pixel's distance from its rim: negative inside."""
        wobble = self.rng.uniform(0, 0.2) * self.smooth_field(float(np.median(radii)) * self.between(0.3, 1))
        longest = self.between(1.2, 4)
        for radius, place in zip(radii, places, strict=True):
            reach = 1.6 * radius + 2
            low = np.maximum((place - reach) // self.steps, 0).astype(int)
            high = np.minimum((place + reach) // self.steps + 1, self.shape).astype(int)
            box = tuple(map(slice, low, high))
            offsets = [grid * step - at for grid, step, at in zip(np.ogrid[box], self.steps, place, strict=True)]
            across = sum(part * offset for part, offset in zip(self.direction(), offsets, strict=True))
            squared = sum(offset**2 for offset in offsets) + (self.between(1, longest) ** 2 - 1) * across**2
            yield box, np.sqrt(squared) - radius * (1 + wobble[box].clip(-0.5, 0.5))
