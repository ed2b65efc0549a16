"""The pixels of a plane that stand out, and what to hold them against: its noise, and the height of a photon.

A single photon is as sharp as a hot pixel; only its height differs.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from n2v.observing.planes import distances_from_centre, places_of, quantiles, run_starts, thinned, windows_at

BLOCK = 16  # pixels; brightness and noise are taken as even within a block
ROW_STEP = 4  # a block's medians come from every fourth row
STRIP = 4 * BLOCK  # rows that are worked on at once, so that they stay in the processor's cache
MEDIAN_LAPLACIAN = 0.6745 * 20**0.5  # derived: its median size in white noise of standard deviation 1
DARK_SHARE = 0.05  # the blocks below this quantile are the background
SUSPECT_SIGMAS = 5  # the search keeps a lone pixel that is so far from its neighbours


@dataclass(frozen=True)
class Overview:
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
def overview_of(plane: np.ndarray) -> Overview:
    """Measure the blocks of a plane, and list the pixels that deserve a closer look."""
    step = _least_step(plane)
    strips = [_overview_of_strip(plane, top, step) for top in range(0, len(plane), STRIP)]
    levels, sigmas, suspects, contrasts = (np.concatenate(parts) for parts in zip(*strips, strict=True))
    measured = np.isfinite(levels + sigmas)
    return Overview(levels[measured], sigmas[measured], step, suspects, contrasts)


STEP_ROWS = 64  # enough rows to meet the least step


def _least_step(plane: np.ndarray) -> float:
    """It is 0 only if no two neighbours differ. A nearly blank plane must be read whole."""
    for lines in (plane[:: len(plane) // STEP_ROWS + 1], plane, plane.T):
        steps = np.abs(np.diff(lines))
        least = np.where(steps > 0, steps, np.inf).min(initial=np.inf)
        if np.isfinite(least):
            return float(least)
    return 0.0


def _overview_of_strip(plane: np.ndarray, top: int, step: float) -> tuple[np.ndarray, ...]:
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


@dataclass(frozen=True)
class Peaks:
    """Pixels and their surroundings. A dark pixel is turned over, so that its height is positive too."""

    places: np.ndarray
    signs: np.ndarray
    bases: np.ndarray
    """The median of the pixels two steps away."""
    heights: np.ndarray
    sides: np.ndarray
    """The heights of the four neighbours above the base, as (peak, axis, side)."""


def measure_peaks(plane: np.ndarray, places: np.ndarray) -> Peaks:
    """Measure the pixel at each (row, column) of ``places``."""
    windows = windows_at(plane, places, 2)
    bases = quantiles(windows[:, distances_from_centre(2) == 2], 0.5)
    rises = windows[:, 2, 2] - bases
    signs = np.sign(rises)
    neighbours = np.stack([windows[:, [1, 3], 2], windows[:, 2, [1, 3]]], axis=1)
    sides = signs[:, None, None] * (neighbours - bases[:, None, None])
    return Peaks(places, signs, bases, np.abs(rises), sides)


def roughness(plane: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The standard deviation of the noise around each place. Fine detail counts as noise."""
    windows = windows_at(plane, places, RADIUS)
    steps = np.concatenate([np.diff(windows, axis=1), np.diff(windows, axis=2).swapaxes(1, 2)], axis=1)
    sizes = np.abs(steps).reshape(len(steps), steps.shape[1] * steps.shape[2])
    return quantiles(sizes, STEP_SHARE) / STEP_IN_SIGMAS


def photon_size(plane: np.ndarray, overview: Overview) -> float:
    """A generous estimate of the variance that light adds, over the brightness that it adds.

    Large photons would make the lit parts noisier than they are. Where nothing is lit, it is infinite: the lone
    pixels may then be all the light that there is.
    """
    sigma = max(overview.background_sigma, overview.step)
    limit = _limit_from_blocks(overview, sigma) or _limit_from_shapes(plane, sigma)
    return limit or _limit_from_texture(plane, overview) or np.inf


LIT_SIGMAS = 1.1  # a block is lit if it is so far above the background, which is 7 times the error of its median
FEWEST_LIT = 3  # so that one odd block cannot be the median
NOISIER = 1.4  # times the background's variance. A drift of the camera's offset adds no noise
HIGHEST_DRIFT = 0.9  # so light is counted from this quantile of the blocks that are no noisier than the background
DARK_NOISE_SHARE = 0.7  # so much of the background's variance is surely not due to the added light


def _limit_from_blocks(overview: Overview, sigma: float) -> float | None:
    """From wide light, however faint, that adds noise."""
    quiet = overview.levels[overview.sigmas <= overview.background_sigma]
    light = overview.levels.astype(np.float64) - np.quantile(quiet, HIGHEST_DRIFT)
    lit = (light > LIT_SIGMAS * sigma) & (overview.sigmas > 0)
    if lit.sum() < FEWEST_LIT:
        return None
    brightest = lit & (light >= np.median(light[lit]))
    variance = float(np.median(overview.sigmas[brightest])) ** 2
    if variance < NOISIER * overview.background_sigma**2:
        return None
    return (variance - DARK_NOISE_SHARE * overview.background_sigma**2) / float(np.median(light[brightest]))


SHAPE_SIGMAS = 1.1  # all of 3 x 3 pixels stand so far out of the noise once in 70 million places
FEWEST_SQUARES = 12  # of these, as in one spot. Fewer may be quiet by chance
MOST_SQUARES = 300  # enough for a median
BENDS = np.outer([1, -2, 1], [1, -2, 1]) / 6  # keeps white noise's variance, and next to nothing of a spot
MEDIAN_SQUARE = 0.455  # derived: of a normal distribution with a variance of 1


@np.errstate(invalid="ignore")  # infinite pixels count as not measured
def _limit_from_shapes(plane: np.ndarray, sigma: float) -> float | None:
    """From light of any size that lifts whole squares of 3 x 3 pixels above their surroundings."""
    light = plane - _surroundings(plane)
    corners = run_starts(run_starts(light > SHAPE_SIGMAS * sigma, 3, 0), 3, 1)
    squares = windows_at(light, thinned(places_of(corners), MOST_SQUARES) + 1, 1)
    bends = np.sum(squares * BENDS, axis=(1, 2))
    limits = (np.maximum(bends**2 / MEDIAN_SQUARE, sigma**2) / squares.mean(axis=(1, 2)))[np.abs(bends) > 0]
    return float(np.median(limits)) if len(limits) >= FEWEST_SQUARES else None


def _surroundings(plane: np.ndarray) -> np.ndarray:
    """For each pixel, the median of its block."""
    height, width = plane.shape
    medians = _block_medians(np.pad(plane, ((0, -height % BLOCK), (0, -width % BLOCK)), mode="reflect"))
    return medians.repeat(BLOCK, axis=0).repeat(BLOCK, axis=1)[:height, :width]


LAGS = (2, 8)  # pixels along a diagonal, so that neither stripes nor a scanner's smear count
TEXTURE_ERRORS = 4  # standard errors
MOST_PULSES = 0.003  # of the pixels. Among more lone bright ones than a camera has defects, the texture may be theirs


def _limit_from_texture(plane: np.ndarray, overview: Overview) -> float | None:
    """From faint light all over the plane, which makes far pixels differ more than near ones. A drift does not."""
    if np.count_nonzero(overview.contrasts > 0) > MOST_PULSES * plane.size:
        return None
    calm = plane.astype(np.float64)
    calm[*overview.suspects.T] = np.nan
    near, far = (_squared_bends(calm, lag) for lag in LAGS)
    if not (len(near) and len(far)):
        return None
    texture = far.mean() - near.mean()
    error = np.sqrt(far.var() / len(far) + near.var() / len(near))
    return float(near.mean() / np.sqrt(texture)) if texture > TEXTURE_ERRORS * error else None


@np.errstate(invalid="ignore")
def _squared_bends(plane: np.ndarray, lag: int) -> np.ndarray:
    """Those that are known. Their mean in white noise is its variance."""
    bends = plane[: -2 * lag, : -2 * lag] - 2 * plane[lag:-lag, lag:-lag] + plane[2 * lag :, 2 * lag :]
    return np.asarray(bends[np.isfinite(bends)] ** 2 / 6)
