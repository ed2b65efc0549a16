"""OME-Zarr. Versions up to 0.6 and plain Zarr arrays are read; 0.4, which every reader knows, is written."""

from __future__ import annotations

import asyncio
import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from n2v.errors import InputError, require
from n2v.files import JOURNAL, is_zarr, patiently, remove
from n2v.imaging.axes import UNKNOWN, axis_order, bare_axes
from n2v.imaging.calibration import convert_position, convert_step
from n2v.imaging.image import Image
from n2v.imaging.metadata import Channel
from n2v.io.block_writer import Journal, Writer
from n2v.io.formats.base import (
    Entries,
    Format,
    Output,
    Saver,
    Series,
    Steps,
    check_decodable,
    describe,
    natural_key,
    or_refused,
)
from n2v.io.formats.note import apply_note, description, is_note, ome_axes_and_note

_Json = dict[str, Any]

_AXES = "TCZYX"  # in the order that the specification prescribes
_AXIS_TYPES = {"T": "time", "C": "channel"}  # the others are "space"
_MAX_NESTING = 3  # a plate holds rows, a row wells, and a well images
_LEVEL = "0"  # the name of the one resolution that is written
_CHUNK_SIDE = 1024  # a convention, which makes chunks of a few megabytes
_NO_COLOUR = "FFFFFF"


class _Axis(NamedTuple):
    """An axis at full resolution, in its own unit."""

    letter: str
    unit: str | None
    step: float
    start: float


def _owns_folder(path: Path) -> bool:
    return is_zarr(path) or path.suffix.lower() == ".zarr"


def _open(path: Path, closing: ExitStack) -> list[Series]:
    zarr = require("zarr", f"{path}: reading Zarr")
    root = zarr.open(str(path), mode="r")
    if isinstance(root, zarr.Array):
        return [Series(_decodable(path, root), bare_axes(root.shape))]
    found = _images_in(path, path, _MAX_NESTING)
    if not found:
        raise InputError(f"{path}: this Zarr group holds no OME-Zarr image (no 'multiscales' entry)")
    return found


def _decodable(path: Path, array: Any) -> Any:
    """``array``, unless its chunks are too large."""
    check_decodable(path, math.prod(array.chunks) * array.dtype.itemsize)
    return array


def _images_in(path: Path, folder: Path, depth: int) -> list[Series]:
    """The images in a folder, or down to ``depth`` below it: plates and converted multi-series files nest them.

    Folders are walked, and not groups, since some programs give a plate's rows no metadata.
    """
    zarr = require("zarr", f"{path}: reading Zarr")
    name = "/".join(folder.relative_to(path).parts)
    found: list[Series] = []
    with or_refused(found, path, name):
        node = zarr.open(str(folder), mode="r") if is_zarr(folder) else None
        if isinstance(node, zarr.Array):
            return []
        attributes = {} if node is None else dict(node.attrs)
        ome = attributes.get("ome", attributes)  # since 0.5 the entries are under "ome"
        if "multiscales" in ome:
            return [_series(path, node, name, pyramid, ome, attributes) for pyramid in ome["multiscales"]]
    if found or depth == 0:
        return found
    names = [child.name for child in folder.iterdir() if child.is_dir() and not child.name.startswith(".")]
    # Row Z of a large plate comes before row AA.
    names.sort(key=lambda name: (len(name) if name.isalpha() else 0, natural_key(name)))
    return [series for name in names if name != "labels" for series in _images_in(path, folder / name, depth - 1)]


def _series(path: Path, group: Any, name: str, pyramid: _Json, ome: _Json, attributes: _Json) -> Series:
    full_resolution = group[str(pyramid["datasets"][0]["path"])]  # some programs write a number
    axes = _read_axes(pyramid)
    steps: Steps = {axis.letter: convert_step(axis.letter, axis.step, axis.unit) for axis in axes}
    channels = (ome.get("omero") or {}).get("channels") or ()
    names = tuple(channel.get("label") or "" for channel in channels)
    ours = is_note(attributes)
    series = Series(
        _decodable(path, full_resolution),
        "".join(axis.letter for axis in axes),
        name=name or pyramid.get("name", ""),
        scale=steps,
        channel_names=names if any(names) else (),
        metadata=describe(
            lambda: {"origin": _read_origin(axes, ours=ours)},
            lambda: {"channels": [_read_channel(channel, ours=ours) for channel in channels]},
        ),
    )
    apply_note(series, attributes)
    return series


def _read_axes(pyramid: _Json) -> list[_Axis]:
    listed, transforms = _space_of(pyramid)
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in listed]  # before 0.4 it was only a name
    steps = np.ones(len(axes))
    starts = np.zeros(len(axes))
    for transform in transforms:
        if transform["type"] == "scale":
            steps *= transform["scale"]
            starts *= transform["scale"]
        elif transform["type"] == "translation" and len(transform.get("translation", ())) == len(axes):
            starts += transform["translation"]
    described = zip(axes, steps.tolist(), starts.tolist(), strict=True)
    return [_Axis(_read_letter(axis), axis.get("unit"), step, start) for axis, step, start in described]


def _space_of(pyramid: _Json) -> tuple[list[Any], list[_Json]]:
    """The axes of the physical space, and the transformations that lead there from the pixels at full resolution."""
    own, shared = (owner.get("coordinateTransformations") or [] for owner in (pyramid["datasets"][0], pyramid))
    if "coordinateSystems" not in pyramid:
        return pyramid.get("axes", list(_AXES)), [*own, *shared]  # before 0.3 all five axes were implied

    # Since 0.6 each transformation leads to a named space. The shared ones are alternatives, and may turn the image.
    spaces = {space["name"]: space["axes"] for space in pyramid["coordinateSystems"]}
    first = _space_name(own[-1]["output"])
    for onward in shared:
        second = _space_name(onward.get("output"))
        keeps_axes = all(step["type"] in ("identity", "scale", "translation") for step in _steps_of([onward]))
        if keeps_axes and _space_name(onward.get("input")) == first and second in spaces:
            return spaces[second], _steps_of([*own, onward])
    return spaces[first], _steps_of(own)


def _space_name(reference: Any) -> Any:
    """None for a space of another image."""
    if not isinstance(reference, dict):
        return reference
    return None if reference.get("path") else reference.get("name")


def _steps_of(transforms: list[_Json]) -> list[_Json]:
    """With each sequence taken apart."""
    return [step for whole in transforms for step in whole.get("transformations", [whole])]


def _read_letter(axis: _Json) -> str:
    name = axis["name"].upper()
    for letter, axis_type in _AXIS_TYPES.items():
        if axis.get("type") == axis_type:
            return letter
    return name if name in set(_AXES) else UNKNOWN


def _read_origin(axes: list[_Axis], *, ours: bool) -> Entries:
    """In a file of ours a 0 may stand for an unknown position, and the note has the true ones."""
    if not any(axis.start for axis in axes):
        return {}
    known = [axis for axis in axes if axis.start or not ours]
    return {axis.letter: convert_position(axis.letter, axis.start, axis.unit) for axis in known}


def _read_channel(channel: _Json, *, ours: bool) -> Entries:
    """In a file of ours white and the full range may stand for unknown ones, and the note has the true ones."""
    colour = str(channel.get("color")).removeprefix("#")
    window = channel.get("window") or {}
    shown = [window.get("start"), window.get("end")]
    full = [window.get("min"), window.get("max")]
    return {
        "colour": None if ours and colour == _NO_COLOUR else colour,
        "display_range": None if ours and shown == full else shown,
    }


def _check(output: Output) -> None:
    ome_axes_and_note(output)  # raises if the axes do not fit
    require("zarr", f"{output.path}: writing OME-Zarr")


@contextmanager
def _create(path: Path, output: Output) -> Iterator[Writer]:
    """Each block is whole chunks, unless its rows are turned over, so a finished block is not written again."""
    zarr = require("zarr", f"{output.path}: writing OME-Zarr")
    image = output.image
    axes, note = ome_axes_and_note(output)
    order = axis_order(axes, _AXES)
    stored_axes = "".join(axes[axis] for axis in order)
    chunks = [_chunk_shape(output)[axis] for axis in order]
    described = description(image)
    pyramid = _pyramid_entry(stored_axes, image.scale, described.get("origin", {}))
    attributes: _Json = {"multiscales": [pyramid], **note}
    if image.channel_names or "channels" in described:
        attributes["omero"] = _omero_entry(image, described.get("channels"))
    job = json.dumps([attributes, image.shape, chunks, output.block, output.dtype.name])
    journal = Journal(path / JOURNAL, job)

    store = _patient_store(zarr, path)
    if not (output.resume and journal.is_started()):
        remove(path)
        group = zarr.open_group(store, mode="w", zarr_format=2, attributes=attributes)
        group.create_array(
            _LEVEL,
            shape=[image.shape[axis] for axis in order],
            chunks=chunks,
            dtype=output.dtype,
            chunk_key_encoding={"name": "v2", "separator": "/"},
        )
        journal.start()
    array = zarr.open_array(store, path=_LEVEL, mode="r+", zarr_format=2)
    yield Writer(array.__setitem__, output.dtype, order, journal)
    with suppress(OSError):  # a journal that stays does no harm, and the result is whole
        remove(journal.path)


def _patient_store(zarr: Any, path: Path) -> Any:
    """Zarr renames each file that it writes, so a virus scanner can be in the way of any.

    Each file is tried again by itself: when one write fails, those beside it are still under way.
    """

    async def write(method: Callable[..., Any], *arguments: Any) -> None:
        await asyncio.to_thread(patiently, lambda: asyncio.run(method(*arguments)))

    class PatientStore(zarr.storage.LocalStore):
        async def set(self, key: str, value: Any) -> None:
            await write(super().set, key, value)

        async def set_if_not_exists(self, key: str, value: Any) -> None:
            await write(super().set_if_not_exists, key, value)

    return PatientStore(path)


def _chunk_shape(output: Output) -> list[int]:
    """One channel of an even part of a block, or of a plane if there are no blocks. In the image's axis order."""
    sizes = output.image.sizes
    if not output.block:
        return [min(length, _CHUNK_SIDE) if axis in "YX" else 1 for axis, length in sizes.items()]
    pairs = zip(sizes, output.block, strict=True)
    return [1 if axis in "CZ" else _even_part(length, _CHUNK_SIDE // 2) for axis, length in pairs]


def _even_part(length: int, least: int) -> int:
    """The shortest that divides a length, and is not too short. A viewer must read a whole chunk for any pixel."""
    return next(part for part in range(min(least, length), length + 1) if length % part == 0)


def _pyramid_entry(axes: str, scale: Mapping[str, float], origin: Mapping[str, float]) -> _Json:
    transforms = [{"type": "scale", "scale": [scale.get(axis, 1.0) for axis in axes]}]
    # A translation is in its axis' unit, which only a calibrated axis has.
    starts = [origin.get(axis, 0.0) if axis in scale else 0.0 for axis in axes]
    if any(starts):
        transforms.append({"type": "translation", "translation": starts})
    return {
        "version": "0.4",
        "axes": [_axis_entry(axis, calibrated=axis in scale) for axis in axes],
        "datasets": [{"path": _LEVEL, "coordinateTransformations": transforms}],
    }


def _axis_entry(axis: str, *, calibrated: bool) -> _Json:
    entry = {"name": axis.lower(), "type": _AXIS_TYPES.get(axis, "space")}
    if calibrated:
        entry["unit"] = "second" if axis == "T" else "micrometer"
    return entry


def _omero_entry(image: Image, channels: list[Channel] | None) -> _Json:
    count = image.sizes.get("C", 1)
    entries = [_channel_entry(channel, image.dtype) for channel in channels or [Channel()] * count]
    for entry, name in zip(entries, image.channel_names, strict=False):
        entry["label"] = name
    return {"channels": entries}


def _channel_entry(channel: Channel, dtype: np.dtype) -> _Json:
    """The specification wants a colour and a display range, known or not."""
    top = float(np.iinfo(dtype).max) if dtype.kind in "iu" else 1.0
    start, end = channel.get("display_range", (0.0, top))
    window = {"min": min(0.0, start), "start": start, "end": end, "max": max(top, end)}
    return {"color": channel.get("colour", _NO_COLOUR), "window": window, "active": True}


FORMAT = Format(
    suffixes=(".zarr",),
    open=_open,
    savers=(Saver(endings=(".ome.zarr", ".zarr"), create=_create, check=_check, compresses=True, resumes=True),),
    owns_folder=_owns_folder,
)
