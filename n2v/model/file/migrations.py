"""Bringing the contents of an earlier format up to date, one version at a time."""

from __future__ import annotations

from collections.abc import Callable

from n2v import __version__
from n2v.errors import ModelError
from n2v.model.file import format_1, format_2
from n2v.model.file.conversion import Contents
from n2v.model.file.schema import FORMAT_VERSION

MIGRATIONS: dict[int, Callable[[Contents], Contents]] = {1: format_1.to_format_2, 2: format_2.to_format_3}
"""For each released format, what turns it into the next."""


def check_version(name: object, version: object) -> None:
    """Refuse a format that this release does not know. A newer one may differ in every way, so this comes first."""
    if type(version) is not int or version < 1:
        raise ValueError(f"{version!r} is not a format version")
    if version > FORMAT_VERSION:
        raise ModelError(
            f"{name}: it has format version {version}, and n2v {__version__} reads "
            f"versions up to {FORMAT_VERSION}. Install a newer n2v"
        )


def migrated(contents: Contents) -> Contents:
    """The same model in the current format."""
    for version in range(contents.document["format_version"], FORMAT_VERSION):
        contents = MIGRATIONS[version](contents)
    return contents
