"""Opening and saving layers with their axes, calibration, colours and record, and napari's sample menu."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import napari
import numpy as np
from napari.layers import Layer

import n2v
from napari_n2v.from_layers import Picture, lies_on
from napari_n2v.messages import naming_controls
from napari_n2v.to_layers import RECORD, LayerData, layer_data, lazy, origin_of, short_name


def get_reader(path: str | list[str]) -> Callable[[str | list[str]], list[LayerData]] | None:
    """None for files to be stacked, and for an address on the web."""
    paths = [path] if isinstance(path, str) else path
    return read if len(paths) == 1 and Path(paths[0]).exists() else None


def read(path: str | list[str]) -> list[LayerData]:
    """The file's first image that opens. If it holds more, a list of them is docked in the viewer."""
    file = Path(path if isinstance(path, str) else path[0])
    with naming_controls():
        try:
            return _layers(n2v.read(file), short_name(file), file)
        except n2v.InputError:
            if file.is_dir() and not any(file.glob(".z*")) and not (file / "zarr.json").exists():
                return _layers(_numbered_files(file), file.name, file)
            series = n2v.inspect(file).series
            if len(series) == 1:
                raise
    names = [entry["name"] or f"image {entry['index']}" for entry in series]

    def layers_of(index: int) -> list[LayerData]:
        with naming_controls():
            return _layers(n2v.read(file, series=index), f"{short_name(file)} {names[index]}", file)

    index, first = _first_that_opens(layers_of, len(series))
    if viewer := napari.current_viewer():
        from napari_n2v.dialogs import SeriesList

        sizes = [" × ".join(map(str, entry["shape"])) for entry in series]
        titles = [f"{name} ({size})" for name, size in zip(names, sizes, strict=True)]
        viewer.window.add_dock_widget(
            SeriesList(viewer, titles, layers_of, index, first), name=f"Images in {file.name}", area="left"
        )
    else:
        warnings.warn(
            f"{file}: only {names[index]} of its {len(series)} images was opened", n2v.N2VWarning, stacklevel=2
        )
    return first


def _first_that_opens(layers_of: Callable[[int], list[LayerData]], count: int) -> tuple[int, list[LayerData]]:
    for index in range(count - 1):
        try:
            return index, layers_of(index)
        except n2v.InputError as error:
            warnings.warn(str(error), n2v.N2VWarning, stacklevel=2)
    return count - 1, layers_of(count - 1)


def _layers(image: n2v.Image, name: str, file: Path) -> list[LayerData]:
    for notice in image.metadata.get("notices", ()):
        warnings.warn(n2v.N2VWarning(notice.about(image.name)), stacklevel=2)
    return layer_data(upright(image), name, file.absolute())


def upright(image: n2v.Image) -> n2v.Image:
    """As Fiji shows it, so that labels from either program lie on it in both."""
    if image.metadata.get("bottom_up"):
        image = replace(image, data=da.flip(lazy(image.data, image.axes), image.axes.index("Y")))
    return replace(image, metadata={**image.metadata, "bottom_up": False})


def _numbered_files(folder: Path) -> n2v.Image:
    """A stack with an unnamed first axis. The first file that can be read gives the others."""
    for file in sorted(folder.iterdir()):
        try:
            axes = n2v.read(file).axes
        except n2v.N2VError:
            continue
        stack = n2v.read(folder, axes=("T" if "S" in axes else "S") + axes)
        return replace(stack, metadata={**stack.metadata, "axes_guessed": axes in ("YX", "YXC")})
    raise n2v.InputError(f"{folder}: this folder holds no images that n2v reads")


def _layer(key: str, name: str) -> list[tuple[np.ndarray, dict[str, Any], str]]:
    image = n2v.sample(key)
    options = {"name": name, "rgb": key == "rgb", "metadata": {"axes": image.axes}}
    return [(np.asarray(image), options, "image")]


cells_2d = partial(_layer, "2d", "cells")
cells_3d = partial(_layer, "3d", "cells 3D")
cells_rgb = partial(_layer, "rgb", "cells RGB")
movie = partial(_layer, "movie", "calcium movie")
line_noise = partial(_layer, "line_noise", "cells with line noise")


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
