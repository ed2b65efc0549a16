"""Models of n2v 0.3.x and earlier: config.json beside Keras 2 weights.

The layout comes from the weights' shapes, because the configuration does not say which release built the network.
"""

from __future__ import annotations

import io
import json
import re
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import numpy as np

from n2v.blindspot.patches import Normalisation
from n2v.errors import ModelError, warn
from n2v.files import atomic
from n2v.footprint import parse_footprint
from n2v.model.architecture import NORM_PARTS, Architecture, Step
from n2v.model.archive import MAX_BYTES, MAX_TEXT, check_model, check_unpacked_size, reading
from n2v.model.model import Model

Layers = list[list[np.ndarray]]
"""The weights of each layer that has any, in Keras' order."""

Loaded = tuple[Model, Mapping[str, Any]]
"""A model and its config.json."""

H5_SUFFIXES = (".h5", ".hdf5")
_OWN_CHANNEL = "n2v_reads_own_channel"
_BLUR = np.outer([1, 2, 1], [1, 2, 1]).astype(np.float32)[..., None, None] / 16


def new_model(config: Mapping[str, Any], rng: np.random.Generator) -> Model:
    """The untrained network that 0.3.3 builds for a configuration, with each channel wired to its own network."""
    rank, depth, first = config["n_dim"], config["unet_n_depth"], config["unet_n_first"]
    architecture = Architecture(
        channels=config["n_channel_in"],
        kernel=(config["unet_kern_size"],) * rank,
        pools=((2,) * rank,) * depth,
        down=tuple((first << n,) * 2 for n in range(depth)),
        middle=(first << depth, first << depth - 1),
        up=tuple((first << n * config["skip_skipone"], first << max(0, n - 1)) for n in range(depth)),
        joint=config["n_channel_in"] == 1 or not config["single_net_per_channel"],
        pooling="blur" if config["blurpool"] else "max",
        top_skip=not config["skip_skipone"],
        batch_norm=config["batch_norm"],
        residual=config["unet_residual"],
        last_relu=config["unet_last_activation"] == "relu",
    )
    return describe(config, architecture, architecture.initial_weights(rng))


def describe(config: Mapping[str, Any], architecture: Architecture, weights: dict[str, np.ndarray]) -> Model:
    """A model with the normalisation and footprint of a 0.3.x configuration."""
    means, stds = (np.ravel(config[key + "s" if key + "s" in config else key]) for key in ("mean", "std"))
    means, stds = (values.repeat(architecture.channels) if len(values) == 1 else values for values in (means, stds))
    footprint = np.asarray(parse_footprint(config.get("structN2Vmask"), architecture.rank))
    return Model(
        architecture=architecture,
        weights=weights,
        normalisation=Normalisation(tuple(map(float, means)), tuple(map(float, stds))),
        footprints=(footprint,) * architecture.channels,
        method="n2v2" if architecture.pooling == "blur" else "n2v",
    )


def _weighted_steps(architecture: Architecture) -> list[Step]:
    """In Keras' order: by depth, so the networks of several channels take turns."""
    steps = [s for s in architecture.plan.steps if s.op in ("conv", "norm") or s.name.endswith("_blur")]
    each = len(steps) // (1 if architecture.joint else architecture.channels)
    return [step for position in range(each) for step in steps[position::each]]


def _infer(config: Mapping[str, Any], layers: Layers, own_channel: bool) -> Architecture:
    kernels = [layer[0].shape for layer in layers if len(layer) == 2]
    if not kernels or len(kernels[0]) not in (4, 5):
        raise ValueError("the weights hold no 2D or 3D convolutions")
    channels = int(config.get("n_channel_in", kernels[0][-2]))
    joint = kernels[0][-2] == channels
    *kernels, _ = kernels[:: 1 if joint else channels]
    depth, rest = divmod(len(kernels) - 2, 4)
    if rest or depth < 1:
        raise ValueError(f"its {len(kernels) + 1} convolutions are not those of an n2v U-Net")
    pairs = tuple((a[-1], b[-1]) for a, b in zip(kernels[::2], kernels[1::2], strict=True))
    kernel = kernels[0][:-2]
    return Architecture.from_dict(
        {
            "channels": channels,
            "kernel": kernel,
            "pools": ((2,) * len(kernel),) * depth,
            "down": pairs[:depth],
            "middle": pairs[depth],
            "up": pairs[:depth:-1],
            "joint": joint,
            "pooling": "blur" if any(len(layer) == 1 for layer in layers) else "max",
            "top_skip": kernels[-2][-2] != kernels[-3][-1],
            "batch_norm": any(len(layer) == 4 for layer in layers),
            "residual": bool(config.get("unet_residual", False)),
            "last_relu": config.get("unet_last_activation") == "relu",
            "reads_last_channel": not joint and not own_channel,
        }
    )


def _assemble(source: Path, config: Mapping[str, Any], layers: Layers, own_channel: bool = False) -> Loaded:
    if config.get("probabilistic") or not {"means", "mean"} & set(config):
        raise ModelError(
            f"{source}: its config.json is not that of a Noise2Void model. Is it a CARE or StarDist model?"
        )
    architecture = _infer(config, layers, own_channel)
    steps = _weighted_steps(architecture)
    if len(steps) != len(layers) or config.get("n_dim", architecture.rank) != architecture.rank:
        raise ValueError("its weights do not fit its config.json")
    weights: dict[str, np.ndarray] = {}
    for step, layer in zip(steps, layers, strict=True):
        if step.op in ("conv", "norm"):
            parts = ("kernel", "bias") if step.op == "conv" else NORM_PARTS
            weights |= {f"{step.name}.{part}": array for part, array in zip(parts, layer, strict=True)}
        elif not np.allclose(layer[0], _BLUR):
            raise ValueError("its blur kernel is not n2v's")
    model = check_model(describe(config, architecture, weights))
    if architecture.reads_last_channel:
        warn(
            f"{source}: n2v 0.3.x had a fault that fed the last channel to every channel's network. These weights were "
            "trained that way and are loaded that way, so all output channels derive from the last one. "
            "Retrain the model"
        )
    return model, config


def _read_h5(file: Any) -> tuple[Layers, bool]:
    with h5py.File(file, "r") as h5:
        root = h5.get("model_weights", h5)
        if "layer_names" not in root.attrs:
            raise ValueError("these are not weights saved by n2v 0.3.x")
        layers = [
            [root[layer][name] for name in root[layer].attrs["weight_names"]] for layer in root.attrs["layer_names"]
        ]
        arrays = [array for layer in layers for array in layer]
        if any(array.external or array.is_virtual or array.file != h5 for array in arrays):
            raise ValueError("its weights point into other files")
        if sum(array.nbytes for array in arrays) > min(MAX_BYTES, 50 * h5.id.get_filesize()):
            raise ValueError("its weights claim an absurd size")
        return [[np.asarray(a, np.float32) for a in layer] for layer in layers if layer], _OWN_CHANNEL in h5.attrs


def _read_saved_model(archive: zipfile.ZipFile, index: str) -> Layers:
    """Only the variables are read; the saved graph, which is code, is not."""
    from n2v.network.runtime import tf

    order = ("kernel", "bias", "gamma", "beta", "moving_mean", "moving_variance", "blur_kernel")
    found: dict[int, dict[int, np.ndarray]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in archive.namelist():
            if name.startswith(index.removesuffix("index")):
                (Path(folder) / PurePosixPath(name).name).write_bytes(archive.read(name))
        reader = tf.train.load_checkpoint(str(Path(folder) / "variables"))
        for key, shape in reader.get_variable_to_shape_map().items():
            if np.prod(shape, dtype=float) * 4 > MAX_BYTES:
                raise ValueError("its weights claim an absurd size")
            if match := re.fullmatch(r"layer_with_weights-(\d+)/(\w+)/\.ATTRIBUTES/VARIABLE_VALUE", key):
                found.setdefault(int(match[1]), {})[order.index(match[2])] = reader.get_tensor(key)
    return [[found[i][part] for part in sorted(found[i])] for i in sorted(found)]


def _preferred(names: list[str]) -> str:
    """The best weights if there are any, else the first of ``names``."""
    return next((name for name in names if "best" in PurePosixPath(name).name), names[0])


def _from_zip(path: Path) -> Loaded:
    outer = zipfile.ZipFile(path)
    with outer:
        check_unpacked_size(path, outer, path.stat().st_size)
        archives = [
            outer,
            *(zipfile.ZipFile(io.BytesIO(outer.read(n))) for n in outer.namelist() if n.endswith(".zip")),
        ]
        members: dict[str, zipfile.ZipFile] = {}
        for archive in archives:
            check_unpacked_size(path, archive, path.stat().st_size)
            members |= {name: archive for name in archive.namelist() if not PurePosixPath(name).name.startswith(".")}
        configs = [name for name in members if PurePosixPath(name).name == "config.json"]
        if len({members[name].read(name) for name in configs}) > 1:
            raise ModelError(f"{path}: it holds several models. Unpack it, and give one model's folder")
        config = json.loads(members[configs[0]].read(configs[0])) if configs else read_config(path.parent, path)
        if weights := [name for name in members if name.lower().endswith(H5_SUFFIXES)]:
            chosen = _preferred(weights)
            return _assemble(path, config, *_read_h5(io.BytesIO(members[chosen].read(chosen))))
        for name, archive in members.items():
            if name.endswith("variables/variables.index"):
                return _assemble(path, config, _read_saved_model(archive, name))
    raise ModelError(f"{path}: the zip holds no weights (an .h5 file or a TensorFlow SavedModel)")


def read_config(folder: Path, source: Path) -> dict[str, Any]:
    file = folder / "config.json"
    if not file.is_file():
        raise ModelError(f"{source}: there is no config.json with it, and a 0.3.x model keeps its normalisation there")
    with reading(file), file.open("rb") as stream:
        return dict(json.loads(stream.read(MAX_TEXT)))


def read_legacy(path: Path, config: Mapping[str, Any] | None = None) -> Loaded:
    """From a model's folder, an .h5 beside its config.json, or an exported zip."""
    with reading(path):
        if path.is_dir():
            config = config or read_config(path, path)
            files = [f for f in path.iterdir() if f.suffix.lower() in H5_SUFFIXES and not f.name.startswith(".")]
            if not files:
                raise ModelError(f"{path}: the folder holds no weights (.h5). Was the model ever trained?")
            path = path / _preferred([f.name for f in sorted(files, key=lambda f: -f.stat().st_mtime)])
        elif path.stat() and path.suffix.lower() not in H5_SUFFIXES:
            return _from_zip(path)
    with reading(path):
        return _assemble(path, config or read_config(path.parent, path), *_read_h5(path))


def write_h5(path: Path, model: Model) -> None:
    """Keras 2's layout, which n2v 0.3.3 can load."""
    names = []
    with atomic(path) as partial, h5py.File(partial, "w") as h5:
        for step in _weighted_steps(model.architecture):
            parts = {n.rpartition(".")[2]: w for n, w in model.weights.items() if n.rpartition(".")[0] == step.name}
            parts = {part: parts[part] for part in ("kernel", "bias", *NORM_PARTS) if part in parts}
            parts = parts or {"blur_kernel": _BLUR.repeat(step.channels, axis=2)}
            group = h5.create_group(step.name)
            group.attrs["weight_names"] = [f"{step.name}/{part}:0".encode() for part in parts]
            for part, array in parts.items():
                group[f"{step.name}/{part}:0"] = array
            names.append(step.name.encode())
        h5.attrs.update({"layer_names": names, "backend": "tensorflow", "keras_version": "2.13.1"})
        if not model.architecture.reads_last_channel:
            h5.attrs[_OWN_CHANNEL] = True


def rewired(model: Model) -> Model:
    """For further training: each channel's network reads its own channel."""
    return replace(model, architecture=replace(model.architecture, reads_last_channel=False))
