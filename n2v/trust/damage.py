"""The faults that only large chunks show: local damage beyond what noise can explain, and events that were smeared."""

from __future__ import annotations

import warnings
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from n2v.observing.noise.blocks import TINY, finest
from n2v.trust.measures import share_lost

SPOT = 3  # pixels on a side
WINDOWS = (SPOT, 7, 15)
PLANES = 5  # frames, or else slices, over which the middle window is averaged too
NOISE_WINDOW = 15
LEAST_VARIANCE = 0.05  # of the mean one, for places that are saturated or black
LEAST_NOISY = 2 * LEAST_VARIANCE
CHANCE = 5.5  # standard errors, which noise passes in one place of ten million
SPOT_CHANCE = 4
SPOTS_BY_CHANCE = 4e-5  # per pixel, at that limit
NOTHING_REMOVED = 0.005  # of the noise's variance
SPREAD_OF_QUARTILES = 1.349  # of a normal distribution
SAMPLED = 2**15  # values that give quartiles to a per cent

_PLANE = (-2, -1)


class Damage(NamedTuple):
    """What was found in one channel of a chunk."""

    worst: float
    """The largest mean error in a window beyond chance, in standard deviations of the noise there."""
    at: tuple[int, ...]
    """Where that is."""
    lost_spots: int
    """How many spots stand out in the residual."""
    spots_by_chance: float
    raw_share: float
    """Of the pixels, those that have noise around them of which next to nothing was removed."""


def find_damage(before: np.ndarray, after: np.ndarray) -> Damage | None:
    """In (T, Z, Y, X) arrays. None if they are too small, or hold no noise."""
    if min(before.shape[-2:]) < NOISE_WINDOW:
        return None
    measured = ~np.isnan(before)
    variance = _local_variance(before)
    if not variance.any():
        return None
    gain = np.float32(photon_gain(before - after, after))
    residual = np.nan_to_num(before - after)
    is_noisy = measured & (variance > LEAST_NOISY * variance.mean())
    is_raw = ndimage.uniform_filter(residual**2, NOISE_WINDOW, axes=_PLANE) < NOTHING_REMOVED * variance
    raw_share = float(np.sum(is_raw & is_noisy) / measured.sum())
    level = np.where(measured, after, np.nanmean(after))
    variance += gain * np.maximum(level - ndimage.uniform_filter(level, NOISE_WINDOW, axes=_PLANE), 0)

    def scores(side: int, planes: int = 1) -> tuple[np.ndarray, float]:
        """The residual's means in units of the noise, and their standard error."""
        mean, noise = (_mean(pixels, side, planes) for pixels in (residual, variance))
        mean /= np.sqrt(noise + gain / 2 * np.maximum(mean, 0))  # a few photons are no rare event, however dark it is
        low, middle, high = np.percentile(mean[measured][:: mean.size // SAMPLED | 1], [25, 50, 75])
        independent = 1 / (side * np.sqrt(planes))
        return mean - np.float32(middle), max(independent, (high - low) / SPREAD_OF_QUARTILES)

    unit = scores(1)[1]  # above 1 where the noise is correlated, as its finest part is then not all of it
    windows = [(side, 1) for side in WINDOWS] + [(WINDOWS[1], PLANES)] * (max(before.shape[:2]) >= PLANES)
    places = []
    lost_spots = 0
    for side, planes in windows:
        means, error = scores(side, planes)
        index = np.unravel_index(np.abs(means).argmax(), means.shape)
        places.append((float((abs(means[index]) - CHANCE * error) / unit), tuple(map(int, index))))
        if side == SPOT:
            lost_spots = ndimage.label(means > SPOT_CHANCE * error)[1]
    return Damage(*max(places), lost_spots, SPOTS_BY_CHANCE * measured.sum(), raw_share)


def _mean(pixels: np.ndarray, side: int, planes: int = 1) -> np.ndarray:
    """What lies beyond the edges counts as zero, since a mirror would count the residual's noise twice."""
    along_planes = (planes, 1) if len(pixels) >= planes else (1, planes)
    return np.asarray(ndimage.uniform_filter(pixels, (*along_planes, side, side), mode="constant"))


def _local_variance(noisy: np.ndarray) -> np.ndarray:
    squares = np.pad(np.square(finest(noisy)), [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=np.nan)
    known = ~np.isnan(squares)
    if not known.any():
        return np.zeros_like(noisy)
    typical = squares[known].mean()
    means = ndimage.uniform_filter(np.where(known, squares, typical), NOISE_WINDOW, axes=_PLANE)
    return np.asarray(np.maximum(means, LEAST_VARIANCE * typical))


MOST_PIXELS = 2**18


def photon_gain(residual: np.ndarray, result: np.ndarray) -> float:
    """The variance that one unit of intensity brings, which is the height of a photon.

    It shows in how the variance rises with the result. In an even field it shows only in the residual's skew.
    """
    stride = residual.size // MOST_PIXELS | 1
    noise, level = (np.ravel(pixels)[::stride].astype(np.float64) for pixels in (residual, result))
    measured = ~np.isnan(noise)
    if not np.any(noise[measured]):
        return 0.0
    noise, level = (values[measured] - values[measured].mean() for values in (noise, level))
    variance = np.mean(noise**2)
    # The noise's own variance is added to the level's, so that an even field gives no slope.
    slope = np.mean(noise**2 * level) / (np.mean(level**2) + variance / 10 or 1)
    return float(max(0, slope, np.mean(noise**3) / (variance or 1)))


FEWEST_FRAMES = 8
AREAS = (2, 4, 8)  # pixels on a side, whose mean is a trace
BANDS = ((1 / 32, 1 / 12), (1 / 12, 1 / 6), (1 / 6, 1 / 3))  # cycles per frame. Above them is little but noise
ACTIVE_SHARE = 1 / 8  # of the traces
TRACE_SIDE = 6  # of the areas that a report shows
SHOWN_TRACES = 3


class Trace(NamedTuple):
    """The mean of a small area in each frame."""

    middle: tuple[int, ...]
    """The area's middle in the first frame, along T, Z, Y and X."""
    before: np.ndarray
    after: np.ndarray


def _areas(movie: np.ndarray, side: int) -> np.ndarray:
    """(T, Z, Y, X) as (T, Z, rows, columns, side, side)."""
    frames, slices, height, width = movie.shape
    whole = movie[..., : height - height % side, : width - width % side]
    return whole.reshape(frames, slices, height // side, side, width // side, side).swapaxes(3, 4)


def events_lost(before: np.ndarray, after: np.ndarray) -> float | None:
    """The largest share of the changes at one speed that (T, Z, Y, X) arrays have lost. None if there are none.

    A sound result has as much in common with the noisy movie as the specimen has, at every speed of change. One that
    smears, moves or drops events has less.
    """
    if len(before) < FEWEST_FRAMES or min(before.shape[-2:]) < max(AREAS):
        return None
    residual = np.nan_to_num(before - after)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # pixels that no frame has measured
        changes = np.nan_to_num(before - np.nanmean(before, axis=0))
    losses = [loss for side in AREAS for loss in _losses(_areas(changes, side), _areas(residual, side))]
    return max(0.0, *losses) if losses else None


def _losses(noisy: np.ndarray, residual: np.ndarray) -> list[float]:
    frames, side = len(noisy), noisy.shape[-1]
    checkerboard = (-1) ** np.indices((side, side), np.int8).sum(axis=0, dtype=np.float32)

    def spectra(areas: np.ndarray) -> np.ndarray:
        return np.asarray(fft.dct(areas.sum(axis=(-2, -1)).reshape(frames, -1), axis=0, norm="ortho"), np.float64)

    seen, removed = spectra(noisy), spectra(residual)
    speeds = np.arange(frames) / (2 * frames)
    is_quickest = speeds >= BANDS[-1][1]
    # The specimen has no checkerboard, so that shows how the noise is spread over the speeds.
    only_noise = spectra(noisy * checkerboard) ** 2
    colour = only_noise.mean(axis=1)
    level = np.minimum(*(np.mean((seen * part)[is_quickest], axis=0) for part in (seen, removed))).clip(0)

    losses = []
    for low, high in BANDS:
        band = (speeds >= low) & (speeds < high)
        others = (speeds > 0) & ~band & ~is_quickest  # chosen by other speeds, the traces' noise is not favoured
        activity = np.mean(seen[others] ** 2, axis=0) / (only_noise.mean(axis=0) + TINY)
        active = np.argsort(activity)[-max(1, round(ACTIVE_SHARE * len(activity))) :]
        if band.any():
            noise = level[active] * max(1, colour[band].mean() / (colour[is_quickest].mean() + TINY))
            losses += share_lost(seen[band][:, active].T, removed[band][:, active].T, noise[:, None])
    return losses


def liveliest_traces(before: np.ndarray, after: np.ndarray) -> list[Trace]:
    """Of areas that do not touch, those that change most."""
    side = min(TRACE_SIDE, *before.shape[-2:])
    raw, denoised = (_areas(movie, side).mean(axis=(-2, -1)) for movie in (before, after))
    liveliness = np.nan_to_num(raw.var(axis=0) - np.diff(raw, axis=0).var(axis=0) / 2, nan=-np.inf)
    traces: list[Trace] = []
    while len(traces) < SHOWN_TRACES and liveliness.max() > -np.inf:
        z, y, x = map(int, np.unravel_index(liveliness.argmax(), liveliness.shape))
        middle = (0, z, y * side + side // 2, x * side + side // 2)
        traces.append(Trace(middle, raw[:, z, y, x], denoised[:, z, y, x]))
        liveliness[:, max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2] = -np.inf
    return traces
