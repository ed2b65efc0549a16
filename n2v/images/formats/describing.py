"""What the readers share for filling in a ``Description``."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from n2v.images.metadata import Metadata, Notice, description_of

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
