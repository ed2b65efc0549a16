"""Export to ONNX and BioImage.IO. Nothing is written until it has been run and found to agree."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from n2v.errors import InputError, Notice, require, warn
from n2v.export.onnx import as_exported, lacking_steps, verified_onnx
from n2v.files import check_output, write_bytes
from n2v.model.model import Model


def export_model(
    model: Model, path: Path, *, with_context: bool = False, smooth: bool = False, **description: Any
) -> None:
    """Write the format that the suffix names. ``description`` is for ``write_package``."""
    if path.suffix.lower() not in (".onnx", ".zip"):
        raise InputError(f"{path}: end the name in .onnx for ONNX, or in .bioimageio.zip for BioImage.IO")
    check_output(path, overwrite=True)
    if with_context and not model.graph.context:
        facts = "this model sees single frames, so it has no time context to export"
        raise InputError(Notice("no_time_context", facts, "Leave out {}", "with_context", True))
    lacking = lacking_steps(model, with_context=with_context)
    if path.suffix.lower() == ".onnx":
        exported = as_exported(model, with_context=with_context, smooth=smooth)
        write_bytes(path, verified_onnx(exported, note=lacking))
    else:
        require("bioimageio.spec", "BioImage.IO export")
        from n2v.export.bioimageio import write_package

        write_package(model, path, with_context=with_context, smooth=smooth, **description)
    if lacking:
        warn(f"{path}: {lacking}")
