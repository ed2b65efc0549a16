"""The .n2v file: a zip of one JSON document and NumPy arrays. Reading it runs no code from it."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from pydantic import ValidationError

from n2v import __version__
from n2v.errors import FileError, MissingFileError, ModelError, N2VError, N2VWarning
from n2v.files import atomic
from n2v.model.checkpoint import Checkpoint
from n2v.model.file import format_1, format_2
from n2v.model.file.conversion import Contents, Stored, from_contents, to_contents
from n2v.model.file.schema import FORMAT_VERSION
from n2v.model.model import Model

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

MIGRATIONS: dict[int, Callable[[Contents], Contents]] = {1: format_1.to_format_2, 2: format_2.to_format_3}
"""For each released format, what turns it into the next."""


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
    contents = to_contents(stored)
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
    for version in range(document["format_version"], FORMAT_VERSION):
        contents = MIGRATIONS[version](contents)
    return from_contents(contents)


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
    if version > FORMAT_VERSION:
        raise ModelError(
            f"{name}: it has format version {version}, and n2v {__version__} reads "
            f"versions up to {FORMAT_VERSION}. Install a newer n2v"
        )
