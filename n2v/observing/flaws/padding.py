"""Constant padding, as stitching, registration, rotation and deskewing leave it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from n2v.observing.flaws.padding_edges import DEPTH, rim_if_padding
from n2v.observing.flaws.runs import in_runs, in_squares, run_starts, widened
from n2v.observing.flaws.windows import EIGHT_WAYS, thinned


def find_padding(plane: np.ndarray) -> np.ndarray | None:
    """The padding of a plane, with the rim that interpolation has mixed with it, or None. NaN is never part of it."""
    lowest = np.fmin.reduce(plane, axis=None)
    if np.isfinite(lowest) and lowest == np.fmax.reduce(plane, axis=None):
        return plane == lowest
    masks = [_padding_of_value(plane, value) for value in _repeated_values(plane)]
    found = [mask for mask in masks if mask is not None]
    return np.logical_or.reduce(found) & np.isfinite(plane) if found else None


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
        rim = rim_if_padding(plane[box], area, value)
        if rim is None:
            refusals += 1
            if refusals == MOST_REFUSALS:
                break
            continue
        padding[box] |= widened(area, rim)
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
    if not (foreign & widened(padding, 1) & ~padding).any():
        return padding
    labels, _ = ndimage.label(foreign | padding, EIGHT_WAYS)
    return np.isin(labels, np.unique(labels[padding]))
