"""Durations, amounts of memory and settings, as people type them."""

import pytest

import n2v
from n2v.cli.options import to_config
from n2v.quantities import byte_count, seconds

DURATIONS = {
    "90": 90,
    "2mins": 120,
    "30secs": 30,
    "1hr": 3600,
    "1h30": 5400,
    "1H30M": 5400,
    "2m30": 150,
    "1 min 30 s": 90,
    "1.5 hours": 5400,
    "1e2": 100,
}


@pytest.mark.parametrize(("text", "expected"), DURATIONS.items())
def test_durations(text, expected):
    assert seconds(text) == expected


@pytest.mark.parametrize("text", ["", "h", "1 30", "30s5", "1m1h", "1m1m", "1:30", "-5", "1.2.3", "1e999", "5ms", True])
def test_what_is_no_duration(text):
    with pytest.raises(n2v.InputError, match="time must be"):
        seconds(text)


AMOUNTS = {
    "4": 4,
    "4000000000": 4e9,
    "4 GB": 4e9,
    "500MB": 5e8,
    "500mb": 5e8,
    "2G": 2e9,
    "1.5GiB": 1.5 * 2**30,
    "1e9": 1e9,
    1e9: 1e9,
}


@pytest.mark.parametrize(("text", "expected"), AMOUNTS.items())
def test_amounts_of_memory(text, expected):
    assert byte_count(text) == expected


@pytest.mark.parametrize("text", ["", "GB", "0", "-1GB", "1,5GB", "1.2.3GB", "1GB 500MB", "5 frames", "1e999", True])
def test_what_is_no_amount_of_memory(text):
    with pytest.raises(n2v.InputError, match="memory must be"):
        byte_count(text)


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("patch=64X64", {"patch": (64, 64)}),
        ("patch=(8, 64, 64)", {"patch": (8, 64, 64)}),
        ("learning_rate=.001", {"learning_rate": 0.001}),
        ("learning-rate = 1e-3", {"learning_rate": 0.001}),
        ("augment=False", {"augment": False}),
        ("tensorboard=2024", {"tensorboard": "2024"}),
    ],
)
def test_settings(setting, expected):
    assert to_config([setting], None, False, None) == n2v.Config(**expected)
