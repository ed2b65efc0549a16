"""Reading CZI, ND2, LIF and MRC, each through the format's own library."""

from __future__ import annotations

import math
import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from n2v.errors import InputError, require
from n2v.images.axes import from_foreign
from n2v.images.lazy import Mapped, Planes, Series, check_claim, convert_step

_CZI_TYPES = {"Gray8": "u1", "Gray16": "u2", "Gray32Float": "f4", "Bgr24": "u1", "Bgr48": "u2", "Bgr96Float": "f4"}


def _dig(tree: Any, *keys: str) -> Any:
    for key in keys:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


def _listed(node: Any) -> list[Any]:
    return node if isinstance(node, list) else [node] if node else []


def open_czi(path: Path, closing: ExitStack) -> list[Series]:
    czi = require("pylibCZIrw.czi", f"{path}: reading CZI", "pylibCZIrw")
    with path.open("rb") as start:
        if start.read(10) != b"ZISRAWFILE":
            raise InputError(f"{path}: not a CZI file")
    file = closing.enter_context(czi.open_czi(str(path)))
    box, kinds = file.total_bounding_box, set(file.pixel_types.values())
    colour = {kind.startswith("Bgr") for kind in kinds}
    if len(colour) > 1:
        raise InputError(f"{path}: colour and grey channels are mixed. Export them as separate images")
    dtype = np.result_type(*(_CZI_TYPES[kind] for kind in kinds))
    order = [a for a in (*sorted(set(box) - set("TCZYX")), *"TCZ") if box[a][1] - box[a][0] > 1]
    info = _dig(file.metadata, "ImageDocument", "Metadata")
    distances = _listed(_dig(info, "Scaling", "Items", "Distance"))
    scale = {d["@Id"]: convert_step(d["@Id"], d.get("Value"), "m") for d in distances}
    dimensions = _dig(info, "Information", "Image", "Dimensions")
    scale["T"] = convert_step("T", _dig(dimensions, "T", "Positions", "Interval", "Increment"), "s")
    names = tuple(c.get("@Name", "") for c in _listed(_dig(dimensions, "Channels", "Channel")))

    def read(scene: int | None, area: Any, index: tuple[int, ...]) -> np.ndarray:
        plane = {a: box[a][0] + i for a, i in zip(order, index, strict=True)}
        return np.asarray(file.read(roi=tuple(area), plane=plane, scene=scene))[..., ::-1]  # stored as BGR

    found = []
    for scene, area in (file.scenes_bounding_rectangle or {None: file.total_bounding_rectangle}).items():
        plane = (area.h, area.w, 3)[: 2 + any(colour)]
        check_claim(path, math.prod(plane) * dtype.itemsize)
        shape = (*(box[a][1] - box[a][0] for a in order), *plane)
        data = Planes(shape, dtype, len(plane), partial(read, scene, area))
        axes = from_foreign("".join(order) + "YXS"[: len(plane)])
        found.append(Series(data, axes, f"scene {scene or 0}", dict(scale), () if any(colour) else names))
    return found


def open_nd2(path: Path, closing: ExitStack) -> list[Series]:
    file = closing.enter_context(require("nd2", f"{path}: reading ND2").ND2File(path))
    letters = "".join(file.sizes)
    plane_ndim = sum(a in "CYXS" for a in letters)
    outer = file.shape[:-plane_ndim]
    check_claim(path, math.prod(file.shape[-plane_ndim:]) * file.dtype.itemsize, stored=path.stat().st_size, ratio=1100)

    def read(index: tuple[int, ...]) -> np.ndarray:
        frame = np.array(file.read_frame(int(np.ravel_multi_index(index, outer)) if outer else 0))
        if sum(index) % 16 == 15:  # the library maps the file: reopening gives the pages back
            file.close()
            file.open()
        return frame

    channels = getattr(file.metadata, "channels", None) or []
    known = channels[0].volume.axesCalibrated if channels else (False,) * 3
    scale = {axis: step for axis, step, ok in zip("XYZ", file.voxel_size(), known, strict=True) if ok}
    for loop in file.experiment:
        if loop.type in ("TimeLoop", "NETimeLoop"):
            period = loop.parameters if loop.type == "TimeLoop" else loop.parameters.periods[0]
            scale["T"] = (period.periodMs or period.periodDiff.avg or 0) / 1e3
    axes = "".join("R" if old == "P" else new for old, new in zip(letters, from_foreign(letters), strict=True))
    names = tuple(c.channel.name for c in channels)
    return [Series(Planes(file.shape, file.dtype, plane_ndim, read), axes, "", scale, names)]


def open_lif(path: Path, closing: ExitStack) -> list[Series]:
    file = closing.enter_context(require("liffile", f"{path}: reading LIF").LifFile(path))
    return [_lif_series(path, image) for image in file.images if not image.is_flim and image.ndim >= 2]


def _lif_series(path: Path, image: Any) -> Series:
    dims = list(image.dims)
    plane_ndim = 2 + (dims[-1] == "S")
    if image.nbytes > path.stat().st_size:
        raise InputError(f"{path}: truncated or damaged: the file is too small for an image of size {image.shape}")
    scale = {
        axis: convert_step(axis, (at[-1] - at[0]) / (len(at) - 1), "s" if axis == "T" else "m")
        for axis, at in image.coords.items()
        if axis in ("T", "Z", "Y", "X") and len(at) > 1
    }
    letters = "".join(d if len(d) == 1 else "Q" for d in dims)
    for missing in set("YX") - set(letters):  # an XZ scan is a plane like any other
        letters, scale[missing] = letters.replace("Z", missing), scale.pop("Z", None)
    axes = "".join("R" if old == "M" else new for old, new in zip(letters, from_foreign(letters), strict=True))
    data = Planes(image.shape, image.dtype, plane_ndim, lambda at: image.frame(**dict(zip(dims, at, strict=False))))
    names = tuple(map(str, image.coords.get("C", ())))
    return Series(data, axes, image.name, scale, names)


def open_mrc(path: Path, closing: ExitStack) -> list[Series]:
    mrcfile = require("mrcfile", f"{path}: reading MRC")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about harmless header fields, which many programs leave unset
        with mrcfile.mmap(path, permissive=True) as file:
            if file.data is None:
                raise InputError(f"{path}: truncated, or not an MRC file: the header does not match the data")
            header, data = file.header, Mapped(path, file.data.offset, file.data.shape, file.data.dtype)
            scale = {axis: float(file.voxel_size[axis.lower()]) * 1e-4 for axis in "XYZ"}
    # Sections, rows and columns may each be any of the crystal's axes; planes stay as they are stored.
    stored = [int(header.maps), int(header.mapr), int(header.mapc)]
    if sorted(stored) == [1, 2, 3]:
        scale = {axis: scale["XYZ"[i - 1]] for axis, i in zip("ZYX", stored, strict=True)}
    volume = int(header.ispg) != 0 and scale["Z"] > 0
    return [Series(data, {2: "YX", 3: "ZYX" if volume else "?YX", 4: "SZYX"}[len(data.shape)], "", scale)]
