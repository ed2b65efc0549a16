"""One quick pass over a plane, for its brightness, its noise, and the pixels that stand out."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from n2v.observing.flaws.windows import places_of, quantiles

BLOCK = 16  # pixels; brightness and noise are taken as even within a block
ROW_STEP = 4  # a block's medians come from every fourth row
STRIP = 4 * BLOCK  # rows that are worked on at once, so that they stay in the processor's cache
MEDIAN_LAPLACIAN = 0.6745 * 20**0.5  # derived: its median size in white noise of standard deviation 1
DARK_SHARE = 0.05  # the blocks below this quantile are the background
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

    @cached_property
    def background(self) -> float:
        """The level of the darkest blocks."""
        return float(np.quantile(self.levels, DARK_SHARE))

    @cached_property
    def background_sigma(self) -> float:
        """The noise of those blocks, which is 0 where most of their pixels are equal."""
        return float(np.median(self.sigmas[self.levels <= self.background]))


@np.errstate(invalid="ignore", over="ignore")  # infinite pixels count as not measured
def survey_plane(plane: np.ndarray) -> Survey:
    """Measure the blocks of a plane, and list the pixels that deserve a closer look."""
    step = _least_step(plane)
    strips = [_survey_strip(plane, top, step) for top in range(0, len(plane), STRIP)]
    levels, sigmas, suspects, contrasts = (np.concatenate(parts) for parts in zip(*strips, strict=True))
    measured = np.isfinite(levels + sigmas)
    return Survey(levels[measured], sigmas[measured], step, suspects, contrasts)


STEP_ROWS = 64  # enough rows to meet the least step


def _least_step(plane: np.ndarray) -> float:
    """It is 0 only if no two neighbours differ. A nearly blank plane must be read whole."""
    for lines in (plane[:: len(plane) // STEP_ROWS + 1], plane, plane.T):
        steps = np.abs(np.diff(lines))
        least = np.where(steps > 0, steps, np.inf).min(initial=np.inf)
        if np.isfinite(least):
            return float(least)
    return 0.0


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
