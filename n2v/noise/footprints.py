"""Choosing the footprint that hides the neighbours which share a pixel's noise.

A reach is the number of pixels that are hidden on each side of the blind spot.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from n2v.footprint import CROSS
from n2v.noise.correlation import Correlation, high_passed_correlation, plain_correlation
from n2v.noise.record import Noise
from n2v.noise.texture import CLEAR_CORRELATION, is_even_and_short, is_mixed_noise, is_texture, unevenness

CHANCE_IN_ONE_BLOCK = 0.3  # a correlation that may be chance: about five times the standard error, 1 / 16

CORRELATED = 0.1  # a neighbour whose correlation is below this may stay visible
CORRELATED_ALONG_A_LINE = 0.085  # the same for the nearest one, where only one axis is correlated
FAINT_CORRELATION = 0.1  # stands in for CLEAR_CORRELATION where the specimen is ruled out

# A ring of pixels gives away more than a pair does, so under strong noise even a faint tail is worth one more pixel.
STRONG_CORRELATION = 0.35  # between neighbours, along both axes
FAINT_TAIL = 0.035  # at the first pixel that would stay visible
WIDEST_WIDENED_REACH = 4  # a tail takes the footprint no further than 9 x 9

BANDING_LAGS = 2  # what is still there at this many of the longest distances is banding,
BANDING_SHARE = 0.5  # if it is more than this share of the correlation at two pixels

VISIBLE_CORNERS = 0.08  # the corners of a 3 x 3 footprint stay visible if their correlation is below this

CORRELATED_ALONG_Z = 0.2  # a slice whose correlation is below this may stay visible
LONGEST_Z_REACH = 2
FIXED_PATTERN_SHARE = 0.7  # noise that keeps this share of its correlation from one slice away to three is fixed


@dataclass(frozen=True)
class Choice:
    """A footprint, and the evidence for it."""

    sizes: list[int]
    correlation: Correlation
    textured: bool = False
    """Whether the correlation is the specimen's, so that nothing is hidden."""

    @property
    def cross(self) -> bool:
        """Whether the footprint is 3 x 3 and its corners may stay visible."""
        # If the noise is smeared along each axis separately, this product is the correlation along a diagonal.
        diagonal = self.correlation["Y"][0] * self.correlation["X"][0]
        return bool(_is_3x3(self.sizes) and abs(diagonal) < VISIBLE_CORNERS)


def choose_in_plane(blocks: np.ndarray, flat: np.ndarray) -> Choice:
    """The footprint in Y and X, from all blocks and from the flattest of them, detrended."""
    correlation = high_passed_correlation(flat)
    uneven = unevenness(blocks)
    if is_texture(correlation, uneven):
        return Choice([1, 1], correlation, textured=True)

    chance = _chance(flat)
    sizes = _plane_sizes(correlation, chance, CLEAR_CORRELATION)
    if min(sizes) > 1:
        return Choice(sizes, correlation)

    # No clear correlation is shared by both axes. Two kinds of noise can hide from that test.
    plain = plain_correlation(flat)
    if is_mixed_noise(plain, blocks):
        # The white noise dilutes the correlation, so the smooth noise reaches further than it seems to.
        return Choice([_size(_reach(plain[axis]) + 1) for axis in "YX"], plain)
    if is_even_and_short(correlation, uneven):
        sizes = _plane_sizes(correlation, chance, FAINT_CORRELATION)
    return Choice(sizes, correlation)


def extend_along_z(plane: Choice, along_z: np.ndarray, flat: np.ndarray) -> Choice:
    """The footprint in Z, Y and X, from the one in the plane and the correlation between slices."""
    is_fixed_pattern = along_z[2] > FIXED_PATTERN_SHARE * along_z[0]  # no footprint can cover what all slices share
    if plane.textured or is_fixed_pattern:
        reach = 0
    else:
        reach = _reach(along_z[:LONGEST_Z_REACH], CORRELATED_ALONG_Z + _chance(flat))
    return replace(plane, sizes=[_size(reach), *plane.sizes], correlation={"Z": along_z, **plane.correlation})


def covering(noises: Sequence[Noise]) -> np.ndarray:
    """The footprint that hides what any of these channels calls for."""
    sizes = tuple(np.max([noise.footprint for noise in noises], axis=0))
    needs_corners = any(min(noise.footprint[-2:]) > 1 and not noise.cross for noise in noises)
    if _is_3x3(sizes) and not needs_corners:
        return np.array(CROSS, bool).reshape(sizes)
    return np.ones(sizes, bool)


def _plane_sizes(correlation: Correlation, chance: float, least_shared: float) -> list[int]:
    """Sizes in Y and X. A correlation that both axes share counts as the noise's from ``least_shared`` on."""
    axes = [_without_banding(correlation[axis]) for axis in "YX"]
    shared = min(abs(values[0]) for values in axes)
    if shared > least_shared + chance:
        return [_size(reach) for reach in _area_reaches(axes, shared)]
    # What both axes share may be the specimen's. What one axis has in excess is the scanner's.
    floor = CORRELATED_ALONG_A_LINE + chance + shared
    return [_size(_reach(values, CORRELATED_ALONG_A_LINE)) if abs(values[0]) > floor else 1 for values in axes]


def _area_reaches(axes: Sequence[np.ndarray], shared: float) -> list[int]:
    """The reaches in Y and X of noise that is correlated along both."""
    reaches = [_reach(values) for values in axes]
    first_visible = [values[min(reach, len(values) - 1)] for values, reach in zip(axes, reaches, strict=True)]
    tail = np.mean(np.abs(first_visible))
    if shared > STRONG_CORRELATION and tail > FAINT_TAIL:
        return [reach + 1 if reach < WIDEST_WIDENED_REACH else reach for reach in reaches]
    return reaches


def _without_banding(values: np.ndarray) -> np.ndarray:
    """The correlation at the shorter distances, less that of banding, which no footprint can cover."""
    near = values[:-BANDING_LAGS]
    far = values[-BANDING_LAGS:].mean()
    is_banding = far > 0 and far > BANDING_SHARE * values[1]
    return near - far if is_banding else near


def _reach(values: np.ndarray, nearest_limit: float = CORRELATED) -> int:
    """How many pixels in a row are correlated. The limit for the further ones is never below ``CORRELATED``."""
    further_limit = max(nearest_limit, CORRELATED)
    for reach, value in enumerate(values):
        limit = nearest_limit if reach == 0 else further_limit
        if abs(value) < limit:
            return reach
    return len(values)


def _chance(flat: np.ndarray) -> float:
    """The correlation that this many blocks of white noise may show by chance."""
    return CHANCE_IN_ONE_BLOCK / np.sqrt(len(flat))


def _size(reach: int) -> int:
    return 2 * reach + 1


def _is_3x3(sizes: Sequence[int]) -> bool:
    return list(sizes) in ([3, 3], [1, 3, 3])
