"""The .n2v file: a zip of one JSON document and NumPy arrays. Reading it runs no code from it."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from pydantic import JsonValue, ValidationError

from n2v import __version__
from n2v.config import Config, stated
from n2v.errors import FileError, MissingFileError, ModelError, N2VError, N2VWarning
from n2v.files import atomic
from n2v.footprint import parse_footprint
from n2v.imaging.movies.context import TimeContext
from n2v.model.checkpoint import Checkpoint, Position, RunIdentity, ScheduleState
from n2v.model.file import schema
from n2v.model.file.graph_checks import check_graph
from n2v.model.file.migrations import MIGRATIONS, Contents
from n2v.model.graph import Graph, Op, Role, Step, Weights
from n2v.model.model import Choice, Guarantee, HistoryEntry, Model, Spending
from n2v.model.normalisation import Normalisation
from n2v.model.steering import Steering
from n2v.observing.flaws import Corrections
from n2v.observing.noise.record import Noise
from n2v.observing.noise.spectrum import Colour

DOCUMENT = "model.json"
PACKAGED = "model.n2v"
"""The name under which a BioImage.IO package carries the model it was made from."""

# Limits that no real model comes near, so that a damaged or hostile one cannot fill the memory.
MAX_BYTES = 2 * 10**9
MAX_TEXT = 16 * 2**20
MAX_COMPRESSION = 50  # trained weights hardly compress at all

_FOLDERS = ("weights/", "steering/", "checkpoint/")
_ARRAY_TYPE = "<f4"
_ARRAY_VERSION = (1, 0)
_REASON_LENGTH = 200  # characters of a library's message that are worth showing


class Stored(NamedTuple):
    """What a file stands for."""

    model: Model
    checkpoint: Checkpoint | None = None


def write_model(path: Path, model: Model, checkpoint: Checkpoint | None = None) -> None:
    """Write a file, which appears whole or not at all."""
    with atomic(path) as partial, partial.open("wb") as file:
        _pack(file, Stored(model, checkpoint))


def read_model(path: Path) -> Stored:
    """Read a file of any released format."""
    with reading(path), path.open("rb") as file:
        return _unpack(file, path)


def to_bytes(model: Model) -> bytes:
    """The file's content, which is also what a pickle holds, so that the migrations serve it too."""
    file = io.BytesIO()
    _pack(file, Stored(model))
    return file.getvalue()


def from_bytes(content: bytes, name: object) -> Model:
    """The model in a file's content. ``name`` is for messages."""
    return _unpack(io.BytesIO(content), name).model


def _pack(file: IO[bytes], stored: Stored) -> None:
    """Write the zip to an open file."""
    contents = _to_contents(stored)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(DOCUMENT, json.dumps(contents.document))
        for name, array in contents.arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                plain = np.asarray(array, _ARRAY_TYPE, order="C")
                np.lib.format.write_array(member, plain, _ARRAY_VERSION, allow_pickle=False)


def _unpack(file: IO[bytes], name: object) -> Stored:
    """Read the zip from an open file. ``name`` is for messages."""
    with zipfile.ZipFile(file) as archive:
        packed = file.seek(0, io.SEEK_END)
        check_unpacked_size(name, archive, packed)
        if archive.getinfo(DOCUMENT).file_size > MAX_TEXT + packed:  # a network for each of many channels is long
            raise ValueError(f"{DOCUMENT} is too large")
        document = json.loads(archive.read(DOCUMENT))
        _check_version(name, document["format_version"])
        members = [member for member in archive.namelist() if member.startswith(_FOLDERS)]
        arrays = {member.removesuffix(".npy"): _array(archive, member) for member in members if member.endswith(".npy")}
    contents = Contents(document, arrays)
    for version in range(document["format_version"], schema.FORMAT_VERSION):
        contents = MIGRATIONS[version](contents)
    return _from_contents(contents)


def _array(archive: zipfile.ZipFile, member: str) -> np.ndarray:
    """Unlike ``np.load``, this allocates only what the member holds, whatever its header claims."""
    stream = io.BytesIO(archive.read(member))
    np.lib.format.read_magic(stream)
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    if is_fortran or dtype != _ARRAY_TYPE:
        raise ValueError(f"{member} is not a float32 array")
    return np.frombuffer(stream.read(), dtype).reshape(shape).astype(np.float32)


def check_unpacked_size(name: object, archive: zipfile.ZipFile, packed: int) -> None:
    """Refuse a zip that unpacks to far more than its ``packed`` bytes."""
    size = sum(member.file_size for member in archive.infolist())
    if size > min(MAX_BYTES, MAX_COMPRESSION * packed + MAX_TEXT):
        raise ModelError(f"{name}: it unpacks to {size / 1e6:,.0f} MB, which is more than a model of its size can hold")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a damaged model provokes into an error that names it."""
    try:
        yield
    except (ModelError, FileError, N2VWarning):  # a caller may have made warnings errors
        raise
    except FileNotFoundError as error:
        raise MissingFileError(f"{path}: no such model") from error
    except PermissionError as error:
        raise FileError(f"{path}: cannot be read (permission denied)") from error
    except Exception as error:
        raise ModelError(f"{path}: damaged, or not an n2v model ({_reason(error)[:_REASON_LENGTH]})") from error


def _reason(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or DOCUMENT
        return f"{place}: {first['msg'].removeprefix('Value error, ')}"
    if isinstance(error, N2VError | ValueError):
        return str(error)
    return f"{type(error).__name__}: {error}"


def _check_version(name: object, version: object) -> None:
    """Refuse a format that this release does not know. A newer one may differ in every way, so this comes first."""
    if type(version) is not int or version < 1:
        raise ValueError(f"{version!r} is not a format version")
    if version > schema.FORMAT_VERSION:
        raise ModelError(
            f"{name}: it has format version {version}, and n2v {__version__} reads "
            f"versions up to {schema.FORMAT_VERSION}. Install a newer n2v"
        )


# Between the program's classes and a file's contents


def _to_contents(stored: Stored) -> Contents:
    """What to write, in the current format."""
    model, checkpoint = stored
    document = schema.Document.model_validate(
        {
            "written_by": __version__,
            "method": model.method,
            "graph": model.graph.to_dict(),
            "steered_for": model.steering.colours if model.steering else (),
            "corrections": model.corrections,
            "picked_channels": model.picked_channels,
            "normalisation": model.normalisation,
            "footprints": [footprint.astype(int).tolist() for footprint in model.footprints],
            "chosen_settings": _settings(model.chosen),
            "used_settings": _settings(model.used),
            "recipe": model.recipe,
            "seed": model.seed,
            "noise": model.noise,
            "history": model.history,
            "privacy": model.guarantee,
            "former_fingerprints": model.former_fingerprints,
            "checkpoint": checkpoint,
        }
    )
    arrays = {f"weights/{name}": array for name, array in model.weights.items()}
    if model.steering:
        arrays |= {f"steering/{name}": array for name, array in model.steering.arrays.items()}
    if checkpoint is not None:
        for owner, owned in checkpoint.arrays.items():
            arrays |= {f"checkpoint/{owner}/{name}": array for name, array in owned.items()}
    return Contents(document.model_dump() | {"graph": document.graph.model_dump(exclude_defaults=True)}, arrays)


def _from_contents(contents: Contents) -> Stored:
    """What contents in the current format stand for. Raises a ValueError if they are not valid."""
    document = schema.Document.model_validate(contents.document)
    graph = _graph(document.graph)
    weights = _under("weights/", contents.arrays)
    colours = tuple(map(_colour, document.steered_for))
    model = Model(
        graph=graph,
        weights={name: weights[name] for name in graph.parameters if name in weights},
        normalisation=Normalisation(**dict(document.normalisation)),
        footprints=tuple(parse_footprint(np.array(footprint), graph.rank) for footprint in document.footprints),
        method=document.method,
        steering=Steering(_under("steering/", contents.arrays), colours) if colours else None,
        corrections=Corrections(**dict(document.corrections)),
        picked_channels=document.picked_channels,
        chosen=_config(document.chosen_settings),
        used=_config(document.used_settings),
        recipe=tuple(Choice(**dict(choice)) for choice in document.recipe),
        seed=document.seed,
        noise=tuple(replace(Noise(**dict(noise)), colour=_colour(noise.colour)) for noise in document.noise),
        history=_history(document.history),
        guarantee=_guarantee(document.privacy) if document.privacy else None,
    ).formerly(document.former_fingerprints)
    model.check_weights()
    if document.checkpoint is None:
        return Stored(model)
    return Stored(model, _checkpoint(document.checkpoint, _under("checkpoint/", contents.arrays)))


# The folder for logs stays out of files, both ways: a shared model must not name it, or make n2v write somewhere.
_LOCAL_SETTING = "tensorboard"


def _settings(config: Config) -> dict[str, JsonValue]:
    settings = {name: value for name, value in stated(config).items() if name != _LOCAL_SETTING}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in settings.items()}


def _config(settings: dict[str, Any]) -> Config:
    return Config(**{name: value for name, value in settings.items() if name != _LOCAL_SETTING})


def _graph(stored: schema.Graph) -> Graph:
    fields = dict(stored)
    fields.update(context=TimeContext(**dict(stored.context)), steps=tuple(map(_step, stored.steps)))
    graph = Graph(**fields)
    check_graph(graph)
    return graph


def _step(stored: schema.Step) -> Step:
    op = Op.__members__.get(stored.op.upper())
    role = Role.__members__.get(stored.role.upper())
    if op is None or role is None:
        raise ValueError(f"its step {stored.name} is of an unknown kind: {stored.op!r} as {stored.role!r}")
    fields = dict(stored)
    fields.update(op=op, role=role, picks=range(*stored.picks))
    return Step(**fields)


def _colour(stored: schema.Colour) -> Colour:
    return Colour(**dict(stored))


def _history(entries: Iterable[schema.HistoryEntry]) -> tuple[HistoryEntry, ...]:
    return tuple(HistoryEntry(**dict(entry)) for entry in entries)


def _guarantee(stored: schema.Guarantee) -> Guarantee:
    runs = tuple(Spending(**dict(run)) for run in stored.runs)
    return Guarantee(epsilon=stored.epsilon, delta=stored.delta, unit=stored.unit, runs=runs)


def _checkpoint(state: schema.Checkpoint, arrays: Weights) -> Checkpoint:
    owners = {path.partition("/")[0] for path in arrays}
    return Checkpoint(
        identity=RunIdentity(**dict(state.identity)),
        position=Position(**dict(state.position)),
        elapsed=state.elapsed,
        schedule=ScheduleState(**dict(state.schedule)),
        history=_history(state.history),
        arrays={owner: _under(f"{owner}/", arrays) for owner in owners},
        finished=state.finished,
        recipe=state.recipe,
    )


def _under(prefix: str, arrays: Weights) -> Weights:
    return {path.removeprefix(prefix): array for path, array in arrays.items() if path.startswith(prefix)}
