"""Asking for files, folders and decisions. Each function returns None if the user cancels."""

from __future__ import annotations

import re
from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QMessageBox, QWidget

import n2v

# Qt's name for each kind of file, and its suffix
SAVE_KINDS = {"n2v model (*.n2v)": ".n2v"}
EXPORT_KINDS = {"BioImage.IO (*.bioimageio.zip)": ".bioimageio.zip", "ONNX (*.onnx)": ".onnx"}
LOAD_KINDS = "n2v models, and weights or exports of n2v 0.3 (*.n2v *.h5 *.hdf5 *.zip)"
RESULT_KINDS = {"OME-TIFF (*.ome.tif)": ".ome.tif", "ImageJ TIFF (*.tif)": ".tif", "OME-Zarr (*.ome.zarr)": ".ome.zarr"}
REPORT_KINDS = {"Web page (*.html)": ".html"}
WRITTEN_SUFFIXES = (".n2v", ".onnx", ".zip", ".tif", ".tiff", ".zarr", ".html")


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


def file_to_write(parent: QWidget, title: str, name: str, kinds: dict[str, str]) -> str | None:
    """A file to write ``name`` to. One that is typed without a suffix gets that of the chosen kind."""
    # Some systems show no title. A layer may be named like its raw file, which must not be proposed.
    proposed = re.sub(r'[\\/:*?"<>|.]', "_", name.removesuffix(".n2v"))
    path, kind = QFileDialog.getSaveFileName(parent, f"{title} {name}", proposed, ";;".join(kinds))
    if not path:
        return None
    if path.lower().endswith(WRITTEN_SUFFIXES):
        return path
    first_suffix = next(iter(kinds.values()))
    path += kinds.get(kind, first_suffix)
    if Path(path).exists():  # the dialog did not ask about this name
        raise n2v.FileError(f"{path} already exists. Choose it in the dialog to replace it.")
    return path


def folders_to_apply_to(parent: QWidget) -> tuple[str, str] | None:
    """The folder of inputs, and the one for their results."""
    source = QFileDialog.getExistingDirectory(parent, "The folder of noisy images")
    if not source:
        return None
    target = QFileDialog.getExistingDirectory(parent, "The folder to write results to")
    return (source, target) if target else None
