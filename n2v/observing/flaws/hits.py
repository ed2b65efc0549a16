"""Groups of pixels that are too high for noise or a few photons, too sharp for any lens, and small or thin."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from n2v.observing.flaws.runs import widened
from n2v.observing.flaws.spikes import Spikes, measure_spikes, roughness
from n2v.observing.flaws.survey import Survey
from n2v.observing.flaws.windows import EIGHT_WAYS, places_of, windows_at

BATCH = 4096  # suspects that are measured at once, which bounds the memory


class Hit(NamedTuple):
    """One such group."""

    places: np.ndarray
    peak: float
    """The value of its sharp peak, or of its pit."""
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


# Together these aim at one false pixel in 100 million. Thresholds are not round, so that whole counts do not tie.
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
CORNER_SPILL = 0.1  # in a corner, which has no opposite neighbours, all must fall short of this share
PEAK_SHARE = 0.7  # of the highest neighbour. Lower on a flank, a small error in the base would pass for an edge


def _is_sharp(spikes: Spikes, sigmas: np.ndarray, photon: float) -> np.ndarray:
    heights = spikes.heights
    spilt_light = LONE_SPILL * heights / 2 * (spikes.signs > 0)  # halfway between a spot's and a hot pixel's
    noise = np.sqrt(sigmas**2 + photon * spilt_light)

    # A flank falls as steeply as it likes, so a neighbour says little if the one opposite is missing.
    axis_means = spikes.sides.mean(axis=2)
    axes = np.isfinite(axis_means).sum(axis=1)
    pairs = np.maximum(axes, 1)
    shortfall = LONE_SPILL * heights - np.nansum(axis_means, axis=1) / pairs
    lone = shortfall > LONE_ERRORS * noise * np.sqrt(LONE_SPILL**2 + 1 / (2 * pairs))
    highest_neighbour = np.fmax.reduce(spikes.sides, axis=(1, 2))
    lone &= (axes > 0) | (highest_neighbour < CORNER_SPILL * heights)

    raised = spikes.sides.clip(0) + EDGE_SIGMAS * noise[:, None, None]
    edge = np.fmin.reduce(raised.prod(axis=2), axis=1) < (EDGE_SPILL * heights) ** 2
    return (lone | edge) & (heights > PEAK_SHARE * highest_neighbour)


LONGEST_TRACK = 64  # pixels, or half of a small plane. A longer line is a fibre, or a column of the camera
RADII = (4, 16, LONGEST_TRACK)  # of the windows that are tried in turn
MEMBER_SIGMAS = 4.1  # a group is made of connected pixels that stand so far out of the noise
HIGHEST_MEMBER = 2  # times the peak; what leans on something higher is part of that


class _Form(NamedTuple):
    least_share: float
    """Of the peak's height, which every member has."""
    width: float
    """The most pixels for each one of its length."""


FORMS = (
    _Form(least_share=0.03, width=1.6),  # a track, which is very uneven but thin
    _Form(least_share=0.3, width=3),  # a cluster, up to 3 x 3, or a broad track
)
QUIET_SIGMAS = 1.7  # the root mean square of eight pixels of noise stays below this 997 times in 1,000
CLIPPED_SHARE = 0.25  # of a window, if they all have its lowest value


def _hit_around(spikes: Spikes, index: int, sigma: float, plane: np.ndarray) -> Hit | None:
    place = spikes.places[index]
    sign = spikes.signs[index]
    height = spikes.heights[index]
    longest = np.clip(min(plane.shape) // 2, RADII[0], LONGEST_TRACK)
    for form in FORMS:
        for radius in RADII:
            window = windows_at(plane, place[None], radius)[0]
            heights = sign * (window - spikes.bases[index])
            labels, _ = ndimage.label(heights > max(form.least_share * height, MEMBER_SIGMAS * sigma), EIGHT_WAYS)
            group = labels == labels[radius, radius]
            offsets = places_of(group) - radius
            length = np.ptp(offsets, axis=0).max() + 1
            if length > longest or len(offsets) > form.width * length or heights[group].max() > HIGHEST_MEMBER * height:
                break
            if np.abs(offsets).max() < radius:
                alone = _alone(group, heights / sigma)
                return Hit(place + offsets, window[radius, radius], sign * height / sigma, alone)
    return None


def _alone(group: np.ndarray, in_sigmas: np.ndarray) -> bool:
    measured = np.isfinite(in_sigmas)
    around = in_sigmas[widened(group, 1) & ~group & measured]
    quiet = np.sum(around**2) <= len(around) * QUIET_SIGMAS**2
    clipped = np.mean(in_sigmas[measured] == in_sigmas[measured].min()) > CLIPPED_SHARE
    return bool(quiet and not clipped)
