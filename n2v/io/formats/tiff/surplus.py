"""Pages that a file holds beyond those that its header describes, as when a program has appended to it."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from n2v.imaging.metadata import Notice
from n2v.io.formats.tiff.pages import PageSet


def with_notice(file: Any, found: list[PageSet]) -> list[PageSet]:
    """The images, each with a notice if the file has pages of its size that belong to no image."""
    if not found or found[0].kind not in ("imagej", "ome"):
        return found
    others = [file.pages.get(number) for number in _undescribed(file, found)]
    shapes = [page.shape for page in others if not page.is_reduced]
    return [_noticed(image, shapes.count(image.keyframe.shape)) for image in found]


def _noticed(image: PageSet, count: int) -> PageSet:
    if count == 0:
        return image
    message = f"the file has more full-size pages than its header describes, and the {count} others are left out"
    if image.offset is None:  # tifffile lists the others among the pages of a compressed hyperstack
        image = replace(image, pages=image.pages[: math.prod(image.outer_shape)], whole=None)
    return replace(image, notices=(*image.notices, Notice(code="partial", message=message)))


def _undescribed(file: Any, found: list[PageSet]) -> list[int]:
    """The numbers of the pages that belong to no image."""
    if found[0].kind == "ome":  # tifffile has been through these pages already
        pages = [page for series in file.series for level in series.levels for page in level if page is not None]
        used = {page.index for page in pages if page.parent is file}
        return [number for number in range(len(file.pages)) if number not in used] if used else []
    described = sum(math.prod(image.outer_shape) for image in found)
    if found[0].notices or not file.pages.is_multipage or _ends_after(file, described):
        return []
    return list(range(described, len(file.pages)))


def _ends_after(file: Any, count: int) -> bool:
    """Whether the file's size shows, without a walk through its pages, that it has no more than ``count``.

    ImageJ stores the tags of all pages but the first at the end of the file, at equal distances.
    """
    if count < 3:
        return False
    try:
        second = file.pages[1].offset
        distance = file.pages[2].offset - second
    except IndexError:
        return True
    room = file.filehandle.size - second
    return room < count * distance and second >= file.pages.first.dataoffsets[0] + count * file.pages.first.nbytes
