"""Pickles of a ``Denoiser``.

A new one holds the bytes of the .n2v file, so the file's migrations serve it too. One from release 1 names that
release's private classes, in modules that are gone. Stand-ins under those names collect the fields of format 1.
"""

from __future__ import annotations

import io
import sys
from dataclasses import asdict
from types import ModuleType
from typing import Any

from n2v.blindspot import patches
from n2v.model.file.archive import pack, unpack
from n2v.model.file.conversion import Contents, Stored, from_contents
from n2v.model.file.migrations import migrated
from n2v.model.model import Model


class Release1Object:
    """Takes the attributes of any private object of release 1."""


def pickled(model: Model) -> bytes:
    """What a pickle holds of a model."""
    file = io.BytesIO()
    pack(file, Stored(model))
    return file.getvalue()


def unpickled(content: bytes | Release1Object) -> Model:
    """The model that a pickle of any release holds."""
    if isinstance(content, bytes):
        return unpack(io.BytesIO(content), "the pickled model").model
    return from_contents(migrated(_format_1_contents(content))).model


def _format_1_contents(model: Any) -> Contents:
    config = {name: list(value) if isinstance(value, tuple) else value for name, value in vars(model.config).items()}
    document = {
        "format": "n2v",
        "format_version": 1,
        "written_by": "1.0.0",
        "method": model.method,
        "architecture": vars(model.architecture),
        "normalisation": vars(model.normalisation),
        "footprints": [footprint.astype(int).tolist() for footprint in model.footprints],
        "config": config,
        "settings": model.settings,
        "noise": [asdict(noise) for noise in model.noise],
        "history": model.history,
        "checkpoint": None,
    }
    return Contents(document, {f"weights/{name}": array for name, array in model.weights.items()})


def _stand_in(module: ModuleType, *names: str) -> None:
    vars(module).update(dict.fromkeys(names, Release1Object))
    sys.modules.setdefault(module.__name__, module)


_stand_in(ModuleType("n2v.storage.model"), "Model")
_stand_in(ModuleType("n2v.architecture"), "Architecture", "Plan", "Step")
_stand_in(patches, "Normalisation")
