"""Noticing damage that tifffile only logs."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from n2v.errors import InputError

_DAMAGE_MESSAGE = re.compile(
    r"invalid (page )?offset|corrupt|failed to reshape|missing \d+ (frame|page)|does not match|circular"
)
_OBJECT_NAME = re.compile(r"<[^>]*> ?")  # such as <tifffile.TiffPages @8>, which tells a user nothing


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """Make it an error when tifffile logs damage and goes on with fewer planes, or with zeros."""
    problems: list[str] = []

    def intercept(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if _DAMAGE_MESSAGE.search(message):
            problems.append(_OBJECT_NAME.sub("", message))
        return False  # nothing is printed

    logger = logging.getLogger("tifffile")
    logger.addFilter(intercept)
    try:
        yield
    finally:
        logger.removeFilter(intercept)
    if problems:
        raise InputError(f"{path}: truncated, damaged or incomplete TIFF ({problems[0]})")
