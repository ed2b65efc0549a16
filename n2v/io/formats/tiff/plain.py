"""Files of many pages that no dialect joins. tifffile sorts these in a time that grows with the square of the pages."""

from __future__ import annotations

import json
import math
import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

from n2v.io.formats.tiff.pages import PageSet, stack_of

# Up to here tifffile's sorting takes no time to speak of, and it knows the pyramids of slide scanners. A choice.
_FEW_PAGES = 256

# The formats, by tifffile's names, that have many pages and their own way to arrange them.
_ARRANGED = ("shaped", "lsm", "micromanager", "ome", "imagej", "fluoview", "stk", "sis", "eer", "scanimage", "nih")

_RESOLUTION_TAGS = ("XResolution", "YResolution", "ResolutionUnit")
# tifffile stores any entries that its caller gives it. These words are a guess at the keys that hold a calibration.
_CALIBRATION_KEY = re.compile("scale|spacing|resolution|size|unit|calib|channel", re.IGNORECASE)


def pages_written_singly(file: Any) -> list[PageSet]:
    """One image for each page, if tifffile wrote each with a call of its own. Otherwise none."""
    if not file.is_shaped or not file.pages.is_multipage:
        return []
    found = []
    for page in file.pages:
        single = _single_page(page)
        if single is None:
            return []
        found.append(single)
    return found


def _single_page(page: Any) -> PageSet | None:
    description = page.shaped_description or ""
    if not description.startswith("{") or page.subifds or page.is_reduced:
        return None
    entries = json.loads(description)
    shape = tuple(entries["shape"])
    axes = entries.get("axes") or _unnamed_axes(page, shape)
    if math.prod(shape) != page.size or len(axes) != len(shape):
        return None
    return replace(
        stack_of([page], {}, "shaped"),
        shape=shape,
        axes=axes,
        name=entries.get("name", ""),
        offset=page.dataoffsets[0] if page.is_final else None,
        whole=page,
    )


def _unnamed_axes(page: Any, shape: tuple[int, ...]) -> str:
    """The letters for an array that is the page, perhaps with more axes of length 1 in front. Otherwise none."""
    if shape[-page.ndim :] != page.shape:
        return ""
    return page.axes.rjust(len(shape), "Q")


def joined(parts: list[PageSet]) -> PageSet | None:
    """Arrays that tifffile wrote one by one as one stack, if they have no names and equal layouts and calibrations.

    Other metadata, such as a time stamp, may differ.
    Blocks of time points are joined along T, and all else along a new axis.
    """
    if len(parts) < 2 or any(part.kind != "shaped" or part.name for part in parts):
        return None
    if len({(part.shape, part.axes, part.keyframe.hash, _calibration(part.keyframe)) for part in parts}) > 1:
        return None
    first = parts[0]
    if math.prod(first.shape) == first.keyframe.size:
        return stack_of([part.keyframe for part in parts], {"I": len(parts)}, "shaped")
    if any(part.whole.is_truncated for part in parts):  # only the first of their pages has tags
        return None
    pages = [page for part in parts for page in part.whole]
    stack = replace(first, pages=pages, offset=None, whole=None)
    if first.axes.startswith("T"):
        return replace(stack, shape=(len(parts) * first.shape[0], *first.shape[1:]))
    return replace(stack, shape=(len(parts), *first.shape), axes="I" + first.axes)


def _calibration(page: Any) -> str:
    """What the page's tags and description say of its calibration, as text to compare."""
    description = page.shaped_description or ""
    entries = json.loads(description) if description.startswith("{") else {}
    stated = {key: value for key, value in entries.items() if _CALIBRATION_KEY.search(key)}
    return repr([sorted(stated.items()), *map(page.tags.valueof, _RESOLUTION_TAGS)])


def mixed_pages(file: Any) -> list[PageSet]:
    """One stack for each kind of page, if the file has many pages of several kinds and no dialect. Otherwise none."""
    if any(getattr(file, f"is_{name}") for name in _ARRANGED):
        return []
    if len(file.pages) <= _FEW_PAGES or file.is_uniform:
        return []
    kinds = defaultdict(list)
    for page in file.pages:
        if page.size and not page.is_reduced:
            kinds[page.hash].append(page)
    return [stack_of(pages, {"I": len(pages)}) for pages in kinds.values()]
