"""Groups of pixels that are too high for noise or a few photons, too sharp for any lens, and small or thin."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from n2v.corrections.runs import widened
from n2v.corrections.spikes import Spikes, measure_spikes, roughness
from n2v.corrections.survey import Survey
from n2v.corrections.windows import EIGHT_WAYS, places_of, windows_at

BATCH = 4096  # suspects that are measured at once, which bounds the memory


class Hit(NamedTuple):
    """One such group."""

    places: np.ndarray
    peak: float
    """Its highest value, or its lowest if it is dark."""
    prominence: float
    """Its height over the noise, which is negative if it is dark."""
    alone: bool
    """Whether there is plain noise around it: no halo, no other detail, and nothing clipped."""


def hits_among(suspects: np.ndarray, plane: np.ndarray, survey: Survey, photon: float) -> list[Hit]:
    """The hits that have their peak at one of these places."""
    hits = []
    taken = np.zeros(plane.shape, bool)
    for start in range(0, len(suspects), BATCH):
        spikes, sigmas = _peaks_among(suspects[start : start + BATCH], plane, survey, photon)
        for index in np.argsort(-spikes.heights, kind="stable"):
            if not taken[tuple(spikes.places[index])] and (hit := _hit_around(spikes, index, sigmas[index], plane)):
                taken[tuple(hit.places.T)] = True
                hits.append(hit)
    return hits


def _peaks_among(places: np.ndarray, plane: np.ndarray, survey: Survey, photon: float) -> tuple[Spikes, np.ndarray]:
    """The high and sharp pixels, and their noise. That is slow to measure, so the least possible is tried first."""
    spikes = measure_spikes(plane, places)
    sigmas = np.full(len(places), survey.step)
    hopeful = _is_high(spikes, sigmas, photon, survey.background) & _is_sharp(spikes, sigmas, photon)
    sigmas[hopeful] = np.maximum(roughness(plane, places[hopeful]), survey.step)
    peaks = _is_high(spikes, sigmas, photon, survey.background) & _is_sharp(spikes, sigmas, photon)
    return measure_spikes(plane, places[peaks]), sigmas[peaks]


# Together these leave about one pixel in 100 million. Thresholds are not round, so that whole counts do not tie.
SIGMAS = 7.1  # for Gaussian noise whose size is known to a tenth
PHOTONS = 8  # for the exponential tail of an EMCCD
DEAD_RESPONSE = 0.1  # a dead pixel shows at most about this share of its light


def _is_high(spikes: Spikes, sigmas: np.ndarray, photon: float, background: float) -> np.ndarray:
    high = spikes.heights > SIGMAS * sigmas + PHOTONS * photon
    unlit = spikes.bases - (1 + DEAD_RESPONSE) * spikes.heights < background
    return high & ((spikes.signs > 0) | unlit)


# Under a blur of sigma 0.7, the geometric mean of two opposite neighbours is at least 0.36 of the pixel between them.
LONE_SPILL = 0.33  # the mean of all four must fall short of this share,
LONE_ERRORS = 5  # by so many standard errors;
EDGE_SPILL = 0.3  # or, in a cluster or a track, the geometric mean along one axis must fall short of this one,
EDGE_SIGMAS = 3.5  # with so much noise added to both neighbours
PEAK_SHARE = 0.7  # of the highest neighbour. Lower on a flank, a small error in the base would pass for an edge


def _is_sharp(spikes: Spikes, sigmas: np.ndarray, photon: float) -> np.ndarray:
    heights = spikes.heights
    spilt_light = LONE_SPILL * heights / 2 * (spikes.signs > 0)  # halfway between a spot's and a hot pixel's
    noise = np.sqrt(sigmas**2 + photon * spilt_light)

    neighbours = spikes.sides.reshape(-1, 4)
    count = np.maximum(np.isfinite(neighbours).sum(axis=1), 1)
    shortfall = LONE_SPILL * heights - np.nansum(neighbours, axis=1) / count
    lone = shortfall > LONE_ERRORS * noise * np.sqrt(LONE_SPILL**2 + 1 / count)

    raised = spikes.sides.clip(0) + EDGE_SIGMAS * noise[:, None, None]
    edge = np.fmin.reduce(raised.prod(axis=2), axis=1) < (EDGE_SPILL * heights) ** 2
    return (lone | edge) & (heights > PEAK_SHARE * np.fmax.reduce(neighbours, axis=1))


LONGEST_TRACK = 64  # pixels, or half of a small plane. A longer line is a fibre, or a column of the camera
RADII = (4, 16, LONGEST_TRACK)  # of the windows that are tried in turn
MEMBER_SHARE = 0.3  # a group is made of the connected pixels above this share of its peak,
MEMBER_SIGMAS = 4.1  # and above the noise
HIGHEST_MEMBER = 2  # times the peak; what leans on something higher is part of that
LARGEST_CLUSTER = 12  # pixels
WIDEST_TRACK = 2.5  # pixels for each one of its length
QUIET_SIGMAS = 1.7  # the root mean square of eight pixels of noise stays below this 997 times in 1,000
CLIPPED_SHARE = 0.25  # of a window, if they all have its lowest value


def _hit_around(spikes: Spikes, index: int, sigma: float, plane: np.ndarray) -> Hit | None:
    place = spikes.places[index]
    sign = spikes.signs[index]
    height = spikes.heights[index]
    for radius in RADII:
        window = windows_at(plane, place[None], radius)[0]
        heights = sign * (window - spikes.bases[index])
        labels, _ = ndimage.label(heights > max(MEMBER_SHARE * height, MEMBER_SIGMAS * sigma), EIGHT_WAYS)
        group = labels == labels[radius, radius]
        offsets = places_of(group) - radius
        if not _is_small_or_thin(offsets, plane.shape) or heights[group].max() > HIGHEST_MEMBER * height:
            return None
        if np.abs(offsets).max() < radius:
            break
    measured = np.isfinite(heights)
    around = heights[widened(group, 1) & ~group & measured]
    quiet = np.sum(around**2) <= len(around) * (QUIET_SIGMAS * sigma) ** 2
    clipped = np.mean(heights[measured] == heights[measured].min()) > CLIPPED_SHARE
    peak = window[group][heights[group].argmax()]
    return Hit(place + offsets, peak, sign * height / sigma, bool(quiet and not clipped))


def _is_small_or_thin(places: np.ndarray, shape: tuple[int, ...]) -> bool:
    length = np.ptp(places, axis=0).max() + 1
    longest = np.clip(min(shape) // 2, RADII[0], LONGEST_TRACK)
    return bool(length <= longest and len(places) <= max(LARGEST_CLUSTER, WIDEST_TRACK * length))
