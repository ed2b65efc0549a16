"""An output never is, contains or lies inside an input, by whatever name either is reached."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path

from n2v.errors import InputError
from n2v.files import working_names
from n2v.imaging.image import Image
from n2v.io.formats import is_folder
from n2v.io.plane_folder import FolderArray
from n2v.io.storage import sources_of


class Protected:
    """Files, and folders that are one image, which no output may harm. An ordinary folder may still get outputs."""

    def __init__(self, inputs: Iterable[Path], plane_folders: Iterable[Path] = ()) -> None:
        self._plane_folders = set(map(_identity, plane_folders))
        """Folders whose files are one input image."""
        self._inputs: dict[Hashable, Path] = {}
        folders: dict[Path, Path] = {}
        for path in inputs:
            for name in _names(path):
                if not is_folder(name):
                    self._inputs[_identity(name)] = path
                folders.update(dict.fromkeys((name, *name.parents) if name.is_dir() else name.parents, path))
        self._holders = {_identity(folder): path for folder, path in folders.items()}
        """The folders above the inputs, each with an input that it holds."""

    @classmethod
    def of(cls, images: Sequence[Image]) -> Protected:
        """Everything that these images lie in."""
        folders = [image.data.folder for image in images if isinstance(image.data, FolderArray)]
        return cls([path for image in images for path in sources_of(image)], folders)

    def check(self, output: Path) -> None:
        """Raise an ``InputError`` if writing ``output`` would change an input."""
        if _identity(output.parent) in self._plane_folders:
            raise InputError(
                f"{output}: the files of this folder are one input image, and the result would become a part of it. "
                "Choose another folder"
            )
        if relation := self._relation(output):
            raise InputError(f"{output}: this {relation}. The raw data is never replaced; choose another name")

    def _relation(self, output: Path) -> str | None:
        if _identity(output) in self._inputs:
            return "is also an input"
        for replaced in (output, *working_names(output)):
            identity = _identity(replaced)
            # An ordinary folder is never replaced: it is refused as an output file, or receives outputs.
            is_safe = replaced == output and is_folder(output)
            if not is_safe and (held := self._inputs.get(identity) or self._holders.get(identity)):
                return f"would replace the input {held}"
        for name in (Path(os.path.realpath(output)), Path(os.path.realpath(output.parent), output.name)):
            for parent in name.parents:
                if around := self._inputs.get(_identity(parent)):
                    return f"lies inside the input {around}"
        return None


def _names(path: Path) -> list[Path]:
    """Where an input is named and where it really is; for an image folder, also where the links in it lead."""
    names = [Path(os.path.realpath(path)), Path(os.path.realpath(path.parent), path.name)]
    if path.is_dir() and not is_folder(path):
        names += [Path(os.path.realpath(member)) for member in path.iterdir() if member.is_symlink()]
    return names


def _identity(path: Path) -> Hashable:
    """The same for two names of one file: through links, hard links, mounts, or a disk that ignores case."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)  # some shares have no inodes
