"""Turning whatever the user passed (arrays, xarray's labelled ones, paths, folders, lists) into images and masks."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from n2v.errors import InputError, Notice, warn
from n2v.imaging.axes import UNKNOWN, bare_axes, check_axes, fill_unknown, from_names, letter_of
from n2v.imaging.calibration import convert_position
from n2v.imaging.image import Image, relabel, with_rows
from n2v.imaging.lazy import PixelArray
from n2v.imaging.mask import Mask, laid_over
from n2v.imaging.metadata import Metadata, is_bottom_up
from n2v.io import storage
from n2v.io.folders import find_files
from n2v.io.open_files import keeping_files_open
from n2v.io.reading import list_series, read

SeriesChoice = int | str | None  # an index, also as text, or "all"

_EVEN_SPACING = 0.01  # of a step. Chosen to let rounded coordinates pass, and no missing plane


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
        warn(replace(reason.notice, facts=f"{reason.notice.facts}. That image is left out"))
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
    if _is_labelled(source):
        return _labelled_image(source, axes)
    data = _as_array(source)
    if axes is not None:
        return Image(data, axes)
    guess = fill_unknown(bare_axes(data.shape), data.shape, "image")
    return Image(data, guess, metadata={"axes_guessed": guess not in ("YX", "X")})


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


def assumptions(image: Image) -> list[Notice]:
    """All that was assumed about an image."""
    found = list(image.metadata.get("notices", ()))
    if image.metadata.get("axes_guessed"):
        found.append(_guessed_axes(image))
    if image.metadata.get("palette"):
        found.append(Notice("palette", "this is a palette image: its indices are taken as the intensities"))
    if image.alpha:
        found.append(Notice("alpha", "the last channel is transparency (alpha), and is passed through unchanged"))
    return found


def _guessed_axes(image: Image) -> Notice:
    facts = f"the axes of shape {image.shape} are not named, so they are taken as {image.axes}"
    if "S" in image.axes:
        facts += ": planes are treated as independent"
    if "S" not in image.axes or "Z" in image.axes:
        return Notice("axes", facts)
    if image.sizes.get("Y") == 1 and "T" not in image.axes:
        return Notice("axes", facts, "For a line scan, pass {}", "axes", image.axes.replace("S", "T"))
    likely_depth = "T" if "T" in image.axes else "S"  # the inner of the unnamed axes
    return Notice("axes", facts, "For a volume, pass {}", "axes", image.axes.replace(likely_depth, "Z"))


def announce(images: list[Image]) -> None:
    """Warn of each kind of assumption once, however many images share it."""
    by_code: dict[str, list[Notice]] = {}
    for image in images:
        for notice in assumptions(image):
            by_code.setdefault(notice.code, []).append(notice.about(image.name))
    for first, *others in by_code.values():
        warn(replace(first, facts=f"{first.facts} (and {len(others)} more like it)") if others else first)


def as_mask(source: object, image: Image, option: str = "mask") -> Mask | None:
    """What ``mask=`` or ``region=`` takes, laid over an image."""
    if source is None:
        return None
    mask = with_rows(as_image(source), bottom_up=is_bottom_up(image.metadata))
    has_names = isinstance(source, Image | str | os.PathLike) or _is_labelled(source)
    if not isinstance(source, Image | str | os.PathLike):
        mask = replace(mask, name=f"the {option}")
    return laid_over(mask, image, has_names=has_names and not mask.metadata.get("axes_guessed"), option=option)


def for_each_image(source: object, count: int, option: str = "mask") -> list[object]:
    """What ``mask=`` or ``region=`` takes in training: one for all images, or a list with one for each."""
    if not isinstance(source, list | tuple):
        return [source] * count
    if len(source) != count:
        raise InputError(f"{option} lists {len(source)} entries, but there are {count} image(s). Give one, or one each")
    return list(source)


def mask_files(*sources: object) -> list[Path]:
    """The files that these masks lie in, which are inputs too. A source may be None, or a list."""
    entries = [entry for source in sources for entry in (source if isinstance(source, list | tuple) else [source])]
    return [path for entry in entries if entry is not None for path in storage.sources_of(as_image(entry))]


def _is_labelled(source: object) -> bool:
    """Whether ``source`` is an ``xarray.DataArray``, or behaves as one."""
    return all(hasattr(type(source), name) for name in ("dims", "coords", "shape", "dtype"))


def _labelled_image(array: Any, axes: str | None) -> Image:
    """The array with the axes, scale and channel names of its labels. Its pixels are not read."""
    named = from_names(array.dims, array.shape)
    if named is None:
        if axes is None:
            _check_bare_plane(array)
        named = bare_axes(array.shape)
    if axes is not None and named.count(UNKNOWN) > 1:
        letters = check_axes(axes, array.shape, "image")
    else:
        letters = fill_unknown(named, array.shape, "image")
    is_guess = any(letter == UNKNOWN and length > 1 for letter, length in zip(named, array.shape, strict=True))
    has_channel_name = any(letter_of(dim) in ("C", "S") for dim in array.dims)
    is_guess = is_guess or ("C" in named and not has_channel_name)
    coordinates = {
        letter: array.coords[dim]
        for letter, wanted, dim in zip(named, letters, array.dims, strict=True)
        if letter == wanted and dim in array.coords
    }

    scale = {}
    origin = {}
    for letter in set(coordinates) & set("TZYX"):
        positions = _positions(letter, coordinates[letter])
        step = _even_step(positions)
        if step is not None:
            scale[letter] = abs(step)
            if letter != "T" and step > 0 and letter_of(coordinates[letter].name) in (letter, UNKNOWN):
                origin[letter] = float(positions[0])
    metadata = Metadata(axes_guessed=is_guess)
    if any(origin.values()):
        metadata["origin"] = origin
    names = _channel_names(coordinates["C"]) if "C" in coordinates else ()
    image = Image(array, letters, scale=scale, channel_names=names, metadata=metadata)
    return image if axes is None else relabel(image, axes)


def _check_bare_plane(array: Any) -> None:
    """Raise if a stack that is taken as a bare array would have time or depth as a side of its planes."""
    guesses = zip(bare_axes(array.shape), array.dims, strict=False)
    if len(array.dims) > len("YX") and any(guess in "YX" and letter_of(dim) in "TZ" for guess, dim in guesses):
        raise InputError(
            f"image: the dims {tuple(array.dims)} do not say which two are Y and X. Rename them, or give the axes"
        )


def _is_index(values: np.ndarray) -> bool:
    """Whether coordinates only count, and so say nothing."""
    return values.dtype.kind in "iu" and bool(np.all(np.diff(values) == 1))


def _positions(letter: str, coordinate: Any) -> np.ndarray:
    """Coordinates in micrometres or seconds, which they are taken to be if they have no unit. Empty if unknown."""
    values = np.asarray(coordinate)
    unknown = np.empty(0)
    if values.dtype.kind in "mM":  # dates and durations
        return (values - values[:1]) / np.timedelta64(1, "s") if letter == "T" else unknown
    if values.dtype.kind not in "iuf":
        return unknown
    unit = coordinate.attrs.get("units", coordinate.attrs.get("unit"))
    if unit is None:
        return unknown if _is_index(values) else values.astype(float)
    size = convert_position(letter, 1, unit)
    return unknown if size is None else values.astype(float) * size


def _even_step(positions: np.ndarray) -> float | None:
    steps = np.diff(positions)
    if not steps.size:
        return None
    step = float(steps.mean())
    return step if np.allclose(steps, step, rtol=_EVEN_SPACING, atol=0) else None


def _channel_names(coordinate: Any) -> tuple[str, ...]:
    values = np.asarray(coordinate)
    return () if _is_index(values) else tuple(values.astype(str).tolist())
