"""The files of a 0.3.x model: in its folder, beside an .h5 file, or in an exported zip.

The weights are in Keras 2's HDF5, or in a TensorFlow SavedModel.
"""

from __future__ import annotations

import io
import json
import re
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

import h5py
import numpy as np

from n2v.errors import ModelError, warn
from n2v.files import atomic
from n2v.legacy.networks import BLUR_KERNEL, StoredConfig, StoredWeights, reads_last_channel, stored_model, stored_steps
from n2v.model.file.archive import MAX_BYTES, MAX_COMPRESSION, MAX_TEXT, check_unpacked_size, reading
from n2v.model.graph import Role
from n2v.model.model import Model

CONFIG = "config.json"
H5_SUFFIXES = (".h5", ".hdf5")

_OWN_CHANNEL = "n2v_reads_own_channel"
_LAST_KERAS_2 = "2.13.1"  # the last that n2v 0.3.3 runs on
_SAVED_VARIABLE = re.compile(r"layer_with_weights-(?P<layer>\d+)/(?P<part>\w+)/\.ATTRIBUTES/VARIABLE_VALUE")
_SAVED_PARTS = ("kernel", "bias", "gamma", "beta", "moving_mean", "moving_variance", "blur_kernel")
_FLOAT_BYTES = 4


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
        return _assembled(path, config or _read_config(path.parent, path), _read_h5(path))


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
            return _assembled(path, config, _read_h5(io.BytesIO(members[chosen].read(chosen))))
        for name, archive in members.items():
            if name.endswith("variables/variables.index"):
                return _assembled(path, config, _read_saved_model(archive, name))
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


def _read_h5(file: Path | IO[bytes]) -> StoredWeights:
    """From a file of weights, or of a whole Keras model."""
    with h5py.File(file, "r") as h5:
        root = h5.get("model_weights", h5)
        if "layer_names" not in root.attrs:
            raise ValueError("these are not weights saved by n2v 0.3.x")
        groups = [root[name] for name in root.attrs["layer_names"]]
        layers = [[group[name] for name in group.attrs["weight_names"]] for group in groups]
        arrays = [array for layer in layers for array in layer]
        if any(array.external or array.is_virtual or array.file != h5 for array in arrays):
            raise ValueError("its weights point into other files")
        if sum(array.nbytes for array in arrays) > min(MAX_BYTES, MAX_COMPRESSION * h5.id.get_filesize()):
            raise ValueError("its weights claim an absurd size")
        loaded = [[np.asarray(array, np.float32) for array in layer] for layer in layers if layer]
        return StoredWeights(loaded, reads_own_channel=_OWN_CHANNEL in h5.attrs)


def is_keras_3_file(path: Path) -> bool:
    """Whether Keras 3 wrote it in a layout of its own, and so must read it."""
    if not h5py.is_hdf5(path):
        return path.suffix.lower() == ".keras"
    with reading(path), h5py.File(path, "r") as h5:
        return "layers" in h5 and "layer_names" not in h5.attrs


def write_h5(path: Path, model: Model) -> None:
    """In Keras 2's layout, which n2v 0.3.3 can load."""
    steps = stored_steps(model.graph)
    with atomic(path) as partial, h5py.File(partial, "w") as h5:
        for step in steps:
            parts = {part: model.weights[name] for part, name in step.weight_names.items()}
            if step.role is Role.BLUR:
                parts = {"blur_kernel": BLUR_KERNEL.repeat(step.channels, axis=2)}
            arrays = {f"{step.name}/{part}:0": array for part, array in parts.items()}
            group = h5.create_group(step.name)
            group.attrs["weight_names"] = [name.encode() for name in arrays]
            group.update(arrays)
        h5.attrs["layer_names"] = [step.name.encode() for step in steps]
        h5.attrs["backend"] = "tensorflow"
        h5.attrs["keras_version"] = _LAST_KERAS_2
        if not reads_last_channel(model.graph):
            h5.attrs[_OWN_CHANNEL] = True


def _read_saved_model(archive: zipfile.ZipFile, index: str) -> StoredWeights:
    """Only the variables are read, whose ``index`` is that member. The saved graph, which is code, is not."""
    from n2v.network.backend import tf

    layers: dict[int, dict[str, np.ndarray]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for member in archive.namelist():
            if member.startswith(index.removesuffix("index")):
                Path(folder, PurePosixPath(member).name).write_bytes(archive.read(member))
        reader = tf.train.load_checkpoint(str(Path(folder, "variables")))
        for key, shape in reader.get_variable_to_shape_map().items():
            if np.prod(shape, dtype=float) * _FLOAT_BYTES > MAX_BYTES:
                raise ValueError("its weights claim an absurd size")
            if match := _SAVED_VARIABLE.fullmatch(key):
                layers.setdefault(int(match["layer"]), {})[match["part"]] = reader.get_tensor(key)
    in_order = [layers[number] for number in sorted(layers)]
    return StoredWeights([[layer[part] for part in sorted(layer, key=_SAVED_PARTS.index)] for layer in in_order])
