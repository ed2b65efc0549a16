"""The pages of a TIFF that make up one image, and what is left of it if the last were never written."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from n2v.errors import InputError
from n2v.imaging.metadata import Notice

_STEP_NAMES = {"T": "time points", "Z": "slices", "I": "planes"}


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
    return Notice(code="incomplete", message=message)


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
