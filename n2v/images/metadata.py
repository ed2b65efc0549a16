"""The entries of ``Image.metadata``. They are plain dictionaries, so users may add entries of their own."""

from __future__ import annotations

from typing import TypedDict


class ResultRecord(TypedDict, total=False):
    """How a result was made. It is stored in the result's file, and tells a resumed batch what is finished."""

    version: str
    model: str
    """The model's fingerprint."""
    method: str
    footprints: list[str]
    steps: int | None
    settings: dict[str, object]
    """The fields of ``Config`` as they were used, and ``seed``. Empty for a model of 0.3.x."""
    history: list[dict[str, float]]
    tta: bool
    dtype: str
    axes: str
    source: list[str | int | None] | None
    """The input file's name, size, time of last change and series."""
