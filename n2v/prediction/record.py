"""The record that a result's file keeps of how it was made."""

from __future__ import annotations

from dataclasses import asdict

import numpy as np

from n2v import __version__
from n2v.footprint import footprint_name
from n2v.images.image import Image
from n2v.images.metadata import ResultRecord
from n2v.model.file import format_1
from n2v.model.model import Model

# The loss curve is thinned and rounded to what a plot can show, since it goes into every result's header.
CURVE_POINTS = 40
CURVE_DIGITS = 6
_CURVE_KEYS = ("step", "loss", "validation_loss")


def result_record(model: Model, image: Image, *, tta: bool, dtype: np.dtype) -> ResultRecord:
    """The record for denoising ``image`` with these options."""
    thinned = model.history[:: 1 + len(model.history) // CURVE_POINTS]
    return {
        "version": __version__,
        "model": model.fingerprint,
        "method": model.method,
        "footprints": [footprint_name(footprint) for footprint in model.footprints],
        "steps": model.history[-1].step if model.history else None,
        "settings": {} if model.seed is None else {**asdict(model.used), "seed": model.seed},
        "history": [
            {key: round(value, CURVE_DIGITS) for key, value in entry.to_dict().items() if key in _CURVE_KEYS}
            for entry in thinned
        ],
        "tta": tta,
        "dtype": dtype.name,
        "axes": image.axes,
        "source": _source(image),
    }


def _source(image: Image) -> list[str | int | None] | None:
    path = getattr(image.data, "path", None)
    if not path:
        return None
    status = path.stat()
    return [path.name, status.st_size, status.st_mtime_ns, image.metadata.get("series")]


def is_same_result(found: ResultRecord, wanted: ResultRecord, model: Model) -> bool:
    """Whether a file with the record ``found`` holds the pixels that ``wanted`` describes."""
    same_model = found.get("model") in (model.fingerprint, format_1.fingerprint(model))
    return same_model and all(found.get(key) == wanted.get(key) for key in ("tta", "dtype", "axes", "source"))
