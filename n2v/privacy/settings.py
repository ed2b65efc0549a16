"""What a user asks of private training."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import cast, get_args

from n2v.config import is_integer
from n2v.errors import InputError
from n2v.model.model import Unit

LEAST_EPSILON = 0.01  # the accountant's own rounding is then still small


class _Unnamed(str):
    """Equal to the unit's name, but nobody has chosen it."""


DEFAULT_UNIT = cast(Unit, _Unnamed("image"))


@dataclass(frozen=True, kw_only=True)
class Privacy:
    """How little a model may reveal about any one of its training images.

    It needs the ``private`` extra. ``Denoiser.privacy`` shows the guarantee that a model has.

    Parameters
    ----------
    epsilon : float
        The privacy loss of this training. Smaller is more private: 1 is strong, and 10 is weak.
    delta : float, default 1e-5
        The chance that the bound fails. It should be far below one over the number of units.
    unit : str, default "image"
        What is hidden: an ``"image"`` (each S index; a whole volume or movie is one), a ``"file"``, or a
        ``"folder"``, which is the one that directly holds a file. It must be given for several files, series or arrays,
        and for planes that you have not called S yourself, since they may show one specimen.
    microbatches : int, optional
        Clip the gradients of so many random groups of units, which needs twice the noise. By default each unit's
        gradient is clipped by itself, which gives the better model.

    Raises
    ------
    InputError
        If a value is out of range.

    Examples
    --------
    >>> import n2v
    >>> n2v.Privacy(epsilon=5, unit="folder")
    Privacy(epsilon=5, delta=1e-05, unit='folder', microbatches=None)
    """

    epsilon: float
    delta: float = 1e-5
    unit: Unit = DEFAULT_UNIT
    microbatches: int | None = None

    def __post_init__(self) -> None:
        if not (_is_number(self.epsilon) and LEAST_EPSILON <= self.epsilon < math.inf):
            raise InputError(f"epsilon must be a finite number of at least {LEAST_EPSILON}, got {self.epsilon!r}")
        if not (_is_number(self.delta) and 0 < self.delta < 1):
            raise InputError(f"delta must be above 0 and below 1, got {self.delta!r}")
        as_unit(self.unit)
        if self.microbatches is not None and not is_integer(self.microbatches, 1):
            raise InputError(f"microbatches must be a whole number of at least 1, got {self.microbatches!r}")


def as_unit(name: str) -> Unit:
    """Raise unless it is a unit's name."""
    if name not in get_args(Unit):
        raise InputError(f"the privacy unit must be image, file or folder, got {name!r}")
    return cast(Unit, name)


def named_unit(privacy: Privacy | None) -> Unit | None:
    """The unit, if the user chose it."""
    return None if privacy is None or isinstance(privacy.unit, _Unnamed) else privacy.unit


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
