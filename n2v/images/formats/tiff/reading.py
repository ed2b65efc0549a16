"""Finding the images in a TIFF, and the dialect that describes each."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import tifffile

from n2v.images.axes import from_foreign
from n2v.images.formats.base import Series
from n2v.images.formats.tiff import imagej, lsm, micromanager, ome, shaped, tags
from n2v.images.formats.tiff.damage import refusing_damage
from n2v.images.formats.tiff.dialect import Source
from n2v.images.formats.tiff.pixels import lazy_pixels

# A file may match several dialects, and the first of them describes it.
DIALECTS = (
    ome.DIALECT,
    lsm.DIALECT,
    imagej.DIALECT,
    shaped.DIALECT,
)
# Programs that store their own metadata beside a dialect above. Each that matches is applied afterwards.
SUPPLEMENTS = (micromanager.DIALECT,)

_POSITION_AXES = "RM"  # tifffile's letters for regions and for the tiles of a mosaic


def open_tiff(path: Path, closing: ExitStack) -> list[Series]:
    """The images in a TIFF, or in the set of files that it is a part of."""
    with refusing_damage(path):
        file = closing.enter_context(tifffile.TiffFile(path))
        master = ome.master_file(path, file)
        if master is not None:
            path = master
            file = closing.enter_context(tifffile.TiffFile(path))
        found = _full_resolution_series(file)
        ome_images = ome.image_elements(file) if found and found[0].kind == "ome" else {}
        sources = [Source(file, series, ome_images.get(index)) for index, series in enumerate(found)]
        return [_read_series(path, source) for source in sources]


def _full_resolution_series(file: Any) -> list[Any]:
    """The file's series without thumbnails, unless it has nothing else."""
    candidates = [series for series in file.series if not series.keyframe.is_reduced] or list(file.series)
    found = []
    for series in candidates:
        # tifffile takes pages of halving sizes for a pyramid, even where the file does not say so.
        levels = series.levels if series.kind == "generic" else [series]
        found += [level for level in levels if level is series or not level.keyframe.is_reduced]
    return found


def _read_series(path: Path, source: Source) -> Series:
    series = Series(
        lazy_pixels(path, source.series),
        from_foreign(source.series.axes, positions=_POSITION_AXES),
        name=source.series.name or "",
        scale=tags.pixel_size(source.series.keyframe),
        alpha=tags.has_alpha(source),
        metadata={"jpeg": tags.is_jpeg(source), "palette": tags.is_palette(source)},
    )
    if source.series.is_multifile:
        series.metadata["files"] = sorted({page.parent.filehandle.path for page in source.series.pages})
    for dialect in DIALECTS:
        if dialect.matches(source):
            dialect.describe(source, series)
            break
    for supplement in SUPPLEMENTS:
        if supplement.matches(source):
            supplement.describe(source, series)
    return series
