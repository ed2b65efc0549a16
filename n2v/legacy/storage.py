"""Finding a 0.3.x model's configuration and weights: in its folder, beside an .h5 file, or in an exported zip."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from n2v.errors import ModelError, warn
from n2v.legacy.networks import StoredConfig, StoredWeights, reads_last_channel, stored_model
from n2v.legacy.weight_files import read_h5, read_saved_model
from n2v.model.file.archive import MAX_TEXT, check_unpacked_size, reading
from n2v.model.model import Model

CONFIG = "config.json"
H5_SUFFIXES = (".h5", ".hdf5")


class OldModel(NamedTuple):
    """A model and its config.json."""

    model: Model
    config: StoredConfig


def read_legacy(path: Path, config: StoredConfig | None = None) -> OldModel:
    """Open a model. A ``config`` that is given takes the place of the one beside the weights."""
    with reading(path):
        path.stat()  # a missing model is reported as that
        if path.is_dir():
            config = config or _read_config(path, path)
            path = _weights_in(path)
        elif path.suffix.lower() not in H5_SUFFIXES:
            return _from_zip(path)
    with reading(path):
        return _assembled(path, config or _read_config(path.parent, path), read_h5(path))


def _read_config(folder: Path, source: Path) -> StoredConfig:
    file = folder / CONFIG
    if not file.is_file():
        raise ModelError(f"{source}: there is no {CONFIG} with it, and a 0.3.x model keeps its normalisation there")
    with reading(file), file.open("rb") as stream:
        return dict(json.loads(stream.read(MAX_TEXT)))


def _weights_in(folder: Path) -> Path:
    files = [file for file in folder.iterdir() if file.suffix.lower() in H5_SUFFIXES and not file.name.startswith(".")]
    if not files:
        raise ModelError(f"{folder}: the folder holds no weights (.h5). Was the model ever trained?")
    newest_first = sorted(files, key=lambda file: -file.stat().st_mtime)
    return folder / _preferred([file.name for file in newest_first])


def _preferred(names: Sequence[str]) -> str:
    """The best weights if there are any, else the first of ``names``."""
    return next((name for name in names if "best" in PurePosixPath(name).name), names[0])


def _from_zip(path: Path) -> OldModel:
    with zipfile.ZipFile(path) as outer:
        members = _members(path, outer)
        configs = {archive.read(name) for name, archive in members.items() if PurePosixPath(name).name == CONFIG}
        if len(configs) > 1:
            raise ModelError(f"{path}: it holds several models. Unpack it, and give one model's folder")
        config = json.loads(configs.pop()) if configs else _read_config(path.parent, path)
        if names := [name for name in members if name.lower().endswith(H5_SUFFIXES)]:
            chosen = _preferred(names)
            return _assembled(path, config, read_h5(io.BytesIO(members[chosen].read(chosen))))
        for name, archive in members.items():
            if name.endswith("variables/variables.index"):
                return _assembled(path, config, read_saved_model(archive, name))
    raise ModelError(f"{path}: the zip holds no weights (an .h5 file or a TensorFlow SavedModel)")


def _members(path: Path, outer: zipfile.ZipFile) -> dict[str, zipfile.ZipFile]:
    """The visible members of a zip and of the zips in it, each with the zip that holds it."""
    packed = path.stat().st_size
    check_unpacked_size(path, outer, packed)
    inner = [zipfile.ZipFile(io.BytesIO(outer.read(name))) for name in outer.namelist() if name.endswith(".zip")]
    members: dict[str, zipfile.ZipFile] = {}
    for archive in (outer, *inner):
        check_unpacked_size(path, archive, packed)
        members |= {name: archive for name in archive.namelist() if not PurePosixPath(name).name.startswith(".")}
    return members


def _assembled(source: Path, config: StoredConfig, weights: StoredWeights) -> OldModel:
    if config.get("probabilistic") or not {"means", "mean"} & set(config):
        raise ModelError(f"{source}: its {CONFIG} is not that of a Noise2Void model. Is it a CARE or StarDist model?")
    model = stored_model(config, weights)
    if reads_last_channel(model.graph):
        warn(
            f"{source}: n2v 0.3.x had a fault that fed the last channel to every channel's network. These weights were "
            "trained that way and are loaded that way, so all output channels derive from the last one. "
            "Retrain the model"
        )
    return OldModel(model, config)
