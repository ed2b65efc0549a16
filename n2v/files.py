"""Writing files so that they appear whole or not at all."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from n2v.errors import FileError, N2VError, OutputExistsError

PathLike = str | os.PathLike[str]


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def _nearest_existing(path: Path) -> Path:
    return next(folder for folder in path.absolute().parents if folder.exists())


def check_output(path: Path, *, overwrite: bool, size: int = 0) -> None:
    """Raise now whatever would stop ``size`` bytes from being written to ``path`` later."""
    with writing(path):
        if path.is_dir() and not is_zarr(path):
            raise OutputExistsError(f"{path}: this is a folder; give a file name")
        if path.exists() and not overwrite:
            raise OutputExistsError(f"{path}: already exists. Choose another name, or pass --overwrite")
        folder = _nearest_existing(path)
        tempfile.TemporaryFile(dir=folder).close()
        free = shutil.disk_usage(folder).free
    if size > free:
        raise FileError(f"{path}: no space left on the disk ({size / 1e6:,.1f} MB needed, {free / 1e6:,.1f} MB free)")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report an operating-system error as one that names ``path``."""
    try:
        yield
    except N2VError:
        raise
    except OSError as error:
        raise FileError(f"{path}: cannot be written ({error.strerror or error})") from error


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def atomic(path: Path, *, resumable: bool = False) -> Iterator[Path]:
    """Yield a name to build a file or folder under, and move it to ``path`` on success.

    ``resumable`` keeps unfinished work, from before and after a failure.
    """
    partial = path.with_name(path.name + ".partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not resumable:
            remove(partial)
        try:
            yield partial
            _publish(partial, path)
        except BaseException:
            if not resumable:
                with suppress(OSError):
                    remove(partial)
            raise


def _publish(partial: Path, path: Path) -> None:
    if partial.is_file():
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
    if path.exists() and (is_zarr(path) or (partial.is_dir() and path.is_file())):
        # A rename cannot replace a folder, so the old one steps aside first.
        old = path.with_name(path.name + ".replaced")
        remove(old)
        path.rename(old)
        partial.rename(path)
        remove(old)
    else:
        partial.replace(path)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)
