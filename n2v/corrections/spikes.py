"""Pixels that stand out from their neighbours: a quick search for them, and the measures of each."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from n2v.corrections.windows import places_of, quantiles, windows_at

BLOCK = 16  # pixels; brightness and noise are taken as even within a block
ROW_STEP = 4  # a block's medians come from every fourth row
STRIP = 4 * BLOCK  # rows that are worked on at once, so that they stay in the processor's cache
MEDIAN_LAPLACIAN = 0.6745 * 20**0.5  # derived: its median size in white noise of standard deviation 1
SUSPECT_SIGMAS = 5  # the search keeps a lone pixel that is so far from its neighbours


@dataclass(frozen=True)
class Survey:
    """What one pass over a plane finds."""

    levels: np.ndarray
    sigmas: np.ndarray
    """The median and the noise of each block that holds measured pixels."""
    step: float
    """The least difference between neighbours: one count, in an image of whole numbers."""
    suspects: np.ndarray
    """The (row, column) of each pixel that stands out from its four neighbours,"""
    contrasts: np.ndarray
    """and by how much it exceeds their mean."""


def survey(plane: np.ndarray) -> Survey:
    """Measure the blocks of a plane, and list the pixels that deserve a closer look."""
    step = _least_step(plane)
    strips = [_survey_strip(plane, top, step) for top in range(0, len(plane), STRIP)]
    levels, sigmas, suspects, contrasts = (np.concatenate(parts) for parts in zip(*strips, strict=True))
    measured = np.isfinite(levels + sigmas)
    return Survey(levels[measured], sigmas[measured], step, suspects, contrasts)


STEP_ROWS = 64  # enough rows to meet the least step


def _least_step(plane: np.ndarray) -> float:
    rows = plane[:: len(plane) // STEP_ROWS + 1]
    steps = np.abs(np.diff(rows))
    least = np.where(steps > 0, steps, np.inf).min(initial=np.inf)
    return float(least) if np.isfinite(least) else 0.0


def _survey_strip(plane: np.ndarray, top: int, step: float) -> tuple[np.ndarray, ...]:
    framed = _framed_strip(plane, top)
    pixels = framed[1:-1, 1:-1]
    levels = _block_medians(pixels)
    laplacian = _laplacian(framed)
    sizes = np.abs(laplacian)
    sigmas = _block_medians(sizes) / MEDIAN_LAPLACIAN
    if not np.isfinite(sizes.max()):
        laplacian = _laplacian_with_gaps(framed)
        sizes = np.abs(laplacian)
    limits = (4 * SUSPECT_SIGMAS * np.fmax(sigmas, step)).repeat(BLOCK, axis=1)
    standing_out = sizes.reshape(len(limits), BLOCK, -1) > limits[:, None]
    places = places_of(standing_out.reshape(sizes.shape))
    places = places[(places < (len(plane) - top, plane.shape[1])).all(axis=1)]
    contrasts = laplacian[tuple(places.T)] / 4
    return levels.ravel(), sigmas.ravel(), places + np.array([top, 0]), contrasts


def _framed_strip(plane: np.ndarray, top: int) -> np.ndarray:
    """A strip of whole blocks with a frame of one pixel. Beyond its edges, the plane is mirrored."""
    height, width = plane.shape
    bottom = min(top + STRIP, height)
    rows = plane[max(top - 1, 0) : bottom + 1]
    below = -(bottom - top) % BLOCK + (bottom == height)
    return np.pad(rows, ((int(top == 0), below), (1, -width % BLOCK + 1)), mode="reflect")


def _neighbours(framed: np.ndarray) -> tuple[np.ndarray, ...]:
    return framed[:-2, 1:-1], framed[2:, 1:-1], framed[1:-1, :-2], framed[1:-1, 2:]


def _laplacian(framed: np.ndarray) -> np.ndarray:
    laplacian = 4 * framed[1:-1, 1:-1]
    for neighbour in _neighbours(framed):
        laplacian -= neighbour
    return laplacian


def _laplacian_with_gaps(framed: np.ndarray) -> np.ndarray:
    """The same from the measured neighbours only."""
    total = np.zeros_like(framed[1:-1, 1:-1])
    count = np.zeros_like(total)
    for neighbour in _neighbours(framed):
        difference = framed[1:-1, 1:-1] - neighbour
        measured = np.isfinite(difference)
        np.add(total, difference, out=total, where=measured)
        count += measured
    return 4 * total / np.maximum(count, 1)


def _block_medians(strip: np.ndarray) -> np.ndarray:
    down, across = (side // BLOCK for side in strip.shape)
    blocks = strip[1::ROW_STEP].reshape(down, -1, across, BLOCK).swapaxes(1, 2)
    return quantiles(blocks.reshape(down * across, -1), 0.5).reshape(down, across)


RADIUS = 5  # of the window in which a pixel's noise is measured
STEP_SHARE = 0.7  # a quantile of the steps in that window, low enough for a track not to count
STEP_IN_SIGMAS = 1.036 * 2**0.5  # derived: that quantile in white noise of standard deviation 1
_DISTANCES = np.abs(np.indices((2 * RADIUS + 1,) * 2) - RADIUS).max(axis=0)


@dataclass(frozen=True)
class Spikes:
    """Pixels and their surroundings. A dark pixel is turned over, so that its height is positive too."""

    places: np.ndarray
    signs: np.ndarray
    bases: np.ndarray
    """The median of the pixels two steps away."""
    heights: np.ndarray
    sides: np.ndarray
    """The heights of the four neighbours above the base, as (spike, axis, side)."""
    sigmas: np.ndarray
    """The roughness of the window, be it noise or detail."""


def measure_spikes(plane: np.ndarray, places: np.ndarray) -> Spikes:
    """Take a closer look at these pixels."""
    windows = windows_at(plane, places, RADIUS)
    bases = quantiles(windows[:, _DISTANCES == 2], 0.5)
    rises = windows[:, RADIUS, RADIUS] - bases
    signs = np.sign(rises)
    either_side = [RADIUS - 1, RADIUS + 1]
    sides = np.stack([windows[:, either_side, RADIUS], windows[:, RADIUS, either_side]], axis=1)
    sides = signs[:, None, None] * (sides - bases[:, None, None])
    steps = np.concatenate([np.diff(windows, axis=1), np.diff(windows, axis=2).swapaxes(1, 2)], axis=1)
    steps = np.abs(steps).reshape(-1, steps.shape[1] * steps.shape[2])
    sigmas = quantiles(steps, STEP_SHARE) / STEP_IN_SIGMAS
    return Spikes(places, signs, bases, np.abs(rises), sides, sigmas)
