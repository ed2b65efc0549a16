"""Footprints: the pixels that are hidden around a blind spot, as booleans with the spot at the centre."""

from __future__ import annotations

import re

import numpy as np
from numpy.typing import ArrayLike

from n2v.config import is_integer
from n2v.errors import InputError

CROSS = ((0, 1, 0), (1, 1, 1), (0, 1, 0))
MAX_SIDE = 63  # the usual patch is 64 pixels wide

FootprintChoice = ArrayLike | None
"""What ``footprint=`` takes: a name, sizes, or an array of 0 and 1."""


def footprint_name(footprint: np.ndarray) -> str:
    """The name that ``parse_footprint`` reads. Any other shape is named by the box around it."""
    if footprint.size == 1:
        return "none"
    if np.array_equal(footprint, CROSS) or np.array_equal(footprint, [CROSS]):
        return "cross"
    return "x".join(map(str, footprint.shape))


def is_planar(footprint: np.ndarray) -> bool:
    """Whether it reaches along both Y and X."""
    return min(footprint.shape[-2:]) > 1


def is_wide(footprint: np.ndarray) -> bool:
    """Whether it hides a solid area of the plane, as a line or a cross does not."""
    stacked = footprint[..., 1:, :] & footprint[..., :-1, :]
    squares = stacked[..., 1:] & stacked[..., :-1]
    return bool(squares.any())


def is_auto(choice: FootprintChoice) -> bool:
    """Whether the footprint is left to be measured."""
    return isinstance(choice, str) and choice.lower() == "auto"


def parse_footprint(choice: FootprintChoice, rank: int) -> np.ndarray:
    """The footprint that a user named, with ``rank`` axes."""
    try:
        footprint = _as_array(choice)
    except ValueError:
        raise _refusal(choice, rank) from None
    if rank == 2 and footprint.ndim == 3 and len(footprint) == 1:
        footprint = footprint[0]
    has_centre = all(side % 2 == 1 and side <= MAX_SIDE for side in footprint.shape)
    if footprint.ndim not in (2, rank) or not has_centre or not np.isin(footprint, (0, 1)).all():
        raise _refusal(choice, rank)
    footprint = np.array(footprint, bool, ndmin=rank)
    footprint[tuple(side // 2 for side in footprint.shape)] = True
    return footprint


def _as_array(choice: FootprintChoice) -> np.ndarray:
    if isinstance(choice, str):
        choice = choice.lower()
        if choice == "cross":
            return np.array(CROSS)
        choice = None if choice == "none" else [int(side) for side in re.split("[x×]", choice)]
    if choice is None:
        return np.ones((1, 1))
    array = np.array(choice)
    lists_sizes = array.ndim == 1 and len(array) <= 3 and all(is_integer(side, 1, MAX_SIDE) for side in array)
    return np.ones(tuple(array)) if lists_sizes else array


def _refusal(choice: FootprintChoice, rank: int) -> InputError:
    example = "'3x5x5' (Z by Y by X)" if rank == 3 else "'1x5' (Y by X)"
    return InputError(
        f"footprint must be 'auto', 'none', 'cross', {rank} odd sizes up to {MAX_SIDE} such as {example}, "
        f"or an array of 0 and 1 with odd sides; got {choice!r}"
    )
