"""The layers that the plugin adds to the viewer: the preview, the result and the residual."""

from __future__ import annotations

from typing import Any

from napari_n2v import layers, messages

# Entries of a layer's metadata that mark it as ours
PREVIEW_MARK = "n2v_preview"
RESULT_MARK = "n2v"


class ResultLayers:
    """Shows what comes back from the child over the layer that it was made from."""

    def __init__(self, viewer: Any) -> None:
        self._viewer = viewer
        self._source: Any = None
        self._axes = ""
        self._preview: Any = None
        self._latest: tuple[Any, Any] | None = None  # a source and its result

    @property
    def has_result(self) -> bool:
        """Whether there is a result to show the residual of."""
        return self._latest is not None

    @property
    def previewing(self) -> bool:
        """Whether a preview has come for a layer that is still open."""
        return self._preview is not None and self._source in self._viewer.layers

    def expect(self, source: Any, axes: str) -> None:
        """Say which layer the next previews and result belong to."""
        self._source = source
        self._axes = axes

    def view(self, time_context: int) -> messages.Region:
        """The region of the source to preview."""
        return layers.in_view(self._viewer, self._source, self._axes, time_context)

    def show_preview(self, preview: messages.Preview) -> None:
        """Add the preview layer, or bring it up to date."""
        if self._source not in self._viewer.layers:
            return
        translate = layers.offset(self._source, preview.region)
        if self._preview_is_open():
            self._preview.data = preview.pixels
            self._preview.translate = translate
        else:
            mark = {PREVIEW_MARK: True}
            self._preview = self._add(preview.pixels, self._source, "preview", metadata=mark, translate=translate)

    def remove_preview(self) -> None:
        """Remove the preview layer, unless the user has."""
        if self._preview_is_open():
            self._viewer.layers.remove(self._preview)
        self._preview = None

    def show_result(self, result: messages.ResultLoaded) -> None:
        """Add the denoised layer."""
        metadata = {"axes": self._axes, RESULT_MARK: {"verdict": result.verdict, "reasons": result.reasons}}
        layer = self._add(result.pixels, self._source, "denoised", metadata=metadata)
        self._latest = (self._source, layer)

    def show_residual(self) -> None:
        """Add what the latest result removed, at the source's contrast but centred on zero."""
        if self._latest is None:
            return
        source, result = self._latest
        low, high = source.contrast_limits
        half = (high - low) / 2
        residual = layers.residual(source, result)
        self._add(residual, source, "residual", metadata={RESULT_MARK: "residual"}, contrast_limits=(-half, half))

    def _preview_is_open(self) -> bool:
        return self._preview is not None and self._preview in self._viewer.layers

    def _add(self, pixels: Any, source: Any, role: str, **options: Any) -> Any:
        return self._viewer.add_image(pixels, name=f"{source.name} {role}", **(layers.appearance(source) | options))
