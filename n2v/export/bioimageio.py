"""A BioImage.IO 0.5 package, with ONNX and Keras weights that both take raw intensities."""

from __future__ import annotations

import hashlib
import json
import re
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from n2v import __version__
from n2v.citations import citations
from n2v.errors import ModelError, require
from n2v.export.onnx import OPSET, verified_onnx
from n2v.export.reference import compare, example, predicted
from n2v.files import atomic
from n2v.loading import PACKAGED
from n2v.model.archive import write_model
from n2v.model.model import Model
from n2v.network import unet
from n2v.network.runtime import keras, tf
from n2v.trust import pictures


def _stock_twin(model: Model) -> Any:
    """The network in Keras' own layers, so that it loads without n2v."""
    architecture, frames = model.architecture, 1 + 2 * model.architecture.time_context
    means, stds = np.array(model.normalisation.means), np.array(model.normalisation.stds)
    x = unet.new_input(architecture)
    centred = keras.layers.Rescaling(1.0, np.tile(-means, frames).tolist())(x)
    scaled = keras.layers.Rescaling(np.tile(1 / np.where(stds > 0, stds, 1), frames).tolist())(centred)
    y = unet.apply(architecture, scaled, unet.STOCK)[architecture.plan.output]
    y = keras.layers.Rescaling(stds.tolist(), means.tolist())(y)
    if not stds.all():
        y = y + keras.layers.Rescaling((stds == 0).astype(float).tolist())(centred[..., : len(stds)])
    twin = keras.Model(x, y, name="n2v")
    unet.set_weights(twin, architecture, model.weights)
    return twin


def _axes(model: Model, *, output: bool) -> list[dict[str, Any]]:
    architecture = model.architecture
    axes: list[dict[str, Any]] = [{"type": "batch"}]
    for name, step, halo in zip("zyx"[-architecture.rank :], architecture.multiple, architecture.halo, strict=True):
        size = {"tensor_id": "noisy", "axis_id": name} if output else {"min": _least(step, halo), "step": step}
        axes.append(
            {"type": "space", "id": name, "size": size, **({"halo": -(-halo // step) * step} if output else {})}
        )
    count = architecture.channels if output else architecture.inputs
    return [*axes, {"type": "channel", "channel_names": [f"channel{c}" for c in range(count)]}]


def _least(step: int, halo: int) -> int:
    """The format wants an input to be larger than its two halos."""
    return (2 * -(-halo // step) + 1) * step


def _documentation(model: Model, name: str) -> str:
    frames = model.architecture.time_context
    context = f" After the frame's own channels come those of frames -1, +1, ... up to {frames} away." if frames else ""
    title = re.sub(r"([^\w ])", r"\\\1", name)
    return (
        f"# {title}\n\nA Noise2Void denoiser (method {model.method}), trained with n2v {__version__}, an independent "
        f"implementation. It takes and returns raw intensities, channels last.{context}\n\n"
        "# Validation\n\nUse it on images with the intensities and the noise of its training data. The residual "
        "(input minus output) should show no structure; `n2v check` tests that.\n"
    )


def write_package(
    model: Model,
    path: Path,
    *,
    name: str | None = None,
    description: str = "Self-supervised denoising with Noise2Void.",
    authors: Sequence[str] = (),
    license: str | None = None,
    test_input: np.ndarray | None = None,
) -> None:
    spec = require("bioimageio.spec", "BioImage.IO export")
    architecture = model.architecture
    name = name or path.name.split(".")[0]
    shape = [_least(step, halo) for step, halo in zip(architecture.multiple, architecture.halo, strict=True)]
    if test_input is None:
        batch = example(model, shape)
    else:
        sides = [
            max(n // m * m, least)
            for n, m, least in zip(test_input.shape[1:], architecture.multiple, shape, strict=False)
        ]
        batch = np.pad(test_input[:1], [(0, 0), *((0, n) for n in shape), (0, 0)], mode="symmetric").astype(np.float32)
        batch = batch[(slice(None), *map(slice, sides))]
    expected = predicted(model, batch)
    with tempfile.TemporaryDirectory() as temporary, tf.device("/CPU:0"):
        folder = Path(temporary)

        def entry(file: str) -> dict[str, str]:
            return {"source": file, "sha256": hashlib.sha256((folder / file).read_bytes()).hexdigest()}

        (folder / "weights.onnx").write_bytes(verified_onnx(model))
        _stock_twin(model).save(folder / "weights.keras")
        reloaded = keras.saving.load_model(folder / "weights.keras", compile=False)
        compare("Keras export", np.asarray(reloaded(np.concatenate([batch, batch])))[:1], expected)
        write_model(folder / PACKAGED, model)
        np.save(folder / "test_input.npy", batch)
        np.save(folder / "test_output.npy", expected)
        planes = (x.reshape(-1, *x.shape[-3:])[0, ..., :1] for x in (batch, expected))
        (folder / "cover.png").write_bytes(
            pictures.comparison(pictures.View(next(planes), next(planes), ""), residual=False)
        )
        (folder / "README.md").write_text(_documentation(model, name), encoding="utf-8")
        tolerance = {"absolute_tolerance": float(1e-4 * np.ptp(expected)), "relative_tolerance": 1e-4}
        structured = any(footprint.size > 1 for footprint in model.footprints)
        rdf = {
            "type": "model",
            "format_version": "0.5.9",
            "name": re.sub(r"[^A-Za-z0-9_+\- ()]", "_", name)[:64].ljust(5, "_"),
            "description": description[:1024],
            "authors": [{"name": author} for author in authors],
            **({"license": license} if license else {}),
            "cite": [{"text": text, "doi": doi} for text, doi in citations(model.method, structured)],
            "tags": ["denoising", "noise2void", "unet", f"{architecture.rank}d"],
            "documentation": "README.md",
            "covers": ["cover.png"],
            "attachments": [entry(PACKAGED)],
            "inputs": [{"id": "noisy", "axes": _axes(model, output=False), "test_tensor": entry("test_input.npy")}],
            "outputs": [{"id": "denoised", "axes": _axes(model, output=True), "test_tensor": entry("test_output.npy")}],
            "weights": {
                "keras_v3": {
                    **entry("weights.keras"),
                    "keras_version": keras.__version__,
                    "backend": ["tensorflow", tf.__version__],
                },
                "onnx": {**entry("weights.onnx"), "opset_version": OPSET, "parent": "keras_v3"},
            },
            "config": {"bioimageio": {"reproducibility_tolerance": [tolerance]}},
        }
        as_yaml = json.dumps(rdf, indent=1, ensure_ascii=False)  # JSON is YAML
        (folder / "rdf.yaml").write_text(as_yaml, encoding="utf-8")
        checked = spec.load_description(folder / "rdf.yaml", perform_io_checks=False)
        if isinstance(checked, spec.InvalidDescr):
            problems = "; ".join(f"{'.'.join(map(str, e.loc))}: {e.msg}" for e in checked.validation_summary.errors[:2])
            raise ModelError(
                f"{path}: the description is not valid BioImage.IO, so nothing was written ({problems[:400]})"
            )
        with atomic(path) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
            for file in sorted(folder.iterdir()):
                archive.write(file, file.name)
