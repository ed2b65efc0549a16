"""The few files that are open at a time. Images hold none themselves, so a folder may have any number."""

from __future__ import annotations

import atexit
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from n2v.errors import FileError, InputError, MissingFileError, N2VError
from n2v.images.axes import POSITION
from n2v.images.formats import format_of
from n2v.images.formats.base import Series
from n2v.images.lazy import SectionArray

MAX_OPEN_FILES = 2  # an image and its result, which are read side by side
_MAX_REASON_LENGTH = 200  # characters of a library's message that ours quotes


class _Stamp(NamedTuple):
    """What changes when a file is rewritten or replaced."""

    modified: int
    size: int
    inode: int


@dataclass(frozen=True)
class _OpenFile:
    stamp: _Stamp
    series: list[Series]
    closing: ExitStack


_open_files: OrderedDict[Path, _OpenFile] = OrderedDict()  # the one that was used last comes last
_lock = threading.RLock()  # the formats' libraries are not thread-safe


@contextmanager
def opened(path: Path) -> Iterator[list[Series]]:
    """The images in a file, for use inside the ``with`` block only. Whatever fails there is reported as the file's."""
    with _lock, _reporting_errors(path):
        yield _current(path).series


@atexit.register
def close_files() -> None:
    """Close every file. Each is opened again when it is next used."""
    with _lock:
        while _open_files:
            _close_oldest()


def _close_oldest() -> None:
    _, file = _open_files.popitem(last=False)
    file.closing.close()


@contextmanager
def _reporting_errors(path: Path) -> Iterator[None]:
    """Libraries meet damaged files with every kind of exception; users get one kind."""
    try:
        yield
    except N2VError:
        raise
    except FileNotFoundError as error:
        raise MissingFileError(f"{path}: no such file or folder") from error
    except PermissionError as error:
        raise FileError(f"{path}: cannot be read (permission denied)") from error
    except Exception as error:
        reason = f"{type(error).__name__}: {str(error).strip()[:_MAX_REASON_LENGTH]}"
        raise InputError(f"{path}: truncated, damaged or not an image of this format ({reason})") from error


def _current(path: Path) -> _OpenFile:
    """The file as it is now: the one that is open already, unless it has changed since."""
    status = path.stat()
    stamp = _Stamp(status.st_mtime_ns, status.st_size, status.st_ino)
    key = path.absolute()
    if key in _open_files and _open_files[key].stamp != stamp:
        _open_files.pop(key).closing.close()
    if key not in _open_files:
        _open_files[key] = _open(path, stamp)
    _open_files.move_to_end(key)
    while len(_open_files) > MAX_OPEN_FILES:
        _close_oldest()
    return _open_files[key]


def _open(path: Path, stamp: _Stamp) -> _OpenFile:
    file_format = format_of(path)
    if path.is_file() and stamp.size == 0:
        raise InputError(f"{path}: the file is empty")
    with ExitStack() as closing:
        found = file_format.open(path.absolute(), closing)
        if not found:
            raise InputError(f"{path}: the file holds no image")
        singles = [single for series in found for single in _split_positions(series)]
        return _OpenFile(stamp, singles, closing.pop_all())


def _split_positions(series: Series) -> Iterator[Series]:
    """One series for each stage position."""
    if POSITION not in series.axes:
        yield series
        return
    axis = series.axes.index(POSITION)
    for index in range(series.data.shape[axis]):
        section = replace(
            series,
            data=SectionArray(series.data, axis, index),
            axes=series.axes.replace(POSITION, "", 1),
            name=f"{series.name} position {index}".strip(),
        )
        yield from _split_positions(section)
