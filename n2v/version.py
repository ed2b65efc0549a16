"""The 0.3.x path of the version number."""

from n2v import __version__

__all__ = ["__version__"]
