"""Hot pixels, which here include dead pixels and cosmic rays.

They are groups of pixels that are too high for noise and too sharp for a lens. But photographs, undersampled scans and
clipped images have real details of that kind, so a group must also stand alone or lie beyond the specimen's range.
Diffraction peaks do both, and are known by the pattern that they form.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import ndimage, spatial

from n2v.observing.ink import SPACING, STROKE
from n2v.observing.planes import EIGHT_WAYS, dilated, places_of, run_starts, windows_at
from n2v.observing.suspects import Overview, Peaks, measure_peaks, overview_of, photon_size, roughness

FEWEST_PIXELS = 36  # a smaller plane does not show its noise
ROUNDS = 4  # a bright hot pixel hides its fainter neighbours until it is taken out


class SharpPixels(NamedTuple):
    """Each is None if there are none."""

    hot: np.ndarray | None = None
    """Hot pixels, dead pixels and cosmic rays, which are filled in."""
    peaks: np.ndarray | None = None
    """Those that form a pattern. They stay as they are, since a network would take them for noise."""


def find_sharp_pixels(plane: np.ndarray, drawn: np.ndarray | None = None) -> SharpPixels:
    """NaN is never among them.

    ``drawn`` marks strokes of ink that were taken out, beside which the rest of a label may lie.
    """
    if plane.size < FEWEST_PIXELS:
        return SharpPixels()
    overview = overview_of(plane)
    if not (len(overview.suspects) and len(overview.levels) and overview.step):
        return SharpPixels()
    if np.abs(overview.contrasts).max() < SIGMAS * overview.background_sigma:
        return SharpPixels()
    prominent = overview.suspects[overview.contrasts > SURE_PROMINENCE * overview.background_sigma]
    if _are_evenly_spaced(prominent):  # then they are no photons, however high those may be
        groups, _ = _groups_among(prominent, plane, overview, photon=0)
        if groups and _form_a_pattern(groups, plane, overview.background):
            return SharpPixels(peaks=_mask_of(groups, plane.shape))
    photon = photon_size(plane, overview)
    # In a cluster or a track, a pixel differs from its neighbours' mean by only half its height.
    beyond_photons = 2 * np.abs(overview.contrasts) > PHOTONS * photon
    below_darkness = plane[*overview.suspects.T] < overview.background - SIGMAS * overview.background_sigma
    suspects = overview.suspects[beyond_photons | below_darkness]
    groups, details = _groups_among(suspects, plane, overview, photon)
    if _form_a_pattern(groups, plane, overview.background):
        return SharpPixels(peaks=_mask_of(groups, plane.shape))
    details = details if drawn is None else details | drawn
    groups = _without_company(_credible(groups, details, plane, overview.background), details, overview)
    if not groups:
        return SharpPixels()
    hot = _mask_of(groups, plane.shape)
    for _ in range(ROUNDS):
        beside = places_of(dilated(hot, 1) & ~hot)
        groups, _ = _groups_among(beside, np.where(hot, np.nan, plane), overview, photon)
        if not groups:
            break
        hot |= _mask_of(groups, plane.shape)
    return SharpPixels(hot)


FEWEST_IN_ORDER = 12  # fewer show no order
RANDOM_SPREAD = 0.77  # derived: among random places, the distance to the nearest has this IQR over its median
CHANCE_ORDER = 6.2  # over the root of their number: how far the logarithm of that falls in one plane of hundreds
CROWD = 40  # a few hot pixels may outshine a dim specimen too


def _are_evenly_spaced(places: np.ndarray) -> bool:
    if len(places) < FEWEST_IN_ORDER:
        return False
    distances = spatial.KDTree(places).query(places, k=2)[0][:, 1]
    low, median, high = np.quantile(distances, [0.25, 0.5, 0.75])
    return bool((high - low) / median < RANDOM_SPREAD * np.exp(-CHANCE_ORDER / np.sqrt(len(places))))


def _form_a_pattern(groups: list[Group], plane: np.ndarray, background: float) -> bool:
    """Whether the groups are what the image shows: evenly spaced, or a crowd that holds most of its light."""
    if _are_evenly_spaced(np.array([group.places[0] for group in groups])):
        return True
    if len(groups) < CROWD:
        return False
    light = plane.astype(np.float64) - background
    own_light = len(groups) * np.median([light[*group.places.T].sum() for group in groups])
    other_light = light.sum(where=~_mask_of(groups, plane.shape) & np.isfinite(plane))
    return bool(own_light > other_light)


PULSE_REACH = 8  # pixels
PULSE_SHARE = 0.05  # of a group's height. Most photons exceed this share of the highest
MOST_PULSES = 4  # other sharp pixels within that reach. That is 2%, and cameras have far fewer defects


def _without_company(groups: list[Group], details: np.ndarray, overview: Overview) -> list[Group]:
    """Beside a sharp detail, a group is the dot of a label. Among many lone pixels, it is only the highest photon."""
    beside_details = dilated(details, SPACING)
    suspects = spatial.KDTree(overview.suspects)

    def has_company(group: Group) -> bool:
        near = suspects.query_ball_point(group.places[0], PULSE_REACH)
        others = spatial.distance.cdist(overview.suspects[near], group.places).min(axis=1) > HALO
        others &= overview.contrasts[near] > PULSE_SHARE * abs(group.peak - overview.background)
        return bool(others.sum() > MOST_PULSES or beside_details[*group.places.T].any())

    return [group for group in groups if not has_company(group)]


RANGE_FACTOR = 1.5  # times the furthest that any other pixel lies from the background, on the same side
SURE_PROMINENCE = 40.1  # a bright group below this may be a glint, or a bouton in a coarse scan
HALO = 2  # pixels around a group that may be part of it


def _credible(groups: list[Group], details: np.ndarray, plane: np.ndarray, background: float) -> list[Group]:
    """The groups beyond the specimen's range, and those that stand alone, unless most groups are the specimen's own."""
    if not groups:
        return []
    specimen = ~dilated(_mask_of(groups, plane.shape) | details, HALO) & np.isfinite(plane)
    darkest = float(plane.min(where=specimen, initial=background))
    brightest = float(plane.max(where=specimen, initial=background))
    floor = background - RANGE_FACTOR * (background - darkest)
    ceiling = background + RANGE_FACTOR * (brightest - background)
    beyond = []
    lone = []
    for group in groups:
        faint = 0 < group.prominence < SURE_PROMINENCE
        if not faint and not floor <= group.peak <= ceiling:
            beyond.append(group)
        elif group.alone and (len(group.places) == 1 or not faint):
            lone.append(group)
    others = len(groups) - len(beyond) - len(lone)
    return beyond + lone if len(lone) >= others else beyond


def _mask_of(groups: list[Group], shape: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(shape, bool)
    mask[tuple(np.concatenate([group.places for group in groups]).T)] = True
    return mask


BATCH = 4096  # suspects that are measured at once, which bounds the memory


class Group(NamedTuple):
    """Connected pixels that are too high for noise or a few photons, too sharp for any lens, and small or thin."""

    places: np.ndarray
    peak: float
    """The value of its sharp peak, or of its pit."""
    prominence: float
    """Its height over the noise, which is negative if it is dark."""
    alone: bool
    """Whether there is plain noise around it: no halo, no other detail, and nothing clipped."""


def _groups_among(
    suspects: np.ndarray, plane: np.ndarray, overview: Overview, photon: float
) -> tuple[list[Group], np.ndarray]:
    """The groups that have their peak at one of these places, and a mask of the sharp peaks of other shapes."""
    groups = []
    sharp = np.zeros(plane.shape, bool)
    taken = np.zeros(plane.shape, bool)
    for start in range(0, len(suspects), BATCH):
        peaks, sigmas = _peaks_among(suspects[start : start + BATCH], plane, overview, photon)
        sharp[*peaks.places.T] = True
        highest_first = np.argsort(-peaks.heights, kind="stable")
        for index in highest_first[~_is_blurred(peaks, sigmas)[highest_first]]:
            if not taken[tuple(peaks.places[index])] and (group := _group_around(peaks, index, sigmas[index], plane)):
                taken[tuple(group.places.T)] = True
                groups.append(group)
    return groups, sharp & ~taken


def _peaks_among(places: np.ndarray, plane: np.ndarray, overview: Overview, photon: float) -> tuple[Peaks, np.ndarray]:
    """The high and sharp pixels, and their noise. That is slow to measure, so the least possible is tried first."""
    peaks = measure_peaks(plane, places)
    sigmas = np.full(len(places), overview.step)
    hopeful = _is_high(peaks, sigmas, photon, overview.background) & _is_sharp(peaks, sigmas, photon)
    sigmas[hopeful] = np.maximum(roughness(plane, places[hopeful]), overview.step)
    is_peak = _is_high(peaks, sigmas, photon, overview.background) & _is_sharp(peaks, sigmas, photon)
    return measure_peaks(plane, places[is_peak]), sigmas[is_peak]


# Together these aim at one false pixel in 100 million. Thresholds are not round, so that whole counts do not tie.
SIGMAS = 7.1  # for Gaussian noise whose size is known to a tenth
PHOTONS = 8  # for the exponential tail of an EMCCD
DARK_SIGMAS = 3.2  # in their place for a dark pixel, since the read noise of an sCMOS camera has long tails
DEAD_RESPONSE = 0.1  # a dead pixel shows at most about this share of its light


def _is_high(peaks: Peaks, sigmas: np.ndarray, photon: float, background: float) -> np.ndarray:
    high = peaks.heights > SIGMAS * sigmas + np.where(peaks.signs > 0, PHOTONS * photon, DARK_SIGMAS * sigmas)
    unlit = peaks.bases - (1 + DEAD_RESPONSE) * peaks.heights < background
    return high & ((peaks.signs > 0) | unlit)


# Under a blur of sigma 0.7, the geometric mean of two opposite neighbours is at least 0.36 of the pixel between them.
LONE_SPILL = 0.33  # the mean of all four must fall short of this share,
LONE_ERRORS = 5  # by so many standard errors;
EDGE_SPILL = 0.3  # or, in a cluster or a track, the geometric mean along one axis must fall short of this one,
EDGE_SIGMAS = 3.5  # with so much noise added to both neighbours
CORNER_SPILL = 0.1  # in a corner, which has no opposite neighbours, all must fall short of this share
PEAK_SHARE = 0.501  # of the highest neighbour. Lower on a flank, a small error in the base would pass for an edge


def _is_sharp(peaks: Peaks, sigmas: np.ndarray, photon: float) -> np.ndarray:
    heights = peaks.heights
    spilt_light = LONE_SPILL * heights / 2  # halfway between a spot's and a hot pixel's
    noise = np.sqrt(sigmas**2 + np.where(peaks.signs > 0, photon, 0) * spilt_light)

    # A flank falls as steeply as it likes, so a neighbour says little if the one opposite is missing.
    axis_means = peaks.sides.mean(axis=2)
    axes = np.isfinite(axis_means).sum(axis=1)
    pairs = np.maximum(axes, 1)
    shortfall = LONE_SPILL * heights - np.nansum(axis_means, axis=1) / pairs
    lone = shortfall > LONE_ERRORS * noise * np.sqrt(LONE_SPILL**2 + 1 / (2 * pairs))
    highest_neighbour = np.fmax.reduce(peaks.sides, axis=(1, 2))
    lone &= (axes > 0) | (highest_neighbour < CORNER_SPILL * heights)

    raised = peaks.sides.clip(0) + EDGE_SIGMAS * noise[:, None, None]
    edge = np.fmin.reduce(raised.prod(axis=2), axis=1) < (EDGE_SPILL * heights) ** 2
    return (lone | edge) & (heights > PEAK_SHARE * highest_neighbour)


def _is_blurred(peaks: Peaks, sigmas: np.ndarray) -> np.ndarray:
    """Along either axis. The other may be time, which no lens blurs, so a flash in a line scan is sharp there."""
    mirrored = np.where(np.isnan(peaks.sides), peaks.sides[..., ::-1], peaks.sides)
    raised = mirrored.clip(0) + sigmas[:, None, None]
    return np.asarray(np.fmax.reduce(raised.prod(axis=2), axis=1) > (EDGE_SPILL * peaks.heights) ** 2)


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
EVEN_SHARE = 0.02  # of the peak's height. In a stroke, neighbours differ by less than this,
EVEN_SIGMAS = 2.1  # or than the noise does
QUIET_SIGMAS = 1.7  # the root mean square of eight pixels of noise stays below this 997 times in 1,000
CLIPPED_SHARE = 0.25  # of a window, if they all have its lowest value


def _group_around(peaks: Peaks, index: int, sigma: float, plane: np.ndarray) -> Group | None:
    place = peaks.places[index]
    sign = peaks.signs[index]
    height = peaks.heights[index]
    longest = np.clip(min(plane.shape) // 2, RADII[0], LONGEST_TRACK)
    for form in FORMS:
        for radius in RADII:
            window = windows_at(plane, place[None], radius)[0]
            heights = sign * (window - peaks.bases[index])
            labels, _ = ndimage.label(heights > max(form.least_share * height, MEMBER_SIGMAS * sigma), EIGHT_WAYS)
            members = labels == labels[radius, radius]
            offsets = places_of(members) - radius
            length = np.ptp(offsets, axis=0).max() + 1
            if (
                length > longest
                or len(offsets) > form.width * length
                or heights[members].max() > HIGHEST_MEMBER * height
            ):
                break
            if np.abs(offsets).max() < radius:
                if _is_even(np.where(members, heights, np.nan), max(EVEN_SHARE * height, EVEN_SIGMAS * sigma)):
                    return None
                alone = _alone(members, heights / sigma)
                return Group(place + offsets, window[radius, radius], sign * height / sigma, alone)
    return None


def _is_even(heights: np.ndarray, most_step: float) -> bool:
    """Whether it holds a level stroke, as a letter does. A cosmic ray leaves its charge unevenly."""
    return any(run_starts(np.abs(np.diff(heights, axis=axis)) < most_step, STROKE - 1, axis).any() for axis in (0, 1))


def _alone(members: np.ndarray, in_sigmas: np.ndarray) -> bool:
    measured = np.isfinite(in_sigmas)
    around = in_sigmas[dilated(members, 1) & ~members & measured]
    quiet = np.sum(around**2) <= len(around) * QUIET_SIGMAS**2
    clipped = np.mean(in_sigmas[measured] == in_sigmas[measured].min()) > CLIPPED_SHARE
    return bool(quiet and not clipped)
