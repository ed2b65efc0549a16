"""What a BioImage.IO package says about its model, in the classes of the optional package bioimageio.spec."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from bioimageio.spec import ValidationContext
from bioimageio.spec.model import v0_5 as spec

from n2v import __version__
from n2v.citations import citations
from n2v.model.model import Model
from n2v.model.onnx import OPSET
from n2v.network.backend import keras, tf

# From 0.5.11 on, the documentation and the covers are no longer plain file names, which deepImageJ's loader (JDLL) and
# older releases of bioimageio.spec require.
FORMAT_VERSION = "0.5.9"

# The format's limits, in characters
SHORTEST_NAME = 5
LONGEST_NAME = 64
LONGEST_DESCRIPTION = 1024

TOLERANCE = 1e-4  # of the output's range; every export is held to this before it is written

INPUT = spec.TensorId("noisy")
OUTPUT = spec.TensorId("denoised")


@dataclass(frozen=True, kw_only=True)
class About:
    """What the user says about a package."""

    name: str
    description: str
    authors: Sequence[str]
    license: str | None


@dataclass(frozen=True, kw_only=True)
class Files:
    """The files that go into a package, as absolute paths."""

    keras_weights: Path
    onnx_weights: Path
    n2v_model: Path
    test_input: Path
    test_output: Path
    cover: Path
    readme: Path


class SpatialAxis(NamedTuple):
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


def spatial_axes(model: Model) -> list[SpatialAxis]:
    """The model's axes (z,) y and x."""
    graph = model.graph
    names = "zyx" if graph.rank == 3 else "yx"
    return [
        SpatialAxis(name, step, halo=math.ceil(halo / step) * step)
        for name, step, halo in zip(names, graph.multiple, graph.halo, strict=True)
    ]


def readme(model: Model, name: str, lacking: str) -> str:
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


def offline() -> ValidationContext:
    """A context in which bioimageio.spec looks nothing up, and prints no advice."""
    return ValidationContext(perform_io_checks=False, log_warnings=False)


def package_description(model: Model, about: About, files: Files, output_range: float) -> spec.ModelDescr:
    """Describe a package. Raises pydantic's ``ValidationError`` if the format does not allow what ``about`` says."""
    structured = any(footprint.size > 1 for footprint in model.footprints)
    papers = citations(model.method, structured)
    with offline():
        tolerance = spec.ReproducibilityTolerance(
            absolute_tolerance=TOLERANCE * output_range, relative_tolerance=TOLERANCE
        )
        # JDLL needs a nickname or an id, and ids are for the model zoo to give.
        nickname = _allowed_name(about.name).lower().replace(" ", "-")
        settings = spec.BioimageioConfig.model_validate(
            {"nickname": nickname, "reproducibility_tolerance": [tolerance]}
        )
        return spec.ModelDescr(
            name=_allowed_name(about.name),
            description=about.description[:LONGEST_DESCRIPTION],
            authors=[spec.Author(name=author) for author in about.authors],
            license=about.license or None,  # type: ignore[arg-type]  # the class validates the text
            cite=[spec.CiteEntry(text=text, doi=spec.Doi(doi)) for text, doi in papers],
            tags=["denoising", "noise2void", "unet", f"{model.graph.rank}d"],
            documentation=_hashed(files.readme),
            covers=[_hashed(files.cover)],
            attachments=[_hashed(files.n2v_model)],
            inputs=[_input(model, files.test_input)],
            outputs=[_output(model, files.test_output)],
            weights=_weights(files),
            config=spec.Config(bioimageio=settings),
        )


def as_written(described: spec.ModelDescr, files: Files) -> dict[str, Any]:
    """The description's content in ``FORMAT_VERSION``. The library itself writes only its newest version."""
    with offline():
        packaged = described.get_package_content(local_files_only=True)
    content = next(entry for entry in packaged.values() if isinstance(entry, dict))
    return {
        **content,
        "format_version": FORMAT_VERSION,
        "documentation": files.readme.name,
        "covers": [files.cover.name],
    }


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
        for axis in spatial_axes(model)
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
        for axis in spatial_axes(model)
    ]
    axes: list[spec.OutputAxis] = [spec.BatchAxis(), *space, _channel_axis(model.graph.channels)]
    return spec.OutputTensorDescr(id=OUTPUT, axes=axes, test_tensor=_hashed(test_tensor))


def _channel_axis(count: int) -> spec.ChannelAxis:
    return spec.ChannelAxis(channel_names=[spec.Identifier(f"channel{index}") for index in range(count)])


def _weights(files: Files) -> spec.WeightsDescr:
    keras_file = _hashed(files.keras_weights)
    onnx_file = _hashed(files.onnx_weights)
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
