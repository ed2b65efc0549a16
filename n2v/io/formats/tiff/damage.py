"""Noticing damage that tifffile only logs."""

from __future__ import annotations

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from n2v.errors import InputError

# Every message that is not listed here counts as damage, so a new one can never let wrong pixels pass.
_HARMLESS = (
    # Metadata that could not be parsed, and that does not say where the pixels are.
    r"coercing invalid ASCII",
    r"read_(uic|lsm|tvips|json|utf8|colormap|micromanager|bytes|tags)",
    r"(imagej|olympus_ini|fluoview|scanimage_artist|eer_xml)_metadata",
    r"(andor|epics|nuvu|ndpi)_tags|get_resolution|STK Datetime",
    r"GDAL_NODATA|GeoKeyDirectoryTag|invalid self\.subfiletype",
    # Slips of the writing program, which tifffile corrects.
    r"correcting LSM bitspersample|ignoring predictor|missing (data )?ByteCounts tag|incorrect Strip\w+ count",
    r"OME series expected \d+ frames, got|OME series level \d+ is empty",
    # The axes stay unnamed, which has a notice of its own.
    r"OME series raised ParseError|shaped series axes do not match|NDTiff\.index not found",
    # Planes that were never written. They are absent from the list of pages, which is checked later.
    r"(OME series|ImageJ series|MMStack) is missing \d+ (frames|pages)",
    r"OME series contains (index out of range|invalid TiffData index)",
    r"MMStack series is missing files|MMStack file name is invalid",
)
_HARMLESS_MESSAGE = re.compile("|".join(_HARMLESS))

# The tags that say how large a page is, where it lies and how it is coded, and the description, which has the axes.
_VITAL_TAGS = {256, 257, 258, 259, 266, 270, 273, 277, 278, 279, 284, 317, 322, 323, 324, 325, 339, 347, 32997, 33629}
_TAG_CODE = re.compile(r"tifffile\.TiffTag (\d+)")

_OBJECT_NAME = re.compile(r"<[^>]*> ?")  # such as <tifffile.TiffPages @8>, which tells a user nothing

_listening = threading.RLock()


def _is_harmless(message: str) -> bool:
    if _HARMLESS_MESSAGE.search(message):
        return True
    tag = _TAG_CODE.search(message)
    return tag is not None and int(tag[1]) not in _VITAL_TAGS


@contextmanager
def _overheard() -> Iterator[list[logging.LogRecord]]:
    """Collect tifffile's warnings and errors, from all its threads, in place of logging them.

    A filter or a handler hears nothing once the user has raised a level or disabled logging, so the two methods
    that decide are overridden on the logger itself.
    """
    records: list[logging.LogRecord] = []
    attributes = vars(logging.getLogger("tifffile"))
    overrides = {"isEnabledFor": lambda level: level >= logging.WARNING, "handle": records.append}
    with _listening:
        earlier = {name: attributes[name] for name in overrides if name in attributes}
        attributes.update(overrides)
        try:
            yield records
        finally:
            for name in overrides:
                del attributes[name]
            attributes.update(earlier)


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """Make it an error when tifffile logs damage and goes on with fewer planes, or with zeros."""
    with _overheard() as records:
        yield
    for record in records:
        message = record.getMessage()
        if not _is_harmless(message):
            raise InputError(f"{path}: truncated, damaged or incomplete TIFF ({_OBJECT_NAME.sub('', message)})")
