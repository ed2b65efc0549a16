"""A result and its layers: where they lie, what they are called, and what they share with their source."""

from __future__ import annotations

import itertools
import uuid
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image as ImageLayer

import n2v
from napari_n2v import messages
from napari_n2v.axes import pixels
from napari_n2v.findings import Remedy
from napari_n2v.from_layers import Picture
from napari_n2v.messages import Line
from napari_n2v.models import ListedModel
from napari_n2v.to_layers import ORIGIN, RECORD, ROLE, lazy, origin_of
from napari_n2v.view import MOVES, lies_at, placed, position

PLACEMENT = (*MOVES, "axis_labels", "rgb", "blending")
DISPLAY = (
    "contrast_limits",
    "gamma",
    "colormap",
    "opacity",
    "interpolation2d",
    "interpolation3d",
    "rendering",
    "iso_threshold",
    "attenuation",
    "projection_mode",
)
"""What a result shares with its source, since a comparison would otherwise mislead."""
COVERING = "translucent_no_depth"  # the blending that hides what lies below
# On the right, so that a name which is too long for its pane keeps its end
CAPTION = {"position": "bottom_right", "font_size": 9, "visible": True}
RESIDUAL_SIGMAS = 4  # from grey to black or white, so that the noise is seen and hardly clipped

_raised_whites: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()
"""The upper contrast limits that were not the user's doing, by layer."""


def _display(layer: Any) -> list[str]:
    return [name for name in DISPLAY if not (layer.rgb and name == "colormap")]


def _add(viewer: Any, data: Any, source: Any, name: str, metadata: dict[str, Any], **options: Any) -> Any:
    """A layer that lies exactly over its source and looks the same, but stays below Labels, Shapes and the like."""
    layers = viewer.layers
    options = {own: getattr(source, own) for own in (*PLACEMENT, *_display(source))} | options
    layer = ImageLayer(data, name=name, metadata=metadata, **options)
    above = (place for place in range(layers.index(source), len(layers)) if not isinstance(layers[place], ImageLayer))
    layers.insert(next(above, len(layers)), layer)
    return layer


def remove(viewer: Any, layers: Iterable[Any]) -> None:
    """Remove those that the user has not, together: napari takes a sixth of a second to tidy up after each removal."""
    if present := [layer for layer in layers if layer in viewer.layers]:
        with viewer.layers.batched_update():
            for layer in present:
                viewer.layers.remove(layer)


def _follow(follower: Any, leader: Any, names: Iterable[str]) -> None:
    """Pass on each change of these attributes. Napari's own links would also tie the layers' menus together."""
    alive = weakref.ref(follower)

    def follow(event: Any) -> None:
        value = getattr(event.source, event.type)
        if (layer := alive()) is not None and not np.all(getattr(layer, event.type) == value):
            setattr(layer, event.type, value)

    for name in names:
        getattr(leader.events, name).connect(follow)


def _share_display(layer: Any, source: Any) -> None:
    layer.contrast_limits_range = source.contrast_limits_range
    _follow(layer, source, _display(source))
    _follow(source, layer, _display(source))


def _covering(picture: Picture) -> list[dict[str, Any]]:
    """For each layer of a crop. Together they cover the noisy image, which would otherwise shine through."""
    shown = [source for source in picture.layers if source.visible] or list(picture.layers)
    return [
        {"blending": COVERING if source is shown[0] else source.blending, "visible": source in shown}
        for source in picture.layers
    ]


class Previews:
    """A crop over each layer."""

    def __init__(self, viewer: Any, picture: Picture) -> None:
        self._viewer = viewer
        self._picture = picture
        self.layers: list[Any] = []

    def show(self, preview: messages.NewPreview) -> None:
        """Add the layers, or bring them up to date."""
        picture = self._picture
        translate = placed(picture, dict(zip(picture.axes, preview.region, strict=True)))
        crops = [picture.part_for(number, preview.pixels) for number in range(len(picture.layers))]
        for layer, crop in zip(self.layers, crops, strict=False):
            layer.data = crop
            layer.translate = translate
        if self.layers:
            return
        for source, crop, options in zip(picture.layers, crops, _covering(picture), strict=True):
            name = f"{source.name} preview"
            self.layers.append(
                _add(self._viewer, crop, source, name, {ROLE: "preview"}, translate=translate, **options)
            )
            _share_display(self.layers[-1], source)
            self.layers[-1].name_overlay.update(CAPTION)


def add_denoised(
    viewer: Any,
    source: Picture,
    noisy: n2v.Image,
    loaded: messages.ResultLoaded,
    crop: Mapping[str, slice] | None,
    path: Path | None = None,
) -> list[Any]:
    """Each layer gets all that a saved file needs. Those of a trial lie in a ``crop`` of their source.

    ``path`` is the user's file that they are read from, if there is one.
    """
    file = source.layers[0].source.path
    series = origin_of(source.layers[0]).get("metadata", {}).get("series")
    record = loaded.record | {
        "source": [Path(file).name if file else source.name, None, None, series],
        "source_state": None,  # it was that of the temporary file
        "verdict": loaded.found.verdict,
        "reasons": loaded.found.reasons,
    }
    described = {key: value for key, value in noisy.metadata.items() if key not in ("notices", "jpeg")}
    origin: dict[str, Any] = {
        "group": uuid.uuid4().hex,
        "axes": noisy.axes,
        "scale": dict(noisy.scale),
        "metadata": described,
    }
    origin["path"] = path
    ending = _trial_ending(source, crop) if crop else _free_ending(viewer, source, record)
    layers = []
    for number, (layer, covering) in enumerate(zip(source.layers, _covering(source), strict=True)):
        own: dict[str, Any] = {"channel_names": noisy.channel_names}
        if "C" not in source.layer_axes:
            own = {"channel": number, "channel_name": noisy.channel_names[number] if noisy.channel_names else ""}
        if loaded.levels and not layer.rgb:
            levels = loaded.levels if "C" in source.layer_axes else [loaded.levels[number]]
            _make_room_for(levels, layer, is_movie="T" in source.leading)
        metadata = {"axes": source.layer_axes, RECORD: record, ORIGIN: origin | own, ROLE: "denoised"}
        options = {"translate": placed(source, crop), "blending": covering["blending"]} if crop else {}
        data = source.part_for(number, loaded.pixels)
        layers.append(_add(viewer, data, layer, f"{layer.name} {ending}", metadata, **options))
        _share_display(layers[-1], layer)
        if not crop:  # a pixel size that is corrected later holds for the result too
            _follow(layers[-1], layer, MOVES)
    return layers


def _trial_ending(source: Picture, crop: Mapping[str, slice]) -> str:
    """It says where to find it, since the input shows in all other frames."""
    words = {"T": "frames", "Z": "slices"}
    parts = [
        (words[axis], part)
        for axis, part in crop.items()
        if axis in source.leading and axis in words and part != source.whole[axis]
    ]
    return ", ".join(["trial", *(f"{name} {part.start} to {part.stop - 1}" for name, part in parts)])


def _free_ending(viewer: Any, source: Picture, record: Mapping[str, Any]) -> str:
    """It says what is special about a result, or else the number of its run."""
    method = record.get("method", "auto")
    is_causal = (record.get("settings") or {}).get("causal")
    kinds = {method: method != "auto", "causal": is_causal, "pair": record.get("pair"), "smooth": record.get("smooth")}
    special = [word for word, holds in kinds.items() if holds]
    candidates = itertools.chain([special], ([*special, f"run {number}"] for number in itertools.count(2)))
    endings = (f"denoised ({', '.join(words)})" if words else "denoised" for words in candidates)
    taken = {layer.name for layer in viewer.layers}
    return next(ending for ending in endings if all(f"{layer.name} {ending}" not in taken for layer in source.layers))


def _make_room_for(levels: Sequence[messages.Levels], layer: Any, *, is_movie: bool) -> None:
    """A layer's contrast comes from a few planes, which may hold none of a movie's events.

    So its slider is given all values. If nobody has set it, it is moved up until no event is burnt out.
    """
    black, white = layer.contrast_limits
    first, last = layer.contrast_limits_range
    layer.contrast_limits_range = (min(first, *(own.low for own in levels)), max(last, *(own.high for own in levels)))
    channels = origin_of(layer).get("metadata", {}).get("channels", ())
    is_set = white not in (last, _raised_whites.get(layer)) or any("display_range" in own for own in channels)
    if is_movie and not is_set:
        _raised_whites[layer] = max(white, *(own.bright for own in levels))
        layer.contrast_limits = (black, _raised_whites[layer])


@dataclass(eq=False, kw_only=True)
class Result:
    """The denoised layers of a picture, with the model that made them and what was said about them."""

    source: Picture
    layers: list[Any]
    model: ListedModel
    lines: list[Line]
    remedy: Remedy | None = None
    mask: n2v.Image | None = None
    pair: n2v.Image | None = None
    crop: dict[str, slice] | None = None
    """The part of the source that a trial has. Its mask is of that part too."""
    residuals: list[Any] = field(default_factory=list)

    @property
    def name(self) -> str:
        """As the layer list has it now."""
        more = len(self.layers) - 1
        return f"{self.layers[0].name} and {more} more channel{'s' * (more > 1)}" if more else self.layers[0].name

    @property
    def is_trial(self) -> bool:
        """Whether it is there only to show what the whole run would give."""
        return self.crop is not None

    @property
    def parts(self) -> dict[str, slice]:
        """Where it lies in its source."""
        return self.source.whole | {axis: part for axis, part in (self.crop or {}).items() if axis != "C"}

    @property
    def picture(self) -> Picture:
        """The result as one image."""
        return replace(self.source, layers=tuple(self.layers))

    def image(self) -> n2v.Image:
        """Under its own name. What its layers' names have in common is that of its source."""
        return replace(self.picture.image(), name=self.name)

    def check_place(self) -> None:
        """Marks are laid over the first layer of the source, so all others have to lie on that."""
        first = self.source.layers[0]
        for layers, parts in ((self.source.layers, self.source.whole), (self.layers, self.parts)):
            corner, stop = np.transpose([(parts[axis].start, parts[axis].stop) for axis in self.source.grid_axes])
            for layer in layers:
                if not lies_at(layer, first, corner, stop - corner):
                    raise n2v.InputError(
                        f"{layer.name} no longer lies on {first.name}. Give both the same scale and place to measure"
                    )

    def hide_over(self, picture: Picture) -> None:
        """Hide what it shows of this picture, which would add to another result."""
        for layers in (self.layers, self.residuals):
            for source, layer in zip(self.source.layers, layers, strict=False):
                if source in picture.layers:
                    layer.visible = False

    def add_residuals(self, viewer: Any) -> None:
        """Noisy minus denoised, computed as it is looked at. Zero is grey, and the contrast is that of the noise."""
        remove(viewer, self.residuals)
        self.residuals = []
        axes = self.source.layer_axes
        key = tuple(slice(None) if axis == "C" else self.parts[axis] for axis in axes)
        for source, result in zip(self.source.layers, self.layers, strict=True):
            denoised = lazy(pixels(result), axes)
            noisy = lazy(pixels(source), axes)[key]
            difference = noisy.astype(np.promote_types(denoised.dtype, np.float32)) - denoised
            if source.rgb:
                difference = difference[..., : len("RGB")]
            half = RESIDUAL_SIGMAS * self._spread(viewer, difference) or np.ptp(source.contrast_limits) / 2
            options = {"contrast_limits": (-half, half), "gamma": 1, "blending": COVERING}
            options |= {} if source.rgb else {"colormap": "gray"}
            name = f"{source.name} minus result"
            self.residuals.append(_add(viewer, difference, result, name, {ROLE: "residual"}, **options))

    def _spread(self, viewer: Any, difference: Any) -> float:
        """The standard deviation in the plane that is shown."""
        shown = position(viewer, self.picture).values()
        plane = np.asarray(difference[tuple(np.clip([*shown], 0, np.subtract(difference.shape[: len(shown)], 1)))])
        plane = plane[np.isfinite(plane)]
        return float(plane.std()) if plane.size else 0.0
