"""Between a channel's colour in a file and a napari colormap."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

NAMES = {
    "FFFFFF": "gray",
    "FF0000": "red",
    "00FF00": "green",
    "0000FF": "blue",
    "00FFFF": "cyan",
    "FF00FF": "magenta",
    "FFFF00": "yellow",
}
USUAL = ("magenta", "green", "cyan", "yellow", "red", "blue")  # the first two suit colour-blind eyes
LEVELS = 256
FULL = 255


def colormap_of(channel: Mapping[str, Any], number: int, count: int, *, min_is_white: bool) -> Any:
    """What ``add_image`` takes, for channel ``number`` of ``count``."""
    if "lut" in channel:
        return {"colors": np.transpose(channel["lut"]) / FULL, "name": "file's table"}
    if min_is_white:
        return "gray_r"
    if "colour" in channel:
        colour = channel["colour"].upper()
        return NAMES.get(colour) or {"colors": ["black", f"#{colour}"], "name": f"#{colour}"}
    return "gray" if count == 1 else USUAL[number % len(USUAL)]


def as_stored(colormap: Any) -> dict[str, Any]:
    """A ``colour`` for a line from black, and else a ``lut``."""
    shares = np.linspace(0, 1, LEVELS)
    table = np.rint(FULL * colormap.map(shares)[:, :3]).astype(int)
    if np.abs(table - np.outer(shares, table[-1])).max() <= 1:
        return {"colour": bytes(table[-1].tolist()).hex().upper()}
    return {"lut": table.T.tolist()}
