"""The units that files give their calibration in. Ours are micrometres and seconds."""

from __future__ import annotations

import unicodedata

# Each unit's size in ours, with its symbols and then its names, as `_normalised` leaves them.
_MICROMETRES = {
    1e6: ("m", "meter", "metre"),
    25400.0: ("in", "inch", "inches"),
    1e4: ("cm", "centimeter", "centimetre"),
    1e3: ("mm", "millimeter", "millimetre"),
    1.0: ("um", "micron", "micrometer", "micrometre"),
    1e-3: ("nm", "nanometer", "nanometre"),
    1e-4: ("a", "å", "ang", "angstrom", "angstroem", "ångström"),
    1e-6: ("pm", "picometer", "picometre"),
}
_SECONDS = {
    86400.0: ("d", "day"),
    3600.0: ("h", "hr", "hour"),
    60.0: ("min", "minute"),
    1.0: ("s", "sec", "second"),
    1e-3: ("ms", "msec", "millisec", "millisecond"),
    1e-6: ("us", "usec", "microsec", "microsecond"),
    1e-9: ("ns", "nsec", "nanosecond"),
}

# ImageJ writes letters beyond ASCII as escapes.
_RESPELLINGS = {"\N{GREEK SMALL LETTER MU}": "u", "\\u00b5": "u", "\\u03bc": "u", "\\u00c5": "å", "\\u212b": "å"}

MICROMETRES_PER_CENTIMETRE = 1e4
MICROMETRES_PER_ANGSTROM = 1e-4
MILLISECONDS_PER_SECOND = 1e3


def convert_step(axis: str, step: float | str | None, unit: str | None) -> float | None:
    """A step in micrometres (seconds for T), or None if it or its unit is unknown."""
    if step is None:
        return None
    units = _SECONDS if axis == "T" else _MICROMETRES
    spelling = _normalised(str(unit))
    for size, spellings in units.items():
        plurals = [name + "s" for name in spellings if len(name) > 1]  # "ms" is not metres
        if spelling in spellings or spelling in plurals:
            return abs(float(step)) * size
    return None


def convert_position(axis: str, position: float | str | None, unit: str | None) -> float | None:
    """Like ``convert_step``, for a coordinate, which keeps its sign."""
    size = convert_step(axis, 1, unit)
    if position is None or size is None:
        return None
    return float(position) * size


def _normalised(unit: str) -> str:
    """Lower case, with one form for the letters that Unicode has twice: the micro and the angstrom sign."""
    spelling = unicodedata.normalize("NFKC", unit).strip().lower()
    for old, new in _RESPELLINGS.items():
        spelling = spelling.replace(old, new)
    return spelling
