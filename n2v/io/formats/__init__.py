"""The file formats, and the choice among them. To add one, write a module with a ``Format``, and list it here.

A module imports an optional library only inside its functions, through ``n2v.errors.require``.
"""

from __future__ import annotations

import os
from pathlib import Path

from n2v.errors import InputError
from n2v.io.formats import arrays, bioio, czi, deltavision, gatan, imaris, lif, mrc, nd2, ome_zarr, pictures, tiff
from n2v.io.formats.base import Format, Saver

FORMATS = (
    tiff.FORMAT,
    tiff.COMPANION_FORMAT,
    ome_zarr.FORMAT,
    pictures.PNG,
    pictures.JPEG,
    czi.FORMAT,
    nd2.FORMAT,
    lif.FORMAT,
    mrc.FORMAT,
    gatan.FORMAT,
    deltavision.FORMAT,
    imaris.FORMAT,
    arrays.HDF5,
    arrays.NPY,
)

_BY_SUFFIX = {suffix: known for known in FORMATS for suffix in known.suffixes}
_SAVERS = [saver for known in FORMATS for saver in known.savers]
_BY_ENDING = {ending: saver for saver in _SAVERS for ending in saver.endings}

SUFFIXES = tuple(suffix for suffix, known in _BY_SUFFIX.items() if not known.only_when_named)
"""What a folder's listing picks up."""
FILE_SET_SUFFIXES = tuple(suffix for known in FORMATS for suffix in known.file_set_suffixes)


def _folder_format(path: Path) -> Format | None:
    """The format that stores an image as this folder, if any does."""
    for known in FORMATS:
        if known.owns_folder is not None and known.owns_folder(path):
            return known
    return None


def is_folder(path: Path) -> bool:
    """Whether ``path`` is an ordinary folder, and not an image that is stored as one."""
    try:
        return path.is_dir() and _folder_format(path) is None
    except OSError:  # one that cannot be looked into fails when it is listed
        return os.path.isdir(path)


def format_of(path: Path) -> Format:
    """The format to read ``path`` in."""
    if path.is_dir():
        found = _folder_format(path)
        if found is None:
            raise InputError(f"{path}: this is a folder; give one image file")
        return found
    suffix = path.suffix.lower()
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    if bioio.has_plugin_for(path):
        return bioio.FORMAT
    raise InputError(f"{path}: not an image format that n2v reads ({', '.join(_BY_SUFFIX)}). {bioio.advice(suffix)}")


def saver_for(path: Path) -> Saver:
    """The way to write ``path``. The longest ending decides, so ``.ome.tif`` goes before ``.tif``."""
    endings = [ending for ending in _BY_ENDING if path.name.lower().endswith(ending)]
    if not endings:
        *others, last = (saver.endings[0] for saver in _SAVERS)
        raise InputError(f"{path}: cannot write this format. End the name in {', '.join(others)} or {last}")
    return _BY_ENDING[max(endings, key=len)]
