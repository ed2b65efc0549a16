"""The privacy that a user asks for, the noise that it takes, and whether a run can gain anything under that noise."""

from __future__ import annotations

import functools
import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from types import ModuleType
from typing import cast, get_args

from n2v.config import is_integer
from n2v.errors import InputError, Notice, require, warn
from n2v.model.model import Guarantee, Spending, Unit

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


# Privacy loss distributions give the least epsilon. Beyond these limits they are too slow, or too coarse.
MOST_EPSILON_BY_DISTRIBUTION = 50
LEAST_DELTA_BY_DISTRIBUTION = 1e-12
NOISE_RANGE = (1e-3, 1e7)  # in which the multiplier is sought
NOISE_TOLERANCE = 1.005


def _library() -> ModuleType:
    library = require("dp_accounting", "Private training", "dp-accounting")
    logging.getLogger("absl").setLevel(logging.ERROR)  # it reports each Renyi order that it leaves out
    return library


@functools.cache
def epsilon_of(runs: tuple[Spending, ...], delta: float, *, by_renyi: bool = False) -> float:
    """The privacy loss of these runs together. For discrete noise, only Renyi's bound is proven."""
    library = _library()
    if by_renyi:
        accountant = library.rdp.RdpAccountant()
    else:
        bound = epsilon_of(runs, delta, by_renyi=True)
        is_beyond = bound > MOST_EPSILON_BY_DISTRIBUTION or delta < LEAST_DELTA_BY_DISTRIBUTION
        if is_beyond or any(run.is_discrete for run in runs):
            return bound
        accountant = library.pld.PLDAccountant()
    for run in runs:
        step = library.GaussianDpEvent(run.noise_multiplier)
        if run.sampling_rate < 1:
            step = library.PoissonSampledDpEvent(run.sampling_rate, step)
        if run.steps:
            accountant.compose(step, run.steps)
    return float(accountant.get_epsilon(delta))


@functools.cache
def spending_for(privacy: Privacy, sampling_rate: float, steps: int, *, is_discrete: bool = False) -> Spending:
    """The run with the least noise that keeps to this privacy."""
    run = Spending(noise_multiplier=1, sampling_rate=sampling_rate, steps=steps, is_discrete=is_discrete)

    def least_noise(low: float, high: float, *, by_renyi: bool) -> float:
        while high / low > NOISE_TOLERANCE:
            middle = math.sqrt(low * high)
            loss = epsilon_of((replace(run, noise_multiplier=middle),), privacy.delta, by_renyi=by_renyi)
            low, high = (low, middle) if loss <= privacy.epsilon else (middle, high)
        return high

    enough = least_noise(*NOISE_RANGE, by_renyi=True)  # quickly, so that the slow search is short
    run = replace(run, noise_multiplier=least_noise(enough / 2, enough, by_renyi=False))
    if epsilon_of((run,), privacy.delta) > privacy.epsilon:
        raise InputError(f"no noise gives epsilon {privacy.epsilon:g} at delta {privacy.delta:g}. Raise one of them")
    return run


def guarantee_of(runs: Sequence[Spending], delta: float, unit: Unit) -> Guarantee:
    """What a model can promise after these runs."""
    unit = as_unit(str(unit))  # a model is plain data, and the default unit is a marked string
    return Guarantee(epsilon=epsilon_of(tuple(runs), delta), delta=float(delta), unit=unit, runs=tuple(runs))


LEAST_STRENGTH = 100  # of a whole run's gradients over its noise. A rough guide: it only sets a warning


def units_needed(run: Spending, sensitivity: float = 1) -> int:
    """From how many units on a run gains anything."""
    return round(LEAST_STRENGTH * run.noise_multiplier * sensitivity / (run.sampling_rate * run.steps**0.5))


def warn_if_too_few(units: int, needed: int, delta: float) -> None:
    """Warn if the noise will drown what the units teach, or if delta is too large for them."""
    if units < needed:
        facts = (
            f"{units} unit(s) are too few for this epsilon, which needs about {needed}. The model may be worse than "
            "the starting weights"
        )
        warn(Notice("few_units", facts, "Add {} to get those, in a file that reveals nothing", "time", 0))
    if delta * units >= 1:
        warn(f"delta {delta:g} would allow one of the {units} units to be revealed whole. Keep it far below 1/{units}")
