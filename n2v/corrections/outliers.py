"""Hot pixels, dead pixels and cosmic rays.

An outlier is too high for noise, too high for a few photons, too sharp to have come through a lens, and small.
"""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from n2v.corrections.spikes import Spikes, Survey, measure_spikes, survey
from n2v.corrections.windows import thinned, windows_at

EIGHT_WAYS = np.ones((3, 3), bool)
FEWEST_PIXELS = 36  # a smaller plane does not show its noise
ROUNDS = 4  # a bright outlier hides its fainter neighbours until it is taken out
BATCH = 4096  # suspects that are measured at once


def find_outliers(plane: np.ndarray) -> np.ndarray | None:
    """The hot pixels, dead pixels and cosmic rays of a plane, or None. NaN is never among them."""
    if plane.size < FEWEST_PIXELS:
        return None
    with np.errstate(invalid="ignore", over="ignore"):  # infinite pixels count as not measured
        overview = survey(plane)
    if not len(overview.suspects) or not len(overview.levels):
        return None
    photon = _photon_size(plane, overview)
    suspects = overview.suspects[np.abs(overview.contrasts) > PHOTONS * photon / 2]
    remaining = plane
    for _ in range(ROUNDS):
        found = []
        for start in range(0, len(suspects), BATCH):
            spikes = measure_spikes(remaining, suspects[start : start + BATCH])
            found += _outliers_among(spikes, remaining, overview, photon)
        if not found:
            break
        places = np.concatenate(found)
        remaining = remaining.copy()
        remaining[tuple(places.T)] = np.nan
        suspects = np.unique((places[:, None] + np.argwhere(EIGHT_WAYS) - 1).reshape(-1, 2), axis=0)
    return None if remaining is plane else np.isnan(remaining) & ~np.isnan(plane)


DARK_SHARE = 0.05  # the blocks at this quantile are the plane's background
LIT_SIGMAS = 2.1  # a block is lit if it is so far above the background
FEWEST_LIT = 3
MOST_SAMPLED = 300
PULSE_SIGMAS = 5.1
FAINT_SIGMAS = 25.1
FAINT_SHARE = 5e-4
PULSE_SHARE = 3e-3
FEWEST_PULSES = 6
HIDDEN_PHOTON = 0.4


def _photon_size(plane: np.ndarray, overview: Survey) -> float:
    """The most that one photon may add to a pixel, as variance over mean."""
    dark = np.quantile(overview.levels, DARK_SHARE)
    floor = float(np.median(overview.sigmas[overview.levels <= dark]))
    sigma = max(floor, overview.step)
    light = overview.levels - dark
    lit = (light > LIT_SIGMAS * sigma) & (overview.sigmas > 0)
    bound = np.inf
    if lit.sum() >= FEWEST_LIT:
        lit &= light >= np.median(light[lit])
        bound = float(np.median(overview.sigmas[lit].astype(float) ** 2 / light[lit]))
    bright = overview.suspects[overview.contrasts > 0]
    spikes = measure_spikes(plane, thinned(bright, MOST_SAMPLED))
    sigmas = np.maximum(spikes.sigmas, overview.step)
    lone = np.fmin.reduce(spikes.sides.mean(axis=2), axis=1) < 0.2 * spikes.heights
    pulses = lone & (spikes.signs > 0) & (spikes.heights > PULSE_SIGMAS * sigmas)
    faint = pulses & (spikes.heights < FAINT_SIGMAS * sigmas)
    share_each = len(bright) / max(len(pulses), 1) / (len(overview.levels) * 256)
    common = faint.sum() * share_each > FAINT_SHARE or pulses.sum() * share_each > PULSE_SHARE
    size = HIDDEN_PHOTON * sigma
    if (common and pulses.sum() >= FEWEST_PULSES) or (floor < overview.step / 4 + 1e-30 and pulses.any()):
        size = 3 * float(np.median(spikes.heights[pulses]))
    elif np.isfinite(bound):
        return bound
    return min(size, bound)


SIGMAS = 7.1
PHOTONS = 8
SPILL = 0.33
SHARP_SIGMAS = 4.3
EDGE_SIGMAS = 3.5


def _outliers_among(spikes: Spikes, plane: np.ndarray, overview: Survey, photon: float) -> list[np.ndarray]:
    heights = spikes.heights
    sigmas = np.maximum(spikes.sigmas, overview.step)
    high = heights > SIGMAS * sigmas + PHOTONS * photon * (spikes.signs > 0)
    dark = np.quantile(overview.levels, DARK_SHARE)
    high &= (spikes.signs > 0) | (spikes.bases - 1.1 * heights < dark)
    sides = spikes.sides.reshape(-1, 4)
    count = np.maximum(np.isfinite(sides).sum(axis=1), 1)
    noise = np.sqrt(sigmas**2 + photon * SPILL * heights / 2)
    lone = SPILL * heights - np.nansum(sides, axis=1) / count > SHARP_SIGMAS * noise * np.sqrt(SPILL**2 + 1 / count)
    generous = spikes.sides.clip(0) + EDGE_SIGMAS * noise[:, None, None]
    abrupt = np.fmin.reduce(generous.prod(axis=2), axis=1) < (0.3 * heights) ** 2
    peak = heights > 0.7 * np.fmax.reduce(sides, axis=1)
    found = []
    for index in np.flatnonzero(high & peak & (lone | abrupt)):
        place = spikes.places[index]
        cut = max(0.3 * heights[index], 4.1 * sigmas[index])
        for radius in (2, 48):
            window = spikes.signs[index] * (windows_at(plane, place[None], radius)[0] - spikes.bases[index])
            labels, _ = ndimage.label(window > cut, EIGHT_WAYS)
            offsets = np.argwhere(labels == labels[radius, radius]) - radius
            if np.abs(offsets).max() < radius:
                if len(offsets) <= max(12, 2.5 * (np.ptp(offsets, axis=0).max() + 1)):
                    found.append(place + offsets)
                break
    return found
