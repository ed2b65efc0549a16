"""Format 1, which release 1 wrote. Its document was the fields of that release's classes, as they stood."""

from __future__ import annotations

from typing import Any

from n2v.model.file.conversion import Contents
from n2v.model.model import Model

_NETWORK_FIELDS = {
    "channels": "channels",
    "pools": "pools",
    "down": "down",
    "middle": "middle",
    "up": "up",
    "kernel": "kernel",
    "joint": "joint",
    "time_context": "time_context",
    "pooling": "pooling",
    "merge": "merge",
    "top_skip": "top_skip",
    "batch_norm": "batch_norm",
    "residual": "residual",
    "separable": "separable",
    "sensitivity": "sensitivity",
    "gains": "detail_gains",
    "restore": "restoration_boxes",
    "last_relu": "last_relu",
    "reads_last_channel": "reads_last_channel",
}
"""The network's fields in release 1, in their order, each with its name now."""

_MOVED_ARRAYS = {"checkpoint/errors": "checkpoint/best_errors/validation"}


def to_format_2(contents: Contents) -> Contents:
    """Rename and regroup. No number changes."""
    old = contents.document
    used = dict(old["settings"])
    seed = used.pop("seed", None)
    document = {
        "format": old["format"],
        "format_version": 2,
        "written_by": old["written_by"],
        "method": old["method"],
        "network": {now: old["architecture"][then] for then, now in _NETWORK_FIELDS.items()},
        "preprocessing": [{"kind": "normalisation", "values": old["normalisation"]}],
        "footprints": old["footprints"],
        "chosen_settings": old["config"],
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
        # Release 1 kept one hash of the images and of its own classes. What went into it is in the model too,
        # but for the images' shapes.
        "identity": {
            "images": None,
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


def fingerprint(model: Model) -> str:
    """The fingerprint by which the results of release 1 name this model."""
    network = ", ".join(f"{then}={getattr(model.architecture, now)!r}" for then, now in _NETWORK_FIELDS.items())
    normalisation = model.preprocessing.normalisation
    scales = f"means={normalisation.means!r}, stds={normalisation.stds!r}"
    return model.digest(f"(Architecture({network}), Normalisation({scales}))")
