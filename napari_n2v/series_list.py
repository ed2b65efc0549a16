"""The choice among the images of one file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QListWidget, QListWidgetItem

from napari_n2v.origins import ORIGIN, ROLE, origin_of
from napari_n2v.to_layers import LayerData


class SeriesList(QListWidget):
    """An image is open while it is ticked. The first is being opened already."""

    def __init__(
        self, viewer: Any, titles: Sequence[str], layers_of: Callable[[int], list[LayerData]], first: list[LayerData]
    ) -> None:
        super().__init__()
        self._viewer = viewer
        self._layers_of = layers_of
        self._groups = {0: _group(first)}
        self.setToolTip("Tick the images to open")
        for index, title in enumerate(titles):
            QListWidgetItem(title, self).setCheckState(Qt.CheckState.Unchecked if index else Qt.CheckState.Checked)
        self.itemChanged.connect(self._follow)

    def _follow(self, item: QListWidgetItem) -> None:
        index = self.row(item)
        if group := self._groups.pop(index, None):
            for layer in list(self._viewer.layers):
                if origin_of(layer).get("group") == group and ROLE not in layer.metadata:
                    self._viewer.layers.remove(layer)
        if item.checkState() == Qt.CheckState.Checked:
            layers = self._layers_of(index)
            self._groups[index] = _group(layers)
            for data, options, _ in layers:
                self._viewer.add_image(data, **options)
            self._viewer.reset_view()


def _group(layers: list[LayerData]) -> str:
    return str(layers[0][1]["metadata"][ORIGIN]["group"])
