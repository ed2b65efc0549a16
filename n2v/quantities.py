"""Durations and amounts of memory as users write them, and rounding of sizes."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from numbers import Real

from n2v.errors import InputError

_SECONDS = {
    **dict.fromkeys(("", "s", "sec", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
}
_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}
_BYTES = {
    "": 1,
    "b": 1,
    **{prefix: 1000**power for prefix, power in _POWERS.items()},
    **{f"{prefix}b": 1000**power for prefix, power in _POWERS.items()},
    **{f"{prefix}ib": 1024**power for prefix, power in _POWERS.items()},
}
_AMOUNT = re.compile(r"\s*(?P<number>\d+\.?\d*|\.\d+)\s*(?P<unit>[a-z]*)\s*")


def seconds(time: float | str) -> float:
    """Read a duration such as 90, "90s" or "5min"."""
    return _quantity("time", time, _SECONDS, examples="90, '90s' or '5min'")


def byte_count(memory: int | str) -> int:
    """Read an amount of memory such as "500MB"."""
    return int(_quantity("memory", memory, _BYTES, examples="'500MB' or '2GB'"))


def _quantity(name: str, value: object, units: Mapping[str, float], examples: str) -> float:
    amount = math.nan
    if isinstance(value, str):
        if match := _AMOUNT.fullmatch(value.lower()):
            amount = float(match["number"]) * units.get(match["unit"], math.nan)
    elif isinstance(value, Real) and not isinstance(value, bool):
        amount = float(value)
    if not 0 < amount < math.inf:
        raise InputError(f"{name} must be a positive amount such as {examples}, got {value!r}")
    return amount


def round_up(count: int, multiple: int) -> int:
    """The smallest multiple that is at least ``count``."""
    return math.ceil(count / multiple) * multiple
