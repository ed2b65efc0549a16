"""The record that a result's file keeps of how it was made."""

from __future__ import annotations

import numpy as np

from n2v import __version__
from n2v.footprint import footprint_name
from n2v.images.image import Image
from n2v.images.metadata import ResultRecord
from n2v.model.model import Model


def result_record(model: Model, image: Image, *, tta: bool, dtype: np.dtype) -> ResultRecord:
    """The record for denoising ``image`` with these options."""
    source = getattr(image.data, "path", None)
    return {
        "version": __version__,
        "model": model.fingerprint,
        "method": model.method,
        "footprints": [footprint_name(footprint) for footprint in model.footprints],
        "steps": model.history[-1]["step"] if model.history else None,
        "settings": model.settings,
        "history": [
            {key: round(record[key], 6) for key in ("step", "loss", "validation_loss") if key in record}
            for record in model.history[:: 1 + len(model.history) // 40]
        ],
        "tta": tta,
        "dtype": dtype.name,
        "axes": image.axes,
        "source": source
        and [source.name, source.stat().st_size, source.stat().st_mtime_ns, image.metadata.get("series")],
    }


def is_same_result(found: ResultRecord, wanted: ResultRecord, model: Model) -> bool:
    """Whether a file with the record ``found`` holds the pixels that ``wanted`` describes."""
    return all(found.get(key) == wanted.get(key) for key in ("model", "tta", "dtype", "axes", "source"))
