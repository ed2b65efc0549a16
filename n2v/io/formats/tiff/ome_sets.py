"""Sets of OME-TIFF files, whose description is in one of them or in a companion file."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import tifffile

from n2v.errors import InputError
from n2v.imaging.metadata import Notice

COMPANION_SUFFIX = ".ome"
_XML_SUFFIXES = (COMPANION_SUFFIX, ".xml")


@dataclass(frozen=True)
class Root:
    """An open TIFF, through which all images of its set are found."""

    file: Any
    """The ``TiffFile``."""
    paths: tuple[Path, ...]
    """The files that were read to get there."""
    notices: tuple[Notice, ...] = ()


def open_root(path: Path, closing: ExitStack) -> Root:
    """Open a TIFF or a companion file. A part that only points to its set's description is followed there."""
    if path.suffix.lower() == COMPANION_SUFFIX:
        return Root(_open_described(path, closing), (path,))
    file = closing.enter_context(tifffile.TiffFile(path))
    name = _description_name(file)
    if name is None:
        return Root(file, (path,))
    described_in = path.parent / Path(name).name
    if described_in.is_file():
        root = _open_described(described_in, closing)
        if root.is_ome and path.name in _part_names(ElementTree.fromstring(root.ome_metadata)):
            return Root(root, (path, described_in))
    message = f"this is a part of a set, and is read alone: its description {name} is absent or does not list it"
    return Root(file, (path,), (Notice(code="set", message=message),))


def _description_name(file: Any) -> str | None:
    text = file.ome_metadata or ""
    if "BinaryOnly" not in text:
        return None
    pointer = ElementTree.fromstring(text).find("{*}BinaryOnly")
    return None if pointer is None else pointer.get("MetadataFile")


def _part_names(xml: ElementTree.Element) -> list[str]:
    return [uuid.get("FileName", "") for uuid in xml.iterfind("{*}Image/{*}Pixels/{*}TiffData/{*}UUID")]


def _open_described(description: Path, closing: ExitStack) -> Any:
    """A ``TiffFile`` that has the OME-XML in ``description``, which is a TIFF or a companion file."""
    if description.suffix.lower() not in _XML_SUFFIXES:
        return closing.enter_context(tifffile.TiffFile(description))
    xml = ElementTree.parse(description).getroot()
    names = _part_names(xml)
    if not names:
        raise InputError(f"{description}: this OME file names no TIFF files, so it is not the companion of a set")
    first = description.parent / names[0]
    if not first.is_file():
        raise InputError(f"{description}: planes are missing: {names[0]}, a file of its set, is absent")
    text = ElementTree.tostring(xml, encoding="unicode")
    # The parts' own headers describe only themselves, and tifffile would prefer some of them.
    return closing.enter_context(tifffile.TiffFile(first, omexml=text, is_shaped=False, is_mmstack=False))
