"""Saving layers with their axes, calibration, colours and record."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import napari
import numpy as np
from napari.layers import Layer

import n2v
from napari_n2v.from_layers import Picture, lies_on
from napari_n2v.messages import naming_controls
from napari_n2v.to_layers import RECORD, LayerData, origin_of


def write(path: str, layer_data: Sequence[LayerData]) -> list[str]:
    """Several layers become the channels of one image."""
    try:
        _write(path, layer_data)
    except n2v.InputError as error:  # napari takes a ValueError to mean that there is no writer, and hides its words
        raise n2v.FileError(str(error)) from None
    return [path]


def _write(path: str, layer_data: Sequence[LayerData]) -> None:
    layers = [Layer.create(data, options, "image") for data, options, _ in layer_data]
    viewer = napari.current_viewer()
    check_is_no_source(Path(path), [*layers, *(viewer.layers if viewer else ())])
    if len({origin_of(layer).get("group") for layer in layers}) == 1:
        layers.sort(key=lambda layer: origin_of(layer).get("channel", 0))
    picture = Picture.of(layers)
    if len(layers) > 1 and ("C" in picture.layer_axes or not all(lies_on(layer, layers[0]) for layer in layers)):
        raise n2v.InputError("these layers are not the channels of one image. Save each by itself")
    with naming_controls():
        for caveat in caveats(picture):
            warnings.warn(caveat, n2v.N2VWarning, stacklevel=2)
        n2v.write(path, picture.image())


def check_is_no_source(path: Path, layers: Iterable[Any]) -> None:
    """A lazy layer would lose its pixels, and the user the raw data."""
    for layer in layers:
        source = origin_of(layer).get("path") or layer.source.path
        if source and path.resolve().is_relative_to(Path(source).resolve()):
            raise n2v.InputError(f"{path}: {layer.name} was opened from there. Choose another name")


def caveats(picture: Picture) -> list[str]:
    """What a file of these layers will not hold as they show it."""
    found = []
    if picture.record is None and any(layer.metadata.get(RECORD) for layer in picture.layers):
        names = " and ".join(layer.name for layer in picture.layers)
        found.append(f"{names} are not one result. They are saved as channels, with no record of how they were made")
    if picture.has_scale_without_units:
        found.append(f"{picture.name}: its scale has no units, and is saved as micrometres and seconds")
    if lost := picture.steps_left_out:
        found.append(f"{picture.name}: the step of {lost} is not saved, as it does not suit what that axis stands for")
    if any(map(_is_transformed, picture.layers)):
        found.append(f"{picture.name}: its rotation, shear or affine transform is not saved")
    return found


def _is_transformed(layer: Any) -> bool:
    matrices = (layer.rotate, layer.affine.affine_matrix)
    return bool(np.any(layer.shear)) or not all(np.allclose(matrix, np.eye(len(matrix))) for matrix in matrices)
