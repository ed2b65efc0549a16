"""TIFF, through tifffile.

Each dialect has a module. To read another one's metadata, write a module with a ``DIALECT`` and list it in
``reading.py``.
"""

from __future__ import annotations

from n2v.io.formats.base import Format, Saver
from n2v.io.formats.tiff import ome_writing
from n2v.io.formats.tiff.ome_sets import COMPANION_SUFFIX
from n2v.io.formats.tiff.reading import open_tiff
from n2v.io.formats.tiff.writing import create_ome_tiff, create_tiff, shows_calibration

FORMAT = Format(
    suffixes=(".tif", ".tiff", ".btf", ".tf8", ".tf2", ".lsm", ".stk"),
    open=open_tiff,
    savers=(
        Saver(endings=(".tif", ".tiff"), create=create_tiff, shows_calibration=shows_calibration),
        Saver(endings=(".ome.tif", ".ome.tiff", ".ome.btf"), create=create_ome_tiff, check=ome_writing.check),
    ),
    file_set_suffixes=(".tif", ".tiff"),
)

# A folder's listing finds such a set through its TIFFs.
COMPANION_FORMAT = Format(suffixes=(COMPANION_SUFFIX,), open=open_tiff, only_when_named=True)
