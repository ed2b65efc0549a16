"""Files of bare arrays: NumPy's .npy, and plain HDF5, in which each dataset that could be an image is a series."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import numpy.typing as npt

from n2v.errors import InputError, N2VError, require
from n2v.imaging.axes import MAX_COLOURS, UNKNOWN, bare_axes, from_names, letter_of
from n2v.imaging.calibration import convert_step
from n2v.imaging.image import REAL_KINDS
from n2v.imaging.lazy import Key, LazyArray, MappedArray, PixelArray, per_axis, piece_shape
from n2v.imaging.metadata import Metadata
from n2v.io.formats.base import (
    ANY_CODEC_RATIO,
    Format,
    Series,
    Steps,
    add_notice,
    check_decodable,
    check_stored,
    natural_key,
)

_KERAS_ATTRIBUTES = {"keras_version", "layer_names", "model_config"}
_BIG_DATA_VIEWER_PIXELS = re.compile(r"t\d+/s\d+/\d+/cells")


def _open_npy(path: Path, closing: ExitStack) -> list[Series]:
    """The file is only ever mapped, so a pickle in it is never run."""
    try:
        mapping = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise InputError(f"{path}: truncated, or not an array of numbers ({error})") from error
    data: PixelArray
    if mapping.flags.c_contiguous:
        data = MappedArray(path, mapping.offset, mapping.shape, mapping.dtype)
    else:  # as NumPy saves a transposed array. Like ``MappedArray``, this maps the file for one read
        native = mapping.dtype.newbyteorder("=")
        data = LazyArray(mapping.shape, native, lambda key: np.array(np.lib.format.open_memmap(path, mode="r")[key]))
    return [Series(data, bare_axes(data.shape), metadata={"bottom_up": None})]


def open_file(path: Path, closing: ExitStack) -> Any:
    """Opened by its name, the file would be locked against its owner for as long as n2v keeps it open.

    HDF5 then cannot reach other files, so links to them must not be followed.
    """
    import h5py

    return closing.enter_context(h5py.File(closing.enter_context(path.open("rb")), "r"))


def check_dataset(path: Path, dataset: Any) -> None:
    """Raise if the dataset's pixels are not in this file, or cannot be decoded."""
    import h5py

    if dataset.is_virtual or dataset.external:
        raise InputError(f"{path}: the pixels of {dataset.name} are in other files. Name those instead")
    if dataset.chunks:
        check_decodable(path, math.prod(dataset.chunks) * dataset.dtype.itemsize)
    claimed = math.prod(dataset.shape) * dataset.dtype.itemsize
    check_stored(path, claimed, stored=dataset.id.get_storage_size(), ratio=ANY_CODEC_RATIO)
    storage = dataset.id.get_create_plist()
    filters = [storage.get_filter(index)[0] for index in range(storage.get_nfilters())]
    if not all(h5py.h5z.filter_avail(code) for code in filters):
        require("hdf5plugin", f"{path}: reading this compression")  # importing it is enough


def text(value: object) -> str:
    """An attribute as text, whether it is stored as a string, as bytes, or as an array of characters."""
    parts = np.ravel(np.asarray(value)).tolist()
    stored = b"".join(part if isinstance(part, bytes) else str(part).encode(errors="replace") for part in parts)
    try:
        return stored.decode()
    except UnicodeDecodeError:
        return stored.decode("latin-1")


def _open_hdf5(path: Path, closing: ExitStack) -> list[Series]:
    file = open_file(path, closing)
    if _KERAS_ATTRIBUTES & set(file.attrs) or {"layers", "vars"} <= set(file):
        raise InputError(f"{path}: these are the weights of a Keras model, not an image")
    return [_series(path, name, dataset) for name, dataset in _images(file)]


def _images(file: Any) -> Iterator[tuple[str, Any]]:
    """The datasets of numbers with two long axes, which leaves out lists and narrow tables."""
    names: list[str] = []
    file.visit(names.append)
    for name in sorted(names, key=natural_key):
        dataset = file[name]
        long_axes = [length for length in getattr(dataset, "shape", None) or () if length > MAX_COLOURS]
        if len(long_axes) >= 2 and dataset.dtype.kind in REAL_KINDS:
            yield name, dataset


def _series(path: Path, name: str, dataset: Any) -> Series:
    data: PixelArray = dataset
    metadata = Metadata()
    names = _axis_names(dataset)
    axes = from_names(names, dataset.shape) if names else None
    if _BIG_DATA_VIEWER_PIXELS.fullmatch(name) and dataset.dtype == np.int16 and dataset.ndim == len("ZYX"):
        # BigDataViewer stores unsigned 16-bit pixels under the signed type.
        data = LazyArray(dataset.shape, np.dtype(np.uint16), dataset.__getitem__, dataset.chunks)
        axes = "ZYX"
    steps = _element_size(dataset) or _resolutions(dataset)
    if axes is None:
        axes = bare_axes(dataset.shape)
        if "Z" in steps:
            axes = axes.replace(UNKNOWN + "Y", "ZY")
        if names:
            add_notice(metadata, "axis_names", f"the axes' names ({', '.join(names)}) do not say which are Y and X")
    else:
        for axis_name, axis in zip(names, axes, strict=False):
            if letter_of(axis_name) == "Z" and axis != "Z":  # an XZ or YZ scan
                steps[axis] = steps.pop("Z", None)
    try:
        check_dataset(path, dataset)
    except N2VError as reason:
        # It is listed, and refused only when it is read, so that the file's others stay usable.
        data = LazyArray(dataset.shape, dataset.dtype, partial(_refuse, reason))
    else:
        data = _written_part(dataset, data, axes, metadata)
    return Series(data, axes, name=name, scale=steps, metadata=metadata)


def _refuse(reason: N2VError, key: Key) -> NoReturn:
    raise reason


def _axis_names(dataset: Any) -> list[str]:
    """From ilastik's axistags, HDF5's own dimension labels, or an attribute such as ``axes = "zyx"``."""
    candidates = []
    with suppress(KeyError, TypeError, ValueError):
        candidates.append([str(axis["key"]) for axis in _axis_tags(dataset)])
    for attribute in ("DIMENSION_LABELS", "axes"):
        stored = dataset.attrs.get(attribute, ())
        candidates.append([text(name) for name in np.ravel(stored)])
        candidates.append(re.findall(r"\w+", text(stored)))  # "y:x:time"
        candidates.append(list(text(stored)))
    telling = [names for names in candidates if len(names) == dataset.ndim and _are_telling(names)]
    complete = [names for names in telling if set(map(letter_of, names)) >= set("YX")]
    return next(iter(complete or telling), [])


def _are_telling(names: list[str]) -> bool:
    """Whether some of the names are known, and none of those comes twice."""
    known = [letter for letter in map(letter_of, names) if letter != UNKNOWN]
    return bool(known) and len(set(known)) == len(known)


def _axis_tags(dataset: Any) -> Any:
    return json.loads(text(dataset.attrs["axistags"]))["axes"]


def _resolutions(dataset: Any) -> Steps:
    """Those of ilastik's axistags, which mean nothing without a unit."""
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        units = json.loads(text(dataset.attrs.get("axis_units", "{}")))
        steps: Steps = {}
        for tag in _axis_tags(dataset):
            axis = letter_of(tag["key"])
            steps[axis] = convert_step(axis, tag.get("resolution"), tag.get("unit") or units.get(tag["key"]))
        return {axis: step for axis, step in steps.items() if step}
    return {}


def _element_size(dataset: Any) -> Steps:
    """The convention of Fiji's HDF5 plugin: micrometres along Z, Y and X, or along Y and X."""
    sizes = np.ravel(dataset.attrs.get("element_size_um", ()))
    if sizes.dtype.kind not in REAL_KINDS or len(sizes) not in (2, 3):
        return {}
    return dict(zip("ZYX"[-len(sizes) :], sizes.tolist(), strict=True))


HDF5 = Format(suffixes=(".h5", ".hdf5"), open=_open_hdf5, only_when_named=True)


def _leading(whole: PixelArray, count: int) -> LazyArray:
    """The first entries along an array's first axis."""

    def read(key: Key) -> npt.ArrayLike:
        first, *others = per_axis(key, len(whole.shape))
        within = slice(*first.indices(count)) if isinstance(first, slice) else np.arange(count)[first]
        return whole[(within, *others)]

    return LazyArray((count, *whole.shape[1:]), whole.dtype, read, piece_shape(whole))


def _written_part(dataset: Any, data: PixelArray, axes: str, metadata: Metadata) -> PixelArray:
    """``data``, the dataset's pixels, without the frames at its end that were never written. Adds any notice.

    The library gives a fill value for what was never written, without a word.
    """
    if _is_whole(dataset):
        return data
    count = _leading_frames(dataset) if dataset.chunks and axes[0] not in "YXC" else 0
    if not count:
        add_notice(
            metadata, "missing_planes", f"parts of {dataset.name} were never written, and read as {dataset.fillvalue}"
        )
        return data
    message = f"only the first {count} of {len(dataset)} frames of {dataset.name} were written. The others are left out"
    add_notice(metadata, "stopped", message)
    metadata["leaves_out"] = True
    return _leading(data, count)


def _chunk_counts(dataset: Any) -> list[int]:
    return [math.ceil(length / chunk) for length, chunk in zip(dataset.shape, dataset.chunks, strict=True)]


def _is_whole(dataset: Any) -> bool:
    if dataset.chunks:
        return bool(dataset.id.get_num_chunks() >= math.prod(_chunk_counts(dataset)))
    return bool(dataset.id.get_storage_size() > 0 or dataset.size == 0)


def _leading_frames(dataset: Any) -> int:
    """How many whole frames were written, or 0 if more than the end is missing."""
    depth = dataset.chunks[0]
    layers: list[int] = []  # of each chunk, its place along the first axis
    dataset.id.chunk_iter(lambda chunk: layers.append(chunk.chunk_offset[0] // depth))
    stored = Counter(layers)
    per_layer = math.prod(_chunk_counts(dataset)[1:])
    whole_layers = 0
    while stored[whole_layers] == per_layer:
        whole_layers += 1
    if not whole_layers or max(layers) > whole_layers:
        return 0
    count = whole_layers * depth
    # A chunk is stored whole, so the last ones may end in frames that nobody wrote.
    first_of_layer = count - depth
    while count - 1 > first_of_layer and _is_blank(dataset, count - 1):
        count -= 1
    return int(count)


def _is_blank(dataset: Any, index: int) -> bool:
    frame = dataset[index]
    return np.array_equal(frame, np.full_like(frame, dataset.fillvalue), equal_nan=True)


NPY = Format(suffixes=(".npy",), open=_open_npy, only_when_named=True)
