"""The faults that a result is searched for, with their limits, their words, and what to do about them.

benchmarks/verdicts.py checks the limits, on other scenes and seeds than they were set on.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from n2v.errors import Notice
from n2v.trust.summary import ModelSummary


class Measure(NamedTuple):
    """One fault, and how much of it is too much."""

    name: str
    """Its key in ``Check.measures``."""
    doubtful_above: float
    bad_above: float
    words: str
    """A format string, which is given the ``value``, the same as a ``share``, and whether light was ``changed``."""


# Shares of the light. One of 10% must not pass, and a fit shows less of a loss than an object's own outline does.
LOST_SPOTS = Measure("lost_spots", 0.055, 0.4, "faint spots {changed} about {share:.0%} of their light")
CONTRAST = Measure("contrast", 0.07, 0.4, "faint objects {changed} about {share:.0%} of their light")
PEAKS = Measure("peaks", 0.07, 0.3, "bright objects {changed} about {share:.0%} of their light")
TIME = Measure("time", 0.09, 0.4, "changes over time {changed} about {share:.0%} of their size")
MOST_GAINED = 0.1  # a gain shows in full
# Light that only spreads by a pixel stays in its object, so more of this is allowed.
STRUCTURE = Measure("structure", 0.3, 0.5, "fine detail {changed} about {share:.0%} of its contrast")
ERASED = Measure("erased", 5, 40, "spots or events that stand out in the raw data are mostly gone")
DAMAGE = Measure("damage", 0.4, 2, "there is local damage, where the result is off by {value:.2g} times the noise")
BIAS = Measure("bias", 0.2, 0.5, "intensities are shifted, by {value:.2g} times the noise")
HOT_PIXELS = Measure("hot_pixels", 0.25, 0.9, "{share:.0%} of the light was removed with single bright pixels")
STRIPES = Measure("stripes", 0.25, 0.9, "{share:.0%} of the light was removed with bright rows or columns")
NOISE_LEFT = Measure("noise_left", 0.5, 0.8, "too little noise was removed: about {share:.0%} of it is still there")
GRAIN = Measure("grain", 0.5, math.inf, "a fine grain was removed that may be the specimen's, and not noise")
GRAIN_LEFT = Measure("grain_left", 0.5, math.inf, "a fine grain is left that may be noise, and not the specimen's")
LEFT_RAW = Measure("left_raw", 0.03, 0.2, "{share:.0%} of the pixels in one part were not denoised at all")
CHECKERBOARD = Measure("checkerboard", 0.3, 2, "the result has a regular pattern that is one pixel wide")

OF_LIGHT = (TIME, PEAKS, CONTRAST, LOST_SPOTS, ERASED, STRUCTURE)
OF_FLAWS = (HOT_PIXELS, STRIPES)
OF_NOISE = (NOISE_LEFT, LEFT_RAW, GRAIN)
MEASURES = (*OF_FLAWS, *OF_NOISE, BIAS, *OF_LIGHT, CHECKERBOARD, DAMAGE, GRAIN_LEFT)
"""Causes before their symptoms. Of faults that are equally severe, the first gives the headline."""

# Training has done most of its work after so many steps.
ENOUGH_STEPS = 50
ENOUGH_STEPS_FROM_NOTHING = 300

MEASURE_RAW = Notice("measure_raw", "Measure in the raw data")
LOOK = Notice("look", "Compare the result with the raw data there")


def remedy(measure: Measure, model: ModelSummary | None, *, smooth: bool | None) -> Notice | None:
    """The one thing to try. ``smooth`` is None if it is not known how the result was made."""
    if measure in OF_FLAWS:
        facts = "That is right only if they are the camera's"
        return Notice(measure.name, facts, "If they are the specimen's, train with {}", measure.name, False)
    if measure is GRAIN:
        return MEASURE_RAW
    if measure is GRAIN_LEFT:
        return Notice("footprint", "Look where the field is empty", "If it is there too, try {}", "footprint", "5x5")
    if measure is DAMAGE:
        return LOOK
    if measure in OF_LIGHT and smooth:
        return Notice("smooth", "Smoothing shrinks whatever is faint", "To measure, leave out {}", "smooth", True)
    if (steps := _too_few_steps(model, measure)) is not None:
        facts = f"The model had only {steps} training step(s)" if steps else "The model was not trained on this image"
        return Notice("short_training", facts, "Train for longer, such as with {}", "time", "60s")
    if model and model.method != "auto" and measure in (*OF_LIGHT, CHECKERBOARD):
        return Notice("method", f"The method {model.method} tends to do that", "Use {}", "method", "auto")
    if model and measure is NOISE_LEFT and model.settings and model.settings.partners:
        return Notice("other_noise", "The model knows only its training images' noise. Train one on images like this")
    if model and measure is NOISE_LEFT:
        return Notice("footprint", "Neighbouring pixels may share their noise", "Try {}", "footprint", "5x5")
    if measure in OF_LIGHT and smooth is None:
        return Notice("smooth", MEASURE_RAW.facts, "If n2v made it with {}, leave that out", "smooth", True)
    return MEASURE_RAW if measure in (*OF_LIGHT, BIAS) else None


def _too_few_steps(model: ModelSummary | None, measure: Measure) -> int | None:
    """Their number, if that is a likely cause. More training gives no light back to a model that began well."""
    if model is None or model.settings is None:
        return None
    enough = ENOUGH_STEPS_FROM_NOTHING
    if model.settings.starting_weights:
        enough = 0 if measure in OF_LIGHT else ENOUGH_STEPS
    steps = model.steps or 0
    return steps if steps < enough else None
