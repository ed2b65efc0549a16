"""Choosing the footprint that hides the neighbours which share a pixel's noise.

A reach is the number of pixels that are hidden on each side of the blind spot.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from n2v.footprint import CROSS
from n2v.observing.noise import texture
from n2v.observing.noise.blocks import RIM, bulge, detrend, holds_noise, mean_power, power_in
from n2v.observing.noise.record import Noise
from n2v.observing.noise.texture import (
    Correlation,
    high_passed_correlation,
    plain_correlation,
    shared,
    top_correlation,
)

CHANCE_IN_ONE_BLOCK = 0.3  # a correlation that may be chance: about five times the standard error, 1 / 16

CORRELATED = 0.1  # a neighbour whose correlation is below this may stay visible
CORRELATED_ALONG_A_LINE = 0.085  # the same for the nearest one, where only one axis is correlated

VISIBLE_GRAIN = 0.22  # a plain correlation along both axes, from which on grain above a white floor needs an owner
BULGE = 0.4  # from here on, the spectrum holds more than one noise that is smeared along each axis
OPTICAL_CORRELATION = 0.6  # derived: that of the sharpest grain that optics give, whose blur is 0.7 pixels
CLEAR_CORRELATION = 0.14  # beneath a specimen's grain, a fainter one is not trusted to show the noise's whole reach
LEFT_OVER = 0.05  # in a difference of planes, a plain correlation this far above the high-passed one is the specimen's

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
class FoundFootprint:
    """A footprint, and the evidence for it."""

    sizes: list[int]
    correlation: Correlation
    textured: bool = False
    """Whether the correlation is the specimen's, so that nothing is hidden."""
    ambiguous: bool = False
    """Whether the grain may be noise or specimen. It is left visible."""
    changes: np.ndarray | None = None
    """The differences between planes, if the noise was measured on them and not on the flattest blocks."""
    noise_share: float = 1.0
    """The share of the fine detail that is noise, where those differences tell."""
    smooth: bool = False
    """Whether the noise has a smooth part that the top of the spectrum does not show."""

    @property
    def cross(self) -> bool:
        """Whether the footprint is 3 x 3 and its corners may stay visible."""
        # If the noise is smeared along each axis separately, this product is the correlation along a diagonal.
        diagonal = self.correlation["Y"][0] * self.correlation["X"][0]
        return bool(_is_3x3(self.sizes) and abs(diagonal) < VISIBLE_CORNERS)


def choose_in_plane(blocks: np.ndarray, flat: np.ndarray, pairs: np.ndarray) -> FoundFootprint:
    """The footprint in Y and X, from all blocks, the flattest of them detrended, and pairs from neighbouring planes."""
    high_passed = high_passed_correlation(flat)
    is_shared = _shared_size(high_passed) > CORRELATED + _chance(flat)
    if is_shared and (texture.floor_is_rounding(blocks, flat) or not texture.has_floor(blocks)):
        return _without_floor(blocks, flat, pairs, high_passed)
    return _over_white_floor(blocks, flat, pairs)


def _over_white_floor(blocks: np.ndarray, flat: np.ndarray, pairs: np.ndarray) -> FoundFootprint:
    """The floor is the noise, so any grain above it is the specimen's, unless all the evidence is against that."""
    visible = _leaving_grain(flat)
    plain = plain_correlation(flat)
    if shared(plain)[0] < VISIBLE_GRAIN:
        return visible
    if texture.is_skewed(flat) or not texture.is_short(plain, _chance(flat)):
        return visible
    if texture.repeats(pairs) or texture.floor_grows_with_grain(blocks):
        return visible
    if not (texture.is_everywhere(blocks) and texture.has_dark_and_bright(blocks, flat)):
        return replace(visible, ambiguous=True)
    # The white noise dilutes the correlation, so the smooth noise reaches further than it seems to.
    return FoundFootprint([_size(_reach(plain[axis]) + 1) for axis in "YX"], plain, smooth=True)


def _without_floor(blocks: np.ndarray, flat: np.ndarray, pairs: np.ndarray, high_passed: Correlation) -> FoundFootprint:
    """There is no white noise, so the noise is smeared, or else there is none. A specimen's grain may lie on top."""
    if texture.is_specimen_throughout(blocks, high_passed):
        return FoundFootprint([1, 1], high_passed, textured=True)
    repeats = texture.repeats(pairs)
    if repeats and (changes := _noise_between(pairs)) is not None:
        noise_share = np.median(power_in(changes, RIM)) / np.median(power_in(pairs, RIM))
        return replace(_hiding_grain(changes), changes=changes, noise_share=float(noise_share))
    ambiguous = FoundFootprint([1, 1], high_passed, ambiguous=True)
    if texture.is_patchy(blocks):
        return ambiguous

    top = top_correlation(flat)
    nears_floor = texture.nears_floor(blocks, top)
    is_short = texture.is_short(plain_correlation(flat), _chance(flat))
    if repeats or texture.is_skewed(flat) or not is_short:
        # Some of the grain is the specimen's. Only the top of the spectrum can be shown to be noise.
        if not nears_floor and CLEAR_CORRELATION < _shared_size(top) < OPTICAL_CORRELATION:
            return FoundFootprint(_area_sizes(top), top)
    elif not nears_floor or texture.floor_is_rounding(blocks, flat) or texture.has_dark_and_bright(blocks, flat):
        return _hiding_grain(flat)
    return ambiguous


def _noise_between(pairs: np.ndarray) -> np.ndarray | None:
    """The detrended differences of pairs of blocks, if the specimen cancels in them."""
    changes = detrend(pairs[:, 1] - pairs[:, 0]) / np.sqrt(2)
    changes = changes[holds_noise(changes)]
    if len(changes) == 0 or texture.is_peaked(changes):
        return None
    left_over = shared(plain_correlation(changes))[0] - shared(high_passed_correlation(changes))[0]
    return changes if left_over < LEFT_OVER else None


def _hiding_grain(noise: np.ndarray) -> FoundFootprint:
    """The choice for detrended blocks that hold little but noise."""
    correlation = high_passed_correlation(noise)
    return FoundFootprint(_area_sizes(correlation), correlation, smooth=bulge(mean_power(noise)) > BULGE)


def _leaving_grain(flat: np.ndarray) -> FoundFootprint:
    """What both axes share may be the specimen's. What one axis has in excess is the scanner's."""
    correlation = top_correlation(flat)
    least = CORRELATED_ALONG_A_LINE + _chance(flat) + _shared_size(correlation)
    sizes = []
    for axis in "YX":
        values = _without_banding(correlation[axis])
        is_noise = abs(values[0]) > least and not texture.is_fibres(flat, correlation, axis)
        sizes.append(_size(_reach(values, CORRELATED_ALONG_A_LINE)) if is_noise else 1)
    return FoundFootprint(sizes, correlation)


def extend_along_z(plane: FoundFootprint, along_z: np.ndarray, flat: np.ndarray) -> FoundFootprint:
    """The footprint in Z, Y and X, from the one in the plane and the correlation between slices."""
    is_fixed_pattern = along_z[2] > FIXED_PATTERN_SHARE * along_z[0]  # no footprint can cover what all slices share
    if plane.textured or plane.ambiguous or is_fixed_pattern:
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


def _area_sizes(correlation: Correlation) -> list[int]:
    """The sizes in Y and X for noise that is correlated along both."""
    axes = [_without_banding(correlation[axis]) for axis in "YX"]
    reaches = [_reach(values) for values in axes]
    first_visible = [values[min(reach, len(values) - 1)] for values, reach in zip(axes, reaches, strict=True)]
    tail = np.mean(np.abs(first_visible))
    if _shared_size(correlation) > STRONG_CORRELATION and tail > FAINT_TAIL:
        reaches = [reach + 1 if reach < WIDEST_WIDENED_REACH else reach for reach in reaches]
    return [_size(reach) for reach in reaches]


def _shared_size(correlation: Correlation) -> float:
    """How strongly neighbours are correlated along both axes, whatever the sign, and apart from banding."""
    return float(min(abs(_without_banding(correlation[axis])[0]) for axis in "YX"))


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
