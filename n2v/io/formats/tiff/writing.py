"""Writing an uncompressed TIFF: tifffile lays out the file, and the blocks are then put in their places."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import tifffile

from n2v.imaging.calibration import shows_curve
from n2v.io.block_writer import Writer
from n2v.io.formats.base import Output
from n2v.io.formats.tiff import imagej_writing, ome_writing, shaped
from n2v.io.formats.tiff.dialect import Layout, needs_bigtiff
from n2v.io.formats.uncompressed import write_block


def create_tiff(path: Path, output: Output) -> AbstractContextManager[Writer]:
    """A TIFF in the most widely read dialect that can hold the output."""
    return _create(path, output, _best_layout(output))


def create_ome_tiff(path: Path, output: Output) -> AbstractContextManager[Writer]:
    """An OME-TIFF."""
    return _create(path, output, ome_writing.layout(output))


def shows_calibration(output: Output) -> bool:
    """Whether ``create_tiff`` writes a file in which ImageJ applies a curve to the pixels."""
    return imagej_writing.can_hold(output) and shows_curve(output.dtype)


def _best_layout(output: Output) -> Layout:
    if imagej_writing.can_hold(output):
        return imagej_writing.layout(output)
    return ome_writing.layout(output) if ome_writing.can_hold(output) else shaped.layout(output)


def needs_ome(output: Output) -> bool:
    """Whether ``create_tiff`` would write OME-TIFF, which Fiji knows for that only by its name."""
    return not imagej_writing.can_hold(output) and ome_writing.can_hold(output)


@contextmanager
def _create(path: Path, output: Output, layout: Layout) -> Iterator[Writer]:
    shape = [output.image.shape[axis] for axis in layout.order]
    metadata = {key: value for key, value in layout.metadata.items() if value is not None}
    with tifffile.TiffWriter(path, bigtiff=needs_bigtiff(output), imagej=layout.imagej, ome=layout.ome) as tiff:
        offset, _ = tiff.write(
            shape=layout.shape or shape, dtype=output.dtype, metadata=metadata, returnoffset=True, **layout.tags
        )
    with path.open("rb+") as file:
        yield Writer(partial(write_block, file, offset, shape), output.dtype, layout.order)
