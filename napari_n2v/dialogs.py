"""Asking for files, folders, decisions and the images of a file. Each function returns None if the user cancels."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QListWidget, QListWidgetItem, QMessageBox, QWidget

import n2v
from napari_n2v.to_layers import ORIGIN, ROLE, LayerData, origin_of

# Qt's name for each kind of file, and its suffix
SAVE_KINDS = {"n2v model (*.n2v)": ".n2v"}
EXPORT_KINDS = {"BioImage.IO (*.bioimageio.zip)": ".bioimageio.zip", "ONNX (*.onnx)": ".onnx"}
LOAD_KINDS = "n2v models, and weights or exports of n2v 0.3 (*.n2v *.h5 *.hdf5 *.zip)"
REPORT_KINDS = {"Web page (*.html)": ".html"}
TABLE_KINDS = {"Table (*.csv)": ".csv"}
AS_INPUT = "the input's type"
RESULT_FORMATS = {"OME-TIFF": ".ome.tif", "ImageJ TIFF": ".tif", "OME-Zarr": ".ome.zarr"}
RESULT_KINDS = {
    **{
        f"{name}, {dtype} (*{suffix})": suffix
        for dtype in ("float", AS_INPUT)
        for name, suffix in RESULT_FORMATS.items()
    },
    f"PNG, {AS_INPUT} (*.png)": ".png",
}
# What looks like the ending of a file, and not like a part of its name such as the ".5s" of "0.5s"
SUFFIX = re.compile(r"\.[a-z][a-z0-9]{1,4}$", re.IGNORECASE)


class SaveChoice(NamedTuple):
    """What the user has chosen to write."""

    path: Path
    as_input: bool
    """Whether in the input's type."""


def choice(parent: QWidget, question: str, answers: list[str]) -> str | None:
    """One of the answers, of which the first is the safest."""
    box = QMessageBox(QMessageBox.Icon.Question, "n2v", question, QMessageBox.StandardButton.Cancel, parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    buttons = {box.addButton(answer, QMessageBox.ButtonRole.AcceptRole): answer for answer in answers}
    box.setDefaultButton(next(iter(buttons)))
    box.exec()
    return buttons.get(box.clickedButton())


def model_to_load(parent: QWidget) -> str | None:
    """A model file that exists."""
    path, _ = QFileDialog.getOpenFileName(parent, "Load a model", "", LOAD_KINDS)
    return path or None


def file_to_write(parent: QWidget, title: str, name: str, folder: Path, kinds: dict[str, str]) -> SaveChoice | None:
    """A file to write ``name`` to. One that is typed without a suffix gets that of the chosen kind."""
    # Some systems show no title. A layer may be named like its raw file, which must not be proposed.
    proposed = folder / re.sub(r'[\\/:*?"<>|.]', "_", name.removesuffix(".n2v"))
    path, kind = QFileDialog.getSaveFileName(parent, f"{title} {name}", str(proposed), ";;".join(kinds))
    if not path:
        return None
    if not SUFFIX.search(path):
        path += kinds.get(kind, next(iter(kinds.values())))
        if Path(path).exists():  # the dialog did not ask about this name
            raise n2v.FileError(f"{path} already exists. Choose it in the dialog to replace it.")
    return SaveChoice(Path(path), AS_INPUT in kind or path.lower().endswith(".png"))  # which holds no floats


def folders_to_apply_to(parent: QWidget) -> tuple[str, str] | None:
    """The folder of inputs, and the one for their results."""
    source = QFileDialog.getExistingDirectory(parent, "The folder of noisy images")
    if not source:
        return None
    target = QFileDialog.getExistingDirectory(parent, "The folder to write results to")
    return (source, target) if target else None


class SeriesList(QListWidget):
    """An image is open while it is ticked. Number ``opened`` is being opened already, as these ``layers``."""

    def __init__(
        self,
        viewer: Any,
        titles: Sequence[str],
        layers_of: Callable[[int], list[LayerData]],
        opened: int,
        layers: list[LayerData],
    ) -> None:
        super().__init__()
        self._viewer = viewer
        self._layers_of = layers_of
        self._groups = {opened: _group(layers)}
        self.setToolTip("Tick the images to open")
        for index, title in enumerate(titles):
            state = Qt.CheckState.Checked if index == opened else Qt.CheckState.Unchecked
            QListWidgetItem(title, self).setCheckState(state)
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
