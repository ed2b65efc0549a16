"""Imaris 5.5 and later, which is HDF5 with one dataset for each time point and channel. Read through h5py."""

from __future__ import annotations

import re
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from n2v.errors import InputError
from n2v.imaging.calibration import convert_position
from n2v.imaging.lazy import Key, indexed_shape, per_axis
from n2v.imaging.metadata import Metadata
from n2v.io.formats.arrays import check_dataset, open_file, text
from n2v.io.formats.base import Entries, Format, Series, Steps, add_notice, describe, hex_colour

_EXTENT_NUMBERS = {"Z": 2, "Y": 1, "X": 0}
_NUMBER = re.compile(r"\d+(\.\d+)?")  # a wavelength may be followed by its unit


class _Volumes:
    """The datasets as one array, without the padding that fills their last chunks and without axes of length 1."""

    def __init__(self, channel_groups: list[list[Any]], sizes: dict[str, int]) -> None:
        first = channel_groups[0][0]["Data"]
        self.axes = "".join(axis for axis, length in sizes.items() if length > 1 or axis in "YX")
        self.shape = tuple(sizes[axis] for axis in self.axes)
        self.dtype = first.dtype.newbyteorder("=")
        chunk = dict(zip("ZYX", first.chunks or (1, *first.shape[1:]), strict=True))
        self.chunks = tuple(min(chunk.get(axis, 1), sizes[axis]) for axis in self.axes)
        self._channel_groups = channel_groups
        self._sizes = sizes

    def __getitem__(self, key: Key) -> np.ndarray:
        entries = dict(zip(self.axes, per_axis(key, len(self.shape)), strict=True))
        chosen = [np.atleast_1d(np.arange(length)[entries.get(axis, 0)]) for axis, length in self._sizes.items()]
        times, channels, *spatial = chosen
        result = np.empty([len(indices) for indices in chosen], self.dtype)
        if result.size:
            box = tuple(slice(indices.min(), indices.max() + 1) for indices in spatial)
            within_box = np.ix_(*(indices - indices.min() for indices in spatial))
            is_whole_box = all((np.diff(indices) == 1).all() for indices in spatial)
            for t, c in np.ndindex(result.shape[:2]):
                pixels = self._channel_groups[times[t]][channels[c]]["Data"][box]
                result[t, c] = pixels if is_whole_box else pixels[within_box]
        return result.reshape(indexed_shape(self.shape, key))


def _open(path: Path, closing: ExitStack) -> list[Series]:
    import h5py

    if not h5py.is_hdf5(path):
        raise InputError(f"{path}: not an Imaris file, or one from before Imaris 5.5")
    file = open_file(path, closing)
    # Further images are DataSet1 with DataSetInfo1, and so on.
    numbers = [name.removeprefix("DataSet") for name in file if re.fullmatch(r"DataSet\d*", name)]
    return [_series(path, file, number) for number in sorted(numbers, key=lambda number: int(number or 0))]


def _member(path: Path, group: Any, *names: str) -> Any:
    """Descend without following a link to another file, which ``open_file`` rules out."""
    import h5py

    for name in names:
        link = group.get(name, getlink=True)
        if isinstance(link, h5py.ExternalLink):
            raise InputError(f"{path}: this file only links to others, such as {link.filename}. Name those instead")
        group = group[name]
    return group


def _numbered(path: Path, group: Any, prefix: str) -> list[Any]:
    count = sum(1 for name in group if name.startswith(prefix))
    return [_member(path, group, f"{prefix} {number}") for number in range(count)]


def _attributes(group: Any, name: str) -> dict[str, str]:
    return {key: text(value) for key, value in group[name].attrs.items()} if name in group else {}


def _series(path: Path, file: Any, number: str) -> Series:
    info = _member(path, file, f"DataSetInfo{number}")
    image = _attributes(info, "Image")
    full_resolution = _member(path, file, f"DataSet{number}", "ResolutionLevel 0")
    notices = Metadata()
    planned = [_numbered(path, time, "Channel") for time in _numbered(path, full_resolution, "TimePoint")]
    groups = _recorded(path, planned, notices)
    first = groups[0][0]
    volume = {axis: int(text(first.attrs.get(f"ImageSize{axis}", image.get(axis)))) for axis in "ZYX"}
    _check_volumes(path, groups, volume)
    data = _Volumes(groups, {"T": len(groups), "C": len(groups[0]), **volume})
    channels = [_attributes(info, f"Channel {channel}") for channel in range(len(groups[0]))]
    names = tuple(channel.get("Name", "") for channel in channels)
    description = describe(
        lambda: {"origin": {axis: _extent(image, axis)[0] for axis in "ZYX"}},
        lambda: {"channels": [_channel(channel) for channel in channels]},
        lambda: _times(_attributes(info, "TimeInfo"), len(groups)),
    )
    series = Series(data, data.axes, name=image.get("Name", ""), metadata=description | notices)
    series.scale = _steps(image, volume, description.get("times", []))
    series.channel_names = names if any(names) else ()
    return series


def _recorded(path: Path, planned: list[list[Any]], notices: Metadata) -> list[list[Any]]:
    """Without the last time points if they were never filled, as when an acquisition is stopped."""

    def filled_channels(groups: list[Any]) -> int:
        return sum(1 for group in groups if "Data" in group and _member(path, group, "Data").id.get_storage_size())

    count = len(planned)
    while count > 1 and filled_channels(planned[count - 1]) < filled_channels(planned[0]):
        count -= 1
    if count < len(planned):
        add_notice(notices, "stopped", f"only the first {count} of {len(planned)} time points are complete, and read")
    return planned[:count]


def _check_volumes(path: Path, groups: list[list[Any]], volume: dict[str, int]) -> None:
    dtype = _member(path, groups[0][0], "Data").dtype
    for channels in groups:
        if len(channels) != len(groups[0]):
            raise InputError(f"{path}: damaged: the time points differ in their number of channels")
        for group in channels:
            dataset = _member(path, group, "Data")
            check_dataset(path, dataset)
            too_small = any(stored < length for stored, length in zip(dataset.shape, volume.values(), strict=True))
            if too_small or dataset.dtype != dtype:
                raise InputError(f"{path}: damaged: {dataset.name} does not hold {dtype} of size {volume}")


def _extent(image: dict[str, str], axis: str) -> tuple[float | None, float | None]:
    """Where the image begins and ends, in micrometres."""
    unit = image.get("Unit") or "um"
    number = _EXTENT_NUMBERS[axis]
    start = convert_position(axis, image.get(f"ExtMin{number}") or None, unit)
    end = convert_position(axis, image.get(f"ExtMax{number}") or None, unit)
    return start, end


def _steps(image: dict[str, str], volume: dict[str, int], times: list[float]) -> Steps:
    steps: Steps = {}
    for axis, length in volume.items():
        start, end = _extent(image, axis)
        if start is not None and end is not None:
            steps[axis] = abs(end - start) / length
    if len(times) > 1:
        steps["T"] = times[-1] / (len(times) - 1)
    return steps


def _channel(attributes: dict[str, str]) -> Entries:
    def wavelength(name: str) -> str | None:
        found = _NUMBER.match(attributes.get(name, ""))
        return found[0] if found else None

    return {
        "colour": hex_colour(map(float, attributes.get("Color", "").split()), full=1),
        "display_range": attributes.get("ColorRange", "").split(),
        "excitation": wavelength("LSMExcitationWavelength"),
        "emission": wavelength("LSMEmissionWavelength"),
    }


def _times(attributes: dict[str, str], count: int) -> Entries:
    stamps = [datetime.fromisoformat(attributes[f"TimePoint{time + 1}"]) for time in range(count)]
    seconds = [(stamp - stamps[0]).total_seconds() for stamp in stamps]
    return {"acquired": stamps[0].isoformat(), "times": seconds if count > 1 else []}


FORMAT = Format(suffixes=(".ims",), open=_open)
