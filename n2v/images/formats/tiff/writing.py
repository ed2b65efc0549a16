"""Writing an uncompressed TIFF: tifffile lays out the file, and the blocks are then put in their places."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import tifffile

from n2v.images.block_writer import Writer
from n2v.images.calibration import shows_curve
from n2v.images.formats.base import Output
from n2v.images.formats.tiff import imagej_writing, ome_writing, shaped
from n2v.images.formats.tiff.dialect import Layout, needs_bigtiff
from n2v.images.formats.tiff.tags import is_rgb
from n2v.images.formats.uncompressed import write_block
from n2v.images.image import Image


def create_tiff(path: Path, output: Output) -> AbstractContextManager[Writer]:
    """A TIFF in the most widely read dialect from which the image reads back with the same axes."""
    return _create(path, output, _best_layout(output))


def create_ome_tiff(path: Path, output: Output) -> AbstractContextManager[Writer]:
    """An OME-TIFF, in which the axes may change their order."""
    return _create(path, output, ome_writing.layout(output))


def shows_calibration(output: Output) -> bool:
    """Whether ``create_tiff`` writes a file in which ImageJ applies a curve to the pixels."""
    return imagej_writing.can_hold(output) and shows_curve(output.dtype)


def _axes_survive(image: Image) -> bool:
    """OME's dialect ends in planes, has no S, and loses axes of length 1 when it is read."""
    return image.axes.endswith("YX") and "S" not in image.axes and 1 not in image.shape


def _best_layout(output: Output) -> Layout:
    image = output.image
    if imagej_writing.can_hold(output):
        return imagej_writing.layout(output)
    # OME also keeps the colours of a picture last, and a stack of pictures under a free T or Z.
    colours_survive = is_rgb(image) and not set("STZ") <= set(image.axes) and 1 not in image.shape
    if (_axes_survive(image) or colours_survive) and ome_writing.has_type(output.dtype):
        return ome_writing.layout(output)
    return shaped.layout(output)


@contextmanager
def _create(path: Path, output: Output, layout: Layout) -> Iterator[Writer]:
    shape = [output.image.shape[axis] for axis in layout.order]
    metadata = {key: value for key, value in layout.metadata.items() if value is not None}
    with tifffile.TiffWriter(path, bigtiff=needs_bigtiff(output), imagej=layout.imagej, ome=layout.ome) as tiff:
        offset, _ = tiff.write(shape=shape, dtype=output.dtype, metadata=metadata, returnoffset=True, **layout.tags)
    with path.open("rb+") as file:
        yield Writer(partial(write_block, file, offset, shape), output.dtype, layout.order)
