"""TIFF, through tifffile: finding a file's images, and choosing the dialect to describe each or to write one in.

To read another program's metadata, write a ``Dialect`` and list it here or in ``vendors.DIALECTS``.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from n2v.errors import Notice, warn
from n2v.imaging.axes import POSITION, from_foreign
from n2v.imaging.calibration import shows_curve
from n2v.imaging.metadata import without_faults
from n2v.io.block_writer import Writer, write_block
from n2v.io.formats.base import Format, Output, Saver, Series, skipping_odd_entry
from n2v.io.formats.tiff import imagej, ome, scanimage, vendors
from n2v.io.formats.tiff.dialect import (
    SHAPED,
    Dialect,
    TiffImage,
    TiffLayout,
    describe_tags,
    fits_classic_tiff,
    shaped_layout,
)
from n2v.io.formats.tiff.ome import COMPANION_SUFFIX, Root, open_root
from n2v.io.formats.tiff.pages import (
    PageSet,
    from_series,
    joined,
    mixed_pages,
    open_handle,
    pages_written_singly,
    with_surplus_notice,
    without_unwritten,
)
from n2v.io.formats.tiff.pixels import lazy_pixels, refusing_damage

# A file may match several dialects, and the first of them describes it. That goes before the vendors' tags.
_DIALECTS = (ome.DIALECT, vendors.LSM, imagej.DIALECT, SHAPED, scanimage.DIALECT)
# Programs that store their own metadata beside a dialect above. Each that matches is applied afterwards.
_SUPPLEMENTS = (vendors.MICROMANAGER,)

_POSITION_AXES = "RM"  # tifffile's letters for regions and for the tiles of a mosaic


def _open(path: Path, closing: ExitStack) -> list[Series]:
    """The images in a TIFF, or in the set of files that it is a part of."""
    with refusing_damage(path), np.errstate(all="ignore"):  # tifffile divides the fractions in tags, also 0 by 0
        root = open_root(path, closing)
        file = root.file
        singles = pages_written_singly(file)
        found = singles or with_surplus_notice(file, _find_images(path, file))
        elements = ome.image_elements(file, found)
        images = [
            _read_series(path, root, TiffImage(file, without_unwritten(path, pages), element))
            for pages, element in zip(found, elements, strict=True)
        ]
        stack = joined(found)
        if stack is not None and POSITION not in images[0].axes:
            images.append(replace(_read_series(path, root, TiffImage(file, stack, None)), joins_others=True))
        return images


def _find_images(path: Path, file: Any) -> list[PageSet]:
    """The images that tifffile finds, except in the files that it would misread or be slow on."""
    return (
        scanimage.arrange(path, file)
        or imagej.arrange_stopped(path, file)
        or mixed_pages(file)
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


def _read_series(path: Path, root: Root, source: TiffImage) -> Series:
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
        describe_tags(source, series)
        for dialect in _dialects_of(source):
            with skipping_odd_entry():  # the dialects guard their parts, but a whole header may be unreadable
                dialect.describe(source, series)
    series.metadata = without_faults(series.metadata)
    return series


def _dialects_of(source: TiffImage) -> list[Dialect]:
    """Those that describe the image, in the order in which they are applied."""
    first = [dialect for dialect in vendors.DIALECTS if dialect.matches(source)]
    main = [dialect for dialect in _DIALECTS if dialect.matches(source)]
    last = [dialect for dialect in _SUPPLEMENTS if dialect.matches(source)]
    return first + main[:1] + last


def _files(root: Root, found: PageSet) -> list[str]:
    """Every file that the image depends on."""
    pages = found.pages if found.offset is None else [found.keyframe]
    holders = {page.parent.filehandle.path for page in pages}
    names = {Path(path).resolve() for path in (*root.paths, *holders)}
    if found.kind == "ndtiff":
        names.add(vendors.ndtiff_index(root.file))
    return sorted(map(str, names))


def _shows_calibration(output: Output) -> bool:
    """Whether a plain ``.tif`` of the output is one in which ImageJ applies a curve to the pixels."""
    return imagej.can_hold(output) and shows_curve(output.dtype)


def _best_layout(output: Output) -> TiffLayout:
    """That of the most widely read dialect that can hold the output."""
    if imagej.can_hold(output):
        return imagej.layout(output)
    facts = f"{output.path}: ImageJ's TIFF cannot hold this image ({output.dtype}, axes {output.image.axes})"
    if not ome.can_hold(output):
        warn(Notice("not_for_imagej", f"{facts}, so ImageJ will not open it rightly"))
        return shaped_layout(output)
    advice = "End the name in .ome.tif, so that Fiji opens it with its axes and calibration"
    warn(Notice("not_for_imagej", f"{facts}, so it is written as OME-TIFF", advice))
    return ome.layout(output)


def needs_ome(output: Output) -> bool:
    """Whether a plain ``.tif`` of the output would be OME-TIFF, which Fiji knows for that only by its name."""
    return not imagej.can_hold(output) and ome.can_hold(output)


@contextmanager
def _create(layout_of: Callable[[Output], TiffLayout], path: Path, output: Output) -> Iterator[Writer]:
    """An uncompressed TIFF: tifffile lays out the file, and the blocks are then put in their places."""
    layout = layout_of(output)
    bigtiff = not layout.imagej and not fits_classic_tiff(output.nbytes)
    shape = [output.image.shape[axis] for axis in layout.order]
    metadata = {key: value for key, value in layout.metadata.items() if value is not None}
    with tifffile.TiffWriter(path, bigtiff=bigtiff, imagej=layout.imagej, ome=layout.ome) as tiff:
        offset, _ = tiff.write(
            shape=layout.shape or shape, dtype=output.dtype, metadata=metadata, returnoffset=True, **layout.tags
        )
    with path.open("rb+") as file:
        yield Writer(partial(write_block, file, offset, shape), output.dtype, layout.order)


FORMAT = Format(
    suffixes=(".tif", ".tiff", ".btf", ".tf8", ".tf2", ".lsm", ".stk"),
    open=_open,
    savers=(
        Saver(endings=(".tif", ".tiff"), create=partial(_create, _best_layout), shows_calibration=_shows_calibration),
        Saver(endings=(".ome.tif", ".ome.tiff", ".ome.btf"), create=partial(_create, ome.layout), check=ome.check),
    ),
    file_set_suffixes=(".tif", ".tiff"),
)

# A folder's listing finds such a set through its TIFFs.
COMPANION_FORMAT = Format(suffixes=(COMPANION_SUFFIX,), open=_open, only_when_named=True)
