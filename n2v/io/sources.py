"""Turning whatever the user passed (arrays, paths, folders, lists) into images."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple, TypeGuard

import numpy as np

from n2v.errors import InputError, warn
from n2v.imaging.axes import bare_axes, fill_unknown
from n2v.imaging.image import Image, relabel
from n2v.imaging.labelled import is_labelled, labelled_image
from n2v.imaging.lazy import PixelArray
from n2v.io.folders import find_files
from n2v.io.open_files import keeping_files_open
from n2v.io.reading import list_series, read

SeriesChoice = int | str | None  # an index, also as text, or "all"


def is_all(series: SeriesChoice) -> bool:
    """Whether every image of a file is asked for."""
    return isinstance(series, str) and series.lower() == "all"


@keeping_files_open()
def read_all(
    path: Path, *, axes: str | None = None, series: SeriesChoice = None, errors: dict[int, InputError] | None = None
) -> list[Image]:
    """The chosen image of a file, or all that open. Why the others do not goes into ``errors``, or is warned of."""
    if not is_all(series):
        return [read(path, axes=axes, series=series_index(series))]
    images = []
    refused = {} if errors is None else errors
    for summary in list_series(path):
        try:
            images.append(read(path, axes=axes, series=summary["index"]))
        except InputError as error:
            refused[summary["index"]] = error
    if not images:
        raise refused[0]
    for reason in refused.values() if errors is None else ():
        warn(f"{reason}. That image is left out")
    return images


def series_index(series: SeriesChoice) -> int | None:
    """The one series that was chosen, if any."""
    if isinstance(series, str) and not series.isdecimal():
        raise InputError(f"series must be a number or 'all', got {series!r}")
    return None if series is None else int(series)


def as_image(source: object, axes: str | None = None, series: int | None = None) -> Image:
    """One image from an ``Image``, a path or an array."""
    if isinstance(source, Image):
        return source if axes is None else relabel(source, axes)
    if isinstance(source, str | os.PathLike):
        return read(source, axes=axes, series=series)
    if is_labelled(source):
        return labelled_image(source, axes)
    data = _as_array(source)
    if axes is not None:
        return Image(data, axes)
    guess = fill_unknown(bare_axes(data.shape), data.shape, "image")
    return Image(data, guess, metadata={"axes_guessed": guess != "YX"})


def _is_array(source: object) -> TypeGuard[PixelArray]:
    return hasattr(source, "shape") and isinstance(getattr(source, "dtype", None), np.dtype)


def _as_array(source: object) -> PixelArray:
    """An array as it is, so that a lazy one stays lazy. NumPy converts the rest, such as lists and tensors."""
    if _is_array(source):
        return source
    try:
        return np.asarray(source)
    except ValueError as error:
        raise InputError(f"expected one image, as an array or a path ({error})") from error


def as_images(
    sources: object, axes: str | None = None, series: SeriesChoice = None, *, recursive: bool = False
) -> list[Image]:
    """The images in an ``Image``, an array, a file, a folder, or a list of those."""
    if isinstance(sources, list | tuple):
        if not sources:
            raise InputError("no images were given")
        return [image for source in sources for image in as_images(source, axes, series, recursive=recursive)]
    if isinstance(sources, str | os.PathLike):
        files = find_files(Path(sources), axes=axes, recursive=recursive)
        return [image for file in files for image in read_all(file, axes=axes, series=series)]
    return [as_image(sources, axes)]


class Assumption(NamedTuple):
    """Something that was assumed about an image, and that its user should hear of."""

    code: str
    message: str


def assumptions(image: Image) -> list[Assumption]:
    """All that was assumed about an image."""
    found = [Assumption(**notice) for notice in image.metadata.get("notices", ())]
    if image.metadata.get("axes_guessed"):
        found.append(Assumption("axes", _guessed_axes_message(image)))
    if image.metadata.get("palette"):
        found.append(Assumption("palette", "this is a palette image: its indices are taken as the intensities"))
    if image.alpha:
        found.append(Assumption("alpha", "the last channel is transparency (alpha), and is passed through unchanged"))
    return found


def _guessed_axes_message(image: Image) -> str:
    message = f"the axes of shape {image.shape} are not named, so they are taken as {image.axes}"
    if "S" not in image.axes:
        return message
    message += ": planes are treated as independent"
    if "Z" in image.axes:
        return message
    likely_depth = "T" if "T" in image.axes else "S"  # the inner of the unnamed axes
    return f"{message}. For a volume, pass --axes {image.axes.replace(likely_depth, 'Z')}"


def announce(images: list[Image]) -> None:
    """Warn of each kind of assumption once, however many images share it."""
    by_code: dict[str, list[str]] = {}
    for image in images:
        for assumption in assumptions(image):
            by_code.setdefault(assumption.code, []).append(f"{image.name}: {assumption.message}")
    for first, *others in by_code.values():
        warn(f"{first} (and {len(others)} more like it)" if others else first)
