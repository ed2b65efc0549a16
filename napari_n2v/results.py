"""The layers that the plugin adds to the viewer: previews, results and residuals."""

from __future__ import annotations

import uuid
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import n2v
from napari_n2v import messages
from napari_n2v.axes import pixels
from napari_n2v.findings import Line
from napari_n2v.from_layers import Picture
from napari_n2v.models import Model
from napari_n2v.origins import ORIGIN, RECORD, ROLE, origin_of
from napari_n2v.to_layers import lazy
from napari_n2v.view import placed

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
            difference = lazy(pixels(source), axes).astype(np.float32) - lazy(pixels(result), axes)
            if source.rgb:
                difference = difference[..., : len("RGB")]
            half = np.ptp(source.contrast_limits) / 2
            self.residuals.append(_add(viewer, difference, source, "residual", {}, contrast_limits=(-half, half)))
