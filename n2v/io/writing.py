"""Writing an image in the format that its name asks for, whole or block by block."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import numpy.typing as npt

from n2v.errors import InputError, Notice
from n2v.files import PathLike, atomic, check_output
from n2v.imaging.calibration import as_shown, warn_of_hidden_calibration
from n2v.imaging.image import Image
from n2v.imaging.metadata import is_bottom_up
from n2v.imaging.precision import resolve_dtype
from n2v.imaging.stack import Region, Stack, grid
from n2v.io import storage
from n2v.io.block_writer import Writer
from n2v.io.formats import saver_for
from n2v.io.formats.base import Output
from n2v.io.open_files import FileArray, close_files, keeping_files_open
from n2v.io.reading import list_series
from n2v.io.sources import as_image
from n2v.io.storage import Protected

COPY_BLOCK = (2048, 2048)  # pixels that `write` moves at a time: a camera's frame, 16 MB in float32

# The best compression that is hoped for. A generous guess, so that only a hopeless job is refused for lack of space.
_HOPED_COMPRESSION = 20


@keeping_files_open()
def write(path: PathLike, image: object, *, axes: str | None = None, dtype: npt.DTypeLike | None = "same") -> None:
    """Save an image with its axes, calibration and channel names.

    A lazy image is copied piece by piece. The file gets its name only once it is whole, and then replaces
    any file of that name. It replaces the image's own file only if no pixel is lost by that.
    `read` gives a TIFF's axes in the order that they have here, whichever order the file needs.

    MRC and DeltaVision files store the bottom row first. An image from a file is turned over where its new
    format differs in that, so Fiji shows both alike, and `read` undoes it. An array is stored as it is.

    Parameters
    ----------
    path : str or path-like
        Where to write; missing folders are made. The end of the name picks the format:

        - ``.tif``: ImageJ's TIFF if that can hold the image, else OME-TIFF, else tifffile's own dialect.
        - ``.ome.tif``: OME-TIFF.
        - ``.zarr`` or ``.ome.zarr``: OME-Zarr 0.4, which needs the ``formats`` extra.
        - ``.png``: one plane of 8 or 16 bits, without a pixel size.
        - ``.mrc``, ``.rec``, ``.map``, ``.mrcs``, ``.st`` or ``.ali``: MRC2014, for one channel. It needs the
          ``formats`` extra.
    image : Image, array, str or path-like
        The image, or a file to convert.
    axes : str, optional
        One letter for each axis, such as ``"ZYX"``. By default an ``Image`` or a file keeps its own. An array
        gets Y and X last, or before a last axis of up to four colours, and S and T for the others.
    dtype : str or numpy.dtype, default "same"
        The type of the stored pixels. Values are rounded and clipped to fit it, never rescaled or wrapped.
        Booleans are stored as uint8.

    Raises
    ------
    InputError
        If the name has no known ending, or the format cannot hold these axes or this type. Also if a float
        type would round away the detail of an image that lies on a large offset.
    FileError
        If the file cannot be written, or the disk lacks the space.
    MissingPackageError
        If the format needs a package that is not installed.

    Warns
    -----
    N2VWarning
        If pixels were clipped, or ImageJ cannot hold what is written as a plain ``.tif``.

    See Also
    --------
    read : Open a file as an image.

    Examples
    --------
    >>> import n2v
    >>> import numpy as np
    >>> movie = n2v.Image(np.full((3, 64, 48), 99.7), "TYX", scale={"T": 0.5})
    >>> n2v.write("movie.ome.tif", movie, dtype="uint16")
    >>> saved = n2v.read("movie.ome.tif")
    >>> saved.axes, saved.scale
    ('TYX', {'T': 0.5})
    >>> int(saved[0, 0, 0])
    100
    """
    source = as_image(image, axes)
    stored_dtype = output_dtype(dtype, source)
    inputs = storage.sources_of(source)
    if not _is_lossless_rewrite(source, inputs, stored_dtype):
        Protected.of([source]).check(Path(path))
    planes = Stack(source, 2)
    watched = storage.pixel_files_of(source)
    with open_writer(Path(path), source, stored_dtype) as writer, storage.unchanged(watched, source.name):
        for sample in range(planes.samples):
            for region in grid(planes.shape, COPY_BLOCK):
                block = planes.stored(sample, region)
                _check_keeps_detail(planes, sample, region, block, stored_dtype)
                writer.put(planes.key(sample, region), planes.in_image_order(block))


def _check_keeps_detail(planes: Stack, sample: int, region: Region, block: np.ndarray, dtype: np.dtype) -> None:
    """Raise if a float type would flatten a block that lies on an offset. An integer type's rounding is wanted."""
    may_round = dtype.kind == "f" and dtype.itemsize <= block.itemsize and dtype.name != block.dtype.name
    if may_round and (level := planes.flattened(sample, region, block, dtype, dict.fromkeys(planes.picked, 0))):
        facts = f"{level}. Under that offset, {dtype} would lose the detail"
        advice = "Keep the type with {} in an .ome.tif, or subtract the offset first"
        raise InputError(Notice("offset", facts, advice, "dtype", "same"))


def _is_lossless_rewrite(source: Image, inputs: Sequence[Path], dtype: np.dtype) -> bool:
    """Whether the image is all of one file, and keeps its values. Then it may replace that file, with new axes, say."""
    data = source.data
    is_whole_file = isinstance(data, FileArray) and len(inputs) == 1 and data.path.is_file()
    left_planes_out = source.metadata.get("leaves_out") or source.metadata.get("notices")
    return (
        is_whole_file and not left_planes_out and len(list_series(inputs[0])) == 1 and np.can_cast(source.dtype, dtype)
    )


def output_dtype(dtype: npt.DTypeLike | None, image: Image, path: Path | None = None) -> np.dtype:
    """The type of a result: float32 unless asked otherwise, or the input's in a format that has no floats."""
    if dtype is None:
        holds_floats = path is None or saver_for(path).holds_floats
        dtype = "float32" if holds_floats else "same"
    return resolve_dtype(dtype, image.dtype)


def check_writable(path: Path, image: Image, dtype: np.dtype) -> None:
    """Raise before the work what would otherwise go wrong after it."""
    saver = saver_for(path)
    output = Output(path, image, dtype)
    if saver.check is not None:
        saver.check(output)
    size = output.nbytes
    check_output(path, overwrite=True, size=size // _HOPED_COMPRESSION if saver.compresses else size)


@contextmanager
def open_writer(
    path: Path, image: Image, dtype: np.dtype, *, block: Sequence[int] | None = None, resume: bool = False
) -> Iterator[Writer]:
    """A file with the shape and metadata of ``image``. It gets its name when the ``with`` block succeeds.

    Given the shape of a ``block``, a format that can resume keeps unfinished work, which ``resume`` takes up.
    """
    check_writable(path, image, dtype)
    saver = saver_for(path)
    shown, line = as_shown(image, dtype)
    bottom_up = is_bottom_up(image.metadata)
    if bottom_up is None:
        bottom_up = saver.bottom_up
    output = Output(path, replace(shown, metadata={**shown.metadata, "bottom_up": bottom_up}), dtype, block, resume)
    if line is None and not (saver.shows_calibration and saver.shows_calibration(output)):
        warn_of_hidden_calibration(path, image)
    with atomic(path, resumable=saver.resumes and block is not None) as partial:
        with saver.create(partial, output) as writer:
            writer.line = line
            if bottom_up != saver.bottom_up:
                _turn_over(writer, output.image)
            if output.image.ndim > image.ndim:
                writer.added_axis = output.image.axes.index("Y")
            yield writer
        close_files()  # Windows cannot replace a file that is open
    writer.report(image, path)


def _turn_over(writer: Writer, image: Image) -> None:
    """Make the writer store the image's rows in reverse."""
    store = writer.store
    axis = list(writer.order or range(image.ndim)).index(image.axes.index("Y"))
    height = image.sizes["Y"]

    def store_turned(key: Region, block: np.ndarray) -> None:
        rows = slice(height - key[axis].stop, height - key[axis].start)
        store((*key[:axis], rows, *key[axis + 1 :]), np.flip(block, axis))

    writer.store = store_turned
