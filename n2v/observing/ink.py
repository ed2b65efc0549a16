"""Ink is what was drawn over an image in one value: a label, a scale bar, a band, or padding far from its brightness.

It has no noise, and it ends at a cliff, where the next pixel is already as far from it as the image behind. Optics
make neither, so ink is known by these two signs alone, whatever its shape.
"""

from __future__ import annotations

import numpy as np
from scipy import ndimage

from n2v.observing.planes import EIGHT_WAYS, dilated, places_of, thinned, values_at

STROKE = 4  # equal pixels in a line. A cluster of saturated hot pixels is shorter
CLIFF_BENDS = 4.7  # a cliff is so many usual bends high. That is 8 standard deviations, below any hot pixel
MOST_SLOPE = 0.301  # of a cliff's height, for the step behind it. Steep saturation falls on by more
LEAST_CLIFFS = 0.701  # of a shape's outline. The rest may cross something about as bright
SPACING = 12  # pixels. A dot has fewer, and counts if it lies so near to a shape that has enough
FEWEST_CLIFFS = 20  # a small letter has so many. A few clipped pixels have fewer by chance
SAMPLED_ROWS = 32
MOST_INKS = 3  # values that are tried
MOST_STEPS = 1000  # along each axis, that are searched for strokes
MOST_OUTLINE = 8000  # pixels that are tested for cliffs
DIRECTIONS = np.array([(0, 1), (0, -1), (1, 0), (-1, 0)])


@np.errstate(invalid="ignore", over="ignore")  # infinite pixels count as not measured
def find_ink(plane: np.ndarray) -> np.ndarray | None:
    """The ink of a plane, or None. NaN is never part of it."""
    least_height = CLIFF_BENDS * _usual_bend(plane)
    inks, counts = np.unique(_values_of_strokes(plane, least_height), return_counts=True)
    commonest = inks[np.argsort(-counts, kind="stable")[:MOST_INKS]]
    found = np.logical_or.reduce([_shapes(plane, ink, least_height) for ink in commonest])
    return found if found.any() else None


def _usual_bend(plane: np.ndarray) -> float:
    """The median second difference, of those that are not 0. Infinite if all are."""
    bends = np.abs(np.diff(plane[:: len(plane) // SAMPLED_ROWS + 1], 2))
    bends = bends[(bends > 0) & np.isfinite(bends)]
    return float(np.median(bends)) if len(bends) else np.inf


def _values_of_strokes(plane: np.ndarray, least_height: float) -> np.ndarray:
    """Those of the pixels at a high step, from which a line of equal pixels leads away."""
    across = thinned(places_of(np.abs(np.diff(plane, axis=1)) > least_height), MOST_STEPS)
    down = thinned(places_of(np.abs(np.diff(plane, axis=0)) > least_height), MOST_STEPS)
    places = np.concatenate([across, across + DIRECTIONS[0], down, down + DIRECTIONS[2]])
    lines = _lines_from(plane, places, STROKE)
    return np.asarray(lines[(lines == lines[..., :1]).all(axis=2), 0])


def _lines_from(plane: np.ndarray, places: np.ndarray, length: int) -> np.ndarray:
    """The pixels from each place on, as (place, direction, distance)."""
    steps = DIRECTIONS.T[:, None, :, None] * np.arange(length)
    return values_at(plane, *(places.T[:, :, None, None] + steps))


def _shapes(plane: np.ndarray, ink: float, least_height: float) -> np.ndarray:
    """The connected pixels of this value that end in cliffs."""
    equal = plane == ink
    labels, count = ndimage.label(equal, EIGHT_WAYS)
    outline = thinned(places_of(equal & dilated(~equal, 1)), MOST_OUTLINE)
    _, first, second = np.moveaxis(_lines_from(plane, outline, 3) - ink, -1, 0)
    is_edge = (np.abs(first) > 0) & (np.abs(second) > 0)  # a gap of one pixel shows nothing of the image behind
    is_cliff = (np.abs(first) > least_height) & (np.abs(second - first) < MOST_SLOPE * np.abs(first))
    cliffs, edges = (np.bincount(labels[*outline.T], own.sum(axis=1), count + 1) for own in (is_cliff, is_edge))
    is_steep = cliffs > LEAST_CLIFFS * edges
    sure = (is_steep & (cliffs >= FEWEST_CLIFFS))[labels]
    is_near = np.bincount(labels[equal & dilated(sure, SPACING)], minlength=count + 1) > 0
    return np.asarray((is_steep & is_near)[labels])
