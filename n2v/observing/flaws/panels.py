"""The fixed grid on which a plane's flaws are found, so that they do not depend on how it is read."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from n2v.observing.flaws.flaws import Window

# A row of this length gives its offset to a twentieth of the noise, and a small read need not search much more than
# it takes. Saved models rely on it.
PANEL_SIDE = 512


class Overlap(NamedTuple):
    """Where a panel and a region of a plane meet."""

    place: tuple[int, int]
    """The panel's row and column in the grid."""
    panel: Window
    """The whole panel, in the plane."""
    in_panel: Window
    in_region: Window

    @property
    def is_whole(self) -> bool:
        """Whether the region holds all of the panel."""
        return all(part == slice(0, own.stop - own.start) for part, own in zip(self.in_panel, self.panel, strict=True))


def panel_count(length: int) -> int:
    """How many panels lie along an axis. The last takes the rest, so none is shorter than ``PANEL_SIDE``."""
    return max(1, length // PANEL_SIDE)


def overlaps(region: Sequence[slice], shape: Sequence[int]) -> Iterator[Overlap]:
    """The panels that a region touches, in a plane of ``shape``."""
    for rows, columns in itertools.product(*map(_along_axis, region, shape)):
        pairs: Iterator[Any] = zip(rows, columns, strict=True)
        yield Overlap(*pairs)


def _along_axis(part: slice, length: int) -> Iterator[tuple[int, slice, slice, slice]]:
    last = panel_count(length) - 1
    for index in range(min(part.start // PANEL_SIDE, last), min((part.stop - 1) // PANEL_SIDE, last) + 1):
        panel = slice(index * PANEL_SIDE, length if index == last else (index + 1) * PANEL_SIDE)
        start = max(panel.start, part.start)
        stop = min(panel.stop, part.stop)
        yield index, panel, slice(start - panel.start, stop - panel.start), slice(start - part.start, stop - part.start)
