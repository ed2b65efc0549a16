"""What only large chunks show: parts that were left raw, light that went with single pixels or stripes, and traces."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from n2v.observing.noise.blocks import SIDE, finest
from n2v.trust.apertures import binned
from n2v.trust.objects import quantile, sample, standard_deviation

NOTHING_REMOVED = 0.1  # of a pixel's grain
MOSTLY = 0.7  # of the grainy pixels in a block
LEAST_GRAINY = 0.1  # of all its pixels. Places with fewer are saturated or black


def left_raw(before: np.ndarray, after: np.ndarray) -> float:
    """Of the pixels of (T, Z, Y, X) arrays, the share that have noise around them, and lost next to none of it."""
    grain, removed = (np.abs(finest(own)) for own in (before, before - after))
    # Pixels are counted, since one sharp peak would outweigh all noise.
    flags = np.ones(grain.shape, bool), grain > 0, removed < NOTHING_REMOVED * grain
    pixels, grainy, kept = binned(np.stack(flags, dtype=np.uint16), (1, 1, SIDE, SIDE))
    is_raw = (grainy > LEAST_GRAINY * pixels) & (kept > MOSTLY * grainy)
    return float(pixels[is_raw].sum() / max(1, np.sum(~np.isnan(before))))


OUTLIER = 6  # standard deviations of the noise
STANDARD_ERRORS = 3


def taken_as_flaws(before: np.ndarray, after: np.ndarray, corrected: np.ndarray) -> list[float]:
    """The share of the image's light that went with single pixels, and that with stripes, whichever tool took it.

    A few hot pixels hold little of it, and a camera's stripes are as often dark as bright. More is likely the
    specimen's: diffraction peaks, sparse photons, or the tracks in a kymograph.
    """
    is_measured = ~np.isnan(before)
    if not is_measured.any():
        return [0.0, 0.0]
    kept = np.abs(after - quantile(sample(after, is_measured), 0.5)).sum(dtype=float, where=is_measured)
    removed = np.where(is_measured, before - after, corrected).astype(float)
    sigma = standard_deviation(sample(removed, is_measured))
    outliers = removed[removed > OUTLIER * sigma].sum()
    in_all = removed.sum() - STANDARD_ERRORS * np.linalg.norm(removed)  # the truth lacks single photons too

    stripes = corrected[is_measured]
    lines = before[..., 0].size + before[..., 0, :].size
    usual = np.median(stripes) if stripes.any() else 0
    skew = stripes.mean() - usual - STANDARD_ERRORS * stripes.std() / np.sqrt(lines / len(before))
    taken = min(outliers, in_all), skew * stripes.size
    return [float(light / (light + kept)) if light > 0 else 0.0 for light in taken]


TRACE_SIDE = 6  # of the areas that a report shows
SHOWN_TRACES = 3


class AreaTrace(NamedTuple):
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


def liveliest_traces(before: np.ndarray, after: np.ndarray) -> list[AreaTrace]:
    """Of areas that do not touch, those that change most."""
    side = min(TRACE_SIDE, *before.shape[-2:])
    raw, denoised = (_areas(movie, side).mean(axis=(-2, -1)) for movie in (before, after))
    liveliness = np.nan_to_num(raw.var(axis=0) - np.diff(raw, axis=0).var(axis=0) / 2, nan=-np.inf)
    traces: list[AreaTrace] = []
    while len(traces) < SHOWN_TRACES and liveliness.max() > -np.inf:
        z, y, x = map(int, np.unravel_index(liveliness.argmax(), liveliness.shape))
        middle = (0, z, y * side + side // 2, x * side + side // 2)
        traces.append(AreaTrace(middle, raw[:, z, y, x], denoised[:, z, y, x]))
        liveliness[:, max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2] = -np.inf
    return traces
