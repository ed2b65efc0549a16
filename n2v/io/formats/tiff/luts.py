"""Between a channel's colour and the table of 256 colours that shows it."""

from __future__ import annotations

import numpy as np

from n2v.imaging.metadata import LUT_LEVELS, Channel

COLOUR_MAP_FACTOR = 256  # TIFF's ColorMap has 16 bits, of which ImageJ uses the upper 8


def _ramp(colour: str) -> np.ndarray:
    brightest = list(bytes.fromhex(colour))
    return np.linspace(0, brightest, LUT_LEVELS, axis=1).round().astype(np.uint8)


def from_table(table: np.ndarray) -> Channel:
    """The colour if the table rises evenly from black to it, apart from rounding, and otherwise the table."""
    colour = bytes(table[:, -1].tolist()).hex().upper()
    is_ramp = np.abs(table.astype(int) - _ramp(colour)).max() <= 1
    return Channel(colour=colour) if is_ramp else Channel(lut=table.tolist())


def to_table(channel: Channel) -> np.ndarray | None:
    """Red, green and blue at each level, if the channel has a table or a colour."""
    if "lut" in channel:
        return np.array(channel["lut"], np.uint8)
    return _ramp(channel["colour"]) if "colour" in channel else None
