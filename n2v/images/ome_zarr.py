"""Reading OME-Zarr 0.4 and 0.5, and plain Zarr arrays."""

from __future__ import annotations

import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from n2v.errors import InputError, require
from n2v.images.axes import bare_axes
from n2v.images.lazy import Series, check_claim, convert_step


def open_zarr(path: Path, closing: ExitStack) -> list[Series]:
    zarr = require("zarr", f"{path}: reading Zarr")
    root = zarr.open(str(path), mode="r")
    found = [Series(root, bare_axes(root.shape))] if isinstance(root, zarr.Array) else _images(root)
    if not found:
        raise InputError(f"{path}: this Zarr group holds no OME-Zarr image (no 'multiscales' entry)")
    for series in found:
        check_claim(path, math.prod(series.data.chunks) * series.data.dtype.itemsize)
    return found


def _images(group: Any, depth: int = 3) -> list[Series]:
    """The images in a group, or in its subgroups: plates and converted multi-series files nest them."""
    attributes = dict(group.attrs)
    ome = attributes.get("ome", attributes)
    if "multiscales" in ome:
        return [_series(group, entry, ome, attributes) for entry in ome["multiscales"]]
    children = sorted(group.groups(), key=lambda item: (len(item[0]), item[0])) if depth else []
    return [series for name, child in children if name != "labels" for series in _images(child, depth - 1)]


def _series(group: Any, entry: dict[str, Any], ome: dict[str, Any], attributes: dict[str, Any]) -> Series:
    level = entry["datasets"][0]
    data = group[level["path"]]
    axes = [a if isinstance(a, dict) else {"name": a} for a in entry.get("axes", list("tczyx"))]
    steps = [1.0] * len(axes)
    for transform in (*level.get("coordinateTransformations", ()), *entry.get("coordinateTransformations", ())):
        if transform["type"] == "scale":
            steps = [a * b for a, b in zip(steps, transform["scale"], strict=True)]
    names = [{"time": "T", "channel": "C"}.get(a.get("type", ""), a["name"].upper()) for a in axes]
    letters = "".join(name if name in tuple("TCZYX") else "?" for name in names)
    scale = {a: convert_step(a, step, axis.get("unit")) for a, step, axis in zip(letters, steps, axes, strict=True)}
    labels = tuple(channel.get("label", "") for channel in ome.get("omero", {}).get("channels", ()))
    metadata: dict[str, Any] = {key: attributes[key] for key in ("n2v", "samples_axis") if key in attributes}
    return Series(data, letters, group.path or entry.get("name", ""), scale, labels, metadata=metadata)
