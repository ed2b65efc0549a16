"""Flaws are what n2v corrects in a plane: padding, hot pixels and stripes. Here they are searched for and counted.

They are found in the panels of a fixed grid, so that they do not depend on how a plane is read.
"""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from n2v.config import Config
from n2v.errors import Notice
from n2v.imaging.stack import Region, Stack
from n2v.observing.hot_pixels import SharpPixels, find_sharp_pixels
from n2v.observing.padding import SQUARE, find_padding
from n2v.observing.planes import in_squares
from n2v.observing.stripes import Stripes, find_stripes


@dataclass(frozen=True, kw_only=True)
class Corrections:
    """What to search for. NaN and masks count as not measured in any case."""

    padding: bool = False
    hot_pixels: bool = False
    stripes: bool = False

    @classmethod
    def chosen_by(cls, settings: Config) -> Corrections:
        """All that the user has not turned off."""
        return cls(padding=True, hot_pixels=settings.hot_pixels is not False, stripes=settings.stripes is not False)

    def suited_to(self, stack: Stack) -> Corrections:
        """No lens joins one line to the next. What only one of them shows, or all do, is then no sign of a flaw."""
        if not stack.holds_lines:
            return self
        return Corrections(padding=self.padding and not stack.is_line)

    def __bool__(self) -> bool:
        return self.padding or self.hot_pixels or self.stripes


NO_CORRECTIONS = Corrections()
ALL_CORRECTIONS = Corrections(padding=True, hot_pixels=True, stripes=True)


class PackedFlags:
    """A flag for each pixel of a plane, in so little memory that those of thousands of planes can be kept."""

    def __init__(self, flags: np.ndarray) -> None:
        self.count = int(np.count_nonzero(flags))
        self._height = len(flags)
        self.packed = zlib.compress(np.ascontiguousarray(np.packbits(flags, axis=1)).data, level=1)

    def __getitem__(self, part: Region) -> np.ndarray:
        rows, columns = part
        packed = np.frombuffer(zlib.decompress(self.packed), np.uint8).reshape(self._height, -1)
        return np.unpackbits(packed[rows], axis=1).view(bool)[:, columns]


@dataclass(frozen=True)
class Flaws:
    """Each is None if it was not found."""

    padding: PackedFlags | None = None
    hot_pixels: PackedFlags | None = None
    peaks: PackedFlags | None = None
    """They are no flaw, but pass by the network as padding does."""
    stripes: Stripes | None = None
    extremes: tuple[float, ...] = ()
    """The plane's lowest and highest value. Pixels that are clipped there show no stripes."""

    @property
    def nbytes(self) -> int:
        """The memory that its flags and offsets take."""
        flags = sum(len(own.packed) for own in (self.padding, self.hot_pixels, self.peaks) if own)
        return flags + sum(offsets.nbytes for offsets in self.stripes or ())

    def without_padding(self, pixels: np.ndarray, part: Region, *, nor_peaks: bool = True) -> None:
        """Put NaN for all that comes back as it was, in the pixels of a part."""
        for flags in filter(None, (self.padding, self.peaks if nor_peaks else None)):
            pixels[flags[part]] = np.nan

    def correct(self, pixels: np.ndarray, part: Region, *, stripes: bool) -> None:
        """Put NaN for padding and hot_pixels, and subtract the stripes if that is asked for."""
        self.without_padding(pixels, part)
        if self.hot_pixels:
            pixels[self.hot_pixels[part]] = np.nan
        if self.stripes and stripes:
            rows, columns = part
            lowest, highest = self.extremes
            offsets = self.stripes.rows[rows, None] + self.stripes.columns[columns]
            np.subtract(pixels, offsets, out=pixels, where=(lowest < pixels) & (pixels < highest))


def find_flaws(plane: np.ndarray, corrections: Corrections) -> Flaws:
    """Search a plane in which NaN is not measured. Each search leaves out what those before it have found."""
    padding = find_padding(plane) if corrections.padding else None
    strokes = None
    if padding is not None:
        plane = np.where(padding, np.float32(np.nan), plane)
        strokes = padding & ~in_squares(padding, SQUARE)
    hot_pixels, peaks = find_sharp_pixels(plane, strokes) if corrections.hot_pixels else SharpPixels()
    if (sharp := peaks if hot_pixels is None else hot_pixels) is not None:
        plane = np.where(sharp, np.float32(np.nan), plane)
    stripes = find_stripes(plane) if corrections.stripes else None
    return Flaws(
        padding=None if padding is None else PackedFlags(padding),
        hot_pixels=None if hot_pixels is None else PackedFlags(hot_pixels),
        peaks=None if peaks is None else PackedFlags(peaks),
        stripes=stripes,
        extremes=() if stripes is None else (float(np.nanmin(plane)), float(np.nanmax(plane))),
    )


@dataclass
class Tally:
    """The flaws in the planes that were searched so far. A pixel counts once for each channel."""

    pixels: int = 0
    padding: int = 0
    hot_pixels: int = 0
    striped_pixels: int = 0
    stripe_squares: float = 0.0
    """The sum, over those pixels, of the squared offsets."""

    @classmethod
    def of(cls, flaws: Flaws, pixels: int) -> Tally:
        """That of one plane."""
        stripes = flaws.stripes or ()
        return cls(
            pixels=pixels,
            padding=flaws.padding.count if flaws.padding else 0,
            hot_pixels=flaws.hot_pixels.count if flaws.hot_pixels else 0,
            striped_pixels=pixels if stripes else 0,
            stripe_squares=pixels * sum(float(np.mean(np.square(offsets, dtype=np.float64))) for offsets in stripes),
        )

    @classmethod
    def total(cls, tallies: Iterable[Tally]) -> Tally:
        """The sum of several."""
        return cls(*map(sum, zip(*(vars(tally).values() for tally in tallies), strict=True)))

    @property
    def padding_in_words(self) -> str:
        """How much padding there is."""
        return f"{100 * self.padding / self.pixels:.3g}% of the pixels are constant padding"

    @property
    def stripes_in_words(self) -> str:
        """How strong the stripes are."""
        return f"row or column offsets of about {math.sqrt(self.stripe_squares / self.striped_pixels):.2g}"

    def changes(self, *, with_numbers: bool = True) -> Iterator[Notice]:
        """What the corrections change in a result."""
        advice = "To keep them, train with {}"
        if self.hot_pixels:
            count = f" ({self.hot_pixels:,} in all)" if with_numbers else ""
            yield Notice("hot_pixels", f"hot or dead pixels are filled in{count}", advice, "hot_pixels", False)
        if self.striped_pixels:
            strength = f" ({self.stripes_in_words})" if with_numbers else ""
            yield Notice("banding", f"stripes are removed{strength}", advice, "stripes", False)

    def notices(self) -> Iterator[Notice]:
        """What an inspection says of them."""
        if 0 < self.padding < self.pixels:  # a constant channel has no flaw
            yield Notice("padding", f"{self.padding_in_words}. New models leave them out, and return them as they are")
        if self.hot_pixels:
            facts = f"there are hot or dead pixels ({self.hot_pixels:,} seen), which new models fill in"
            yield Notice("hot_pixels", facts)
        if self.striped_pixels:
            yield Notice("banding", f"there is banding ({self.stripes_in_words}), which new models remove")


# A row of this length gives its offset to a twentieth of the noise, and a small read need not search much more than
# it takes. Saved models rely on it.
PANEL_SIDE = 512


class Overlap(NamedTuple):
    """Where a panel and a region of a plane meet."""

    place: tuple[int, int]
    """The panel's row and column in the grid."""
    panel: Region
    """The whole panel, in the plane."""
    in_panel: Region
    in_region: Region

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
