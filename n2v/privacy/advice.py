"""Warnings for the owner of the images. They follow from the data, and so never leave this process."""

from __future__ import annotations

from collections.abc import Sequence

from n2v.errors import warn
from n2v.footprint import footprint_name
from n2v.imaging.stack import Stack
from n2v.model.model import Spending
from n2v.observing.noise.excerpts import excerpts
from n2v.observing.noise.footprints import covering
from n2v.observing.noise.inspection import survey

LEAST_STRENGTH = 100  # of a whole run's gradients over its noise. A rough guide: it only sets a warning


def units_needed(run: Spending, sensitivity: float = 1) -> int:
    """From how many units on a run gains anything."""
    return round(LEAST_STRENGTH * run.noise_multiplier * sensitivity / (run.sampling_rate * run.steps**0.5))


def warn_if_too_few(units: int, needed: int, delta: float) -> None:
    """Warn if the noise will drown what the units teach, or if delta is too large for them."""
    if units < needed:
        warn(
            f"{units} unit(s) are too few for this epsilon, which needs about {needed}. The model may be worse than "
            "the starting weights. --epsilon with --time 0 gives those, in a file that reveals nothing"
        )
    if delta * units >= 1:
        warn(f"delta {delta:g} would allow one of the {units} units to be revealed whole. Keep it far below 1/{units}")


def warn_if_correlated(stacks: Sequence[Stack]) -> None:
    """The footprint is declared and not measured, so say if one is needed."""
    noise, _ = survey(stacks, excerpts(stacks), stacks[0].rank)
    measured = covering(noise)
    if measured.size > 1:
        warn(
            "the noise is correlated between pixels, and a model with no footprint will keep much of it. None is "
            "chosen from these images, since that would tell something about them. "
            f"They call for {footprint_name(measured)}"
        )
