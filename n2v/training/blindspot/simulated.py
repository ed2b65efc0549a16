"""Examples with a known truth, for noise that neighbours share: its likeness is added to images that have none.

Half of them are generated scenes. The others are the network's own results on the user's images, which show what
kind of specimen there is. docs/method.md has the reasons.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from n2v.observing.noise.profile import NoiseProfile
from n2v.training.simulation.drawing import log_uniform
from n2v.training.simulation.fields import noise_field
from n2v.training.simulation.scenes import scene

SCENE_PIXELS = 2**21  # in all; about a second to draw
SCENE_SHAPE = {2: (128, 128), 3: (20, 64, 64)}
FIELD_PIXELS = 2**20  # of noise, from which each example takes a random window
NOISE_SHARES = (0.1, 2)  # the noise's standard deviation, over a generated scene's
LEAST_SPREAD = 0.15  # of a scene's mean, so that flat scenes get strong noise too
LEAST_READ_SHARE = 0.02  # of the noise's variance does not grow with intensity, so that no place is free of noise
LEAST_SIGMA = 0.05  # of the typical one, for the same reason


def generated_scenes(rng: np.random.Generator, patch: Sequence[int], most_pixels: float) -> list[np.ndarray]:
    """Scenes that hold a patch, and a few more."""
    shape = tuple(np.maximum(SCENE_SHAPE[len(patch)], patch).tolist())
    return [scene(rng, shape) for _ in range(math.ceil(min(SCENE_PIXELS, most_pixels) / math.prod(shape)))]


class SimulatedNoise:
    """The examples of one channel. Its profile is on the network's scale."""

    def __init__(
        self, profile: NoiseProfile, scenes: Sequence[np.ndarray], patch: Sequence[int], rng: np.random.Generator
    ) -> None:
        self.profile = profile
        self.scenes = scenes
        self.patch = tuple(patch)
        growth = max(1, (FIELD_PIXELS / math.prod(patch)) ** (1 / len(patch)))
        self.field = noise_field(rng, profile.spectrum, profile.along_z, [round(growth * side) for side in patch])
        self.typical = float(np.sqrt(np.mean(np.square(profile.sigmas))))
        self._own: list[tuple[np.ndarray, np.ndarray]] = []

    def take_results(self, results: np.ndarray) -> None:
        """Use these denoised patches as truths from now on."""
        sigmas = np.interp(results, self.profile.intensities, self.profile.sigmas).astype(np.float32)
        self._own = list(zip(results, np.maximum(sigmas, np.float32(LEAST_SIGMA * self.typical)), strict=True))

    def examples(self, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Noisy patches, their truths, and weights under which the noise has its typical variance in each."""
        drawn = [self._own_result(rng) if self._own and index % 2 else self._generated(rng) for index in range(count)]
        truths, sigmas = map(np.stack, zip(*drawn, strict=True))
        noise = np.stack([self._window(self.field, rng) for _ in drawn])
        means = sigmas.mean(axis=tuple(range(1, sigmas.ndim)), keepdims=True)
        return [truths + sigmas * noise, truths, np.float32(self.typical**2 / sigmas.size) / (means * sigmas)]

    def _own_result(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        truth, sigmas = self._own[rng.integers(len(self._own))]
        flips = self._flips(rng)
        return truth[flips], sigmas[flips]

    def _generated(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        truth = self._window(self.scenes[int(rng.integers(len(self.scenes)))], rng)[self._flips(rng)]
        mean = float(truth.mean())
        sigma = log_uniform(rng, *NOISE_SHARES) * max(float(truth.std()), LEAST_SPREAD * mean)
        read_share = rng.uniform(LEAST_READ_SHARE, 1)
        sigmas = self.typical * np.sqrt(read_share + (1 - read_share) / mean * truth)
        return truth * (self.typical / sigma), sigmas

    def _window(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        corner = rng.integers(np.subtract(image.shape, self.patch) + 1)
        return image[*map(slice, corner, corner + self.patch)]

    def _flips(self, rng: np.random.Generator) -> tuple[slice, ...]:
        return tuple(slice(None, None, 1 if rng.random() < 0.5 else -1) for _ in self.patch)
