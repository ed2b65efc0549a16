"""Writing a BioImage.IO 0.5 package, with ONNX and Keras weights that both take raw intensities.

This module needs the optional package bioimageio.spec.
"""

from __future__ import annotations

import io
import tempfile
import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path

import numpy as np
from bioimageio.spec.utils import write_yaml
from pydantic import ValidationError

from n2v.errors import ModelError
from n2v.export.bioimageio_description import (
    About,
    Files,
    SpatialAxis,
    as_written,
    package_description,
    readme,
    spatial_axes,
)
from n2v.export.onnx import as_exported, compare, example, lacking_steps, predicted, verified_onnx
from n2v.files import atomic
from n2v.model.file.archive import PACKAGED, write_model
from n2v.model.model import Model
from n2v.network import builder
from n2v.network.backend import KerasModel, Tensor, keras, tf
from n2v.trust import pictures

DESCRIPTION_FILE = "rdf.yaml"  # of the names that the format allows, the one that deepImageJ looks for
LONGEST_REASON = 400  # characters; the format's message for an unknown licence lists every known one


def write_package(
    model: Model,
    path: Path,
    *,
    with_context: bool = False,
    name: str | None = None,
    description: str = "Self-supervised denoising with Noise2Void.",
    authors: Sequence[str] = (),
    license: str | None = None,
    test_input: np.ndarray | None = None,
) -> None:
    """Write the package to ``path``, once both kinds of weights have been found to predict as ``model`` does.

    ``name`` is by default the file's. ``test_input`` is a batch, channels last, and by default a generated one.
    """
    about = About(name=name or path.name.partition(".")[0], description=description, authors=authors, license=license)
    exported = as_exported(model, with_context=with_context)
    lacking = lacking_steps(model, with_context=with_context)
    axes = spatial_axes(exported)
    batch = example(exported, [axis.smallest for axis in axes]) if test_input is None else _fitted(test_input, axes)
    expected = predicted(exported, batch)
    with tempfile.TemporaryDirectory() as folder:
        files = _write_files(Path(folder), exported, about, lacking, batch, expected)
        write_model(files.n2v_model, model)
        # bioimageio.spec leaves the files that it hashes for Python to close.
        with warnings.catch_warnings(action="ignore", category=ResourceWarning):
            _pack(path, exported, about, files, output_range=float(np.ptp(expected)))


def _pack(path: Path, model: Model, about: About, files: Files, output_range: float) -> None:
    try:
        described = package_description(model, about, files, output_range)
    except ValidationError as error:
        raise ModelError(
            f"{path}: the description is not valid BioImage.IO, so nothing was written ({_reason(error)})"
        ) from error
    text = io.StringIO()
    write_yaml(as_written(described, files), text)
    with atomic(path) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(DESCRIPTION_FILE, text.getvalue())
        for file in astuple(files):
            archive.write(file, file.name)


def _fitted(batch: np.ndarray, axes: Sequence[SpatialAxis]) -> np.ndarray:
    """The first image of ``batch``, cropped or extended by its mirror image to a size that the package allows."""
    padding = [(0, axis.smallest) for axis in axes]
    extended = np.pad(batch[:1], [(0, 0), *padding, (0, 0)], mode="symmetric")
    region = []
    for size, axis in zip(batch.shape[1:-1], axes, strict=True):
        whole_steps = size - size % axis.step
        region.append(slice(max(whole_steps, axis.smallest)))
    return extended[:, *region].astype(np.float32)


def _write_files(
    folder: Path, model: Model, about: About, lacking: str, batch: np.ndarray, expected: np.ndarray
) -> Files:
    files = Files(
        keras_weights=folder / "weights.keras",
        onnx_weights=folder / "weights.onnx",
        n2v_model=folder / PACKAGED,
        test_input=folder / "test_input.npy",
        test_output=folder / "test_output.npy",
        cover=folder / "cover.png",
        readme=folder / "README.md",
    )
    with tf.device("/CPU:0"):
        files.onnx_weights.write_bytes(verified_onnx(model, note=lacking))
        _write_verified_keras(files.keras_weights, model, batch, expected)
    np.save(files.test_input, batch)
    np.save(files.test_output, expected)
    files.cover.write_bytes(_cover(batch, expected))
    files.readme.write_text(readme(model, about.name, lacking), encoding="utf-8")
    return files


def _write_verified_keras(path: Path, model: Model, batch: np.ndarray, expected: np.ndarray) -> None:
    stock_twin(model).save(path)
    reloaded = keras.saving.load_model(path, compile=False)
    twice = np.concatenate([batch, batch])  # the package allows batches of any size
    compare("Keras export", np.asarray(reloaded(twice))[:1], expected)


def _cover(noisy: np.ndarray, denoised: np.ndarray) -> bytes:
    """A PNG of before and after."""
    view = pictures.View(_first_plane(noisy), _first_plane(denoised), "")
    return pictures.comparison(view, residual=False)


def _first_plane(batch: np.ndarray) -> np.ndarray:
    """The first channel of the first plane, as YXC."""
    planes = batch.reshape(-1, *batch.shape[-3:])
    return planes[0, ..., :1]


def _reason(error: ValidationError) -> str:
    """The first problem: which field, and what is wrong with it."""
    problem = error.errors()[0]
    place = ".".join(map(str, [error.title, *problem["loc"][:1]]))  # such as Author.name
    return f"{place}: {problem['msg']}"[:LONGEST_REASON]


def stock_twin(model: Model) -> KerasModel:
    """The network in Keras' own layers, with the model's normalisation around it."""
    graph = model.graph

    def network(x: Tensor) -> Tensor:
        return builder.apply_for_prediction(graph, x, builder.STOCK)

    noisy = builder.new_input(graph)
    twin = keras.Model(noisy, model.normalisation.around(network, noisy, graph.context), name="n2v")
    builder.set_weights(twin, graph, model.weights)
    return twin
