"""Which files a batch takes, and the subfolder that each one's result goes to."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from n2v.files import common_folder
from n2v.io.folders import find_files, is_folder, real_path
from n2v.prediction.destination import record_in


@dataclass(frozen=True)
class Input:
    """A file, or a folder whose files are one image."""

    path: Path
    subfolder: Path
    """Where its result goes, below the output folder."""
    folder: Path | None
    """The folder that was searched for it."""


def find_inputs(
    paths: Sequence[Path], out: Path | None, *, axes: str | None, recursive: bool, masks: Sequence[Path] = ()
) -> list[Input]:
    """The images that the paths name or hold, each once, without masks and what this batch wrote earlier.

    The results mirror the inputs' folders if those are searched, or if two inputs have the same name.
    """
    found = {file: path for path in paths for file in find_files(path, axes=axes, recursive=recursive, leaving_out=out)}
    files = list({real_path(file): file for file in found}.values())
    files = [file for file in files if file in paths or real_path(file) not in masks]
    top = common_folder([_holder(path) if path in found else _absolute(path) for path in paths])
    mirrored = {file: _below(top, _holder(file)) for file in files}
    if out is not None and is_folder(out):
        earlier = _earlier_results(mirrored, out, recursive=recursive) - set(paths)
        files = [file for file in files if file not in earlier]
    names_clash = len({name_of(file).lower() for file in files}) < len(files)  # many file systems ignore case
    return [
        Input(
            file, mirrored[file] if recursive or names_clash else Path(), None if file == found[file] else found[file]
        )
        for file in files
    ]


def name_of(path: Path) -> str:
    """The last part of a path, also of one such as ``.`` or ``..``."""
    return _absolute(path).name


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))


def _holder(path: Path) -> Path:
    return _absolute(path).parent


def _below(top: Path, folder: Path) -> Path:
    if top.parts:
        return folder.relative_to(top)
    drive = "".join(filter(str.isalnum, folder.drive))
    return Path(drive, *folder.parts[1:])


def _earlier_results(mirrored: dict[Path, Path], out: Path, *, recursive: bool) -> set[Path]:
    """The files that say they were made from another of these, and lie where that one's result goes."""
    sources_of: dict[Path, dict[str, set[Path]]] = defaultdict(lambda: defaultdict(set))  # by folder, then by name
    for file, subfolder in mirrored.items():
        folders = [out / subfolder] if recursive else [out / subfolder, out]
        for folder in folders:
            sources_of[real_path(folder)][name_of(file)].add(file)
    results = set()
    for file in mirrored:
        sources = sources_of.get(real_path(_holder(file)))
        if sources and sources[_made_from(file)] - {file}:
            results.add(file)
    return results


def _made_from(file: Path) -> str:
    """The name of the input that n2v made this file from. Empty for any other file."""
    source = record_in(file).get("source")
    return str(source[0]) if source else ""
