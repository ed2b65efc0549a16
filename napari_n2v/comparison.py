"""Showing a result, its source, or both."""

from __future__ import annotations

from collections.abc import Callable
from enum import StrEnum
from typing import Any

import numpy as np

from napari_n2v.results import Result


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
