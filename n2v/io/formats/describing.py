"""What the readers share for filling in a ``Description``, and for saying what they left out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from n2v.errors import InputError
from n2v.imaging.metadata import Metadata, Notice, description_of
from n2v.io.formats.base import Series

Entries = Mapping[str, object]
"""Entries of ``Description`` or ``Channel`` as a file has them: a number may be text, and anything may be None."""

_FULL_LEVEL = 255


def describe(*parts: Callable[[], Entries]) -> Metadata:
    """The usable entries that these functions find.

    Programs fill such fields in many ways, and the pixels do not depend on them. So a part that fails is left out.
    """
    entries: dict[str, object] = {}
    for part in parts:
        try:
            entries.update(part())
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            continue
    return Metadata(**description_of(entries))


def hex_colour(levels: Iterable[float], *, full: float = _FULL_LEVEL) -> str:
    """RRGGBB, from red, green and blue that reach ``full``."""
    return "".join(f"{round(level / full * _FULL_LEVEL):02X}" for level in levels)


def add_notice(metadata: Metadata, code: str, message: str) -> None:
    """Let the user hear of something that the reader assumed or left out."""
    metadata.setdefault("notices", []).append(Notice(code=code, message=message))


def keep_as_text(metadata: Metadata, axis: str, step: float, start: float, unit: str) -> None:
    """For a calibration that is no pixel size, such as 1/nm or a wavelength. A result keeps the text."""
    line = f"{axis}: steps of {step:.7g} {unit}, from {start + 0:.7g} {unit}"  # adding 0 drops the sign of -0
    metadata["info"] = f"{metadata.get('info', '')}\n{line}".strip()
    add_notice(metadata, "units", f"a result has this only as text, since it is no pixel size. {line}")


@contextmanager
def or_refused(found: list[Series], path: Path, name: str) -> Iterator[None]:
    """For adding one image of a file to ``found``. If that fails it is added as refused, and the others still open."""
    try:
        yield
    except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError) as error:  # an InputError is the last
        reason = str(error).removeprefix(f"{path}: ") if isinstance(error, InputError) else f"damaged ({error!r})"
        found.append(Series(np.empty(0, np.uint8), "", name=name, refusal=reason))
