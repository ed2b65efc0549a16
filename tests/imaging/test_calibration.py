"""The ways in which files spell their units."""

import pytest

from n2v.imaging.calibration import convert_position, convert_step

SPELLINGS = [
    ("X", 25400, ["inch", "inches", "Inches "]),
    ("X", 1, ["um", "\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m", "\\u00B5m", "Microns", "micrometres"]),
    ("Z", 1e-4, ["\N{ANGSTROM SIGN}", "Å", "A", "\\u00C5", "Angstroms", "Ångström"]),
    ("T", 60, ["min", "mins", "minutes"]),
    ("T", 1e-3, ["ms", "msec", "milliseconds"]),
    ("T", 1e-6, ["\N{MICRO SIGN}s", "us"]),
]


@pytest.mark.parametrize(("axis", "size", "units"), SPELLINGS)
def test_usual_spellings(axis, size, units):
    assert [convert_step(axis, 2, unit) for unit in units] == [2 * size] * len(units)


@pytest.mark.parametrize(("axis", "unit"), [("X", "ms"), ("X", "pixels"), ("X", "1/nm"), ("T", "m"), ("X", None)])
def test_other_units_give_no_step(axis, unit):
    assert convert_step(axis, 2, unit) is None


def test_a_position_keeps_its_sign():
    assert convert_position("X", "-2", "mm") == -2000
    assert convert_position("X", -2, "reference frame") is None
