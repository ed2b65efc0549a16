"""From the noise's correlation to the footprint that hides the neighbours which share it, and back.

A reach is the number of pixels that are hidden on each side of the blind spot.
benchmarks/footprints.py checks the limits.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from n2v.footprint import CROSS, MAX_SIDE
from n2v.observing.noise.record import Noise
from n2v.observing.noise.spectrum import KNOTS, WHITE, Colour

CORRELATED = 0.1  # a neighbour whose correlation is below this may stay visible
CORRELATED_ALONG_Z = 0.2  # the same for a slice

# A ring of pixels gives away more than a pair does, so under strong noise even a faint tail is worth one more pixel.
STRONG_CORRELATION = 0.35  # between neighbours, along both axes
FAINT_TAIL = 0.035  # at the first pixel that would stay visible
WIDEST_WIDENED_REACH = 4  # a tail takes the footprint no further than 9 x 9

BANDING_LAGS = 2  # what is still there at this many of the longest distances is banding,
BANDING_SHARE = 0.5  # if it is more than this share of the correlation at two pixels
FIXED_PATTERN_SHARE = 0.85  # noise that keeps this share of its correlation from one slice away to two is fixed

VISIBLE_CORNERS = 0.08  # the corners of a 3 x 3 footprint stay visible if their correlation is below this


def footprint_of(correlation: Mapping[str, np.ndarray]) -> tuple[list[int], bool]:
    """For the correlation at 1, 2, 3... pixels along each axis: the sizes, and whether the corners stay visible."""
    in_plane = [_without_banding(correlation[axis]) for axis in "YX"]
    reaches = [_reach(values, CORRELATED) for values in in_plane]
    tails = [abs(values[min(reach, len(values) - 1)]) for values, reach in zip(in_plane, reaches, strict=True)]
    if min(abs(values[0]) for values in in_plane) > STRONG_CORRELATION and np.mean(tails) > FAINT_TAIL:
        reaches = [reach + (reach < WIDEST_WIDENED_REACH) for reach in reaches]
    if (along_z := correlation.get("Z")) is not None:
        is_fixed = along_z[1] > FIXED_PATTERN_SHARE * along_z[0] > 0  # no footprint can cover what all slices share
        reaches.insert(0, 0 if is_fixed else _reach(along_z, CORRELATED_ALONG_Z))
    sizes = [2 * reach + 1 for reach in reaches]
    # If the noise is smeared along each axis separately, this product is the correlation along a diagonal.
    diagonal = in_plane[0][0] * in_plane[1][0]
    return sizes, bool(_is_3x3(sizes) and abs(diagonal) < VISIBLE_CORNERS)


def covering(noises: Sequence[Noise]) -> np.ndarray:
    """The footprint that hides what any of these channels calls for."""
    sizes = tuple(np.max([noise.footprint for noise in noises], axis=0))
    needs_corners = any(min(noise.footprint[-2:]) > 1 and not noise.cross for noise in noises)
    if _is_3x3(sizes) and not needs_corners:
        return np.array(CROSS, bool).reshape(sizes)
    return np.ones(sizes, bool)


WHITE_SHARE = 0.1  # of the noise's variance, in a guess. Few detectors have no white noise at all


def guessed_colour(footprint: np.ndarray) -> Colour:
    """That of smeared noise whose correlation has died out at the footprint's rim."""
    *along_z, along_y, along_x = (_guessed_correlation(side // 2) for side in footprint.shape)
    first, second = ((1 - WHITE_SHARE) * along_z[0][:2]).tolist() if along_z else WHITE.along_z
    if footprint.shape[-2:] == (1, 1):
        return Colour(along_z=(first, second))
    waves = np.cos(2 * np.pi * np.outer(KNOTS, np.arange(1, len(along_x) + 1)))
    power = WHITE_SHARE + (1 - WHITE_SHARE) * np.outer(1 + 2 * waves @ along_y, 1 + 2 * waves @ along_x).clip(0)
    bands = np.log(power / power[-3:, -3:].mean())
    return Colour(bands=tuple(bands.ravel().tolist()), along_z=(first, second), doubt=1.0)


def _guessed_correlation(reach: int) -> np.ndarray:
    lags = np.arange(1, MAX_SIDE)
    return np.asarray(FAINT_TAIL ** ((lags / (reach + 0.5)) ** 2) * (reach > 0))


def _without_banding(values: np.ndarray) -> np.ndarray:
    """The correlation at the shorter distances, less that of banding, which no footprint can cover."""
    near = values[:-BANDING_LAGS]
    far = values[-BANDING_LAGS:].mean()
    is_banding = far > 0 and far > BANDING_SHARE * values[1]
    return near - far if is_banding else near


def _reach(values: np.ndarray, least: float) -> int:
    """How many pixels in a row are correlated."""
    return int(np.argmin(np.append(np.abs(values) >= least, False)))


def _is_3x3(sizes: Sequence[int]) -> bool:
    return list(sizes) in ([3, 3], [1, 3, 3])
