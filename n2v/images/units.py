"""The units that files give their calibration in. Ours are micrometres and seconds."""

from __future__ import annotations

# Each unit's size in ours, with its spellings in lower case. ImageJ writes non-ASCII letters as escapes.
_MICROMETRES = {
    1e6: ("m", "meter"),
    25400.0: ("inch",),
    1e4: ("cm", "centimeter"),
    1e3: ("mm", "millimeter"),
    1.0: ("um", "\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "\\u00b5m", "micron", "microns", "micrometer"),
    1e-3: ("nm", "nanometer"),
    1e-4: ("å", "\\u00c5", "angstrom"),
    1e-6: ("pm", "picometer"),
}
_SECONDS = {
    86400.0: ("d", "day"),
    3600.0: ("h", "hr", "hour"),
    60.0: ("min", "minute"),
    1.0: ("s", "sec", "second", "seconds"),
    1e-3: ("ms", "msec", "millisecond"),
    1e-6: ("\N{MICRO SIGN}s", "us", "microsecond"),
    1e-9: ("ns", "nanosecond"),
}

MICROMETRES_PER_CENTIMETRE = 1e4
MICROMETRES_PER_ANGSTROM = 1e-4
MILLISECONDS_PER_SECOND = 1e3


def convert_step(axis: str, step: float | str | None, unit: str | None) -> float | None:
    """A step in micrometres (seconds for T), or None if it or its unit is unknown."""
    if step is None:
        return None
    units = _SECONDS if axis == "T" else _MICROMETRES
    spelling = str(unit).strip().lower()
    for size, spellings in units.items():
        if spelling in spellings:
            return abs(float(step)) * size
    return None
