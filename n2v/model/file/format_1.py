"""Format 1, which release 1 wrote. Its document was the fields of that release's classes, as they stood."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from n2v.model.file.conversion import Contents
from n2v.model.model import Model
from n2v.model.normalisation import Normalisation

_NETWORK_FIELDS = (
    "channels pools down middle up kernel joint time_context pooling merge top_skip batch_norm residual separable "
    "sensitivity gains restore last_relu reads_last_channel"
)
"""The network's fields in release 1, in their order."""

_RENAMED = {"gains": "detail_gains", "restore": "restoration_boxes"}

_SETTINGS = (
    "depth width kernel batch_norm pooling top_skip residual channels time_context patch batch_size learning_rate loss "
    "mask_fraction replacement radius augment mixed_precision tensorboard"
)
"""The fields of ``Config`` in release 1, in their order."""

_MOVED_ARRAYS = {"checkpoint/errors": "checkpoint/best_errors/validation"}


def to_format_2(contents: Contents) -> Contents:
    """Rename and regroup. No number changes."""
    old = contents.document
    used = dict(old["settings"])
    seed = used.pop("seed", None)
    chosen = {**old["config"], "time_context": old["config"].get("time_context") or None}  # 0 stood for no choice
    document = {
        "format": old["format"],
        "format_version": 2,
        "written_by": old["written_by"],
        "method": old["method"],
        "network": {_RENAMED.get(name, name): old["architecture"][name] for name in _NETWORK_FIELDS.split()},
        "preprocessing": [{"kind": "normalisation", "values": old["normalisation"]}],
        "footprints": old["footprints"],
        "chosen_settings": chosen,
        "used_settings": used,
        "seed": seed,
        "noise": old["noise"],
        "history": old["history"],
        "checkpoint": _checkpoint(old["checkpoint"], old["noise"]) if old["checkpoint"] else None,
    }
    return Contents(document, {_MOVED_ARRAYS.get(path, path): array for path, array in contents.arrays.items()})


def _checkpoint(old: dict[str, Any], noise: list[dict[str, Any]]) -> dict[str, Any]:
    mse, mae, steps = old["position"]["sums"]
    return {
        "identity": {
            "images": old["identity"]["data"],
            "intensities": [(channel["mean"], channel["std"]) for channel in noise],
            "seconds": old["identity"]["seconds"],
            "steps": old["identity"]["steps"],
            "seed": old["identity"]["seed"],
        },
        "position": {
            "earlier_steps": old["before"]["step"],
            "earlier_seconds": old["before"]["seconds"],
            "step": old["position"]["step"],
            "skipped": old["position"]["skipped"],
            "steps_since_check": steps,
            "mse_since_check": mse,
            "mae_since_check": mae,
        },
        "elapsed": old["position"]["elapsed"],
        "schedule": old["schedule"],
        "history": old["history"],
    }


def images_digest(shapes: Sequence[tuple[int, ...]], model: Model) -> str:
    """The hash by which a checkpoint of release 1 names its images. All else that went into it is in its model."""
    levels = [f"{noise.mean:.5g} {noise.std:.5g}" for noise in model.noise]
    chosen = vars(model.chosen) | {"time_context": model.chosen.time_context or 0}
    settings = ", ".join(f"{name}={chosen[name]!r}" for name in _SETTINGS.split())
    footprints = [footprint.tolist() for footprint in model.footprints]
    text = f"({list(shapes)}, {levels}, ({model.method!r}, Config({settings}), {footprints}))"
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def description(network: Mapping[str, Any], normalisation: Normalisation) -> str:
    """What release 1 hashed with the weights, to name a model in its results. ``network`` is in format 2."""
    fields = ", ".join(f"{name}={network[_RENAMED.get(name, name)]!r}" for name in _NETWORK_FIELDS.split())
    return f"(Architecture({fields}), Normalisation(means={normalisation.means!r}, stds={normalisation.stds!r}))"
