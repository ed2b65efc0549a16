"""Constant padding, as stitching, registration, rotation and deskewing leave it.

A flat area is judged by its edge. At padding, a noisy image ends along straight lines, at its full brightness.
Saturation and a background of true zeros are approached gradually, along a ragged or rounded edge. A drawing has no
noise. What lies far from the image's brightness is also found as ``ink``, whatever its shape.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from n2v.observing.ink import find_ink
from n2v.observing.planes import (
    EIGHT_WAYS,
    dilated,
    in_runs,
    in_squares,
    places_of,
    run_starts,
    thinned,
    values_at,
    windows_at,
)


def find_padding(plane: np.ndarray) -> np.ndarray | None:
    """A plane's ink and padding, with the rim that interpolation has mixed with it, or None. NaN is never in it."""
    if is_blank(plane):
        return np.isfinite(plane)
    masks = [find_ink(plane), *(_padding_of_value(plane, value) for value in _repeated_values(plane))]
    found = [mask for mask in masks if mask is not None]
    return np.logical_or.reduce(found) & np.isfinite(plane) if found else None


def is_blank(plane: np.ndarray) -> bool:
    """Whether a plane has measured pixels, and all are equal."""
    lowest = np.fmin.reduce(plane, axis=None)
    return bool(np.isfinite(lowest) and lowest == np.fmax.reduce(plane, axis=None))


MOST_LIT = 0.02  # of the pixels. Light that gives more photons than this does not fade to none in one recording
LEAST_LONE = 0.5  # of the neighbours of a lit pixel are dark. In the corner of an image amid padding, few are


def level_without_photons(plane: np.ndarray) -> float:
    """The value of the empty pixels, if the plane holds only scattered photons. Else NaN."""
    level = np.nanmedian(plane)
    lit = np.abs(plane - level) > 0
    if lit.sum() > max(MOST_LIT * np.isfinite(plane).sum(), 1):
        return np.nan
    around = windows_at(plane, places_of(lit), 1)
    neighbours = np.isfinite(around).sum() - len(around)
    return float(level) if (around == level).sum() > LEAST_LONE * neighbours else np.nan


RUN = 12  # so many equal pixels in a line are rare in noise, unless it has very few values
LINE_STEP = 8  # the search reads only every eighth row and column, and the last
MOST_VALUES = 4  # each step of processing may have padded with a value of its own


def _repeated_values(plane: np.ndarray) -> np.ndarray:
    """The values that fill the most runs."""
    samples = [plane[::LINE_STEP], plane[-1:], plane[:, ::LINE_STEP].T, plane[:, -1:].T]
    repeated = [lines[:, 1:][run_starts(lines[:, 1:] == lines[:, :-1], RUN - 1, axis=1)] for lines in samples]
    values, counts = np.unique(np.concatenate(repeated), return_counts=True)
    commonest = values[np.argsort(-counts, kind="stable")[:MOST_VALUES]]
    return commonest[np.isfinite(commonest)]


MOST_REFUSALS = 4  # after so many areas that are no padding, the rest are not judged
# A saturated or empty patch may pass for padding by luck, but then most patches of its value do not.
LEAST_EXPLAINED = 0.5  # so padding must hold this share of the value's repeated pixels,
LEAST_SPAN = 0.75  # or have no rim and reach across this share of the plane


def _padding_of_value(plane: np.ndarray, value: float) -> np.ndarray | None:
    equal = plane == value
    padding = np.zeros(plane.shape, bool)
    beyond_doubt = np.zeros(plane.shape, bool)
    refusals = 0
    interpolated = False
    for box, area in _areas(_flat(equal, np.isnan(plane))):
        rim = _rim_if_padding(plane[box], area, value)
        if rim is None:
            refusals += 1
            if refusals == MOST_REFUSALS:
                break
            continue
        padding[box] |= dilated(area, rim)
        interpolated |= rim > 0
        spans = [area.any(axis=1).sum(), area.any(axis=0).sum()]
        if rim == 0 and np.divide(spans, plane.shape).max() > LEAST_SPAN:
            beyond_doubt[box] |= area
    if not padding.any():
        return None
    repeated = in_runs(equal, RUN // 2)
    if np.count_nonzero(padding & repeated) > LEAST_EXPLAINED * np.count_nonzero(repeated):
        return _with_tips(padding, plane, value) if interpolated else padding
    return beyond_doubt if beyond_doubt.any() else None


SQUARE = 5  # a flat area is made of squares of this side, which leaves out pixels that have its value by chance,
SEAM = 24  # and of thinner lines of this length


def _flat(equal: np.ndarray, unmeasured: np.ndarray) -> np.ndarray:
    squares = in_squares(equal | unmeasured, SQUARE) & equal
    return squares | in_runs(equal & ~squares, SEAM)


def _areas(flat: np.ndarray) -> Iterator[tuple[tuple[slice, ...], np.ndarray]]:
    """Each connected area, as a box with room around it and its mask in that box.

    Those with the most of the plane's border come first, and then the largest.
    """
    labels, count = ndimage.label(flat)
    sizes = np.bincount(labels[flat])[1:]
    border = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    contacts = np.bincount(border, minlength=count + 1)[1:]
    for index in np.lexsort((-sizes, -contacts)):
        area = labels == index + 1
        spans = (np.flatnonzero(area.any(axis=axis)) for axis in (1, 0))
        box = tuple(slice(max(span[0] - DEPTH, 0), span[-1] + 1 + DEPTH) for span in spans)
        yield box, area[box]


MOST_SAMPLES = 20_000  # pixels that stand for the image
RARE = 0.005  # the share of the image at each end that its range leaves out
RANGE_MARGIN = 0.1  # of that range, added at each end


def _with_tips(padding: np.ndarray, plane: np.ndarray, value: float) -> np.ndarray:
    """Add the adjoining pixels that lie between the image's range and the padding's value, as at a wedge's tip."""
    inner = np.s_[2:-2, 2:-2]  # the tips lie along the plane's border
    image = thinned(plane[inner][~padding[inner]], MOST_SAMPLES)
    image = image[np.isfinite(image)]
    if not len(image):
        return padding
    low, high = np.quantile(image.astype(np.float64), [RARE, 1 - RARE])
    margin = RANGE_MARGIN * (high - low)
    if value < low - margin:
        foreign = plane < low - margin
    elif value > high + margin:
        foreign = plane > high + margin
    else:
        return padding
    if not (foreign & dilated(padding, 1) & ~padding).any():
        return padding
    labels, _ = ndimage.label(foreign | padding, EIGHT_WAYS)
    return np.isin(labels, np.unique(labels[padding]))


DEPTH = 12  # pixels of the image that are read, from the edge inwards
WIDEST_RIM = 3  # bicubic interpolation mixes so many pixels with the padding
APART = 3  # pixels this far apart have about the same brightness, and noise of their own
MOST_PLACES = 400  # places on an edge that one test reads

MOST_EQUAL = 0.6  # an image in which more pixels than this have the area's value has no edge to speak of
LEAST_SURPRISE = 55  # minus the log of the chance that the image has that value all along the edge. JPEG blocks give 40
LEAST_TURNS = 0.2  # white noise turns up or down at 2 pixels in 3, and noise blurred by a pixel at 2 in 5
LEAST_STRAIGHT = 0.6  # of the edge; the rest may be corners


def _rim_if_padding(pixels: np.ndarray, area: np.ndarray, value: float) -> int | None:
    """The width of the rim that interpolation has mixed with an area of padding, or None if the area is no padding."""
    profiles = _profiles(pixels, area) - value
    image = profiles[:, WIDEST_RIM:]
    equal_share = ((image == 0).sum() + 1) / (np.isfinite(image).sum() + 1)
    if equal_share > MOST_EQUAL or -np.log(equal_share) * len(profiles) < LEAST_SURPRISE:
        return None
    if _turning_share(image) < LEAST_TURNS or _fades(profiles) or _straight_share(area) < LEAST_STRAIGHT:
        return None
    if not (pixels > value).any() and _fades_to_saturation(pixels, area, value):
        return None
    rim = 0
    while rim < WIDEST_RIM and _is_mixed(profiles, rim):
        rim += 1
    return rim


def _profiles(pixels: np.ndarray, area: np.ndarray) -> np.ndarray:
    """Lines of pixels that lead away from the area, as (line, depth). A line is NaN from where it meets it again."""
    profiles = []
    for turns in range(4):
        turned = np.rot90(area, turns)
        starts = thinned(places_of(turned[:-1] & ~turned[1:]), MOST_PLACES)
        rows = starts[:, :1] + 1 + np.arange(DEPTH)
        columns = starts[:, 1:]
        lines = values_at(np.rot90(pixels, turns), rows, columns)
        lines[np.logical_or.accumulate(values_at(turned, rows, columns) == 1, axis=1)] = np.nan
        profiles.append(lines)
    return np.concatenate(profiles)


def _turning_share(profiles: np.ndarray) -> float:
    """How often a rise follows a fall, or a fall a rise."""
    steps = np.diff(profiles)
    products = steps[:, 1:] * steps[:, :-1]
    return (products < 0).sum() / max(np.isfinite(products).sum(), 1)


FADING_LEAD = 0.4  # 70% of the lines against 30%; a specimen's own slopes rarely agree so well
MIXED_LEAD = 0.12  # low, since one side of four may be mixed
MIXED_ERRORS = 4  # standard errors, so that chance rarely widens a rim


def _fades(profiles: np.ndarray) -> bool:
    """Whether the image draws near to the area's value, from further away than interpolation reaches."""
    distances = np.abs(profiles)
    gains = (distances[:, depth + APART] - distances[:, depth] for depth in range(WIDEST_RIM + 1))
    return all(_mostly_positive(gain, FADING_LEAD) for gain in gains)


def _fades_to_saturation(pixels: np.ndarray, area: np.ndarray, value: float) -> bool:
    """Steep saturation is narrower than that, but still wider than the one pixel that linear interpolation mixes."""
    distances = np.abs(_profiles(pixels, dilated(area, 1)) - value)
    return _mostly_positive(distances[:, APART] - distances[:, 0], FADING_LEAD)


def _is_mixed(profiles: np.ndarray, depth: int) -> bool:
    """Whether the pixels at this depth are nearer to the padding's value than those further in, or stand out."""
    first, second, third = (profiles[:, depth + steps * APART] for steps in range(3))
    nearer = np.abs(second) - np.abs(first)
    standing_out = np.abs(first - second) - np.abs(third - second)
    return any(_mostly_positive(sign, MIXED_LEAD, MIXED_ERRORS) for sign in (nearer, standing_out))


TIE = 0.01  # of the usual difference: less is rounding, which a change of gain would alter


def _mostly_positive(differences: np.ndarray, lead: float, errors: float = 1) -> bool:
    """A sign test: whether the positive lead the negative by this share of both, and by so many standard errors."""
    differences = differences[np.isfinite(differences)]
    if not len(differences):
        return False
    signs = np.sign(differences[np.abs(differences) > TIE * np.median(np.abs(differences))])
    return bool(signs.sum() > max(lead * len(signs), errors * np.sqrt(len(signs))))


REACH = 10  # an edge is straight where, for so many pixels around,
MOST_SCATTER = 0.55  # its standard deviation about a line is at most this. Pixel steps give up to 0.41
SHORTEST_SIDE = 16  # so many pixels in one row or column are straight too, up to their corners


def _straight_share(area: np.ndarray) -> float:
    edge = dilated(area, 1) & ~area
    places = thinned(places_of(edge), MOST_PLACES)
    weights = (windows_at(edge, places, REACH) == 1).reshape(len(places), -1)
    weights = weights / weights.sum(axis=1, keepdims=True)
    offsets = np.argwhere(np.ones((2 * REACH + 1,) * 2))
    means = weights @ offsets
    products = np.tensordot(weights, offsets[:, :, None] * offsets[:, None], axes=1)
    variances_across = np.linalg.eigvalsh(products - means[:, :, None] * means[:, None])[:, 0]
    return float(np.mean((variances_across < MOST_SCATTER**2) | in_runs(edge, SHORTEST_SIDE)[tuple(places.T)]))
