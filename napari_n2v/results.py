"""A result: its layers in the viewer, what the dock says about it, and its comparison with its source."""

from __future__ import annotations

import uuid
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np

import n2v
from napari_n2v import messages
from napari_n2v.axes import pixels
from napari_n2v.from_layers import Picture
from napari_n2v.messages import FileDone, Line
from napari_n2v.models import Model
from napari_n2v.to_layers import ORIGIN, RECORD, ROLE, lazy, origin_of
from napari_n2v.view import placed

# From the top of the list down.
_ORDER = ("error", "stopped", "bad", "doubtful", "good", "response", "inspection", "warning", "note")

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
COVERING = "translucent_no_depth"  # the blending that hides what lies below


@dataclass
class Findings:
    """Those about a result stay while it does. Those of a side job, such as saving, stay until the next job."""

    of_result: Callable[[], list[Line]]
    of_side_job: list[Line] = field(default_factory=list)
    files: list[FileDone] = field(default_factory=list)

    def add(self, kind: str, text: str, lines: list[Line] | None = None) -> None:
        """To these lines, or else to the side job's."""
        (self.of_side_job if lines is None else lines).append(Line(kind, text))

    @property
    def lines(self) -> list[Line]:
        """Each once, and the most important first."""
        distinct = dict.fromkeys([*self.of_side_job, *self.of_result()])
        return sorted(distinct, key=lambda line: _ORDER.index(line.kind))


def _appearance(layer: Any) -> dict[str, Any]:
    """The options of ``add_image`` that make a layer lie exactly over this one, and look the same."""
    return {name: getattr(layer, name) for name in (APPEARANCE if layer.rgb else (*APPEARANCE, "colormap"))}


def _add(viewer: Any, data: Any, source: Any, role: str, metadata: dict[str, Any], **options: Any) -> Any:
    options = _appearance(source) | options
    return viewer.add_image(data, name=f"{source.name} {role}", metadata=metadata | {ROLE: role}, **options)


def remove(viewer: Any, layers: Iterable[Any]) -> None:
    """Remove those that the user has not."""
    for layer in list(layers):
        if layer in viewer.layers:
            viewer.layers.remove(layer)


def _follow_calibration(result: Any, source: Any) -> None:
    """A pixel size that is corrected later holds for the result too."""
    alive = weakref.ref(result)

    def follow(event: Any) -> None:
        if (layer := alive()) is not None:
            setattr(layer, event.type, getattr(event.source, event.type))

    for name in ("scale", "translate", "units"):
        getattr(source.events, name).connect(follow)


class Previews:
    """A crop over each layer. Together they cover the noisy image, which would otherwise shine through."""

    def __init__(self, viewer: Any, picture: Picture) -> None:
        self._viewer = viewer
        self._picture = picture
        self.layers: list[Any] = []

    def show(self, preview: messages.Preview) -> None:
        """Add the layers, or bring them up to date."""
        picture = self._picture
        translate = placed(picture, preview.region)
        crops = [picture.part_for(number, preview.pixels) for number in range(len(picture.layers))]
        for layer, crop in zip(self.layers, crops, strict=False):
            layer.data = crop
            layer.translate = translate
        if self.layers:
            return
        shown = [source for source in picture.layers if source.visible] or list(picture.layers)
        for source, crop in zip(picture.layers, crops, strict=True):
            blending = COVERING if source is shown[0] else source.blending
            options = {"translate": translate, "blending": blending, "visible": source in shown}
            self.layers.append(_add(self._viewer, crop, source, "preview", {}, **options))


def add_denoised(viewer: Any, source: Picture, noisy: n2v.Image, loaded: messages.ResultLoaded) -> list[Any]:
    """Each layer gets all that a saved file needs."""
    file = source.layers[0].source.path
    series = origin_of(source.layers[0]).get("metadata", {}).get("series")
    record = loaded.record | {
        "source": [Path(file).name if file else source.name, None, None, series],
        "source_state": None,  # it was that of the temporary file
        "verdict": loaded.verdict,
        "reasons": loaded.reasons,
    }
    described = {key: value for key, value in noisy.metadata.items() if key not in ("notices", "jpeg")}
    origin = {"group": uuid.uuid4().hex, "axes": noisy.axes, "scale": dict(noisy.scale), "metadata": described}
    layers = []
    for number, layer in enumerate(source.layers):
        own: dict[str, Any] = {"channel_names": noisy.channel_names}
        if "C" not in source.layer_axes:
            own = {"channel": number, "channel_name": noisy.channel_names[number] if noisy.channel_names else ""}
        metadata = {"axes": source.layer_axes, RECORD: record, ORIGIN: origin | own}
        layers.append(_add(viewer, source.part_for(number, loaded.pixels), layer, "denoised", metadata))
        _follow_calibration(layers[-1], layer)
    return layers


@dataclass(eq=False)
class Result:
    """The denoised layers of a picture, with the model that made them and what was said about them."""

    source: Picture
    layers: list[Any]
    model: Model
    lines: list[Line]
    residuals: list[Any] = field(default_factory=list)

    @property
    def name(self) -> str:
        """As the layer list has it now."""
        more = len(self.layers) - 1
        return f"{self.layers[0].name} and {more} more channel{'s' * (more > 1)}" if more else self.layers[0].name

    @property
    def picture(self) -> Picture:
        """The result as one image."""
        return Picture(tuple(self.layers), self.source.leading)

    def image(self) -> n2v.Image:
        """Under its own name. What its layers' names have in common is that of its source."""
        return replace(self.picture.image(), name=self.name)

    def hide_over(self, picture: Picture) -> None:
        """Hide what it shows of this picture, which would add to another result."""
        for layers in (self.layers, self.residuals):
            for source, layer in zip(self.source.layers, layers, strict=False):
                if source in picture.layers:
                    layer.visible = False

    def add_residuals(self, viewer: Any) -> None:
        """Noisy minus denoised, computed as it is looked at. It has the source's contrast, but centred on zero."""
        remove(viewer, self.residuals)
        self.residuals = []
        axes = self.source.layer_axes
        for source, result in zip(self.source.layers, self.layers, strict=True):
            denoised = lazy(pixels(result), axes)
            difference = lazy(pixels(source), axes).astype(np.promote_types(denoised.dtype, np.float32)) - denoised
            if source.rgb:
                difference = difference[..., : len("RGB")]
            half = np.ptp(source.contrast_limits) / 2
            self.residuals.append(_add(viewer, difference, source, "residual", {}, contrast_limits=(-half, half)))


class Shown(StrEnum):
    """As the control names them."""

    AFTER = "After"
    BEFORE = "Before"
    BOTH = "Side by side"
    RESIDUAL = "Residual"


class Comparison:
    """Only one of them is visible in a place, since blended layers would add up."""

    def __init__(self, viewer: Any, result: Result) -> None:
        self._viewer = viewer
        self.result = result
        kinds = (Shown.RESIDUAL, Shown.AFTER, Shown.BEFORE)
        self.shown = next((kind for kind in kinds if any(map(self._is_on, self._layers(kind)))), Shown.AFTER)
        self._channels_on = [True] * len(result.layers)
        self._undo_grid: Callable[[], None] | None = None
        self._hidden: list[Any] = []

    @property
    def is_visible(self) -> bool:
        """Whether any layer of what is shown is turned on."""
        return any(map(self._is_on, self._layers(self.shown)))

    @property
    def _grid(self) -> Any:
        return getattr(self._viewer, "canvas", self._viewer).grid  # it has moved in napari 0.9

    def _is_on(self, layer: Any) -> bool:
        return bool(layer.visible) and layer in self._viewer.layers

    def _layers(self, shown: Shown) -> list[Any]:
        result = self.result
        return {Shown.BEFORE: list(result.source.layers), Shown.RESIDUAL: result.residuals}.get(shown, result.layers)

    def show(self, shown: Shown) -> None:
        """A channel that the user has turned off stays off."""
        channels_on = [layer.visible for layer in self._layers(self.shown)]
        if any(channels_on):
            self._channels_on = channels_on
        self._leave_grid()
        if shown is Shown.RESIDUAL and not all(
            layer in self._viewer.layers for layer in self.result.residuals or [None]
        ):
            self.result.add_residuals(self._viewer)
        self.shown = shown
        wanted = (Shown.BEFORE, Shown.AFTER) if shown is Shown.BOTH else (shown,)
        for kind in (Shown.BEFORE, Shown.AFTER, Shown.RESIDUAL):
            for layer, is_on in zip(self._layers(kind), self._channels_on, strict=False):
                layer.visible = is_on and kind in wanted
        if shown is Shown.BOTH:
            self._enter_grid()

    def uncover(self, images: list[Any]) -> None:
        """Hide the images that lie over it, or that could be taken for it by their colour, until ``end``."""
        if self._grid.enabled:  # each has a pane of its own
            return
        result = self.result
        own = [*result.source.layers, *result.layers, *result.residuals]
        colours = {layer.colormap.name for layer in own}
        is_above = False
        for layer in images:
            is_above |= layer in own
            is_in_the_way = (is_above and layer.blending != "additive") or layer.colormap.name in colours
            if layer.visible and layer not in own and is_in_the_way and _overlap(layer, own[0]):
                layer.visible = False
                self._hidden.append(layer)

    def end(self) -> None:
        """Give the viewer back to the other layers."""
        if self.shown is Shown.BOTH:
            self.show(Shown.AFTER)
        for layer in self._hidden:
            layer.visible = True

    def _enter_grid(self) -> None:
        """Napari fills its panes with layers that follow each other in the list."""
        layers = self._viewer.layers
        grid = self._grid
        compared = [*self.result.source.layers, *self.result.layers]
        order = list(layers)
        others = [layer for layer in layers if layer.visible and layer not in compared]
        settings = {name: getattr(grid, name) for name in ("enabled", "shape", "stride")}

        def undo() -> None:
            grid.update(settings)
            self._put_first(order)
            for layer in others:
                layer.visible = True

        for layer in others:
            layer.visible = False
        self._put_first(compared)
        grid.update({"stride": len(self.result.layers), "shape": (1, -1), "enabled": True})
        self._undo_grid = undo

    def _put_first(self, wanted: list[Any]) -> None:
        layers = self._viewer.layers
        for place, layer in enumerate(layer for layer in wanted if layer in layers):
            if layers.index(layer) != place:
                layers.move(layers.index(layer), place)

    def _leave_grid(self) -> None:
        """Put the viewer back as it was before both were shown."""
        undo, self._undo_grid = self._undo_grid, None
        if undo:
            undo()


def _overlap(one: Any, other: Any) -> bool:
    starts, stops = np.stack([layer.extent.world[:, -2:] for layer in (one, other)], axis=1)
    return bool(np.all(starts.max(axis=0) <= stops.min(axis=0)))
