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

_ZARR_MARKERS = ("zarr.json", ".zgroup", ".zarray")  # of Zarr 3, and of a group and an array of Zarr 2


def is_zarr(path: Path) -> bool:
    """Whether ``path`` is the folder of a Zarr group or array, whatever its name."""
    return any((path / name).is_file() for name in _ZARR_MARKERS)


def _nearest_existing_parent(path: Path) -> Path:
    return next(folder for folder in path.absolute().parents if folder.exists())


def check_output(path: Path, *, overwrite: bool, size: int = 0) -> None:
    """Raise now whatever would stop ``size`` bytes from being written to ``path`` later."""
    with writing(path):
        if path.is_dir() and not is_zarr(path):
            raise OutputExistsError(f"{path}: this is a folder; give a file name")
        if path.exists() and not overwrite:
            raise OutputExistsError(f"{path}: already exists. Choose another name, or pass --overwrite")
        folder = _nearest_existing_parent(path)
        tempfile.TemporaryFile(dir=folder).close()  # raises if the folder takes no new files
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
    """Delete a file, a link, or a folder with all that it holds. It need not exist."""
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
    """Give finished work its name, in place of any earlier file or Zarr."""
    if partial.is_file():
        with partial.open("rb+") as file:
            os.fsync(file.fileno())  # or a power cut could leave the name without the content
    folder_replaces_file = partial.is_dir() and path.is_file()
    if is_zarr(path) or folder_replaces_file:
        # A rename replaces only a file with a file, so the old one steps aside first.
        old = path.with_name(path.name + ".replaced")
        remove(old)
        path.rename(old)
        partial.rename(path)
        remove(old)
    else:
        partial.replace(path)


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file that appears whole or not at all."""
    with atomic(path) as partial:
        partial.write_bytes(content)
