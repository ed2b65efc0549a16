"""Known test signals that are added to an image, and what comes out of them: an artificial-star test."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Denoise = Callable[[np.ndarray, Sequence[int]], np.ndarray]
"""Given a (T, Z, Y, X, C) clip and some of its frames, returns those frames denoised."""

RADIUS_IN_SIGMAS = 3.5 / 1.2  # within which a spot's intensity is counted
SPACING_IN_RADII = (2.5, 5, 5)  # along Z, Y and X: so far apart that a network takes each for a lone spot
MOST_UNMEASURED = 0.05  # of a signal's pixels
MOST_PHOTONS = 1e9  # beyond so many their noise is nothing, and NumPy cannot draw it
WIDENINGS = np.linspace(0.5, 3, 126)


class Shape(NamedTuple):
    """A Gaussian on a small grid, which is flat along the axes that the network does not see."""

    squared_distances: np.ndarray
    """In sigmas."""

    @classmethod
    def of(cls, sigma: float, slices: int) -> Shape:
        """One that fits in so many slices."""
        reach = int(np.ceil(RADIUS_IN_SIGMAS * sigma))
        reaches = np.array([min(reach, (slices - 1) // 2), reach, reach])
        offsets = np.indices(2 * reaches + 1) - reaches[:, None, None, None]
        return cls(np.sum(np.square(offsets / sigma), axis=0))

    def pixels(self, widening: float = 1) -> np.ndarray:
        """With a peak of 1."""
        return np.asarray(np.exp(-self.squared_distances / (2 * widening**2)))

    @property
    def is_counted(self) -> np.ndarray:
        """The pixels within the radius."""
        return self.squared_distances <= RADIUS_IN_SIGMAS**2

    def widening(self, found: np.ndarray) -> float:
        """The width of the Gaussian that fits best, over this one's."""
        fits = [np.sum(found * self.pixels(factor)) / np.linalg.norm(self.pixels(factor)) for factor in WIDENINGS]
        return float(WIDENINGS[np.argmax(fits)])


@dataclass
class Probe:
    """One kind of test signal in one channel, at each of some heights. It sums up what comes out."""

    shape: Shape
    channel: int
    heights: np.ndarray
    gain: float
    """The height of a photon."""
    frames: int = 1
    """How many are looked at."""
    backgrounds: tuple[float, float] = (-np.inf, np.inf)
    """Signals go only where the image lies between these."""

    def __post_init__(self) -> None:
        self.found = np.zeros((len(self.heights), self.frames, *self.shape.squared_distances.shape))
        self.added = np.zeros_like(self.found)
        self.counts = np.zeros(len(self.heights), int)
        self._turns = itertools.cycle(range(len(self.heights)))

    def add_to(
        self, clip: np.ndarray, course: np.ndarray, rng: np.random.Generator
    ) -> list[tuple[int, tuple[slice, ...]]]:
        """Add signals that follow ``course`` over the frames, with their noise. Returns their levels and places."""
        placed = []
        for box in self._boxes(clip.shape[1:-1], rng):
            pixels = self._inside(clip, box)
            is_measured = np.isnan(pixels[:, self.shape.is_counted]).mean() < MOST_UNMEASURED
            if is_measured and self.backgrounds[0] <= np.nanmedian(pixels) < self.backgrounds[1]:
                level = next(self._turns)
                signal = self.heights[level] * np.multiply.outer(course, self.shape.pixels())
                pixels += self._with_noise(signal, rng)
                placed.append((level, box))
        return placed

    def _inside(self, clip: np.ndarray, box: tuple[slice, ...]) -> np.ndarray:
        return np.asarray(clip[..., self.channel][(slice(None), *box)])

    def _with_noise(self, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.gain * MOST_PHOTONS <= signal.max():
            return signal
        return np.asarray(self.gain * rng.poisson(signal / self.gain))

    def _boxes(self, size: Sequence[int], rng: np.random.Generator) -> list[tuple[slice, ...]]:
        """On a grid with a random origin, in a random order."""
        along_axes = []
        for length, side, radii in zip(size, self.shape.squared_distances.shape, SPACING_IN_RADII, strict=True):
            spacing = max(side, round(radii * (side // 2)))
            room = length - side + 1
            starts = range(rng.integers(min(spacing, room)), room, spacing) if room > 0 else range(0)
            along_axes.append([slice(start, start + side) for start in starts])
        boxes = list(itertools.product(*along_axes))
        return [boxes[index] for index in rng.permutation(len(boxes))]

    def note(self, placed: Sequence[tuple[int, tuple[slice, ...]]], added: np.ndarray, found: np.ndarray) -> None:
        """Take what the signals have added to the frames that are looked at, before and after denoising."""
        for level, box in placed:
            self.counts[level] += 1
            self.added[level] += np.nan_to_num(self._inside(added, box))
            self.found[level] += np.nan_to_num(self._inside(found, box))

    def intensities(self, sums: np.ndarray) -> np.ndarray:
        """For each height and frame, the total within the radius."""
        return np.asarray(sums[..., self.shape.is_counted].sum(axis=-1))
