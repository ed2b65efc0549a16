"""Arrays that name their own axes, as those of xarray do. xarray itself is never imported."""

from __future__ import annotations

from typing import Any

import numpy as np

from n2v.errors import InputError
from n2v.imaging.axes import UNKNOWN, bare_axes, check_axes, fill_unknown, from_names, letter_of
from n2v.imaging.image import Image, relabel
from n2v.imaging.metadata import Metadata
from n2v.imaging.units import convert_position

_EVEN_SPACING = 0.01  # of a step. Chosen to let rounded coordinates pass, and no missing plane


def is_labelled(source: object) -> bool:
    """Whether ``source`` is an ``xarray.DataArray``, or behaves as one."""
    return all(hasattr(type(source), name) for name in ("dims", "coords", "shape", "dtype"))


def labelled_image(array: Any, axes: str | None) -> Image:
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
