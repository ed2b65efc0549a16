"""Between epsilon and the noise, through dp-accounting; and whether a run can gain anything under that noise."""

from __future__ import annotations

import functools
import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType

from n2v.errors import InputError, require, warn
from n2v.model.model import Guarantee, Spending, Unit
from n2v.notices import Notice
from n2v.privacy.settings import Privacy, as_unit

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
