"""Opening a model, whichever way it was stored."""

from __future__ import annotations

import zipfile
from pathlib import Path

from n2v.model.file.archive import DOCUMENT, PACKAGED, check_unpacked_size, from_bytes, read_model, reading
from n2v.model.model import Model


def load_model(path: Path) -> Model:
    """From a .n2v file, a BioImage.IO package that n2v made, or the files of 0.3.x."""
    with reading(path):
        if not path.is_dir() and path.suffix.lower() not in (".h5", ".hdf5"):
            with zipfile.ZipFile(path) as archive:
                if DOCUMENT in archive.namelist() or path.suffix.lower() == ".n2v":
                    return read_model(path).model
                if PACKAGED in archive.namelist():
                    check_unpacked_size(path, archive, path.stat().st_size)
                    return from_bytes(archive.read(PACKAGED), path)
    from n2v.legacy.storage import read_legacy

    return read_legacy(path).model
