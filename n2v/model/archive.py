"""The .n2v file: a zip of one JSON document and NumPy arrays. Reading it runs no code from it."""

from __future__ import annotations

import io
import json
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from n2v import __version__
from n2v.blindspot.patches import Normalisation
from n2v.config import Config
from n2v.errors import FileError, MissingFileError, ModelError, N2VError
from n2v.files import atomic
from n2v.footprint import parse_footprint
from n2v.methods.recipe import METHODS
from n2v.model.architecture import Architecture
from n2v.model.model import Checkpoint, Model
from n2v.noise.measure import Noise

FORMAT_VERSION = 1
DOCUMENT = "model.json"
MAX_BYTES = 2 * 10**9
MAX_TEXT = 16 * 2**20


def write_model(path: Path, model: Model, checkpoint: Checkpoint | None = None) -> None:
    document = {
        "format": "n2v",
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "method": model.method,
        "architecture": asdict(model.architecture),
        "normalisation": asdict(model.normalisation),
        "footprints": [footprint.astype(int).tolist() for footprint in model.footprints],
        "config": asdict(replace(model.config, tensorboard=None)),
        "settings": model.settings,
        "noise": [asdict(noise) for noise in model.noise],
        "history": model.history,
        "checkpoint": checkpoint and checkpoint.state,
    }
    arrays = {f"weights/{name}": array for name, array in model.weights.items()}
    arrays |= {f"checkpoint/{name}": array for name, array in (checkpoint.arrays if checkpoint else {}).items()}
    with atomic(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        archive.writestr(DOCUMENT, json.dumps(document))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, np.asarray(array, "<f4", order="C"), (1, 0), allow_pickle=False)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a damaged model provokes into an error that names it."""
    try:
        yield
    except (ModelError, FileError):
        raise
    except FileNotFoundError as error:
        raise MissingFileError(f"{path}: no such model") from error
    except PermissionError as error:
        raise FileError(f"{path}: cannot be read (permission denied)") from error
    except Exception as error:
        reason = str(error) if isinstance(error, N2VError | ValueError) else f"{type(error).__name__}: {error}"
        raise ModelError(f"{path}: damaged, or not an n2v model ({reason[:200]})") from error


def check_unpacked_size(path: Path, archive: zipfile.ZipFile, packed: int) -> None:
    size = sum(member.file_size for member in archive.infolist())
    if size > min(MAX_BYTES, 50 * packed + MAX_TEXT):
        raise ModelError(f"{path}: it unpacks to {size / 1e6:,.0f} MB, which is more than a model of its size can hold")


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    stream = io.BytesIO(archive.read(name))
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    if fortran or dtype != "<f4":
        raise ValueError(f"{name} is not a float32 array")
    return np.frombuffer(stream.read(), dtype).reshape(shape).astype(np.float32)


def check_model(model: Model) -> Model:
    architecture, normalisation = model.architecture, model.normalisation
    for name, shape in architecture.weight_shapes.items():
        if model.weights[name].shape != shape:
            raise ValueError(f"{name} has the shape {model.weights[name].shape}, but the network needs {shape}")
        if not np.isfinite(model.weights[name]).all():
            raise ValueError(f"{name} holds NaN or infinite values; the training that made it diverged")
    parts = (normalisation.means, normalisation.stds, model.footprints, model.noise or model.footprints)
    if any(len(part) != architecture.channels for part in parts):
        raise ValueError(f"its normalisation or footprints do not fit {architecture.channels} channels")
    if not all(map(math.isfinite, normalisation.means + normalisation.stds)) or min(normalisation.stds) < 0:
        raise ValueError("its normalisation is not valid")
    for noise in model.noise:
        levels = [noise.mean, noise.std, noise.low, noise.high, noise.sigma, *noise.intensities, *noise.sigmas]
        curves = [*noise.correlation.values(), *noise.correlation_map]
        if not (
            all(map(math.isfinite, levels + [value for curve in curves for value in curve]))
            and all(curves)
            and len(noise.intensities) == len(noise.sigmas) >= bool(noise.sigma)
        ):
            raise ValueError("its description of the noise is not valid")
    if not all(
        isinstance(value, int | float) for record in model.history for value in (record["step"], *record.values())
    ):
        raise ValueError("its history is not valid")
    if model.method not in METHODS:
        raise ValueError(f"its method {model.method!r} is unknown")
    return model


def read_model(path: Path) -> tuple[Model, Checkpoint | None]:
    with reading(path), zipfile.ZipFile(path) as archive:
        check_unpacked_size(path, archive, path.stat().st_size)
        if archive.getinfo(DOCUMENT).file_size > MAX_TEXT:
            raise ValueError(f"{DOCUMENT} is too large")
        document = json.loads(archive.read(DOCUMENT))
        if document["format_version"] != FORMAT_VERSION:
            raise ModelError(
                f"{path}: it has format version {document['format_version']}, and n2v {__version__} reads "
                f"version {FORMAT_VERSION}. Install a newer n2v"
            )
        architecture = Architecture.from_dict(document["architecture"])
        model = Model(
            architecture=architecture,
            weights={name: _array(archive, f"weights/{name}.npy") for name in architecture.weight_shapes},
            normalisation=Normalisation(**{k: tuple(map(float, v)) for k, v in document["normalisation"].items()}),
            footprints=tuple(
                np.asarray(parse_footprint(np.array(f), architecture.rank)) for f in document["footprints"]
            ),
            method=document["method"],
            config=replace(Config(**document["config"]), tensorboard=None),
            settings=dict(document["settings"]),
            noise=tuple(Noise(**noise) for noise in document["noise"]),
            history=tuple(dict(record) for record in document["history"]),
        )
        check_model(model)
        if not document["checkpoint"]:
            return model, None
        names = [name for name in archive.namelist() if name.startswith("checkpoint/")]
        arrays = {name.removeprefix("checkpoint/").removesuffix(".npy"): _array(archive, name) for name in names}
        return model, Checkpoint(state=document["checkpoint"], arrays=arrays)
