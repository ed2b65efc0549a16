"""Writing a BioImage.IO 0.5 package, with ONNX and Keras weights that both take raw intensities.

This module needs the optional package bioimageio.spec.
"""

from __future__ import annotations

import functools
import io
import math
import re
import tempfile
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from bioimageio.spec import ValidationContext
from bioimageio.spec.model import v0_5 as spec
from bioimageio.spec.utils import write_yaml
from pydantic import ValidationError

from n2v import __version__
from n2v.errors import ModelError
from n2v.export.onnx import TOLERANCE, as_exported, compare, example, lacking_steps, predicted, verified_onnx
from n2v.files import atomic
from n2v.model.file.archive import PACKAGED, write_model
from n2v.model.model import Model
from n2v.model.onnx import OPSET
from n2v.network import builder
from n2v.network.backend import keras, tf
from n2v.trust import pictures
from n2v.trust.summary import citations

KERAS_WEIGHTS = "weights.keras"
ONNX_WEIGHTS = "weights.onnx"
TEST_INPUT = "test_input.npy"
TEST_OUTPUT = "test_output.npy"
COVER = "cover.png"
README = "README.md"
DESCRIPTION_FILE = "rdf.yaml"  # of the names that the format allows, the one that deepImageJ looks for
LONGEST_REASON = 400  # characters; the format's message for an unknown licence lists every known one

# From 0.5.11 on, the documentation and the covers are no longer plain file names, which deepImageJ's loader (JDLL) and
# older releases of bioimageio.spec require.
FORMAT_VERSION = "0.5.9"

# The format's limits, in characters
SHORTEST_NAME = 5
LONGEST_NAME = 64
LONGEST_DESCRIPTION = 1024


INPUT = spec.TensorId("noisy")
OUTPUT = spec.TensorId("denoised")


class _SpatialAxis(NamedTuple):
    """The sizes that the exported network takes along one axis."""

    name: str
    step: int
    """Sizes are multiples of this."""
    halo: int
    """How far from the border the output is affected by it. A multiple of ``step``."""

    @property
    def smallest(self) -> int:
        """The smallest size. The format wants an input to be larger than its two halos."""
        return 2 * self.halo + self.step


def write_package(
    model: Model,
    path: Path,
    *,
    with_context: bool = False,
    smooth: bool = False,
    name: str | None = None,
    description: str = "Self-supervised denoising with Noise2Void.",
    authors: Sequence[str] = (),
    license: str | None = None,
    test_input: np.ndarray | None = None,
) -> None:
    """Write the package to ``path``, once both kinds of weights have been found to predict as ``model`` does.

    ``name`` is by default the file's. ``test_input`` is a batch, channels last, and by default a generated one.
    """
    name = name or path.name.partition(".")[0]
    exported = as_exported(model, with_context=with_context, smooth=smooth)
    lacking = lacking_steps(model, with_context=with_context)
    axes = _spatial_axes(exported)
    batch = example(exported, [axis.smallest for axis in axes]) if test_input is None else _fitted(test_input, axes)
    expected = predicted(exported, batch)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        with tf.device("/CPU:0"):
            (folder / ONNX_WEIGHTS).write_bytes(verified_onnx(exported, note=lacking))
            _write_verified_keras(folder / KERAS_WEIGHTS, exported, batch, expected)
        np.save(folder / TEST_INPUT, batch)
        np.save(folder / TEST_OUTPUT, expected)
        (folder / COVER).write_bytes(_cover(batch, expected))
        (folder / README).write_text(_readme(exported, name, lacking), encoding="utf-8")
        write_model(folder / PACKAGED, model)
        try:
            text = _description(exported, folder, name, description, authors, license)
        except ValidationError as error:
            raise ModelError(
                f"{path}: the description is not valid BioImage.IO, so nothing was written ({_reason(error)})"
            ) from error
        with atomic(path) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(DESCRIPTION_FILE, text)
            for file in sorted(folder.iterdir()):
                archive.write(file, file.name)


def _fitted(batch: np.ndarray, axes: Sequence[_SpatialAxis]) -> np.ndarray:
    """The first image of ``batch``, cropped or extended by its mirror image to a size that the package allows."""
    padding = [(0, axis.smallest) for axis in axes]
    extended = np.pad(batch[:1], [(0, 0), *padding, (0, 0)], mode="symmetric")
    region = []
    for size, axis in zip(batch.shape[1:-1], axes, strict=True):
        whole_steps = size - size % axis.step
        region.append(slice(max(whole_steps, axis.smallest)))
    return extended[:, *region].astype(np.float32)


def _write_verified_keras(path: Path, model: Model, batch: np.ndarray, expected: np.ndarray) -> None:
    """Write the network and its normalisation in Keras' own layers, which load without n2v."""
    graph = model.graph
    network = functools.partial(builder.apply_for_prediction, graph, style=builder.STOCK)
    noisy = builder.new_input(graph)
    stock = keras.Model(noisy, model.normalisation.around(network, noisy, graph.context), name="n2v")
    builder.set_weights(stock, graph, model.weights)
    stock.save(path)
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


def _spatial_axes(model: Model) -> list[_SpatialAxis]:
    """The model's axes (z,) y and x."""
    graph = model.graph
    names = "zyx" if graph.rank == 3 else "yx"
    return [
        _SpatialAxis(name, step, halo=math.ceil(max(halo, 1) / step) * step)  # the format has no halo of 0
        for name, step, halo in zip(names, graph.multiple, graph.halo, strict=True)
    ]


def _readme(model: Model, name: str, lacking: str) -> str:
    """The package's documentation, as Markdown."""
    title = re.sub(r"([^\w ])", r"\\\1", name)  # so that Markdown takes it as plain text
    usage = "It takes and returns raw intensities, channels last."
    if context := model.graph.context:
        usage += f" After the frame's own channels come those of {context.in_words()}."
    if lacking:
        usage += f" {lacking}"
    likeness = "the kind of noise" if model.graph.any_brightness else "the intensities and the noise"
    return (
        f"# {title}\n\n"
        f"A Noise2Void denoiser (method {model.method}), trained with n2v {__version__}, an independent "
        f"implementation. {usage}\n\n"
        "# Validation\n\n"
        f"Use it on images with {likeness} of its training data. The residual "
        "(input minus output) should show no structure; `n2v check` tests that.\n"
    )


def _description(
    model: Model, folder: Path, name: str, description: str, authors: Sequence[str], license: str | None
) -> str:
    """The YAML for the files in ``folder``. Raises pydantic's ``ValidationError`` for what the format forbids."""
    structured = any(footprint.size > 1 for footprint in model.footprints)
    output_range = float(np.ptp(np.load(folder / TEST_OUTPUT)))
    with (
        ValidationContext(perform_io_checks=False, log_warnings=False),  # it looks nothing up, and prints no advice
        warnings.catch_warnings(action="ignore", category=ResourceWarning),  # it leaves the files that it hashes open
    ):
        tolerance = spec.ReproducibilityTolerance(
            absolute_tolerance=TOLERANCE * output_range, relative_tolerance=TOLERANCE
        )
        # JDLL needs a nickname or an id, and ids are for the model zoo to give.
        nickname = _allowed_name(name).lower().replace(" ", "-")
        settings = spec.BioimageioConfig.model_validate(
            {"nickname": nickname, "reproducibility_tolerance": [tolerance]}
        )
        packaged = spec.ModelDescr(
            name=_allowed_name(name),
            description=description[:LONGEST_DESCRIPTION],
            authors=[spec.Author(name=author) for author in authors],
            license=license or None,  # type: ignore[arg-type]  # the class validates the text
            cite=[
                spec.CiteEntry(text=text, doi=spec.Doi(doi))
                for text, doi in citations(model.method, structured, model.partners)
            ],
            tags=["denoising", "noise2void", "unet", f"{model.graph.rank}d"],
            documentation=_hashed(folder / README),
            covers=[_hashed(folder / COVER)],
            attachments=[_hashed(folder / PACKAGED)],
            inputs=[_input(model, folder / TEST_INPUT)],
            outputs=[_output(model, folder / TEST_OUTPUT)],
            weights=_weights(folder),
            config=spec.Config(bioimageio=settings),
        ).get_package_content(local_files_only=True)
    # The library itself writes only the newest version of the format.
    content = next(entry for entry in packaged.values() if isinstance(entry, dict))
    text = io.StringIO()
    write_yaml({**content, "format_version": FORMAT_VERSION, "documentation": README, "covers": [COVER]}, text)
    return text.getvalue()


def _allowed_name(name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9_+\- ()]", "_", name)
    return plain[:LONGEST_NAME].ljust(SHORTEST_NAME, "_")


def _hashed(file: Path) -> spec.FileDescr:
    """``file`` with its SHA-256, which the library works out only where it may read files."""
    with ValidationContext(perform_io_checks=True):
        return spec.FileDescr(source=file)


def _input(model: Model, test_tensor: Path) -> spec.InputTensorDescr:
    space = [
        spec.SpaceInputAxis(id=spec.AxisId(axis.name), size=spec.ParameterizedSize(min=axis.smallest, step=axis.step))
        for axis in _spatial_axes(model)
    ]
    axes: list[spec.InputAxis] = [spec.BatchAxis(), *space, _channel_axis(model.graph.inputs)]
    return spec.InputTensorDescr(id=INPUT, axes=axes, test_tensor=_hashed(test_tensor))


def _output(model: Model, test_tensor: Path) -> spec.OutputTensorDescr:
    space = [
        spec.SpaceOutputAxisWithHalo(
            id=spec.AxisId(axis.name),
            size=spec.SizeReference(tensor_id=INPUT, axis_id=spec.AxisId(axis.name)),
            halo=axis.halo,
        )
        for axis in _spatial_axes(model)
    ]
    axes: list[spec.OutputAxis] = [spec.BatchAxis(), *space, _channel_axis(model.graph.channels)]
    return spec.OutputTensorDescr(id=OUTPUT, axes=axes, test_tensor=_hashed(test_tensor))


def _channel_axis(count: int) -> spec.ChannelAxis:
    return spec.ChannelAxis(channel_names=[spec.Identifier(f"channel{index}") for index in range(count)])


def _weights(folder: Path) -> spec.WeightsDescr:
    keras_file = _hashed(folder / KERAS_WEIGHTS)
    onnx_file = _hashed(folder / ONNX_WEIGHTS)
    return spec.WeightsDescr(
        keras_v3=spec.KerasV3WeightsDescr(
            source=keras_file.source,
            sha256=keras_file.sha256,
            keras_version=spec.Version(keras.__version__),
            backend=("tensorflow", spec.Version(tf.__version__)),
        ),
        onnx=spec.OnnxWeightsDescr(
            source=onnx_file.source,
            sha256=onnx_file.sha256,
            opset_version=OPSET,
            parent="keras_v3",
        ),
    )
