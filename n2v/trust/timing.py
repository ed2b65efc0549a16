"""Whether the events of a movie are where they were, and as quick.

A sound result has as much in common with the noisy movie as the specimen has, at every speed of change. One that
smears, moves or drops events has less.
"""

from __future__ import annotations

import warnings
from typing import NamedTuple

import numpy as np
from scipy import fft

from n2v.observing.noise.blocks import TINY
from n2v.trust.contrast import share_lost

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
    """The largest share of the changes at one speed that (T, Z, Y, X) arrays have lost. None if there are none."""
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
