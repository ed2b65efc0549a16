"""The model classes of the 0.3.x API."""

from n2v.models.n2v_config import N2VConfig
from n2v.models.n2v_standard import N2V

__all__ = ["N2V", "N2VConfig"]
