"""A path that scripts for n2v 0.3.x import from. The code is in ``n2v.legacy``."""

from n2v.legacy.config import N2VConfig

__all__ = ["N2VConfig"]
