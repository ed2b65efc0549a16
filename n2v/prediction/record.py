"""The record that a result's file keeps of how it was made."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

import numpy as np

from n2v import __version__
from n2v.config import stated
from n2v.errors import N2VError
from n2v.footprint import footprint_name
from n2v.imaging.image import Image, channel_count
from n2v.imaging.metadata import ResultRecord
from n2v.io import storage
from n2v.io.open_files import FileArray
from n2v.io.plane_folder import FolderArray
from n2v.io.reading import read
from n2v.model.model import Model
from n2v.observing.flaws.corrected_stack import CorrectedStack

# The loss curve is thinned and rounded to what a plot can show, since it goes into every result's header.
CURVE_POINTS = 40
CURVE_DIGITS = 6
_CURVE_KEYS = ("step", "loss", "validation_loss")


def result_record(model: Model, stack: CorrectedStack, *, tta: bool, dtype: np.dtype) -> ResultRecord:
    """The record for denoising an image with these options."""
    image = stack.image
    inputs = storage.pixel_files_of(image)
    thinned = model.history[:: 1 + len(model.history) // CURVE_POINTS]
    privacy = {"privacy": model.guarantee.to_dict()} if model.guarantee else {}
    return {
        "version": __version__,
        "model": model.fingerprint,
        "method": model.method,
        "footprints": [footprint_name(footprint) for footprint in model.footprints],
        "steps": model.history[-1].step if model.history else None,
        "settings": {**asdict(model.used), "seed": model.seed, **privacy} if stated(model.used) else {},
        "history": [
            {key: round(value, CURVE_DIGITS) for key, value in entry.to_dict().items() if key in _CURVE_KEYS}
            for entry in thinned
        ],
        "tta": tta,
        "mask": "".join(mask.state() for mask in stack.masks) or None,
        "only_channels": None if len(stack.changed) == channel_count(image) else stack.changed,
        "dtype": dtype.name,
        "axes": image.axes,
        "source": _source(image),
        "source_state": storage.state(inputs) if inputs else None,
    }


def _source(image: Image) -> list[str | int | None] | None:
    if isinstance(image.data, FolderArray):  # ``source_state`` has the sizes and times of its files
        return [image.data.folder.name, None, None, image.metadata.get("series")]
    if not isinstance(image.data, FileArray):
        return None
    path = image.data.path
    status = path.stat()
    return [path.name, status.st_size, status.st_mtime_ns, image.metadata.get("series")]


def record_in(path: Path) -> ResultRecord:
    """The record that a file holds. Empty if it has none, or is absent or damaged."""
    try:
        return read(path).metadata.get("n2v", {})
    except N2VError:
        return {}


def is_of_this_release(output: Path) -> bool:
    """Whether this release made ``output``. Another may have found other flaws, and so have given other pixels."""
    return record_in(output).get("version") == __version__


def is_result_of(output: Path, model: Model, stack: CorrectedStack, *, tta: bool, dtype: np.dtype) -> bool:
    """Whether ``output`` holds what any release made of the image as it is now, with this model and options."""
    found = record_in(output)
    wanted = result_record(model, stack, tta=tta, dtype=dtype)
    if found.get("model") not in (model.fingerprint, *model.former_fingerprints):
        return False
    if tta and found.get("footprints") != wanted["footprints"]:  # which decide the views, and not the fingerprint
        return False
    if any(found.get(key) != wanted.get(key) for key in ("tta", "mask", "only_channels", "dtype", "axes", "source")):
        return False
    if "source_state" in found:
        return found["source_state"] == wanted["source_state"]
    # Release 1 recorded one file, which ``source`` has vouched for. Chunks and further files must predate the result.
    others = [path for path in storage.pixel_files_of(stack.image) if path.is_dir() or path.name != _name(found)]
    return storage.last_change(others) <= storage.last_change([output])


def _name(record: ResultRecord) -> object:
    source = record.get("source")
    return source and source[0]
