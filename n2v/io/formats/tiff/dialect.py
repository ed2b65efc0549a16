"""What the modules of the TIFF dialects are given, and what they provide."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from xml.etree.ElementTree import Element

from n2v.imaging.units import convert_position, convert_step
from n2v.io.formats.base import Output, Series
from n2v.io.formats.tiff.pages import PageSet

# A classic TIFF has 32-bit offsets, and 64 MiB of its 4 GiB are left for tags and metadata.
CLASSIC_TIFF_BYTES = 2**32 - 2**26


@dataclass(frozen=True)
class Source:
    """One image of an open TIFF."""

    file: Any
    """The ``TiffFile``."""
    pages: PageSet
    ome_image: Element | None
    """Its element in the OME-XML, if that is how tifffile found it."""


@dataclass(frozen=True)
class Dialect:
    """One program's way to store metadata in a TIFF."""

    matches: Callable[[Source], bool]
    describe: Callable[[Source, Series], None]
    """Enters the metadata in a series that already has what the standard tags say.

    Entries of the description that are wrong or empty are dropped afterwards.
    """


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How a dialect stores an output."""

    order: list[int]
    """The transposition from the image's axes to the stored ones."""
    shape: list[int] | None = None
    """The shape that the file states, if it has other axes of length 1 than the transposed image."""
    metadata: dict[str, object]
    """For tifffile to write in the dialect's form. Entries that are None are left out."""
    tags: dict[str, object] = field(default_factory=dict)
    """Further arguments of ``TiffWriter.write``."""
    imagej: bool = False
    ome: bool = False


def skipping_odd_entry() -> suppress:
    """Guard one part of a description. Programs differ in what they store, and an odd entry must cost only itself."""
    return suppress(ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def set_step(series: Series, axis: str, step: float | str | None, unit: str | None) -> None:
    """Enter the step along an axis, if it and its unit are known."""
    with skipping_odd_entry():
        converted = convert_step(axis, step or None, unit)
        if converted:
            series.scale[axis] = converted


def set_origin(series: Series, axis: str, position: float | str | None, unit: str | None) -> None:
    """Enter the position along an axis, if it and its unit are known."""
    with skipping_odd_entry():
        converted = convert_position(axis, position, unit)
        if converted is not None:
            series.metadata.setdefault("origin", {})[axis] = converted


def needs_bigtiff(output: Output) -> bool:
    """Whether the output is too large for a classic TIFF."""
    return output.nbytes > CLASSIC_TIFF_BYTES
