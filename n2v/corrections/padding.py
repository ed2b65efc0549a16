"""Constant padding, as stitching, registration, rotation and deskewing leave it.

Saturation, a background of true zeros and the flat parts of a drawing are constant too. Only their edges tell them
apart: at padding, a noisy image ends along straight lines, at its full brightness.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from n2v.corrections.windows import places_of, thinned, values_at

EIGHT_WAYS = np.ones((3, 3), bool)


def find_padding(plane: np.ndarray) -> np.ndarray | None:
    """The padding of a plane, with the rim that interpolation has mixed with it, or None. NaN is never part of it."""
    values = _repeated_values(plane)
    if not len(values):
        return None
    measured = np.isfinite(plane)
    padding = np.zeros(plane.shape, bool)
    for value in values:
        equal = plane == value
        if np.array_equal(equal, measured):
            return equal
        for box, area in _flat_areas(equal):
            rim = _rim_if_padding(plane[box], area, value)
            if rim is not None:
                padding[box] |= _widened(area, rim)
    padding &= measured
    return padding if padding.any() else None


RUN = 12  # so many equal pixels in a line are rare in noise, unless it has very few values
ROW_STEP = 8  # the search reads only every eighth row and column, and the last
MOST_VALUES = 4  # each step of processing may have padded with a value of its own


def _repeated_values(plane: np.ndarray) -> np.ndarray:
    """The values that fill the most runs. A plane with one value has that, however small it is."""
    lines = [plane[::ROW_STEP], plane[-1:], plane[:, ::ROW_STEP].T, plane[:, -1:].T]
    repeated = [line[:, :-1][_run_starts(line[:, 1:] == line[:, :-1], RUN - 1, axis=1)] for line in lines]
    values, first, counts = np.unique(np.concatenate(repeated), return_index=True, return_counts=True)
    if len(values):
        values = values[np.lexsort((first, -counts))[:MOST_VALUES]]
    elif np.fmin.reduce(plane, axis=None) == np.fmax.reduce(plane, axis=None):
        values = np.fmin.reduce(plane, axis=None, keepdims=True)[0]
    return values[np.isfinite(values)]


def _run_starts(mask: np.ndarray, length: int, axis: int) -> np.ndarray:
    """Where ``length`` true pixels begin along an axis."""
    starts = mask.copy(order="K").swapaxes(0, axis)
    covered = 1
    while covered < length:
        step = min(covered, length - covered)
        starts[:-step] &= starts[step:]
        starts[-step:] = False
        covered += step
    return starts.swapaxes(0, axis)


def _extended(starts: np.ndarray, length: int, axis: int) -> np.ndarray:
    """The runs of ``length`` pixels that begin at these starts."""
    runs = starts.copy().swapaxes(0, axis)
    covered = 1
    while covered < length:
        step = min(covered, length - covered)
        runs[step:] |= runs[:-step]
        covered += step
    return runs.swapaxes(0, axis)


def _in_runs(mask: np.ndarray, length: int) -> np.ndarray:
    """The pixels that lie in a run of this length, along a row or a column."""
    down, across = (_extended(_run_starts(mask, length, axis), length, axis) for axis in (0, 1))
    return down | across


def _widened(mask: np.ndarray, by: int) -> np.ndarray:
    side = 2 * by + 1
    roomy = np.pad(mask, (0, by))
    return _extended(_extended(roomy, side, 0), side, 1)[by:, by:]


SQUARE = 5  # an area is made of squares of this side, which leaves out the pixels that have its value by chance,
LINE = 24  # and of thin lines of this length
SMALLEST_AREA = 12  # pixels
MOST_AREAS = 256  # only the largest are judged


def _flat_areas(equal: np.ndarray) -> Iterator[tuple[tuple[slice, ...], np.ndarray]]:
    """Each connected area of one value: a box with room around it, and its mask in that box."""
    beyond = SQUARE - 1  # squares may jut out of the plane, so that they reach thin borders and the tips of wedges
    corners = _run_starts(_run_starts(np.pad(equal, beyond, constant_values=True), SQUARE, 0), SQUARE, 1)
    squares = _extended(_extended(corners, SQUARE, 0), SQUARE, 1)[beyond:-beyond, beyond:-beyond]
    flat = squares | _in_runs(equal & ~squares, LINE)
    labels, _ = ndimage.label(flat)
    sizes = np.bincount(labels[flat])
    boxes = ndimage.find_objects(labels)
    for label in np.argsort(-sizes, kind="stable")[:MOST_AREAS]:
        if sizes[label] >= SMALLEST_AREA:
            box = tuple(slice(max(side.start - DEPTH, 0), side.stop + DEPTH) for side in boxes[label - 1])
            yield box, labels[box] == label


DEPTH = 12  # pixels of the image that are read from the edge inwards
WIDEST_RIM = 2  # bicubic interpolation mixes so many pixels with the padding
MOST_PROFILES = 400  # for each of the four directions
MOST_EQUAL = 0.6  # an image in which more pixels than this have the padding's value has no edge to speak of
LEAST_SURPRISE = 50  # minus the logarithm of the chance that the image itself holds so many equal pixels
LEAST_TURNS = 0.2  # white noise turns up or down at 2 pixels in 3, noise blurred by a pixel at 2 in 5
LEAST_STRAIGHT = 0.6  # of the edge; the rest may be corners


def _rim_if_padding(pixels: np.ndarray, area: np.ndarray, value: float) -> int | None:
    """The width of the mixed rim around an area, or None if the area is no padding."""
    profiles = _profiles(pixels, area) - value
    image = profiles[:, WIDEST_RIM:]
    count = np.isfinite(image).sum()
    if not count:
        return None
    equal_share = ((image == 0).sum() + 1) / (count + 1)
    if equal_share > MOST_EQUAL or -np.log(equal_share) * area.sum() < LEAST_SURPRISE:
        return None
    if _turning_share(image) < LEAST_TURNS or _fades(image) or _straight_share(area) < LEAST_STRAIGHT:
        return None
    return max((depth + 1 for depth in range(WIDEST_RIM) if _is_mixed(profiles[:, depth:])), default=0)


def _profiles(pixels: np.ndarray, area: np.ndarray) -> np.ndarray:
    """Lines of pixels that lead away from the area, as (line, depth). A line is NaN from where it meets it again."""
    depths = np.arange(DEPTH)
    profiles = []
    for turns in range(4):
        turned = np.rot90(area, turns)
        starts = thinned(places_of(turned[:-1] & ~turned[1:]), MOST_PROFILES)
        rows = starts[:, :1] + 1 + depths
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


APART = 3  # pixels this far apart have about the same brightness, and noise of their own
FADING_LEAD = 0.4  # 70% against 30%
MIXED_LEAD = 0.12
CHANCE = 3.5  # standard errors


def _fades(profiles: np.ndarray) -> bool:
    """Whether the image draws near to the area's value as it draws near to the area."""
    return _mostly_less(np.abs(profiles[:, 0]), np.abs(profiles[:, APART]), FADING_LEAD, chance=1)


def _is_mixed(profiles: np.ndarray) -> bool:
    """Whether the first pixels are nearer to the padding's value than those further in, or stand out from them."""
    first, second, third = profiles[:, : 3 * APART : APART].T
    nearer = _mostly_less(np.abs(first), np.abs(second), MIXED_LEAD, CHANCE)
    return nearer or _mostly_less(np.abs(third - second), np.abs(first - second), MIXED_LEAD, CHANCE)


def _mostly_less(these: np.ndarray, those: np.ndarray, lead: float, chance: float) -> bool:
    """A sign test: whether "less" leads "more" by this share of the pairs, and by so many standard errors."""
    less = (these < those * 0.999).sum()
    more = (those < these * 0.999).sum()
    return bool(less - more > max(lead * (less + more), chance * np.sqrt(less + more)))


REACH = 12  # an edge is straight where it goes on for so many pixels in two opposite directions


def _straight_share(area: np.ndarray) -> float:
    """The share of an area's edge that is straight, or that runs along a row or a column."""
    edge = _widened(area, 1) & ~area
    places = thinned(places_of(edge), MOST_PROFILES)
    along = np.arange(-REACH, REACH)
    across = np.full_like(along, REACH)
    down = np.concatenate([along, across])
    right = np.concatenate([across, -along])
    ahead, behind = (values_at(edge, places[:, :1] + way * down, places[:, 1:] + way * right) for way in (1, -1))
    straight = (ahead + behind == 2).any(axis=1) | _in_runs(edge, REACH + 2)[tuple(places.T)]
    leaves_plane = ((ahead == 1) & np.isnan(behind) | (behind == 1) & np.isnan(ahead)).any(axis=1)
    return straight.sum() / max((straight | ~leaves_plane).sum(), 1)
