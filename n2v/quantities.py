"""Durations and amounts of memory as users write them, and rounding of sizes."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from numbers import Real
from typing import NamedTuple

from pydantic import ByteSize, TypeAdapter, ValidationError

from n2v.errors import InputError

_SECONDS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
}
_NEXT_SMALLER = 60  # minutes in an hour, and seconds in a minute
_AMOUNT = re.compile(r"\s*(?P<number>(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*(?P<unit>[a-z]*)\s*")


class _Amount(NamedTuple):
    number: float
    unit: str


def seconds(time: float | str) -> float:
    """Read a duration such as 90, "90s", "5min" or "1h30". It may be 0."""
    amounts = _amounts(time)
    duration = _duration(amounts) if amounts else math.nan
    return 0.0 if duration == 0 else _positive("time", time, duration, examples="90, '90s', '5min' or '1h30'")


def byte_count(memory: int | str) -> int:
    """Read an amount of memory such as "500MB"."""
    amounts = _amounts(memory)  # by itself, ByteSize would ignore all after the 1 in "1,5GB"
    count = 0
    if len(amounts) == 1:
        with suppress(ValidationError):
            count = TypeAdapter(ByteSize).validate_python(f"{amounts[0].number:.12f}{amounts[0].unit}")
    return int(_positive("memory", memory, count, examples="'500MB' or '2GB'"))


def _amounts(value: object) -> list[_Amount]:
    """The numbers in a text, each with the letters that follow it. Empty if there is anything else."""
    if isinstance(value, Real) and not isinstance(value, bool):
        return [_Amount(float(value), "")]
    if not isinstance(value, str) or _AMOUNT.sub("", value.lower()):
        return []
    return [_Amount(float(number), unit) for number, unit in _AMOUNT.findall(value.lower())]


def _duration(amounts: list[_Amount]) -> float:
    """The sum in seconds, or NaN unless the units fall. A last number without one takes the next: 1h30, 2m30."""
    if len(amounts) == 1 and not amounts[0].unit:
        return amounts[0].number
    total = 0.0
    previous = math.inf
    for index, (number, unit) in enumerate(amounts):
        is_bare_end = not unit and index == len(amounts) - 1
        size = previous / _NEXT_SMALLER if is_bare_end else _SECONDS.get(unit, math.nan)
        if not 1 <= size < previous:
            return math.nan
        total += number * size
        previous = size
    return total


def _positive(name: str, value: object, amount: float, examples: str) -> float:
    if not 0 < amount < math.inf:
        raise InputError(f"{name} must be a positive amount such as {examples}, got {value!r}")
    return amount


def round_up(count: int, multiple: int) -> int:
    """The smallest multiple that is at least ``count``."""
    return math.ceil(count / multiple) * multiple
