"""The pixels of a plane that stand out, and what to hold them against: its noise, and the height of a photon.

A single photon is as sharp as a hot pixel; only its height differs.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from n2v.observing.planes import distances_from_centre, places_of, quantiles, thinned, windows_at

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


HIDDEN_PHOTON = 0.4  # in standard deviations of the noise: photons that are too small to show still skew it
HIDDEN_IN_SMALL_PLANE = 1  # which holds too few pulses to show even larger ones


def photon_size(plane: np.ndarray, overview: Overview) -> float:
    """A generous estimate of the variance that light adds, over the brightness that it adds."""
    sigma = max(overview.background_sigma, overview.step)
    limits = [_limit_from_light(overview, sigma), _size_of_pulses(plane, overview)]
    hidden = HIDDEN_PHOTON if plane.size * COMMON_IF_FAINT > FEWEST_PULSES else HIDDEN_IN_SMALL_PLANE
    return min((limit for limit in limits if limit is not None), default=hidden * sigma)


LIT_SIGMAS = 1.1  # a block is lit if it is so far above the background, which is 7 times the error of its median
FEWEST_LIT = 3  # so that one odd block cannot be the median
# A camera's offset may drift across the plane. So a rise is light only if it adds noise, or is higher than a drift.
NOISIER = 1.4  # times the background's variance
DRIFT_SIGMAS = 3.1
DARK_NOISE_SHARE = 0.7  # so much of the background's variance is surely not due to the added light


def _limit_from_light(overview: Overview, sigma: float) -> float | None:
    """Large photons would make the bright parts noisier than they are. None if no part is bright."""
    light = overview.levels.astype(np.float64) - overview.background
    lit = (light > LIT_SIGMAS * sigma) & (overview.sigmas > 0)
    if lit.sum() < FEWEST_LIT:
        return None
    brightest = lit & (light >= np.median(light[lit]))
    rise = float(np.median(light[brightest]))
    variance = float(np.median(overview.sigmas[brightest])) ** 2
    dark_variance = min(overview.background_sigma**2, variance)
    if variance < NOISIER * dark_variance and rise < DRIFT_SIGMAS * sigma:
        return None
    return (variance - DARK_NOISE_SHARE * dark_variance) / rise


MOST_SAMPLES = 300  # enough for a share and a median
PULSE_SIGMAS = 5.1  # a pulse stands so far out of the noise,
PULSE_SPILL = 0.2  # and along one axis, its neighbours have less than this share of its height
FAINT_SIGMAS = 25.1  # many photons are fainter than this, and few hot pixels
HIGHEST_SIGMAS = 150.1  # no detector that has read noise lifts its usual photon further above it
# Pulses are photons if they fill more of the plane than a camera's defects do.
COMMON_IF_FAINT = 5e-4
COMMON = 3e-3
FEWEST_PULSES = 6  # fewer may be all the hot pixels of a small plane
SIZE_IN_MEDIANS = 3  # derived: for exponential heights, variance over mean is 2.9 times the median


def _size_of_pulses(plane: np.ndarray, overview: Overview) -> float | None:
    """The size of the lone bright pixels, if they can be photons."""
    bright = overview.suspects[overview.contrasts > 0]
    peaks = measure_peaks(plane, thinned(bright, MOST_SAMPLES))
    sigmas = np.maximum(roughness(plane, peaks.places), overview.step)
    lone = np.fmin.reduce(peaks.sides.mean(axis=2), axis=1) < PULSE_SPILL * peaks.heights
    pulses = lone & (peaks.signs > 0) & (peaks.heights > PULSE_SIGMAS * sigmas)
    if not pulses.any():
        return None
    in_sigmas = peaks.heights[pulses] / sigmas[pulses]
    share_of_each = len(bright) / len(pulses) / (len(overview.levels) * BLOCK**2)
    common = share_of_each * len(in_sigmas) > COMMON and np.median(in_sigmas) < HIGHEST_SIGMAS
    common_if_faint = share_of_each * (in_sigmas < FAINT_SIGMAS).sum() > COMMON_IF_FAINT
    size = SIZE_IN_MEDIANS * float(np.median(peaks.heights[pulses]))
    if len(in_sigmas) >= FEWEST_PULSES and (common or common_if_faint):
        return size
    if overview.background_sigma > 0:
        return None
    # With no read noise, even a few pulses are photons, unless most of the light comes in single counts.
    light = plane[plane > overview.background] - overview.background
    single_counts = np.count_nonzero(light < 1.5 * overview.step)
    return SIZE_IN_MEDIANS * overview.step if 2 * single_counts > len(light) else size
