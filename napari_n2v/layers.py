"""From napari layers to images and back. No Qt."""

from __future__ import annotations

from typing import Any

import numpy as np

import n2v
from napari_n2v.messages import Region

WORDS = {"Z": "slices", "T": "time points", "C": "channels", "S": "separate images"}
LETTER_OF_LABEL = {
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
APPEARANCE = (
    "scale",
    "translate",
    "rotate",
    "shear",
    "affine",
    "axis_labels",
    "units",
    "rgb",
    "contrast_limits",
    "gamma",
    "blending",
    "opacity",
)
MOST_CHANNELS = 4  # a rule of thumb: a longer unnamed axis is more likely slices or time points
RGBA_CHANNELS = 4

# The size of a preview, in pixels. These are choices that keep it quick on a CPU.
PREVIEW_SIDE_2D = 640
PREVIEW_SIDE_3D = 256
PREVIEW_SLICES = 11
PREVIEW_LEAST_SIDE = 32

RESIDUAL_CHUNK_SIDE = 2048  # a choice: about a screenful


def pixels(layer: Any) -> Any:
    """At full resolution, and still lazy if the layer is."""
    return layer.data[0] if layer.multiscale else layer.data


def leading_shape(layer: Any) -> tuple[int, ...]:
    """The axes that napari shows as sliders."""
    return tuple(pixels(layer).shape[: layer.ndim - 2])


def infer_axes(layer: Any) -> str:
    """A letter for each leading axis. A lone stack is a volume only if something says so."""
    stated = _stated_axes(layer)
    if stated is not None:
        return stated
    shape = leading_shape(layer)
    if len(shape) == 1:
        return "Z" if layer.scale[0] != 1 else "S"

    # From the inside out: the first short axis holds the channels, and the others go in the usual order.
    usual = iter("ZTSC")
    needs_channels = not layer.rgb
    letters = ""
    for length in reversed(shape):
        if needs_channels and length <= MOST_CHANNELS:
            letters = "C" + letters
            needs_channels = False
        else:
            letters = next(usual, "S") + letters
    return letters


def _stated_axes(layer: Any) -> str | None:
    """What the layer's metadata, its axis labels or its file say of the leading axes."""
    count = layer.ndim - 2
    labels = getattr(layer, "axis_labels", ())[:count]
    from_metadata = str(layer.metadata.get("axes", "")).upper()
    from_labels = "".join(LETTER_OF_LABEL.get(str(label).lower(), "?") for label in labels) + "YX"
    for claim in (from_metadata, from_labels, _axes_of_file(layer)):
        leading = claim[:count]
        known_and_distinct = len(set(leading) & set(WORDS)) == count
        if known_and_distinct and claim[count:].startswith("YX"):
            return leading
    return None


def _axes_of_file(layer: Any) -> str:
    """The axes that the layer's file names, if they fit the layer. Otherwise empty."""
    if not layer.source.path or layer.ndim == 2:
        return ""
    try:
        image = n2v.read(layer.source.path)
    except n2v.N2VError:
        return ""
    shape = tuple(pixels(layer).shape)
    sizes = image.sizes
    if image.ndim != len(shape):  # a reader may have made each channel a layer of its own
        sizes.pop("C", None)
    if tuple(sizes.values()) != shape or image.metadata.get("axes_guessed"):
        return ""
    return "".join(sizes)


def to_image(layer: Any, leading: str) -> n2v.Image:
    """The layer, with these letters for its leading axes."""
    data = pixels(layer)
    axes = leading + ("YXC" if layer.rgb else "YX")
    for axis in axes:
        if axes.count(axis) > 1:
            raise n2v.InputError(f"{layer.name}: only one axis can be '{WORDS[axis]}'. Correct the axes")
    return n2v.Image(data, axes, name=layer.name, alpha=layer.rgb and data.shape[-1] == RGBA_CHANNELS)


def in_view(viewer: Any, layer: Any, axes: str, time_context: int) -> Region:
    """The part of the layer that is on screen, cut down to what can be previewed quickly."""
    sliders = np.round(layer.world_to_data(viewer.dims.point)).astype(int)
    missing_axes = viewer.dims.ndim - layer.ndim
    displayed = [axis - missing_axes for axis in viewer.dims.displayed]
    side = PREVIEW_SIDE_3D if "Z" in axes else PREVIEW_SIDE_2D
    frames = 4 * time_context + 1  # so that the frames which the middle one sees have their own context
    longest = {"S": 1, "T": frames, "Z": PREVIEW_SLICES, "Y": side, "X": side}

    region = []
    for index, (axis, size) in enumerate(zip(axes, pixels(layer).shape, strict=True)):
        if axis == "C":
            region.append(slice(0, size))
        elif index in displayed:
            start, stop = _visible_range(layer, index)
            length = np.clip(stop - start, PREVIEW_LEAST_SIDE, side)
            region.append(_around((start + stop) // 2, length, size))
        else:
            region.append(_around(sliders[index], longest[axis], size))
    return tuple(region)


def _visible_range(layer: Any, axis: int) -> tuple[float, float]:
    """Start and stop at full resolution. The whole axis, if the layer has not been drawn yet."""
    corners = np.asarray(layer.corner_pixels)
    if layer.multiscale:
        corners = corners * layer.downsample_factors[layer.data_level]
    first, last = corners[:, axis]
    if last <= first:
        return 0, pixels(layer).shape[axis]
    return first, last + 1


def _around(centre: float, length: float, size: int) -> slice:
    """``length`` pixels around ``centre``, moved or cut to lie within an axis of ``size``."""
    length = int(min(length, size))
    start = int(np.clip(centre - length // 2, 0, size - length))
    return slice(start, start + length)


def appearance(layer: Any) -> dict[str, Any]:
    """The options of ``add_image`` that make a result lie exactly over its source, and look the same."""
    names = APPEARANCE if layer.rgb else (*APPEARANCE, "colormap")
    return {name: getattr(layer, name) for name in names if hasattr(layer, name)}


def offset(layer: Any, region: Region) -> Any:
    """The ``translate`` that puts a crop where it lies in the layer."""
    corner = [part.start for part in region[: layer.ndim]]
    return layer.affine.inverse(layer.data_to_world(corner))


def residual(source: Any, result: Any) -> Any:
    """Noisy minus denoised, computed as it is looked at."""
    difference = _lazy_pixels(source).astype(np.float32) - _lazy_pixels(result)
    return difference[..., :3] if source.rgb else difference  # without the transparency


def _lazy_pixels(layer: Any) -> Any:
    import dask.array as da

    data = pixels(layer)
    if isinstance(data, da.Array):
        return data
    chunks = [1 if axis < layer.ndim - 2 else RESIDUAL_CHUNK_SIDE for axis in range(len(data.shape))]
    return da.from_array(data, chunks, name=False)
