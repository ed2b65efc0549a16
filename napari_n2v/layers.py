"""From napari layers to images and back. No Qt."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

import n2v

WORDS = {"Z": "slices", "T": "time points", "C": "channels", "S": "separate images"}
_LABELS = {
    "z": "Z",
    "depth": "Z",
    "slice": "Z",
    "t": "T",
    "time": "T",
    "frame": "T",
    "c": "C",
    "ch": "C",
    "channel": "C",
}


def pixels(layer: Any) -> Any:
    """At full resolution, and still lazy if the layer is."""
    return layer.data[0] if layer.multiscale else layer.data


def leading_shape(layer: Any) -> tuple[int, ...]:
    """The axes that napari shows as sliders."""
    return tuple(pixels(layer).shape[: layer.ndim - 2])


def _stated(layer: Any) -> str | None:
    """What the layer's metadata, its axis labels or its file say of the leading axes."""
    count, shape = layer.ndim - 2, tuple(pixels(layer).shape)
    labels = getattr(layer, "axis_labels", ())[:count]
    claims = [
        str(layer.metadata.get("axes", "")).upper(),
        "".join(_LABELS.get(str(label).lower(), "?") for label in labels) + "YX",
    ]
    if layer.source.path and count:
        with suppress(n2v.N2VError):
            image = n2v.read(layer.source.path)
            # A reader may have made each channel a layer of its own.
            kept = {a: n for a, n in image.sizes.items() if a != "C" or image.ndim == len(shape)}
            if tuple(kept.values()) == shape and not image.metadata.get("axes_guessed"):
                claims.append("".join(kept))
    for claim in claims:
        if claim[count : count + 2] == "YX" and len(set(claim[:count]) & set(WORDS)) == count:
            return claim[:count]
    return None


def infer_axes(layer: Any) -> str:
    """A letter for each leading axis. A lone stack is a volume only if something says so."""
    if (stated := _stated(layer)) is not None:
        return stated
    shape = leading_shape(layer)
    if len(shape) == 1:
        return "Z" if layer.scale[0] != 1 else "S"
    small = [i for i, n in enumerate(shape) if n <= 4 and not layer.rgb]
    letters = iter("ZTSC")
    return "".join("C" if small and i == small[-1] else next(letters, "S") for i in reversed(range(len(shape))))[::-1]


def to_image(layer: Any, leading: str) -> n2v.Image:
    data, axes = pixels(layer), leading + "YX" + "C" * layer.rgb
    if len(set(axes)) < len(axes):
        twice = next(axis for axis in axes if axes.count(axis) > 1)
        raise n2v.InputError(f"{layer.name}: only one axis can be '{WORDS[twice]}'. Correct the axes")
    return n2v.Image(data, axes, name=layer.name, alpha=layer.rgb and data.shape[-1] == 4)


def in_view(viewer: Any, layer: Any, axes: str, context: int) -> list[list[int]]:
    """Start and stop along each axis of the part on screen, cut down to what can be previewed quickly."""
    shape = pixels(layer).shape
    point = np.round(layer.world_to_data(viewer.dims.point)).astype(int)
    corners = np.asarray(layer.corner_pixels) * (layer.downsample_factors[layer.data_level] if layer.multiscale else 1)
    shown = [axis - (viewer.dims.ndim - layer.ndim) for axis in viewer.dims.displayed]
    side = 256 if "Z" in axes else 640
    most = {"Z": 11, "T": 4 * context + 1, "S": 1, "Y": side, "X": side}
    region = []
    for i, (axis, size) in enumerate(zip(axes, shape, strict=True)):
        if axis == "C":
            region.append([0, int(size)])
            continue
        centre, length = point[i], min(size, most[axis])
        if i in shown:
            low, high = corners[:, i] if corners[1, i] > corners[0, i] else (0, size - 1)
            centre, length = (low + high + 1) // 2, min(size, side, max(high - low + 1, 32))
        start = int(np.clip(centre - length // 2, 0, size - length))
        region.append([start, start + int(length)])
    return region


def appearance(layer: Any) -> dict[str, Any]:
    """What a result needs to lie exactly over its source, and to look the same."""
    names = (
        "scale",
        "translate",
        "rotate",
        "shear",
        "affine",
        "rgb",
        "contrast_limits",
        "gamma",
        "blending",
        "opacity",
    )
    names += ("axis_labels", "units", *(() if layer.rgb else ("colormap",)))  # type: ignore[assignment]
    return {name: getattr(layer, name) for name in names if hasattr(layer, name)}


def offset(layer: Any, region: list[list[int]]) -> Any:
    """The ``translate`` that puts a crop where it lies in the layer."""
    return layer.affine.inverse(layer.data_to_world([start for start, _ in region[: layer.ndim]]))


def residual(source: Any, result: Any) -> tuple[Any, dict[str, Any]]:
    """Noisy minus denoised, computed as it is looked at, at the source's contrast but centred on zero."""
    import dask.array as da

    chunks = [1] * (source.ndim - 2) + [2048] * (2 + source.rgb)
    noisy, denoised = (
        data if isinstance(data, da.Array) else da.from_array(data, chunks, name=False)
        for data in (pixels(source), pixels(result))
    )
    difference, options = noisy.astype(np.float32) - denoised, appearance(source)
    half = np.ptp(source.contrast_limits) / 2
    return difference[..., :3] if source.rgb else difference, {**options, "contrast_limits": (-half, half)}
