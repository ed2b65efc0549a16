"""Turning whatever the user passed (arrays, paths, folders, lists) into images."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeGuard

import numpy as np

from n2v.errors import InputError, N2VError, warn
from n2v.images.axes import bare_axes, fill_unknown
from n2v.images.formats import FILE_SET_SUFFIXES, SUFFIXES, is_folder
from n2v.images.image import Image, relabel
from n2v.images.lazy import PixelArray
from n2v.images.reading import list_series, read

SeriesChoice = int | str | None  # an index, also as text, or "all"


def find_files(path: Path) -> list[Path]:
    """``path`` itself, or the images in it if it is a folder. A multi-file set is listed once."""
    if not is_folder(path):
        return [path]
    files: list[Path] = []
    in_listed_sets: set[Path] = set()
    for file in sorted(path.iterdir()):
        hidden = file.name.startswith(".")
        if hidden or file.suffix.lower() not in SUFFIXES or file.resolve() in in_listed_sets:
            continue
        files.append(file)
        in_listed_sets |= _files_of_set(file)
    if not files:
        raise InputError(f"{path}: the folder holds no images ({', '.join(SUFFIXES)}); subfolders are not searched")
    return files


def _files_of_set(file: Path) -> set[Path]:
    """All files of the multi-file set that ``file`` belongs to, if any."""
    parts: set[Path] = set()
    if file.suffix.lower() in FILE_SET_SUFFIXES:
        with suppress(N2VError):  # a bad file is reported when it is used
            for image in read_all(file, series="all"):
                parts.update(Path(part).resolve() for part in image.metadata.get("files", ()))
    return parts


def read_all(path: Path, *, axes: str | None = None, series: SeriesChoice = None) -> list[Image]:
    """The chosen image of a file, or all of them."""
    if isinstance(series, str) and series.lower() == "all":
        return [read(path, axes=axes, series=summary["index"]) for summary in list_series(path)]
    if isinstance(series, str) and not series.isdecimal():
        raise InputError(f"series must be a number or 'all', got {series!r}")
    index = None if series is None else int(series)
    return [read(path, axes=axes, series=index)]


def as_image(source: object, axes: str | None = None, series: int | None = None) -> Image:
    """One image from an ``Image``, a path or an array."""
    if isinstance(source, Image):
        return source if axes is None else relabel(source, axes)
    if isinstance(source, str | os.PathLike):
        return read(source, axes=axes, series=series)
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


def as_images(sources: object, axes: str | None = None, series: SeriesChoice = None) -> list[Image]:
    """The images in an ``Image``, an array, a file, a folder, or a list of those."""
    if isinstance(sources, list | tuple):
        if not sources:
            raise InputError("no images were given")
        return [image for source in sources for image in as_images(source, axes, series)]
    if isinstance(sources, str | os.PathLike):
        files = find_files(Path(sources))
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
