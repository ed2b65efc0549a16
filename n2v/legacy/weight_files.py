"""The two ways in which n2v 0.3.x stores weights: Keras 2's HDF5, and a TensorFlow SavedModel."""

from __future__ import annotations

import re
import tempfile
import zipfile
from pathlib import Path, PurePosixPath
from typing import IO

import h5py
import numpy as np

from n2v.files import atomic
from n2v.legacy.networks import BLUR_KERNEL, StoredWeights, reads_last_channel, stored_steps
from n2v.model.file.archive import MAX_BYTES, MAX_COMPRESSION, reading
from n2v.model.graph import Role
from n2v.model.model import Model

_OWN_CHANNEL = "n2v_reads_own_channel"
_LAST_KERAS_2 = "2.13.1"  # the last that n2v 0.3.3 runs on
_SAVED_VARIABLE = re.compile(r"layer_with_weights-(?P<layer>\d+)/(?P<part>\w+)/\.ATTRIBUTES/VARIABLE_VALUE")
_SAVED_PARTS = ("kernel", "bias", "gamma", "beta", "moving_mean", "moving_variance", "blur_kernel")
_FLOAT_BYTES = 4


def read_h5(file: Path | IO[bytes]) -> StoredWeights:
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


def has_keras_3_layout(path: Path) -> bool:
    """Whether this is a file of weights as Keras 3 writes them."""
    if not h5py.is_hdf5(path):
        return False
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


def read_saved_model(archive: zipfile.ZipFile, index: str) -> StoredWeights:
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
