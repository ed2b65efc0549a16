"""TIFF, through tifffile.

Each dialect has a module. To read another one's metadata, write a module with a ``DIALECT`` and list it in
``reading.py``.
"""

from __future__ import annotations

from n2v.images.formats.base import Format, Saver
from n2v.images.formats.tiff import ome
from n2v.images.formats.tiff.reading import open_tiff
from n2v.images.formats.tiff.writing import create_ome_tiff, create_tiff

FORMAT = Format(
    suffixes=(".tif", ".tiff", ".btf", ".tf8", ".tf2", ".lsm", ".stk"),
    open=open_tiff,
    savers=(
        Saver(endings=(".tif", ".tiff"), create=create_tiff),
        Saver(endings=(".ome.tif", ".ome.tiff", ".ome.btf"), create=create_ome_tiff, check=ome.check),
    ),
    file_set_suffixes=(".tif", ".tiff"),
)
