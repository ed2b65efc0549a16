"""Opening a file of any supported format as lazy images."""

from __future__ import annotations

from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import TypedDict

import numpy as np

from n2v.errors import InputError, Notice
from n2v.files import PathLike
from n2v.imaging.axes import UNKNOWN, check_axes, fill_unknown
from n2v.imaging.image import Image, relabel, usable_scale
from n2v.imaging.metadata import Metadata
from n2v.io.folders import find_files, image_files, is_folder
from n2v.io.formats.base import Series
from n2v.io.open_files import FileArray, opened
from n2v.io.plane_folder import in_natural_order, stacked

_MAX_LISTED_SERIES = 8  # in one message; `n2v inspect` lists them all


class SeriesSummary(TypedDict):
    """One image of a file, as ``inspect`` lists it."""

    index: int
    name: str
    axes: str
    shape: list[int]
    dtype: str


def list_series(path: PathLike) -> list[SeriesSummary]:
    """A summary of each image in a file. Of a folder that is one image, the first file stands for all."""
    with opened(find_files(Path(path))[0]) as found:
        return [
            SeriesSummary(
                index=index,
                name=series.name,
                axes=series.axes.replace(UNKNOWN, "S"),
                shape=[int(length) for length in series.data.shape],
                dtype=np.dtype(series.data.dtype).name,
            )
            for index, series in enumerate(_numbered(found))
        ]


def needs_series(path: PathLike) -> bool:
    """Whether a file can only be read with a choice among its images."""
    with opened(Path(path)) as found:
        return len(found) > 1 and not found[-1].joins_others


def first_readable(path: PathLike, axes: str | None = None) -> int:
    """The number of the first image in a file that opens, or 0 if none does."""
    for summary in list_series(path):
        with suppress(InputError):
            read(path, axes=axes, series=summary["index"])
            return summary["index"]
    return 0


def _numbered(found: list[Series]) -> list[Series]:
    return [series for series in found if not series.joins_others]


def read(path: PathLike, *, axes: str | None = None, series: int | None = None) -> Image:
    """Open an image file, or a folder of numbered files, without loading its pixels.

    Axes, pixel size, frame interval and channel names come from the file. Intensities are never rescaled,
    and a palette image keeps its indices. Of a pyramid, the full resolution is read.

    Parameters
    ----------
    path : str or path-like
        A TIFF (plain, ImageJ, OME, LSM or Micro-Manager), PNG, JPEG, Imaris, HDF5 or ``.npy`` file.
        The ``formats`` extra adds OME-Zarr, CZI, ND2, LIF, MRC, Gatan DM3 and DM4, and DeltaVision. Any other
        suffix goes to bioio, if that is installed with a plugin for it.
        Or a folder with one such file for each slice or frame, if ``axes`` has one more letter than each file.
        The files are taken in the order of their numbers (t2 before t10), and a gap or a repeat gets a notice.
    axes : str, optional
        One letter for each axis, such as ``"ZYX"``, in place of what the file says. An axis whose letter
        changes loses its calibration. By default, the planes along an unnamed axis are taken as independent.
    series : int, optional
        Which image to open, counted from 0. It is needed if the file holds several: series, scenes or
        stage positions. Equal TIFF pages that were written one by one are one stack, unless one is chosen.

    Returns
    -------
    Image
        An image that reads from the file whenever it is indexed, so the file must stay where it is.

    Raises
    ------
    InputError
        If the file is damaged or of another format, or if ``axes`` or ``series`` does not fit it. Damage
        within compressed pixels is found only when they are read. Also if a folder's files differ in shape or
        type, or their names give no single order.
    FileError
        If the file is absent, or reading it is not permitted.
    MissingPackageError
        If the format needs a package that is not installed.

    See Also
    --------
    write : Save an image.

    Examples
    --------
    >>> import n2v
    >>> import numpy as np
    >>> n2v.write("stack.tif", np.zeros((5, 64, 48), "uint16"), axes="ZYX")
    >>> image = n2v.read("stack.tif")
    >>> image.sizes
    {'Z': 5, 'Y': 64, 'X': 48}
    >>> image[2].shape  # reads one plane
    (64, 48)
    >>> n2v.read("stack.tif", axes="TYX").axes
    'TYX'
    >>> for z in (1, 2, 10):
    ...     n2v.write(f"slices/z{z}.tif", np.full((64, 48), z, "uint16"))
    >>> n2v.read("slices", axes="ZYX")[:, 0, 0].tolist()
    [1, 2, 10]
    """
    path = Path(path)
    return _read_folder(path, axes, series) if is_folder(path) else _read_file(path, axes, series)


def _read_folder(folder: Path, axes: str | None, series: int | None) -> Image:
    files = image_files(folder)
    if not files:
        raise InputError(f"{folder}: this is a folder, and it holds no images")
    if axes is None:
        advice = "To take numbered files as one image, name its axes, as in {}"
        raise InputError(Notice("folder", f"{folder}: this is a folder; give one image file", advice, "axes", "ZYX"))
    numbered = in_natural_order(folder, files)
    planes = [_read_file(file, None, series) for file in numbered.files]
    return stacked(folder, planes, axes, numbered.notices)


def _read_file(path: Path, axes: str | None, series: int | None) -> Image:
    with opened(path) as found:
        index = _choose_series(path, found, series)
        source = found[index]
        several = len(found) > 1 and not source.joins_others
        name = f"{path} (series {index})" if several else str(path)
        if source.refusal:
            raise InputError(f"{name}: {source.refusal}")
        letters = _image_axes(source, axes, name)
        unless_noted = Metadata(samples_assumed=True) if "S" in letters else Metadata()
        image = Image(
            FileArray(path, index, source.data.shape, source.data.dtype),
            letters,
            scale=usable_scale(source.scale, letters),
            channel_names=source.channel_names,
            name=name,
            alpha=source.alpha,
            metadata={
                **unless_noted,
                **source.metadata,
                "axes_guessed": _has_unknown_axis(source),
                "series": index if several else None,
            },
        )
    return image if axes is None else relabel(image, axes)


def _choose_series(path: Path, found: list[Series], choice: int | None) -> int:
    if choice is None:
        if len(found) == 1 or found[-1].joins_others:
            return len(found) - 1
        listed = enumerate(found[:_MAX_LISTED_SERIES])
        listing = "; ".join(
            f"{index}: {series.name} {series.refusal or tuple(series.data.shape)}" for index, series in listed
        )
        facts = f"{path}: holds {len(found)} images ({listing})"
        raise InputError(Notice("series", facts, "Choose one by its number, or all, with {}", "series"))
    count = len(found) - 1 if found[-1].joins_others else len(found)
    if not isinstance(choice, Integral) or not 0 <= choice < count:
        raise InputError(f"{path}: there is no series {choice!r}; choose from 0 to {count - 1}")
    return choice


def _file_axes(series: Series) -> str:
    """The axes that the file names, with S back in its place if n2v had to store it as another."""
    stand_in = series.metadata.get("samples_axis")
    return "".join("S" if axis == stand_in else axis for axis in series.axes)


def _has_unknown_axis(series: Series) -> bool:
    """Whether the file leaves an axis unnamed. One of length 1 does not count, since its meaning changes nothing."""
    sizes = zip(_file_axes(series), series.data.shape, strict=True)
    return any(axis == UNKNOWN and length > 1 for axis, length in sizes)


def _image_axes(series: Series, user_axes: str | None, name: str) -> str:
    """The file's axes with the unknown ones filled in. Where several are unknown, the user's are taken at once."""
    axes = _file_axes(series)
    if user_axes is not None and axes.count(UNKNOWN) > 1:
        return check_axes(user_axes, series.data.shape, name)
    return fill_unknown(axes, series.data.shape, name)
