"""Writing files so that they appear whole or not at all, from one run at a time, and name no private folders."""

from __future__ import annotations

import errno
import itertools
import json
import os
import re
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from n2v.errors import FileError, N2VError, Notice, OutputExistsError, warn

if TYPE_CHECKING:
    from filelock import BaseFileLock

PathLike = str | os.PathLike[str]
T = TypeVar("T")

_PAUSES = (0.02, 0.08, 0.2, 0.4, 0.8, 1.5)  # seconds, 3 in all: a virus scanner is done by then, and Excel will not be
_BUSY = (errno.EBUSY, errno.ETXTBSY)  # as a Windows share answers other systems. Windows itself denies permission
_ENDING = re.compile(r"(\.ome|\.bioimageio)?\.[^.]*$|$", re.IGNORECASE)
_WORD_START = r"(?<![^\s('\"])"
_ROOT = r"(?:[A-Za-z]:|\\|\.\.)?[/\\]"  # of a path that is absolute, or leaves the working folder
_FOLDER = r"(?:(?:[^/\\:\n]|:(?=[^\s/\\]))*[^/\\:\s][/\\])"  # a name may hold spaces, but ends in none
_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)  # as some network disks answer

_reserved_here: set[tuple[int, Path]] = set()
"""The locks that this process holds, each with its thread."""

JOURNAL = "n2v-blocks"  # lists the finished blocks of a result that is being written
_ZARR_3_NODE = "zarr.json"
_ZARR_GROUP = ".zgroup"
_ZARR_ARRAY = ".zarray"
_ZARR_ATTRIBUTES = ".zattrs"


def working_names(path: Path) -> tuple[Path, Path]:
    """Where an output is built, and where the one that it replaces steps aside. Writing deletes what is there."""
    return path.parent / f"{path.name}.partial", path.parent / f"{path.name}.replaced"


def check_output(path: Path, *, overwrite: bool, size: int = 0) -> None:
    """Raise now whatever would stop ``size`` bytes from being written to ``path`` later."""
    with writing(path):
        _check_replaceable(path)
        if path.exists() and not overwrite:
            advice = "Choose another name, or pass {}"
            raise OutputExistsError(Notice("exists", f"{path}: already exists", advice, "overwrite", True))
        folder = next((parent for parent in path.absolute().parents if os.path.lexists(parent)), None)
        if folder is None:
            raise FileError(f"{path}: cannot be written (there is no drive {path.anchor})")
        # Not through tempfile, which on Windows retries for ever where it has no permission.
        probe = folder / f".n2v-{secrets.token_hex(8)}"
        probe.touch(exist_ok=False)
        remove(probe)
        free = shutil.disk_usage(folder).free
    if size > free:
        raise FileError(f"{path}: no space left on the disk ({size / 1e6:,.1f} MB needed, {free / 1e6:,.1f} MB free)")


def _check_replaceable(path: Path) -> None:
    if not path.is_dir():
        return
    if not is_zarr(path):
        raise OutputExistsError(f"{path}: this is a folder; give a file name")
    if not holds_one_image(path):
        raise OutputExistsError(
            f"{path}: this Zarr group holds more than one image, or other data, which writing here would delete. "
            "Choose another name"
        )


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report an operating-system error as one that names ``path``."""
    try:
        yield
    except N2VError:
        raise
    except OSError as error:
        raise FileError(f"{path}: cannot be written ({error.strerror or error})") from error


def patiently(action: Callable[..., T], *arguments: Any, **options: Any) -> T:
    """Call ``action``, and again for some seconds while another program has its file open, as Windows minds that."""
    for pause in _PAUSES:
        try:
            return action(*arguments, **options)
        except OSError as error:
            if not _is_busy(error):
                raise
        time.sleep(pause)
    return action(*arguments, **options)


def _is_busy(error: OSError) -> bool:
    return isinstance(error, PermissionError) or error.errno in _BUSY


def remove(path: Path) -> None:
    """Delete a file, a link, or a folder with all that it holds. It need not exist."""
    if path.is_dir() and not path.is_symlink():
        patiently(shutil.rmtree, path)
    else:
        patiently(path.unlink, missing_ok=True)


@contextmanager
def reserved(path: Path) -> Iterator[None]:
    """Keep other runs and threads from writing ``path``. The lock ends with its process, however that dies."""
    lock_file = Path(os.path.realpath(path.parent), f".{path.name}.lock")
    holder = (threading.get_ident(), lock_file)
    if holder in _reserved_here:
        yield
        return
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = _acquired(lock_file)
    if lock is None:
        raise FileError(f"{path}: another run is writing it. Wait for that run, or choose another name")
    _reserved_here.add(holder)
    try:
        yield
    finally:
        _reserved_here.remove(holder)
        with suppress(OSError):  # on Windows, releasing removes it
            lock_file.unlink()  # while it is held, or it might be the next run's already
        lock.release()


def _acquired(lock_file: Path) -> BaseFileLock | None:
    """The lock, or None if another has it."""
    import filelock

    lock: BaseFileLock = filelock.FileLock(lock_file)
    with suppress(filelock.Timeout):
        try:
            lock.acquire(blocking=False)
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            lock = filelock.SoftFileLock(lock_file.with_suffix(".pid"))  # a file that names its process
            lock.acquire(blocking=False)
        return lock
    return None


@contextmanager
def atomic(path: Path, *, resumable: bool = False) -> Iterator[Path]:
    """Yield a name to build a file or folder under, and move it to ``path`` on success.

    ``resumable`` keeps unfinished work, from before and after a failure. Finished work that cannot take its name is
    kept under another. That is an error all the same, or the caller would take the old ``path`` for the new.
    """
    partial, _ = working_names(path)
    with reserved(path), writing(path):
        if not resumable:
            remove(partial)
        try:
            yield partial
            obstacle = _publish(partial, path)
        except BaseException:
            if not resumable:
                with suppress(OSError):
                    remove(partial)
            raise
        if obstacle:
            raise FileError(f"{obstacle}. The new one is complete, and was kept as {_keep_beside(partial, path)}")


def _publish(partial: Path, path: Path) -> str | None:
    """Give finished work its name, in place of any earlier file or Zarr. Returns what prevented that, if anything."""
    try:
        _check_replaceable(path)  # again, since the work may have taken hours
        if partial.is_file():
            with patiently(partial.open, "rb+") as file:
                os.fsync(file.fileno())  # or a power cut could leave the name without the content
        folder_replaces_file = partial.is_dir() and path.is_file()
        if is_zarr(path) or folder_replaces_file:
            _swap(partial, path)
        else:
            patiently(partial.replace, path)
    except OutputExistsError as error:
        return str(error)
    except OSError as error:
        if not _is_busy(error):
            raise
        return f"{path}: cannot be written, most likely as another program has it open ({error.strerror or error})"
    return None


def _swap(partial: Path, path: Path) -> None:
    """A rename replaces only a file with a file, so the old one steps aside first."""
    _, old = working_names(path)
    remove(old)
    patiently(path.rename, old)
    try:
        patiently(partial.rename, path)
    except BaseException:
        patiently(old.rename, path)
        raise
    try:
        remove(old)
    except OSError as error:
        warn(f"{old}: this is what {path.name} replaced. It could not be deleted ({error.strerror or error})")


def _keep_beside(partial: Path, path: Path) -> Path:
    """Give finished work a free name with the same ending, since the next run deletes ``partial``. Returns its path."""
    names = (_ENDING.sub(rf" (new {number})\g<0>", path.name, count=1) for number in itertools.count(1))
    kept = next(other for other in map(path.with_name, names) if not os.path.lexists(other))
    with suppress(OSError):
        return partial.rename(kept)
    try:  # it is ``partial`` that is held open, which still lets it be read
        (shutil.copytree if partial.is_dir() else shutil.copy)(partial, kept)
    except OSError:
        remove(kept)
        return partial
    with suppress(OSError):
        remove(partial)
    return kept


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file that appears whole or not at all."""
    with atomic(path) as partial:
        partial.write_bytes(content)


def without_folders(text: str, folders: Iterable[Path]) -> str:
    """For a file that is passed on: ``text`` with its paths starting below these folders, whose names may be private.

    Of a path that lies elsewhere, and is absolute or starts with ``..``, only the last part stays.
    """
    spellings = {Path(spell(folder)) for folder in folders for spell in (str, os.path.abspath, os.path.realpath)}
    known = _longest_first(os.path.join(folder, "") for folder in spellings if folder.parts)
    others = "|".join([*_longest_first(_existing_folders(text)), _ROOT + _FOLDER, r"\.\.[/\\]"])
    return re.sub(f"{_WORD_START}(?:{'|'.join([*known, f'(?:{others}){_FOLDER}*'])})", "", text)


def _longest_first(texts: Iterable[str]) -> list[str]:
    return sorted(map(re.escape, texts), key=len, reverse=True)


def _existing_folders(text: str) -> Iterator[str]:
    """Those that paths in the text lead through. A name may hold any character, so only the disk knows its end."""
    for root in re.finditer(_WORD_START + _ROOT, text):
        ends = (separator.end() for separator in re.compile(r"[/\\]").finditer(text, root.end()))
        yield from itertools.takewhile(os.path.isdir, (text[root.start() : end] for end in ends))


def common_folder(folders: Sequence[Path]) -> Path:
    """The deepest folder above all of them. An empty path if they are on different drives."""
    levels = zip(*(folder.parts for folder in folders), strict=False)
    shared = itertools.takewhile(lambda names: len(set(names)) == 1, levels)
    return Path(*(names[0] for names in shared))


def is_zarr(path: Path) -> bool:
    """Whether ``path`` is the folder of a Zarr group or array, whatever its name."""
    return any((path / name).is_file() for name in (_ZARR_3_NODE, _ZARR_GROUP, _ZARR_ARRAY))


def holds_one_image(path: Path) -> bool:
    """Whether a Zarr folder holds at most one array or one pyramid, and nothing else: no labels, tables or wells."""
    try:
        node = _document(path / _ZARR_3_NODE)
        if (path / _ZARR_ARRAY).is_file() or node.get("node_type") == "array":
            return True
        attributes = node.get("attributes") or _document(path / _ZARR_ATTRIBUTES)
        pyramids = attributes.get("ome", attributes).get("multiscales", [])
        levels = {path / str(level["path"]) for pyramid in pyramids for level in pyramid["datasets"]}
    except (ValueError, LookupError, TypeError, AttributeError):  # what cannot be understood is not ours to delete
        return False
    if pyramids:
        return len(pyramids) == 1 and _holds_only(path, levels)
    members = _members(path)
    return len(members) <= 1 and all(is_zarr(member) and holds_one_image(member) for member in members)


def _holds_only(group: Path, levels: set[Path]) -> bool:
    """Whether every member of a group is one of these levels, or a group on the way to one."""
    for member in _members(group):
        leads_to_level = any(member in level.parents for level in levels)
        if member not in levels and not (leads_to_level and _holds_only(member, levels)):
            return False
    return True


def _members(group: Path) -> list[Path]:
    names = (member.name for member in group.iterdir())
    return [group / name for name in names if name not in (_ZARR_3_NODE, JOURNAL) and not name.startswith(".")]


def _document(file: Path) -> dict[str, Any]:
    return json.loads(file.read_bytes()) if file.is_file() else {}
