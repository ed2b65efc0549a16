"""Where an array's pixels really are, whether they have changed there, and which outputs would harm them.

An output never is, contains or lies inside an input, by whatever name either is reached.
"""

from __future__ import annotations

import functools
import hashlib
import mmap
import os
import pickle
import sys
import zlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import MethodType
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from n2v.errors import InputError
from n2v.files import is_zarr, working_names
from n2v.imaging.image import Image
from n2v.io.folders import real_path
from n2v.io.formats import is_folder
from n2v.io.open_files import FileArray, opened, reporting_errors
from n2v.io.plane_folder import FolderArray

# An array of these libraries is a recipe that refers to other arrays, or to files by their names.
_WRAPPERS = ("dask", "xarray", "n2v")
_CONTAINERS = (list, tuple, set, frozenset)
_CALLS = (functools.partial, MethodType)
_DIGEST_DIGITS = 16  # 64 bits


class Place(NamedTuple):
    """Some storage that holds pixels."""

    home: Path | int
    """A file, a Zarr folder, or a number for a store that is not on a disk. 0 is the memory of this process."""
    part: range | str | None = None
    """The bytes, or the name within ``home``. None for all of it."""

    def overlaps(self, other: Place) -> bool:
        """Whether writing to one can change the other."""
        if isinstance(self.home, Path) and isinstance(other.home, Path):
            if not self.home.samefile(other.home):
                return self.home in other.home.parents or other.home in self.home.parents
        elif self.home != other.home:
            return False
        if isinstance(self.part, range) and isinstance(other.part, range):
            return self.part.start < other.part.stop and other.part.start < self.part.stop
        if isinstance(self.part, str) and isinstance(other.part, str):
            return self.part == other.part
        return True


def places(array: object) -> set[Place]:
    """All storage that an array, or an ``Image``, can be seen to depend on."""
    found: set[Place] = set()
    if isinstance(array, Image):
        found.update(*map(_named, array.metadata.get("files", ())))
        array = array.data
    for source in _sources(array):
        found.update(_places_of(source))
    return found


def paths(found: Iterable[Place]) -> list[Path]:
    """The files and Zarr folders among some places."""
    return sorted({place.home for place in found if isinstance(place.home, Path)})


def sources_of(image: Image) -> list[Path]:
    """The files and Zarr folders that an image lies in, which no output may harm."""
    return paths(places(image))


def pixel_files_of(image: Image) -> list[Path]:
    """The same, for watching: of a Zarr plate only the image's own array, since the whole may have a million chunks."""
    data = image.data
    if isinstance(data, FileArray) and data.path.is_dir():
        with opened(data.path) as found:
            return paths(places(found[data.index].data)) or [data.path]
    return sources_of(image)


def _sources(array: object) -> Iterator[object]:
    """The arrays and names that ``array`` is made of."""
    seen: dict[int, object] = {}
    waiting = [array]
    while waiting:
        item = waiting.pop()
        if id(item) in seen or isinstance(item, type):
            continue
        seen[id(item)] = item
        if hasattr(type(item), "source_files"):
            yield from item.source_files()  # type: ignore[attr-defined]
        elif isinstance(item, dict):
            waiting += item.values()
        elif isinstance(item, _CONTAINERS):
            waiting += item
        elif isinstance(item, _CALLS) or type(item).__module__.partition(".")[0] in _WRAPPERS:
            waiting.append(_parts(item))
        else:
            yield item


def _parts(wrapper: object) -> object:
    """The arguments and the state from which ``pickle`` would rebuild an object.

    Neither Dask nor xarray has a call that names the files under an array. But both send arrays to other processes,
    so all that one needs is stated here, in any of their releases.
    """
    return wrapper.__reduce_ex__(pickle.DEFAULT_PROTOCOL)[1:3]


def _places_of(source: Any) -> list[Place]:
    if isinstance(source, str | os.PathLike):
        return _named(source)
    if isinstance(source, np.ndarray):
        return [Place(0, range(*byte_bounds(source))), *_mapped(source)]
    if _is_instance(source, "h5py", "Dataset") and source:  # a closed one is false
        return _named(source.file.filename, source.name)
    if _is_instance(source, "zarr", "Array"):
        return _zarr_places(source.store, source.path)
    if any(_is_instance(source, "tifffile", name) for name in ("TiffFile", "TiffPageSeries", "TiffPage", "TiffFrame")):
        return _tiff_places(source)
    return []


def _is_instance(source: object, library: str, name: str) -> bool:
    return library in sys.modules and isinstance(source, getattr(sys.modules[library], name))


def _named(name: str | os.PathLike[str], part: range | str | None = None) -> list[Place]:
    if os.path.isfile(name) or (name and os.path.isdir(name) and is_zarr(Path(name))):
        return [Place(real_path(name), part)]
    return []


def _mapped(array: np.ndarray) -> list[Place]:
    """The bytes of a file, if ``array`` is a memmap or a view of one."""
    whole: Any = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not (isinstance(whole.base, mmap.mmap) and getattr(whole, "filename", None)):
        return []
    start, stop = byte_bounds(array)
    shift = whole.offset - byte_bounds(whole)[0]
    return _named(whole.filename, range(start + shift, stop + shift))


def _zarr_places(store: Any, name: str) -> list[Place]:
    """Of the array with this name in a store."""
    if _is_instance(store, "zarr.storage", "WrapperStore"):  # one that logs or caches
        inner = [part for part in _sources(_parts(store)) if _is_instance(part, "zarr.abc.store", "Store")]
        return [place for part in inner for place in _zarr_places(part, name)]
    if type(store).__module__.startswith("tifffile"):  # its view of a TIFF's series, or of a sequence of files
        return list(places(_parts(store)))
    root = getattr(store, "root", None) or getattr(store, "path", "")
    on_disk = _named(root, name) if os.path.isfile(root) else root and _named(Path(root, name))  # a file is a zip
    return on_disk or [Place(hash(str(store)), name)]  # its address, which for one in memory tells whose it is


def _tiff_places(source: Any) -> list[Place]:
    """Of an open TIFF, or of one of its series or pages."""
    pages = source.pages if getattr(source, "is_multifile", False) else [source]
    files = {getattr(page, "parent", page).filehandle.path for page in pages if page is not None}
    return [place for file in files for place in _named(file)]


def _statuses(sources: Iterable[Path]) -> Iterator[tuple[str, os.stat_result]]:
    """Of each file, also those within a Zarr folder, under a name that moving the whole does not change."""
    for source in sources:
        if not source.is_dir():
            yield source.name, source.stat()
        for folder, subfolders, names in os.walk(source, followlinks=False):
            subfolders.sort()
            for name in sorted(names):
                if not name.startswith((".DS_Store", "._")):  # a Mac's Finder writes these on a mere look
                    yield Path(folder, name).relative_to(source).as_posix(), Path(folder, name).stat()


def state(sources: Iterable[Path]) -> str:
    """A digest that changes when any of these files, or any chunk in these folders, is rewritten."""
    digest = hashlib.sha256()
    for name, status in _statuses(sources):
        digest.update(repr((name, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()[:_DIGEST_DIGITS]


def pixel_state(image: Image) -> str | int | None:
    """A value that changes when the pixels do. None where only reading a lazy array could tell."""
    with reporting_errors(Path(image.name)):
        if files := pixel_files_of(image):
            return state(files)
    if not isinstance(image.data, np.ndarray):
        return None
    checksum = 0
    for array in (np.ma.getdata(image.data), np.asarray(np.ma.getmask(image.data))):
        for part in np.nditer(array, ["external_loop", "buffered", "zerosize_ok"]):
            checksum = zlib.crc32(np.asarray(part).tobytes(), checksum)
    return checksum


@contextmanager
def unchanged(sources: Sequence[Path], name: str) -> Iterator[None]:
    """Raise at the end if the files were written to meanwhile: what was read would be a mixture of old and new."""
    with reporting_errors(Path(name)):
        before = state(sources)
    yield
    with reporting_errors(Path(name)):
        after = state(sources)
    if after != before:
        raise InputError(f"{name}: it changed while it was being read. Wait until it is complete, and try again")


def last_change(sources: Iterable[Path]) -> int:
    """When any of them was last written, in nanoseconds."""
    return max((status.st_mtime_ns for _, status in _statuses(sources)), default=0)


class Protected:
    """Files, and folders that are one image, which no output may harm. An ordinary folder may still get outputs."""

    def __init__(self, inputs: Iterable[Path], plane_folders: Iterable[Path] = ()) -> None:
        self._plane_folders = set(map(file_identity, plane_folders))
        """Folders whose files are one input image."""
        self._inputs: dict[Hashable, Path] = {}
        folders: dict[Path, Path] = {}
        for path in inputs:
            for name in _real_names(path):
                if not is_folder(name):
                    self._inputs[file_identity(name)] = path
                folders.update(dict.fromkeys((name, *name.parents) if name.is_dir() else name.parents, path))
        self._holders = {file_identity(folder): path for folder, path in folders.items()}
        """The folders above the inputs, each with an input that it holds."""

    @classmethod
    def of(cls, images: Sequence[Image]) -> Protected:
        """Everything that these images lie in."""
        folders = [image.data.folder for image in images if isinstance(image.data, FolderArray)]
        return cls([path for image in images for path in sources_of(image)], folders)

    def check(self, output: Path) -> None:
        """Raise an ``InputError`` if writing ``output`` would change an input."""
        if file_identity(output.parent) in self._plane_folders:
            raise InputError(
                f"{output}: the files of this folder are one input image, and the result would become a part of it. "
                "Choose another folder"
            )
        if relation := self._relation(output):
            raise InputError(f"{output}: this {relation}. The raw data is never replaced; choose another name")

    def _relation(self, output: Path) -> str | None:
        if file_identity(output) in self._inputs:
            return "is also an input"
        for replaced in (output, *working_names(output)):
            identity = file_identity(replaced)
            # An ordinary folder is never replaced: it is refused as an output file, or receives outputs.
            is_safe = replaced == output and is_folder(output)
            if not is_safe and (held := self._inputs.get(identity) or self._holders.get(identity)):
                return f"would replace the input {held}"
        for name in (real_path(output), real_path(output.parent) / output.name):
            for parent in name.parents:
                if around := self._inputs.get(file_identity(parent)):
                    return f"lies inside the input {around}"
        return None


def _real_names(path: Path) -> list[Path]:
    """Where an input is named and where it really is; for an image folder, also where the links in it lead."""
    names = [real_path(path), real_path(path.parent) / path.name]
    if path.is_dir() and not is_folder(path):
        names += [real_path(member) for member in path.iterdir() if member.is_symlink()]
    return names


def file_identity(path: Path) -> Hashable:
    """The same for two names of one file: through links, hard links, mounts, or a disk that ignores case."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)  # some shares have no inodes
