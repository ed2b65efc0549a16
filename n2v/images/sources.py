"""Turning whatever the user passed (arrays, paths, folders, lists) into images."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from n2v.errors import InputError, N2VError, warn
from n2v.files import is_zarr
from n2v.images.axes import bare_axes, fill_unknown
from n2v.images.image import Image, relabel
from n2v.images.reading import SUFFIXES, list_series, read

SeriesChoice = int | str | None


def is_folder(path: Path) -> bool:
    return path.is_dir() and not is_zarr(path) and path.suffix.lower() != ".zarr"


def find_files(path: Path) -> list[Path]:
    """``path`` itself, or the images in it if it is a folder. A multi-file set is listed once."""
    if not is_folder(path):
        return [path]
    files: list[Path] = []
    claimed: set[Path] = set()
    for file in sorted(path.iterdir()):
        if file.name.startswith(".") or file.suffix.lower() not in SUFFIXES or file.resolve() in claimed:
            continue
        files.append(file)
        if file.suffix.lower() in (".tif", ".tiff"):
            try:
                for image in read_all(file, series="all"):
                    claimed.update(Path(part).resolve() for part in image.metadata.get("files", ()))
            except N2VError:
                continue  # reported when the file is used
    if not files:
        raise InputError(f"{path}: the folder holds no images ({', '.join(SUFFIXES)}); subfolders are not searched")
    return files


def read_all(path: Path, *, axes: str | None = None, series: SeriesChoice = None) -> list[Image]:
    if isinstance(series, str) and series.lower() == "all":
        return [read(path, axes=axes, series=entry["index"]) for entry in list_series(path)]
    if isinstance(series, str) and not series.isdecimal():
        raise InputError(f"series must be a number or 'all', got {series!r}")
    return [read(path, axes=axes, series=None if series is None else int(series))]


def as_image(source: Any, axes: str | None = None, series: int | None = None) -> Image:
    """One image from an ``Image``, a path or an array."""
    if isinstance(source, Image):
        return source if axes is None else relabel(source, axes)
    if isinstance(source, str | os.PathLike):
        return read(source, axes=axes, series=series)
    if not (hasattr(source, "shape") and isinstance(getattr(source, "dtype", None), np.dtype)):
        try:
            source = np.asarray(source)
        except ValueError as error:
            raise InputError(f"expected one image, as an array or a path ({error})") from error
    if axes is not None:
        return Image(source, axes)
    guess = fill_unknown(bare_axes(source.shape), source.shape, "image")
    return Image(source, guess, metadata={"axes_guessed": len(guess) > 2})


def as_images(sources: Any, axes: str | None = None, series: SeriesChoice = None) -> list[Image]:
    if isinstance(sources, list | tuple):
        if not sources:
            raise InputError("no images were given")
        return [image for source in sources for image in as_images(source, axes, series)]
    if isinstance(sources, str | os.PathLike):
        return [image for file in find_files(Path(sources)) for image in read_all(file, axes=axes, series=series)]
    return [as_image(sources, axes)]


def assumptions(image: Image) -> list[tuple[str, str]]:
    """Code and message for each thing that was assumed about an image."""
    found = []
    if image.metadata.get("axes_guessed"):
        text = f"the axes of shape {image.shape} are not named, so they are taken as {image.axes}"
        if "S" in image.axes:
            volume = image.axes.replace("T", "Z") if "T" in image.axes else image.axes.replace("S", "Z")
            advice = "" if "Z" in image.axes else f". For a volume, pass --axes {volume}"
            text += f": planes are treated as independent{advice}"
        found.append(("axes", text))
    if image.metadata.get("palette"):
        found.append(("palette", "this is a palette image: its indices are taken as the intensities"))
    if image.alpha:
        found.append(("alpha", "the last channel is transparency (alpha), and is passed through unchanged"))
    return found


def announce(images: list[Image]) -> None:
    """Warn of each kind of assumption once, however many images share it."""
    seen: dict[str, list[str]] = {}
    for image in images:
        for code, text in assumptions(image):
            seen.setdefault(code, []).append(f"{image.name}: {text}")
    for messages in seen.values():
        warn(messages[0] + (f" (and {len(messages) - 1} more like it)" if len(messages) > 1 else ""))
