"""Finding the images in a TIFF, and the dialect that describes each."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from n2v.imaging.axes import POSITION, from_foreign
from n2v.imaging.metadata import without_faults
from n2v.io.formats.base import Series
from n2v.io.formats.tiff import imagej, lsm, micromanager, ome, plain, scanimage, shaped, surplus, tags, vendors
from n2v.io.formats.tiff.damage import refusing_damage
from n2v.io.formats.tiff.dialect import Dialect, Source, skipping_odd_entry
from n2v.io.formats.tiff.ome_sets import Root, open_root
from n2v.io.formats.tiff.pages import PageSet, from_series, open_handle, without_unwritten
from n2v.io.formats.tiff.pixels import lazy_pixels

# A file may match several dialects, and the first of them describes it. That goes before the vendors' tags.
DIALECTS = (
    ome.DIALECT,
    lsm.DIALECT,
    imagej.DIALECT,
    shaped.DIALECT,
    scanimage.DIALECT,
)
# Programs that store their own metadata beside a dialect above. Each that matches is applied afterwards.
SUPPLEMENTS = (micromanager.DIALECT,)

_POSITION_AXES = "RM"  # tifffile's letters for regions and for the tiles of a mosaic


def open_tiff(path: Path, closing: ExitStack) -> list[Series]:
    """The images in a TIFF, or in the set of files that it is a part of."""
    with refusing_damage(path), np.errstate(all="ignore"):  # tifffile divides the fractions in tags, also 0 by 0
        root = open_root(path, closing)
        file = root.file
        singles = plain.pages_written_singly(file)
        found = singles or surplus.with_notice(file, _find_images(path, file))
        elements = ome.image_elements(file, found)
        images = [
            _read_series(path, root, Source(file, without_unwritten(path, pages), element))
            for pages, element in zip(found, elements, strict=True)
        ]
        stack = plain.joined(found)
        if stack is not None and POSITION not in images[0].axes:
            images.append(replace(_read_series(path, root, Source(file, stack, None)), joins_others=True))
        return images


def _find_images(path: Path, file: Any) -> list[PageSet]:
    """The images that tifffile finds, except in the files that it would misread or be slow on."""
    return (
        scanimage.arrange(path, file)
        or imagej.arrange_stopped(path, file)
        or plain.mixed_pages(file)
        or [from_series(series) for series in _full_resolution_series(file)]
    )


def _full_resolution_series(file: Any) -> list[Any]:
    """The file's series without thumbnails, unless it has nothing else."""
    candidates = [series for series in file.series if not series.keyframe.is_reduced] or list(file.series)
    found = []
    for series in candidates:
        # tifffile takes pages of halving sizes for a pyramid, even where the file does not say so.
        levels = series.levels if series.kind == "generic" else [series]
        found += [level for level in levels if level is series or not level.keyframe.is_reduced]
    return found


def _read_series(path: Path, root: Root, source: Source) -> Series:
    found = source.pages
    series = Series(lazy_pixels(path, found), from_foreign(found.axes, positions=_POSITION_AXES), name=found.name)
    files = _files(root, found)
    if len(files) > 1:
        series.metadata["files"] = files
    if source.file.is_scanimage:
        series.metadata["leaves_out"] = True
    if root.notices or found.notices:
        series.metadata["notices"] = [*root.notices, *found.notices]
    with open_handle(found.keyframe):
        tags.describe(source, series)
        for dialect in _dialects_of(source):
            with skipping_odd_entry():  # the dialects guard their parts, but a whole header may be unreadable
                dialect.describe(source, series)
    series.metadata = without_faults(series.metadata)
    return series


def _dialects_of(source: Source) -> list[Dialect]:
    """Those that describe the image, in the order in which they are applied."""
    first = [dialect for dialect in vendors.DIALECTS if dialect.matches(source)]
    main = [dialect for dialect in DIALECTS if dialect.matches(source)]
    last = [dialect for dialect in SUPPLEMENTS if dialect.matches(source)]
    return first + main[:1] + last


def _files(root: Root, found: PageSet) -> list[str]:
    """Every file that the image depends on."""
    pages = found.pages if found.offset is None else [found.keyframe]
    holders = {page.parent.filehandle.path for page in pages}
    names = {Path(path).resolve() for path in (*root.paths, *holders)}
    if found.kind == "ndtiff":
        names.add(micromanager.index_path(root.file))
    return sorted(map(str, names))
