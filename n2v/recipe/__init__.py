"""The methods: one object each, which makes all of that method's choices. docs/method.md gives the reasons."""

from __future__ import annotations

from n2v.config import nearest
from n2v.errors import InputError
from n2v.recipe.auto import Auto
from n2v.recipe.method import Method
from n2v.recipe.n2v import Noise2Void
from n2v.recipe.n2v2 import N2V2

METHODS: dict[str, Method] = {method.name: method for method in (Auto(), Noise2Void(), N2V2())}


def method_named(name: object) -> Method:
    """The method that ``method=`` names."""
    if not isinstance(name, str) or name not in METHODS:
        raise InputError(
            f"method must be one of {', '.join(METHODS)}, got {name!r}; did you mean {nearest(name, METHODS)!r}?"
        )
    return METHODS[name]
