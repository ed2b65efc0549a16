"""Finding each image's partner among what ``pair=`` or ``targets=`` names, and opening one image like another."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from n2v.errors import InputError, N2VError, Notice, warn
from n2v.files import PathLike
from n2v.imaging.image import Image, with_axes, with_rows
from n2v.imaging.metadata import is_bottom_up
from n2v.io.folders import files_of, find_files, is_one_image, real_path
from n2v.io.formats import is_folder
from n2v.io.plane_folder import FolderArray
from n2v.io.reading import needs_series
from n2v.io.sources import as_image
from n2v.io.storage import sources_of
from n2v.observing.observation import Observation, observe

UNPAIRED = "unpaired"
MOST_LISTED = 20  # names in one message


def opened_like(noisy: Image, source: object, series: int | None = None) -> Image:
    """Open a result or a partner, and undo its saving: formats reorder axes, drop short ones, and turn rows over."""
    is_plane_folder = _is_path(source) and is_folder(Path(source))
    is_bare = not isinstance(source, Image) and getattr(source, "shape", None) == noisy.shape
    result = as_image(source, noisy.axes if is_plane_folder or is_bare else None, series)
    result = with_rows(result, bottom_up=is_bottom_up(noisy.metadata))
    has_reliable_axes = "n2v" in result.metadata
    differs = result.shape != noisy.shape or (has_reliable_axes and result.axes != noisy.axes)
    if differs and _long_axes(result) == _long_axes(noisy):
        return with_axes(result, noisy.axes)
    return result


def _long_axes(image: Image) -> dict[str, int]:
    return {axis: length for axis, length in image.sizes.items() if length > 1}


def _is_path(source: object) -> TypeGuard[PathLike]:
    return isinstance(source, str | os.PathLike)


def partner_of(image: Image, source: object, option: str = "pair") -> Image:
    """One image's partner. Of a file with several it is the same series, and of a folder the file of the same name."""
    if _is_folder_of_images(source, image):
        [source] = PartnerFolders([Path(source)], image.axes, recursive=False).find([image], option).sources
        if isinstance(source, N2VError):
            raise source
    has_series = _is_path(source) and not is_folder(Path(source)) and needs_series(Path(source))
    partner = opened_like(image, source, image.metadata.get("series") if has_series else None)
    if not (isinstance(source, Image) or _is_path(source)):
        partner = replace(partner, name=f"the {option}")
    if partner.shape != image.shape:
        raise InputError(f"{partner.name}: its shape {partner.shape} is not that of {image.name}, {image.shape}")
    return partner


def observed_with(pair: object, source: object, **options: Any) -> Observation:
    """What ``observe`` gives. With a second exposure it is that of their mean."""
    observation = observe(source, **options)
    return (
        observation if pair is None else observation.anew(partner=partner_of(observation.image, pair), is_averaged=True)
    )


def _is_folder_of_images(source: object, image: Image) -> TypeGuard[PathLike]:
    """Not so one whose files are the planes of an image like this."""
    return _is_path(source) and not is_one_image(Path(source), image.axes)


class Pairing(NamedTuple):
    """What goes with some images."""

    sources: list[object]
    """For each, its partner as it was named, or the error that says why it has none."""
    left_over: Sequence[Path] = ()
    """Files that are no image's partner."""

    def warn_of_left_over(self) -> None:
        """List them, if there are any."""
        if self.left_over:
            facts = f"{len(self.left_over)} partner(s) have no image of their name: {listed(self.left_over)}"
            warn(Notice(UNPAIRED, facts))


def listed(names: Sequence[object]) -> str:
    """For a message."""
    more = f" and {len(names) - MOST_LISTED} more" if len(names) > MOST_LISTED else ""
    return ", ".join(map(str, names[:MOST_LISTED])) + more


def pairing(images: Sequence[Image], given: object, option: str, *, recursive: bool) -> Pairing:
    """Folders are paired by name, and anything else in its order. A file with several series serves for each."""
    entries: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not images:
        return Pairing([])
    if any(_is_folder_of_images(entry, images[0]) for entry in entries):
        if not all(map(_is_path, entries)):
            raise InputError(f"{option} has a folder, which is paired by name, so all its entries must be paths")
        return PartnerFolders(list(map(Path, entries)), images[0].axes, recursive=recursive).find(images, option)
    if len(entries) == len(images):
        return Pairing(entries)
    files = [_file_of(image) or number for number, image in enumerate(images)]
    by_file = dict(zip(dict.fromkeys(files), entries, strict=False))
    if len(entries) != len(set(files)):
        raise InputError(f"{option} names {len(entries)} image(s) for {len(set(files))}. Give one each, or a folder")
    return Pairing([by_file[file] for file in files])


def partner_files(given: object, *, recursive: bool = False) -> list[Path]:
    """All files that ``pair=`` or ``targets=`` names, which are inputs too."""
    entries = given if isinstance(given, list | tuple) else [given]
    paths = [Path(entry) for entry in entries if _is_path(entry)]
    return [
        real_path(file) for path in paths for own in find_files(path, recursive=recursive) for file in files_of(own)
    ]


def _file_of(image: Image) -> Path | None:
    if isinstance(image.data, FolderArray):
        return Path(os.path.abspath(image.data.folder))
    path = getattr(image.data, "path", None)
    return path if isinstance(path, Path) else next(iter(sources_of(image)), None)


class PartnerFolders:
    """The images in some folders, each under its subfolders and its name. The format's ending does not count."""

    def __init__(self, paths: Sequence[Path], axes: str, *, recursive: bool) -> None:
        self._names = {
            file: (*file.parent.relative_to(path).parts, _stem(file)) if file != path else (_stem(file),)
            for path in paths
            for file in find_files(path, axes=axes, recursive=recursive)
        }
        self._where = listed(paths)

    def find(self, images: Sequence[Image], option: str) -> Pairing:
        """The partner whose subfolders and name end each image's path."""
        files = list(map(_file_of, images))
        if None in files:
            raise InputError(f"{option} is a folder, which is paired by name, but an array has none. Give a list")
        own = {file: (*file.parent.parts, _stem(file)) for file in filter(None, files)}
        inputs = set(map(real_path, own))  # both halves may lie in one folder
        others = {file: name for file, name in self._names.items() if real_path(file) not in inputs} or self._names
        found = _namesakes(own, others)
        if not any(found.values()):
            found = _namesakes(*_without_own_words(own, others))
        claims = Counter(candidates[0] for candidates in found.values() if len(candidates) == 1)

        def source(image: Image, candidates: list[Path]) -> Path | InputError:
            if not candidates:
                return InputError(Notice(UNPAIRED, f"{image.name}: there is no file of its name in {self._where}"))
            if len(candidates) > 1 or claims[candidates[0]] > 1:
                return InputError(f"{image.name}: several files have its name, so it is not sure which are partners")
            return candidates[0]

        sources = [source(image, found[file]) for image, file in zip(images, filter(None, files), strict=True)]
        return Pairing([*sources], [file for file in others if file not in claims])


Names = dict[Path, tuple[str, ...]]
"""For each file, its folders and then its own name."""


def _stem(file: Path) -> str:
    return file.name if is_folder(file) else re.sub(r"\.ome$", "", file.stem, flags=re.IGNORECASE)


def _namesakes(images: Names, partners: Names) -> dict[Path, list[Path]]:
    """For each image, the partners that have the longest end of its path."""
    by_name: dict[tuple[str, ...], list[Path]] = {}
    for file, name in partners.items():
        by_name.setdefault(name, []).append(file)
    ends = {file: [name[start:] for start in range(len(name))] for file, name in images.items()}
    return {file: next((by_name[end] for end in own if end in by_name), []) for file, own in ends.items()}


def _without_own_words(images: Names, partners: Names) -> tuple[Names, Names]:
    """Without the words that are in every name of one side, as in ``tomo1_odd`` and ``tomo1_even``."""

    def words(name: str) -> list[str]:
        return re.findall(r"\d+|[^\W\d_]+", name)

    def shortened(names: Names) -> Names:
        common = set.intersection(*({word for word in words(name[-1]) if word.isalpha()} for name in names.values()))
        rest = {file: "_".join(word for word in words(name[-1]) if word not in common) for file, name in names.items()}
        return {file: (*name[:-1], rest[file] or name[-1]) for file, name in names.items()}

    return shortened(images), shortened(partners)
