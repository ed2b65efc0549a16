"""Self-supervised denoising of 2D and 3D images: an independent implementation of Noise2Void.

The names in ``__all__`` and the 0.3.x import paths are public. Everything else is private.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from n2v.errors import (
    CancelledError,
    DeviceError,
    FileError,
    InputError,
    MissingPackageError,
    ModelError,
    N2VError,
    N2VWarning,
    TrainingError,
)

__version__ = "1.0.0"

if TYPE_CHECKING:
    from n2v.analysis import Check, Inspection, check, inspect
    from n2v.batch.result import FileResult
    from n2v.config import Config
    from n2v.denoiser import Denoiser, denoise, load, train
    from n2v.images.image import Image
    from n2v.images.reading import read
    from n2v.images.writing import write
    from n2v.network.layers import BatchNorm
    from n2v.progress import Progress
    from n2v.samples import sample

# Imported on first use, which keeps `import n2v` and `n2v --help` instant.
_HOMES = {
    **dict.fromkeys(("Check", "Inspection", "check", "inspect"), "analysis"),
    **dict.fromkeys(("Denoiser", "denoise", "load", "train"), "denoiser"),
    "FileResult": "batch.result",
    "Config": "config",
    "Image": "images.image",
    "read": "images.reading",
    "write": "images.writing",
    "BatchNorm": "network.layers",
    "Progress": "progress",
    "sample": "samples",
}

__all__ = [
    "BatchNorm", "CancelledError", "Check", "Config", "Denoiser", "DeviceError", "FileError", "FileResult", "Image",
    "InputError", "Inspection", "MissingPackageError", "ModelError", "N2VError", "N2VWarning", "Progress",
    "TrainingError", "check", "denoise", "inspect", "load", "read", "sample", "train", "write",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'n2v' has no attribute {name!r}")
    return getattr(importlib.import_module(f"n2v.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
