"""What is wrong with one plane of one channel, and its correction."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

import numpy as np

from n2v.config import Config
from n2v.observing.flaws.outliers import find_outliers
from n2v.observing.flaws.padding import find_padding
from n2v.observing.flaws.stripes import Stripes, find_stripes

Window = tuple[slice, slice]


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

    def __getitem__(self, window: Window) -> np.ndarray:
        rows, columns = window
        packed = np.frombuffer(zlib.decompress(self.packed), np.uint8).reshape(self._height, -1)
        return np.unpackbits(packed[rows], axis=1).view(bool)[:, columns]


@dataclass(frozen=True)
class Flaws:
    """Each is None if it was not found."""

    padding: PackedFlags | None = None
    outliers: PackedFlags | None = None
    stripes: Stripes | None = None
    extremes: tuple[float, ...] = ()
    """The plane's lowest and highest value. Pixels that are clipped there show no stripes."""

    @property
    def nbytes(self) -> int:
        """The memory that its flags and offsets take."""
        flags = sum(len(own.packed) for own in (self.padding, self.outliers) if own)
        return flags + sum(offsets.nbytes for offsets in self.stripes or ())

    def without_padding(self, pixels: np.ndarray, window: Window) -> None:
        """Put NaN for the padding, in the pixels of a window."""
        if self.padding:
            pixels[self.padding[window]] = np.nan

    def correct(self, pixels: np.ndarray, window: Window, *, stripes: bool) -> None:
        """Put NaN for padding and outliers, and subtract the stripes if that is asked for."""
        self.without_padding(pixels, window)
        if self.outliers:
            pixels[self.outliers[window]] = np.nan
        if self.stripes and stripes:
            rows, columns = window
            lowest, highest = self.extremes
            offsets = self.stripes.rows[rows, None] + self.stripes.columns[columns]
            np.subtract(pixels, offsets, out=pixels, where=(lowest < pixels) & (pixels < highest))


def find_flaws(plane: np.ndarray, corrections: Corrections) -> Flaws:
    """Search a plane in which NaN is not measured. Each search leaves out what those before it have found."""
    padding = find_padding(plane) if corrections.padding else None
    if padding is not None:
        plane = np.where(padding, np.float32(np.nan), plane)
    outliers = find_outliers(plane) if corrections.hot_pixels else None
    if outliers is not None:
        plane = np.where(outliers, np.float32(np.nan), plane)
    stripes = find_stripes(plane) if corrections.stripes else None
    return Flaws(
        padding=None if padding is None else PackedFlags(padding),
        outliers=None if outliers is None else PackedFlags(outliers),
        stripes=stripes,
        extremes=() if stripes is None else (float(np.nanmin(plane)), float(np.nanmax(plane))),
    )
