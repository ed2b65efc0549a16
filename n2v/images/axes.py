"""Axis letters: checking the user's, and translating other libraries'."""

from __future__ import annotations

from collections.abc import Sequence

from n2v.errors import InputError

LETTERS = "STCZYX"


def check_axes(axes: object, shape: Sequence[int], name: str) -> str:
    """Return ``axes`` in upper case, if they can describe an array of this shape."""
    if not isinstance(axes, str):
        raise InputError(f"{name}: axes must be letters such as 'ZYX', got {axes!r}")
    axes = axes.upper()
    if set(axes) - set(LETTERS) or len(set(axes)) != len(axes) or not {"Y", "X"} <= set(axes):
        raise InputError(
            f"{name}: axes '{axes}' are not valid. Use Y and X, and any of S (samples), T (time), "
            "C (channels) and Z (depth), each once"
        )
    if len(axes) != len(shape):
        raise InputError(f"{name}: axes '{axes}' name {len(axes)} axes, but the image has {len(shape)}: {tuple(shape)}")
    return axes


def bare_axes(shape: Sequence[int]) -> str:
    """Axes of an array that carries no names; ``?`` marks those that are unknown."""
    if len(shape) >= 3 and shape[-1] <= 4 < min(shape[-3:-1]):
        return "?" * (len(shape) - 3) + "YXC"
    return "?" * (len(shape) - 2) + "YX"


def fill_unknown(axes: str, shape: Sequence[int], name: str) -> str:
    """Give each ``?`` a letter that is looped over, so that its planes stay independent."""
    if len(shape) < 2:
        raise InputError(f"{name}: an image needs at least two axes, but the shape is {tuple(shape)}")
    for letter in "ST":
        if letter not in axes:
            axes = axes.replace("?", letter, 1)
    if "?" in axes:
        raise InputError(f"{name}: cannot tell what the axes of shape {tuple(shape)} are. Name them with --axes")
    return axes


def from_foreign(letters: str) -> str:
    """Translate tifffile's convention, which nd2 and liffile share: S is colour, E a wavelength."""
    channel = next((letter for letter in "SCEλΛ" if letter in letters), None)
    return "".join("C" if a == channel else a if a in "TZYX" else "S" if a == "C" else "?" for a in letters)
