"""Showing a result, its input, both, or their difference."""

from __future__ import annotations

from collections.abc import Callable
from enum import StrEnum
from typing import Any

import numpy as np
from napari.layers import Image as ImageLayer

from napari_n2v.results import CAPTION, Result
from napari_n2v.view import extent

MOST_IN_A_ROW = 3  # panes
PANE_SPACING = 4  # pixels of the screen


class Shown(StrEnum):
    """As the control names them."""

    AFTER = "After"
    BEFORE = "Before"
    BOTH = "Side by side"
    RESIDUAL = "What was removed"


class BeforeAfter:
    """Only one of them is visible in a place, since blended layers would add up. Each has its name as a caption."""

    def __init__(self, viewer: Any, result: Result) -> None:
        self._viewer = viewer
        self.result = result
        kinds = (Shown.RESIDUAL, Shown.AFTER, Shown.BEFORE)
        self.shown = next((kind for kind in kinds if any(map(self._is_on, self._layers(kind)))), Shown.AFTER)
        self._channels_on = [True] * len(result.layers)
        self._undo_grid: Callable[[], None] | None = None
        self._hidden: list[Any] = []
        self._captioned: list[Any] = []

    @property
    def is_visible(self) -> bool:
        """Whether any layer of what is shown is turned on."""
        return any(map(self._is_on, self._layers(self.shown)))

    @property
    def has_panes(self) -> bool:
        """Whether it has divided the viewer."""
        return self._undo_grid is not None

    def _is_on(self, layer: Any) -> bool:
        return bool(layer.visible) and layer in self._viewer.layers

    def _layers(self, shown: Shown) -> list[Any]:
        result = self.result
        return {Shown.BEFORE: list(result.source.layers), Shown.RESIDUAL: result.residuals}.get(shown, result.layers)

    def show(self, shown: Shown) -> None:
        """A channel that the user has turned off stays off."""
        result = self.result
        channels_on = [layer.visible for layer in self._layers(self.shown)]
        if any(channels_on):
            self._channels_on = channels_on
        self._leave_grid()
        if shown is Shown.RESIDUAL and not all(layer in self._viewer.layers for layer in result.residuals or [None]):
            result.add_residuals(self._viewer)
        self.shown = shown
        has_both = shown is Shown.BOTH or (shown is Shown.AFTER and result.is_trial)  # a trial lies in its input
        wanted = (Shown.BEFORE, Shown.AFTER) if has_both else (shown,)
        for kind in (Shown.BEFORE, Shown.AFTER, Shown.RESIDUAL):
            for layer, is_on in zip(self._layers(kind), self._channels_on, strict=False):
                layer.visible = is_on and kind in wanted
        if shown is Shown.BOTH:
            self._enter_grid([list(result.source.layers), result.layers])
        elif shown is Shown.RESIDUAL and sum(self._channels_on) > 1:  # differences cannot be blended
            self._enter_grid([[layer] for layer in result.residuals])
        self.add_captions()

    def add_captions(self) -> None:
        """To the layers that are shown, until ``end``."""
        self.remove_captions()
        layers = self._layers(self.shown) + (self._layers(Shown.BEFORE) if self.shown is Shown.BOTH else [])
        self._captioned = [layer for layer in layers if not layer.name_overlay.visible]
        for layer in self._captioned:
            layer.name_overlay.update(CAPTION)

    def remove_captions(self) -> None:
        """While something else lies on top."""
        for layer in self._captioned:
            layer.name_overlay.visible = False
        self._captioned = []

    def uncover(self, images: list[Any]) -> None:
        """Hide the images that lie over it, or that could be taken for it by their colour, until ``end``."""
        if self._viewer.canvas.grid.enabled:  # each has a pane of its own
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
        if self.has_panes:
            self.show(Shown.AFTER)
        self.remove_captions()
        for layer in self._hidden:
            layer.visible = True

    def _enter_grid(self, panes: list[list[Any]]) -> None:
        """Napari fills its panes with layers that follow each other in the list, and puts each layer in only one.

        So annotations lie on the raw data, and leave the result free. A pane for each channel has no room for them.
        """
        layers = self._viewer.layers
        grid = self._viewer.canvas.grid
        camera = self._viewer.scene.camera
        order = list(layers)
        annotations = [layer for layer in layers if not isinstance(layer, ImageLayer) and self.shown is Shown.BOTH]
        first = panes[0] + [layer for layer in annotations if layer.visible]
        compared = first + [layer for pane in panes[1:] for layer in pane]
        others = [layer for layer in layers if layer.visible and layer not in compared]
        settings = {name: getattr(grid, name) for name in ("enabled", "shape", "stride", "spacing")}
        centre, zoom = camera.center, camera.zoom
        on_screen = np.minimum(self._viewer.canvas.viewbox_size(layers), zoom * extent(panes[0][0]))

        for layer in others:
            layer.visible = False
        self._put_first(compared)
        shape = (1, -1) if len(panes) <= MOST_IN_A_ROW else (-1, -1)
        grid.update({"stride": len(first), "shape": shape, "spacing": PANE_SPACING, "enabled": True})
        shrinking = min(1, *(self._viewer.canvas.viewbox_size(layers) / on_screen))  # so that all stays in view
        camera.center, camera.zoom = centre, zoom * shrinking

        def undo() -> None:
            centre, zoom = camera.center, camera.zoom
            grid.update(settings)
            self._put_first(order)
            for layer in others:
                layer.visible = True
            camera.center, camera.zoom = centre, zoom / shrinking

        self._undo_grid = undo

    def _put_first(self, wanted: list[Any]) -> None:
        layers = self._viewer.layers
        for place, layer in enumerate(layer for layer in wanted if layer in layers):
            if layers.index(layer) != place:
                layers.move(layers.index(layer), place)

    def _leave_grid(self) -> None:
        """Put the viewer back as it was before it was divided."""
        undo, self._undo_grid = self._undo_grid, None
        if undo:
            undo()


def _overlap(one: Any, other: Any) -> bool:
    starts, stops = np.stack([layer.extent.world[:, -2:] for layer in (one, other)], axis=1)
    return bool(np.all(starts.max(axis=0) <= stops.min(axis=0)))
