import dataclasses
from pathlib import Path

import numpy as np
import pytest

import n2v


def test_values_become_plain():
    config = n2v.Config(
        depth=np.int64(3), patch=[np.int32(8), 16], augment=np.True_, learning_rate=1, tensorboard=Path("a")
    )
    values = (config.depth, config.patch, config.augment, config.learning_rate, config.tensorboard)
    assert repr(values) == "(3, (8, 16), True, 1.0, 'a')"


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("depth", 8, "less than or equal to 7"),
        ("depth", True, "integer"),
        ("depth", "3", "integer"),
        ("kernel", 4, "odd"),
        ("kernel", 13, "11"),
        ("time_context", 1.5, "integer"),
        ("learning_rate", float("nan"), ""),
        ("pooling", "min", "'average', 'max' or 'blur'"),
        ("patch", (64,), "at least 2"),
        ("patch", (64, 0), "greater than or equal to 1"),
        ("augment", 1, "boolean"),
        ("cls", 1, "did you mean"),
    ],
)
def test_bad_settings_are_named(name, value, words):
    with pytest.raises(n2v.InputError, match=f"{name}.*{words}"):
        n2v.Config(**{name: value})


def test_it_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        n2v.Config().depth = 1
