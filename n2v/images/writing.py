"""Writing ImageJ TIFF, OME-TIFF, OME-Zarr and PNG, block by block."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from n2v.errors import InputError, require, warn
from n2v.files import PathLike, atomic, check_output, remove
from n2v.images.image import Image
from n2v.images.reading import close_files
from n2v.images.sources import as_image
from n2v.images.stack import Region, Stack, grid

_CLASSIC_TIFF_LIMIT = 2**32 - 2**26
_JOURNAL = "n2v-blocks"


def output_format(path: Path) -> str:
    name = path.name.lower()
    for kind, endings in {
        "ome": (".ome.tif", ".ome.tiff", ".ome.btf"),
        "tiff": (".tif", ".tiff"),
        "zarr": (".zarr",),
        "png": (".png",),
    }.items():
        if name.endswith(endings):
            return kind
    raise InputError(f"{path}: cannot write this format. End the name in .tif, .ome.tif, .ome.zarr or .png")


def output_dtype(dtype: Any, image: Image, path: Path | None = None) -> np.dtype:
    """float32 unless asked otherwise; a PNG, which cannot hold that, gets the input's type."""
    if dtype is None:
        dtype = "same" if path is not None and output_format(path) == "png" else "float32"
    try:
        found = image.dtype if isinstance(dtype, str) and dtype == "same" else np.dtype(dtype)
    except TypeError:
        found = np.dtype(object)
    if found.kind not in "biuf":
        raise InputError(f"dtype must be 'same' or a number type such as float32 or uint16, got {dtype!r}")
    return np.dtype("u1") if found.kind == "b" else found.newbyteorder("=")


def convert(block: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, int]:
    """Round and clip to ``dtype``, never wrapping. Also returns how many values were clipped."""
    if np.can_cast(block.dtype, dtype):
        return block.astype(dtype, copy=False), 0
    limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    values = block.astype(np.float64) if dtype.kind == "f" else np.rint(block, dtype=np.float64)
    low, high = float(limits.min), float(limits.max)
    if high > limits.max:  # the top of a 64-bit integer rounds upwards as a float
        high = math.nextafter(high, 0)
    return np.clip(values, low, high).astype(dtype), int(np.count_nonzero((values < low) | (values > high)))


@dataclass
class Writer:
    """Takes blocks in the image's own axis order, and converts them."""

    store: Callable[[Region, np.ndarray], None]
    dtype: np.dtype
    order: Sequence[int] | None = None
    journal: Path | None = None
    done: set[int] = field(default_factory=set)
    """Blocks that an interrupted run had finished."""
    clipped: int = 0

    def put(self, key: Region, block: np.ndarray, index: int | None = None) -> None:
        block, clipped = convert(block, self.dtype)
        self.clipped += clipped
        if self.order is not None:
            key, block = tuple(key[i] for i in self.order), block.transpose(self.order)
        self.store(key, block)
        if self.journal is not None and index is not None:
            with self.journal.open("a") as file:
                file.write(f"\n{index} {clipped} done")

    def report(self, image: Image, name: object) -> None:
        if self.clipped:
            share = self.clipped / math.prod(image.shape)
            warn(
                f"{name}: {self.clipped:,} pixels ({share:.2%}) were outside the range of {self.dtype} and were clipped"
            )


def check_writable(path: Path, image: Image, dtype: np.dtype, *, overwrite: bool = True) -> None:
    """Raise before the work what would otherwise go wrong after it."""
    kind = output_format(path)
    if kind == "png":
        sizes = {a: n for a, n in image.sizes.items() if n > 1 or a in "YX"}
        if set(sizes) - set("YXC") or sizes.get("C", 1) > 4 or dtype.name not in ("uint8", "uint16"):
            raise InputError(f"{path}: PNG cannot hold {dtype} pixels with axes {image.axes} {image.shape}. Use .tif")
    elif kind != "tiff":
        _standard_axes(path, image)
    if kind == "ome" and dtype.name in ("float16", "int64", "uint64"):
        raise InputError(f"{path}: OME-TIFF cannot hold {dtype} pixels. Use --dtype float32")
    if kind == "zarr":
        require("zarr", f"{path}: writing OME-Zarr")
    size = math.prod(image.shape) * dtype.itemsize
    check_output(path, overwrite=overwrite, size=size if kind in ("tiff", "ome") else size // 20)


@contextmanager
def open_writer(
    path: Path, image: Image, dtype: np.dtype, *, block: Sequence[int] | None = None, resume: bool = False
) -> Iterator[Writer]:
    """A file with the shape and metadata of ``image``. It gets its name when the ``with`` block succeeds."""
    check_writable(path, image, dtype)
    kind = output_format(path)
    with atomic(path, resumable=kind == "zarr" and block is not None) as partial:
        if kind == "zarr":
            writer = _zarr(partial, image, dtype, block, resume)
            yield writer
            (partial / _JOURNAL).unlink()
        elif kind == "png":
            import imagecodecs

            order = sorted(range(image.ndim), key=lambda i: "STZYXC".index(image.axes[i]))
            pixels = np.empty([image.shape[i] for i in order], dtype)
            yield (writer := Writer(pixels.__setitem__, dtype, order))
            plane = pixels.reshape(image.sizes["Y"], image.sizes["X"], -1)
            partial.write_bytes(imagecodecs.png_encode(plane[..., 0] if plane.shape[-1] == 1 else plane))
        else:
            offset, order = _create_tiff(partial, image, dtype, kind)
            shape = [image.shape[i] for i in order]
            with partial.open("rb+") as file:
                yield (writer := Writer(lambda key, part: _write_runs(file, offset, shape, key, part), dtype, order))
        close_files()  # Windows cannot replace a file that is open
    writer.report(image, path)


def write(path: PathLike, image: Any, *, axes: str | None = None, dtype: Any = "same") -> None:
    """Save an ``Image`` or array with its axes and calibration. The suffix picks the format."""
    stack = Stack(as_image(image, axes), 2)
    with open_writer(Path(path), stack.image, output_dtype(dtype, stack.image)) as writer:
        for sample in range(stack.samples):
            for region in grid(stack.shape, (2048, 2048)):
                writer.put(stack.key(sample, region), stack.in_image_order(stack.stored(sample, region)))


def _write_runs(file: Any, offset: int, shape: Sequence[int], key: Region, block: np.ndarray) -> None:
    """Plain writes, because a full disk kills a process that writes through a memmap."""
    block = np.ascontiguousarray(block)
    strides = [block.itemsize * math.prod(shape[i + 1 :]) for i in range(len(shape))]
    start = offset + sum(part.start * stride for part, stride in zip(key, strides, strict=True))
    outer = max((i for i, n in enumerate(shape) if block.shape[i] != n), default=0)
    for index in np.ndindex(block.shape[:outer]):
        file.seek(start + sum(i * stride for i, stride in zip(index, strides, strict=False)))
        file.write(block[index].data)


def _standard_axes(path: Path, image: Image) -> tuple[str, dict[str, Any]]:
    """The OME formats have no axis of independent samples, so S is stored as a free T or Z, and noted."""
    record = {"n2v": image.metadata.get("n2v", {}), "channel_names": image.channel_names}
    if "S" not in image.axes:
        return image.axes, record
    free = next((a for a in "TZ" if a not in image.axes), None)
    if free is None:
        raise InputError(f"{path}: the OME formats cannot hold the axes {image.axes}. Use a plain .tif")
    return image.axes.replace("S", free), {**record, "samples_axis": free}


def _create_tiff(path: Path, image: Image, dtype: np.dtype, kind: str) -> tuple[int, list[int]]:
    """Lay out an uncompressed TIFF. Returns where its pixels start, and the order in which the axes are stored."""
    axes, scale, names = image.axes, image.scale, image.channel_names
    big = math.prod(image.shape) * dtype.itemsize > _CLASSIC_TIFF_LIMIT
    interleaved = axes.endswith("YXC") and image.shape[-1] > 1
    rgb = interleaved and image.shape[-1] - image.alpha == 3
    order = list(range(image.ndim))
    options: dict[str, Any] = {"photometric": "rgb" if rgb else "minisblack"}
    if "X" in scale and "Y" in scale:
        options |= {"resolution": (1e4 / scale["X"], 1e4 / scale["Y"]), "resolutionunit": "centimeter"}
    # A plain .tif gets the first dialect that keeps its axis order: ImageJ's, OME's, or tifffile's own.
    regular = axes.endswith("YX") and "S" not in axes and 1 not in image.shape
    regular &= dtype.name not in ("float16", "int64", "uint64")
    imagej = axes == "".join(a for a in "TZCYX" if a in axes) and dtype.name in ("uint8", "uint16", "int16", "float32")
    record: dict[str, Any] = {"n2v": image.metadata.get("n2v", {}), "channel_names": names}
    metadata: dict[str, Any]
    if kind == "tiff" and regular and imagej and not big:
        metadata = {"axes": axes, "Info": json.dumps(record), "spacing": scale.get("Z"), "finterval": scale.get("T")}
        metadata |= {"unit": "um" if set(scale) - {"T"} else None, "mode": "composite" if "C" in axes else None}
        if names and "C" in axes:
            metadata["Labels"] = list(names) * (math.prod(image.shape[:-2]) // len(names))
        resolution = (1 / scale.get("X", 1), 1 / scale.get("Y", 1))
        options = {"imagej": True, "resolution": resolution}
    elif kind == "ome" or regular:
        axes, record = _standard_axes(path, image)
        last = "YXC" if rgb else "YX"
        order.sort(key=lambda i: last.find(axes[i]))
        letters = "".join(axes[i] for i in order)
        metadata = {"axes": letters.replace("C", "S") if rgb else letters, "Description": json.dumps(record)}
        metadata |= {f"PhysicalSize{a}": scale.get(a) for a in "ZYX"} | {"TimeIncrement": scale.get("T")}
        metadata["Channel"] = {"Name": list(names)} if names and not rgb else None
        options["ome"] = True
    else:
        letters = axes.replace("S", "Q").replace("C", "S" if interleaved else "C")
        metadata = {"axes": letters, "scale": dict(scale), **record}
        options["ome"] = False
        if interleaved:
            extra = image.shape[-1] - (3 if rgb else 1)
            options |= {"planarconfig": "contig", "extrasamples": [2 if image.alpha else 0] * extra}
    with tifffile.TiffWriter(
        path, bigtiff=big, imagej=options.pop("imagej", False), ome=options.pop("ome", False)
    ) as tif:
        placed = tif.write(
            shape=[image.shape[i] for i in order],
            dtype=dtype,
            metadata={key: value for key, value in metadata.items() if value is not None},
            returnoffset=True,
            **options,
        )
    assert placed is not None
    return placed[0], order


def _zarr(path: Path, image: Image, dtype: np.dtype, block: Sequence[int] | None, resume: bool) -> Writer:
    """OME-Zarr 0.4, which every reader knows. Each block is whole chunks, and a journal lists the finished ones."""
    zarr = require("zarr", "writing OME-Zarr")
    axes, record = _standard_axes(path, image)
    order = sorted(range(image.ndim), key=lambda i: "TCZYX".index(axes[i]))
    block = block or [min(n, 1024) if a in "YX" else 1 for a, n in image.sizes.items()]
    chunks = [1 if axes[i] == "C" else block[i] for i in order]
    described, steps = [], []
    for axis in (axes[i] for i in order):
        described.append({"name": axis.lower(), "type": {"T": "time", "C": "channel"}.get(axis, "space")})
        steps.append(image.scale.get(axis, 1.0))
        if axis in image.scale:
            described[-1]["unit"] = "second" if axis == "T" else "micrometer"
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": steps}]}
    attributes = {"multiscales": [{"version": "0.4", "axes": described, "datasets": [level]}], **record}
    if image.channel_names:
        top = float(np.iinfo(image.dtype).max) if image.dtype.kind in "iu" else 1.0
        window = {"min": 0.0, "start": 0.0, "end": top, "max": top}
        attributes["omero"] = {
            "channels": [{"label": n, "color": "FFFFFF", "window": window} for n in image.channel_names]
        }
    journal, job = path / _JOURNAL, json.dumps([attributes, image.shape, chunks, dtype.name])
    lines = journal.read_text().splitlines() if resume and journal.is_file() else []
    if lines[:1] != [job]:
        lines = []
        remove(path)
        group = zarr.open_group(str(path), mode="w", zarr_format=2, attributes=attributes)
        group.create_array(
            "0",
            shape=[image.shape[i] for i in order],
            chunks=chunks,
            dtype=dtype,
            chunk_key_encoding={"name": "v2", "separator": "/"},
        )
        journal.write_text(job)
    array = zarr.open_array(str(path / "0"), mode="r+")
    finished = {int(line.split()[0]): int(line.split()[1]) for line in lines[1:] if line.endswith(" done")}
    return Writer(array.__setitem__, dtype, order, journal, set(finished), sum(finished.values()))
