"""Showing a result, its source, or both."""

from __future__ import annotations

from collections.abc import Callable
from enum import StrEnum
from typing import Any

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
        self.shown = Shown.BEFORE
        self._channels_on = [True] * len(result.layers)
        self._undo_grid: Callable[[], None] | None = None

    def _layers(self, shown: Shown) -> list[Any]:
        result = self.result
        return {Shown.BEFORE: list(result.source.layers), Shown.RESIDUAL: result.residuals}.get(shown, result.layers)

    def show(self, shown: Shown) -> None:
        """A channel that the user has turned off stays off."""
        channels_on = [layer.visible for layer in self._layers(self.shown)]
        if any(channels_on):
            self._channels_on = channels_on
        self.leave_grid()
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

    def _enter_grid(self) -> None:
        """Napari fills its panes with layers that follow each other in the list."""
        layers = self._viewer.layers
        grid = getattr(self._viewer, "canvas", self._viewer).grid  # it has moved in napari 0.9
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

    def leave_grid(self) -> None:
        """Put the viewer back as it was before both were shown."""
        undo, self._undo_grid = self._undo_grid, None
        if undo:
            undo()
