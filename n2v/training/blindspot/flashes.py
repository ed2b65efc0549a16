"""Artificial events in single frames, from which a network learns not to carry a real one into another frame."""

from __future__ import annotations

import numpy as np

from n2v.imaging.movies.context import TimeContext

# All chosen by trial, to span the events that a movie may hold. With fewer flashes, a real one spread to other frames.
SHARE_OF_PATCHES = 0.5
MOST_PER_PATCH = 4
SHARE_IN_NEIGHBOURS = 0.55  # the rest light up the frame that is denoised
LOG_RADII = (0, 3.2)  # 1 to 25 pixels
LOG_STRENGTHS_IN_NEIGHBOURS = (-1, 3.4)  # 0.4 to 30 standard deviations of the image
LOG_STRENGTHS_IN_FRAME = (-1, 2.3)  # 0.4 to 10
SIGNS = (1, 1, 1, -0.2)  # a quarter are faint and dark
# Powers of the Gaussian's exponent. A sharp edge in the frame itself would be an error that nothing could predict.
SHARPNESS_IN_NEIGHBOURS = (1, 8)
SHARPNESS_IN_FRAME = (1, 2)
_FAR = 9  # in squared radii; beyond it a flash is nothing, and its power would overflow


def add_flashes(pixels: np.ndarray, context: TimeContext, rng: np.random.Generator) -> np.ndarray:
    """The patch, at times with a few spots lit in single frames."""
    if rng.random() >= SHARE_OF_PATCHES:
        return pixels
    frames = context.unpack(pixels.copy())
    for _ in range(rng.integers(1, MOST_PER_PATCH + 1)):
        frame = rng.integers(1, context.frames) if rng.random() < SHARE_IN_NEIGHBOURS else 0
        flash = _flash(pixels.shape[:-1], rng, in_neighbour=bool(frame))
        frames[..., frame, :] += flash[..., None] / context.lengths[frame]  # a mean dilutes it
    return frames.reshape(pixels.shape)


def _flash(shape: tuple[int, ...], rng: np.random.Generator, *, in_neighbour: bool) -> np.ndarray:
    radius = np.exp(rng.uniform(*LOG_RADII))
    places: tuple[np.ndarray, ...] = np.indices(shape, np.float32, sparse=True)
    centre = [rng.uniform(0, side) for side in shape]
    squared_distance = sum(((place - middle) / radius) ** 2 for place, middle in zip(places, centre, strict=True))
    sharpness = rng.choice(SHARPNESS_IN_NEIGHBOURS if in_neighbour else SHARPNESS_IN_FRAME)
    spot = np.exp(-(np.minimum(squared_distance, _FAR) ** sharpness))
    log_strengths = LOG_STRENGTHS_IN_NEIGHBOURS if in_neighbour else LOG_STRENGTHS_IN_FRAME
    strength = np.exp(rng.uniform(*log_strengths)) * rng.choice(SIGNS)
    return (strength * spot).astype(np.float32)
