"""A path that scripts for n2v 0.3.x import from. The code is in ``n2v.legacy``."""

from n2v.legacy.wrapper import N2V_DataWrapper

__all__ = ["N2V_DataWrapper"]
