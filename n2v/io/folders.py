"""Finding the images in a folder, and in a tree of folders."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from n2v.errors import FileError, InputError, N2VError, Notice, warn
from n2v.io.formats import FILE_SET_SUFFIXES, SUFFIXES, is_folder
from n2v.io.open_files import opened
from n2v.io.plane_folder import are_named_alike

_UNFINISHED = (".partial", ".replaced")  # the endings that `atomic` works under
_PLANE_NDIM = 2


def real_path(path: str | os.PathLike[str]) -> Path:
    """``path`` without links. Unlike ``Path.resolve``, this takes a loop of links on every version of Python."""
    return Path(os.path.realpath(path))


def find_files(
    path: Path, *, axes: str | None = None, recursive: bool = False, leaving_out: Path | None = None
) -> list[Path]:
    """What ``read`` is to open for an input: ``path`` itself, or the images in it if it is a folder.

    A multi-file set is listed once, and a folder whose files are one image by ``axes`` is listed in their place.
    A search never enters the subfolder ``leaving_out``.
    """
    if not is_folder(path):
        return [path]
    if recursive:
        found = _without_results(path, _TreeSearch(path, axes, leaving_out).images_under(path))
    else:
        files = image_files(path)
        found = [path] if _are_one_image(files, axes) else files
    if not found:
        facts = f"{path}: the folder holds no images ({', '.join(SUFFIXES)})"
        if recursive:
            raise InputError(f"{facts}; nor do its subfolders")
        raise InputError(Notice("no_images", facts, "Subfolders are searched only with {}", "recursive", True))
    return found


def images_under(folder: Path) -> list[Path]:
    """Every image file in a tree."""
    return _TreeSearch(folder, None, None).images_under(folder)


def _without_results(top: Path, found: list[Path]) -> list[Path]:
    """Leave out what n2v made from raw images in the same tree. It must be neither denoised again nor trained on."""
    made_from = {path: _source_name(path) for path in found}
    raw_names = {path.name for path, source in made_from.items() if source is None}
    results = [path for path in found if made_from[path] in raw_names]
    if results:
        warn(f"{top}: {len(results)} earlier result(s) in it are left out, such as {results[0]}")
    return [path for path in found if made_from[path] not in raw_names]


def _source_name(path: Path) -> str | None:
    """The name of the input that n2v made this file from, if it did."""
    with suppress(N2VError, LookupError, TypeError), opened(path) as found:
        return str((found[0].metadata["n2v"]["source"] or [])[0])
    return None


def is_one_image(path: Path, axes: str | None) -> bool:
    """Whether ``path`` is a file, or a folder whose files are one image by ``axes``."""
    return not is_folder(path) or (axes is not None and _are_one_image(image_files(path), axes))


def image_files(folder: Path) -> list[Path]:
    """The image files in one folder. A multi-file set is listed once."""
    return _images_among(_visible_entries(folder))


def files_of(path: Path) -> list[Path]:
    """The files that hold an image: a folder's, or a file with the others of its set."""
    if not is_folder(path):
        return [path, *_files_of_set(path)]
    try:
        return image_files(path)
    except FileError:  # reported when it is read
        return []


def _visible_entries(folder: Path) -> list[Path]:
    try:
        return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        raise FileError(f"{folder}: cannot be read ({error.strerror})") from error


def _images_among(entries: Iterable[Path]) -> list[Path]:
    files: list[Path] = []
    in_listed_sets: set[Path] = set()
    for entry in entries:
        if entry.suffix.lower() in SUFFIXES and not is_folder(entry) and real_path(entry) not in in_listed_sets:
            files.append(entry)
            in_listed_sets |= _files_of_set(entry)
    return files


def _files_of_set(file: Path) -> set[Path]:
    """All files of the multi-file set that ``file`` belongs to, if any."""
    if file.suffix.lower() in FILE_SET_SUFFIXES:
        with suppress(N2VError), opened(file) as found:  # a bad file is reported when it is used
            parts = {part for series in found for part in series.metadata.get("files", ())}
            return {real_path(Path(part)) for part in parts}
    return set()


def _are_one_image(files: list[Path], axes: str | None) -> bool:
    """Whether ``axes`` has one more letter than each file.

    An odd file among numbered ones does not change the answer, so that reading the folder names it as the fault.
    """
    if not isinstance(axes, str) or len(axes) <= _PLANE_NDIM:
        return False
    ndims = []
    for file in files:
        with suppress(N2VError), opened(file) as found:
            ndims.append(len(found[0].data.shape))
    fitting = ndims.count(len(axes) - 1)
    is_most = fitting > len(ndims) / 2
    return is_most and (fitting == len(ndims) or are_named_alike(files))


class _TreeSearch:
    """One walk down from a folder, which sees each folder once however many links lead to it."""

    def __init__(self, top: Path, axes: str | None, leaving_out: Path | None) -> None:
        self._top = real_path(top)
        self._axes = axes
        self._seen = {self._top}
        if leaving_out is not None:
            self._seen.add(real_path(leaving_out))

    def images_under(self, folder: Path) -> list[Path]:
        """The folder's own images, and then those of its subfolders."""
        try:
            entries = _visible_entries(folder)
        except FileError:
            return [folder]  # it fails when it is read, like a bad file, and the others go on
        below = [image for entry in entries if self._enters(entry) for image in self.images_under(entry)]
        files = _images_among(entries)
        is_overview = len(files) == 1 and bool(below)  # a lone picture above the wells is no stack of one
        if not is_overview and _are_one_image(files, self._axes):
            return [folder, *below]
        return files + below

    def _enters(self, entry: Path) -> bool:
        if entry.name.endswith(_UNFINISHED) or not is_folder(entry):
            return False
        target = real_path(entry)
        # What lies in the tree is found under its own name, and what lies above it was not asked for.
        leads_back = entry.is_symlink() and (target.is_relative_to(self._top) or self._top.is_relative_to(target))
        if leads_back or target in self._seen:
            return False
        self._seen.add(target)
        return True
