"""Whether a flat area is padding, judged by its edge.

At padding, a noisy image ends along straight lines, at its full brightness. Saturation and a background of true zeros
are approached gradually, along a ragged or rounded edge. A drawing has no noise.
"""

from __future__ import annotations

import numpy as np

from n2v.observing.flaws.runs import in_runs, widened
from n2v.observing.flaws.windows import places_of, thinned, values_at, windows_at

DEPTH = 12  # pixels of the image that are read, from the edge inwards
WIDEST_RIM = 3  # bicubic interpolation mixes so many pixels with the padding
APART = 3  # pixels this far apart have about the same brightness, and noise of their own
MOST_SAMPLES = 400  # places on an edge that one test reads

MOST_EQUAL = 0.6  # an image in which more pixels than this have the area's value has no edge to speak of
LEAST_SURPRISE = 55  # minus the log of the chance that the image has that value all along the edge. JPEG blocks give 40
LEAST_TURNS = 0.2  # white noise turns up or down at 2 pixels in 3, and noise blurred by a pixel at 2 in 5
LEAST_STRAIGHT = 0.6  # of the edge; the rest may be corners


def rim_if_padding(pixels: np.ndarray, area: np.ndarray, value: float) -> int | None:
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
        starts = thinned(places_of(turned[:-1] & ~turned[1:]), MOST_SAMPLES)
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
    distances = np.abs(_profiles(pixels, widened(area, 1)) - value)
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
    edge = widened(area, 1) & ~area
    places = thinned(places_of(edge), MOST_SAMPLES)
    weights = (windows_at(edge, places, REACH) == 1).reshape(len(places), -1)
    weights = weights / weights.sum(axis=1, keepdims=True)
    offsets = np.argwhere(np.ones((2 * REACH + 1,) * 2))
    means = weights @ offsets
    products = np.tensordot(weights, offsets[:, :, None] * offsets[:, None], axes=1)
    variances_across = np.linalg.eigvalsh(products - means[:, :, None] * means[:, None])[:, 0]
    return float(np.mean((variances_across < MOST_SCATTER**2) | in_runs(edge, SHORTEST_SIDE)[tuple(places.T)]))
