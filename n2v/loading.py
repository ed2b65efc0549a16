"""Opening a model, whichever way it was stored."""

from __future__ import annotations

import shutil
import tempfile
import zipfile
from pathlib import Path

from n2v.model.archive import DOCUMENT, check_unpacked_size, read_model, reading
from n2v.model.model import Model

PACKAGED = "model.n2v"
"""The name under which a BioImage.IO package carries the model it was made from."""


def load_model(path: Path) -> Model:
    with reading(path):
        if not path.is_dir() and path.suffix.lower() not in (".h5", ".hdf5"):
            with zipfile.ZipFile(path) as archive:
                if DOCUMENT in archive.namelist() or path.suffix.lower() == ".n2v":
                    return read_model(path)[0]
                if PACKAGED in archive.namelist():
                    check_unpacked_size(path, archive, path.stat().st_size)
                    with tempfile.TemporaryDirectory() as folder:
                        with archive.open(PACKAGED) as packed, open(Path(folder) / path.name, "wb") as file:
                            shutil.copyfileobj(packed, file)
                        return read_model(Path(folder) / path.name)[0]
    from n2v.legacy.weights import read_legacy

    return read_legacy(path)[0]
