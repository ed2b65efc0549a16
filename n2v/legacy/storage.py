"""The networks of n2v 0.3.x as models, and their files: in a folder, beside an .h5 file, or in an exported zip.

The weights are in Keras 2's HDF5, or in a TensorFlow SavedModel. A stored network's layout comes from their shapes,
because its configuration does not say which release built it.
"""

from __future__ import annotations

import io
import json
import re
import tempfile
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import h5py
import numpy as np

from n2v.errors import ModelError, warn
from n2v.files import PathLike, atomic, check_output
from n2v.footprint import parse_footprint
from n2v.model.file.archive import MAX_BYTES, MAX_COMPRESSION, MAX_TEXT, check_unpacked_size, reading
from n2v.model.file.graph_checks import check_graph
from n2v.model.file.migrations import OldNetwork, with_own_channels
from n2v.model.graph import PARTS, Graph, Op, Role, Step, Weights
from n2v.model.model import Model
from n2v.model.normalisation import Normalisation

StoredConfig = Mapping[str, Any]
"""The contents of a config.json."""

BLUR_KERNEL = np.outer([1, 2, 1], [1, 2, 1]).astype(np.float32)[..., None, None] / 16
"""What 0.3.x stores as the weights of N2V2's blur."""

_CONVOLUTIONS_PER_LEVEL = 4  # two on the way down, two on the way up
_CONVOLUTIONS_IN_THE_MIDDLE = 2


class StoredWeights(NamedTuple):
    """Weights as Keras 2 lists them."""

    layers: list[list[np.ndarray]]
    """The arrays of each layer that has any."""
    reads_own_channel: bool = False
    """Whether they were trained by this package, which does not have 0.3.x's wiring fault."""


def new_model(config: StoredConfig, rng: np.random.Generator) -> Model:
    """The untrained network that 0.3.3 builds for a configuration, with each channel wired to its own network."""
    rank = config["n_dim"]
    depth = config["unet_n_depth"]
    widths = [config["unet_n_first"] * 2**level for level in range(depth + 1)]
    # 0.3.3 starts every block on the way up with the first level's filters, unless the top skip is left out.
    rising = widths if config["skip_skipone"] else [widths[0]] * depth
    graph = OldNetwork(
        channels=config["n_channel_in"],
        kernel=(config["unet_kern_size"],) * rank,
        pools=((2,) * rank,) * depth,
        down=tuple((width, width) for width in widths[:-1]),
        middle=(widths[-1], widths[-2]),
        up=tuple((rising[level], widths[max(0, level - 1)]) for level in range(depth)),
        joint=config["n_channel_in"] == 1 or not config["single_net_per_channel"],
        pooling="blur" if config["blurpool"] else "max",
        top_skip=not config["skip_skipone"],
        batch_norm=config["batch_norm"],
        residual=config["unet_residual"],
        last_relu=config["unet_last_activation"] == "relu",
    ).graph()
    return configured_model(config, graph, graph.initial_weights(rng))


def configured_model(config: StoredConfig, graph: Graph, weights: Weights) -> Model:
    """A model with the normalisation and the footprint of a configuration."""

    def per_channel(name: str) -> tuple[float, ...]:
        stored = np.ravel(config[f"{name}s"] if f"{name}s" in config else config[name])  # once there was just one
        if len(stored) not in (1, graph.channels):
            raise ValueError(f"its normalisation does not fit {graph.channels} channels")
        return tuple(map(float, np.broadcast_to(stored, graph.channels)))

    footprint = parse_footprint(config.get("structN2Vmask"), graph.rank)
    return Model(
        graph=graph,
        weights=weights,
        normalisation=Normalisation(per_channel("mean"), per_channel("std")),
        footprints=(footprint,) * graph.channels,
        method="n2v2" if any(step.role is Role.BLUR for step in graph.steps) else "n2v",
    )


def stored_model(config: StoredConfig, stored: StoredWeights) -> Model:
    """The model that stored weights and their configuration describe. Raises a ValueError if they are not sound."""
    network = _inferred(config, stored)
    graph = network.graph()
    check_graph(graph)
    steps = stored_steps(graph)
    if len(steps) != len(stored.layers) or config.get("n_dim", graph.rank) != graph.rank:
        raise ValueError("its weights do not fit its config.json")
    weights: Weights = {}
    for step, layer in zip(steps, stored.layers, strict=True):
        if step.role is not Role.BLUR:
            weights.update(zip(step.weight_names.values(), layer, strict=True))
        elif not np.allclose(layer[0], BLUR_KERNEL):
            raise ValueError("its blur kernel is not n2v's")
    model = configured_model(config, graph, weights)
    model.check_weights()
    return model.formerly(network.fingerprints([weights[name] for name in graph.parameters], model.normalisation))


def reads_last_channel(graph: Graph) -> bool:
    """Whether it has the wiring fault of 0.3.x."""
    return with_own_channels(graph) != graph


def stored_steps(graph: Graph) -> list[Step]:
    """The steps that have stored weights, in Keras' order: by depth, so the networks of several channels take turns."""
    steps = [step for step in graph.steps if step.weight_names or step.role is Role.BLUR]
    per_network = len(steps) // graph.networks
    return [step for position in range(per_network) for step in steps[position::per_network]]


def _inferred(config: StoredConfig, stored: StoredWeights) -> OldNetwork:
    shapes = [layer[0].shape for layer in stored.layers if len(layer) == len(PARTS[Op.CONV])]
    if not shapes or len(shapes[0]) not in (4, 5):
        raise ValueError("the weights hold no 2D or 3D convolutions")
    *kernel, inputs, _ = shapes[0]
    channels = int(config.get("n_channel_in", inputs))
    joint = inputs == channels
    of_one_network = shapes if joint else shapes[::channels]
    hidden = of_one_network[:-1]
    depth, rest = divmod(len(hidden) - _CONVOLUTIONS_IN_THE_MIDDLE, _CONVOLUTIONS_PER_LEVEL)
    if rest or depth < 1:
        raise ValueError(f"its {len(of_one_network)} convolutions are not those of an n2v U-Net")
    blocks = tuple((first[-1], second[-1]) for first, second in zip(hidden[::2], hidden[1::2], strict=True))
    *_, top_block_inputs, _ = hidden[-2]
    return OldNetwork(
        channels=channels,
        kernel=tuple(kernel),
        pools=((2,) * len(kernel),) * depth,
        down=blocks[:depth],
        middle=blocks[depth],
        up=tuple(reversed(blocks[depth + 1 :])),
        joint=joint,
        pooling="blur" if any(len(layer) == 1 for layer in stored.layers) else "max",
        top_skip=top_block_inputs != blocks[-2][-1],
        batch_norm=any(len(layer) == len(PARTS[Op.NORM]) for layer in stored.layers),
        residual=bool(config.get("unet_residual", False)),
        last_relu=config.get("unet_last_activation") == "relu",
        reads_last_channel=not joint and not stored.reads_own_channel,
    )


# The files

CONFIG = "config.json"
H5_SUFFIXES = (".h5", ".hdf5")

_OWN_CHANNEL = "n2v_reads_own_channel"
_KERAS_3_WEIGHTS = ".weights.h5"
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


def use_old_files(keras_model: Any, current: Callable[[], Model], load_old: Callable[[Path], None]) -> None:
    """Replace its ``save``, ``save_weights`` and ``load_weights``. Keras 3's own files are still left to Keras."""
    stock = type(keras_model)

    def saving(stock_method: Callable[..., None]) -> Callable[..., None]:
        def save(filepath: PathLike, overwrite: bool = True, *args: Any, **options: Any) -> None:
            path = Path(filepath)
            if path.suffix.lower() not in H5_SUFFIXES or path.name.endswith(_KERAS_3_WEIGHTS):
                stock_method(keras_model, filepath, overwrite, *args, **options)
                return
            check_output(path, overwrite=overwrite)
            write_h5(path, current())

        return save

    def load_weights(filepath: PathLike, *args: Any, **options: Any) -> None:
        path = Path(filepath)
        if path.suffix.lower() in H5_SUFFIXES and not is_keras_3_file(path):
            load_old(path)
        else:
            stock.load_weights(keras_model, filepath, *args, **options)

    keras_model.save = saving(stock.save)
    keras_model.save_weights = saving(stock.save_weights)
    keras_model.load_weights = load_weights
