"""The pages of a TIFF that make up one image, also where some were never written, or more than its header says.

tifffile sorts the pages that no dialect joins in a time that grows with their square, so those are sorted here.
"""

from __future__ import annotations

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from n2v.errors import InputError, Notice

_STEP_NAMES = {"T": "time points", "Z": "slices", "I": "planes"}

# Up to here tifffile's sorting takes no time to speak of, and it knows the pyramids of slide scanners. A choice.
_FEW_PAGES = 256

# The formats, by tifffile's names, that have many pages and their own way to arrange them.
_ARRANGED = ("shaped", "lsm", "micromanager", "ome", "imagej", "fluoview", "stk", "sis", "eer", "scanimage", "nih")

_RESOLUTION_TAGS = ("XResolution", "YResolution", "ResolutionUnit")
# tifffile stores any entries that its caller gives it. These words are a guess at the keys that hold a calibration.
_CALIBRATION_KEY = re.compile("scale|spacing|resolution|size|unit|calib|channel", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class PageSet:
    """The pages of one image, as tifffile's objects."""

    pages: Sequence[Any]
    """In the order of the axes, with None for a page that is absent."""
    keyframe: Any
    """The page whose tags stand for all."""
    shape: tuple[int, ...]
    axes: str
    """In tifffile's letters, where I is an axis without a meaning."""
    kind: str = "generic"
    """Whose convention gave the axes, in tifffile's words."""
    name: str = ""
    offset: int | None = None
    """Where the pixels begin in the keyframe's file, if they lie there in one uncompressed run."""
    transform: Callable[[np.ndarray], np.ndarray] | None = None
    whole: Any = None
    """tifffile's series or page of exactly this shape, if there is one."""
    dtype: np.dtype
    notices: tuple[Notice, ...] = ()

    @property
    def outer_shape(self) -> tuple[int, ...]:
        """The lengths of the axes that count pages. A page holds as many of the last axes as it has values for."""
        for ndim in reversed(range(len(self.shape))):
            if math.prod(self.shape[ndim:]) == self.keyframe.size:
                return self.shape[:ndim]
        raise ValueError(f"pages of shape {self.keyframe.shape} cannot make an image of shape {self.shape}")


def from_series(series: Any) -> PageSet:
    """The pages of a ``TiffPageSeries``. Those of one run are not even listed, since that would read their tags."""
    in_one_run = series.dataoffset is not None and not series.is_multifile and series.transform is None
    return PageSet(
        pages=series.pages if in_one_run else list(series.pages),
        keyframe=series.keyframe,
        shape=tuple(series.shape),
        axes=series.axes,
        dtype=series.dtype,
        kind=series.kind,
        name=series.name or "",
        offset=series.dataoffset if in_one_run else None,
        transform=series.transform,
        whole=series,
    )


def stack_of(pages: Sequence[Any], sizes: dict[str, int], kind: str = "generic") -> PageSet:
    """Equal pages along the axes in ``sizes``, of which those of length 1 are dropped."""
    keyframe = pages[0].keyframe
    outer = {axis: length for axis, length in sizes.items() if length > 1}
    return PageSet(
        pages=pages,
        keyframe=keyframe,
        shape=(*outer.values(), *keyframe.shape),
        axes="".join(outer) + keyframe.axes,
        dtype=keyframe.dtype,
        kind=kind,
    )


def light_pages(file: Any) -> list[Any]:
    """All pages of a ``TiffFile`` whose pages are alike, with only the tags that say where the pixels are."""
    file.pages.useframes = True
    file.pages.set_keyframe(0)
    return list(file.pages[:])


@contextmanager
def open_handle(page: Any) -> Iterator[None]:
    """Have the page's file open. tifffile keeps the other files of a set closed."""
    handle = page.parent.filehandle
    if not handle.closed:
        yield
        return
    handle.open()
    try:
        yield
    finally:
        handle.close()


def stopped_notice(whole: int, planned: int, axis: str = "T") -> Notice:
    """The notice for an acquisition that has fewer steps along an axis than its header announces."""
    message = (
        f"only {whole} of the {planned} {_STEP_NAMES[axis]} that were planned are whole, and those are read: "
        "the acquisition was stopped early, or the rest is in other files"
    )
    return Notice("incomplete", message)


def missing_planes(path: Path) -> InputError:
    """The error for a gap that no stop of the acquisition explains."""
    return InputError(f"{path}: planes are missing. Is the file truncated, or a file of its set absent?")


def without_unwritten(path: Path, found: PageSet) -> PageSet:
    """The image up to where its acquisition was stopped. Any other gap in the pages is refused."""
    if found.offset is not None:
        return found
    outer_shape = found.outer_shape
    if len(found.pages) != math.prod(outer_shape):
        raise missing_planes(path)
    present = np.array([page is not None for page in found.pages]).reshape(outer_shape)
    if present.all():
        return found
    outer_axes = found.axes[: len(outer_shape)]
    axis = outer_axes.index("T") if "T" in outer_axes else 0
    steps = np.moveaxis(present, axis, 0).reshape(outer_shape[axis], -1)
    whole = int(np.argmin(steps.all(axis=1)))
    resumes_later = steps[whole + 1 :].any()
    if whole == 0 or resumes_later or outer_axes[axis] not in _STEP_NAMES:
        raise missing_planes(path)
    kept = np.arange(present.size).reshape(outer_shape).take(range(whole), axis)
    return replace(
        found,
        pages=[found.pages[number] for number in kept.ravel().tolist()],
        shape=kept.shape + found.shape[kept.ndim :],
        whole=None,
        notices=(*found.notices, stopped_notice(whole, outer_shape[axis], outer_axes[axis])),
    )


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


def with_surplus_notice(file: Any, found: list[PageSet]) -> list[PageSet]:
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
    return replace(image, notices=(*image.notices, Notice("partial", message)))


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
