"""How much one photon may add to a pixel. A single photon is as sharp as a hot pixel; only its height differs."""

from __future__ import annotations

import numpy as np

from n2v.observing.flaws.spikes import measure_spikes, roughness
from n2v.observing.flaws.survey import BLOCK, Survey
from n2v.observing.flaws.windows import thinned

HIDDEN_PHOTON = 0.4  # in standard deviations of the noise: photons that are too small to show still skew it
HIDDEN_IN_SMALL_PLANE = 1  # which holds too few pulses to show even larger ones


def photon_size(plane: np.ndarray, survey: Survey) -> float:
    """A generous estimate of the variance that light adds, over the brightness that it adds."""
    sigma = max(survey.background_sigma, survey.step)
    limits = [_limit_from_light(survey, sigma), _size_of_pulses(plane, survey)]
    hidden = HIDDEN_PHOTON if plane.size * COMMON_IF_FAINT > FEWEST_PULSES else HIDDEN_IN_SMALL_PLANE
    return min((limit for limit in limits if limit is not None), default=hidden * sigma)


LIT_SIGMAS = 1.1  # a block is lit if it is so far above the background, which is 7 times the error of its median
FEWEST_LIT = 3  # so that one odd block cannot be the median
# A camera's offset may drift across the plane. So a rise is light only if it adds noise, or is higher than a drift.
NOISIER = 1.4  # times the background's variance
DRIFT_SIGMAS = 3.1
DARK_NOISE_SHARE = 0.7  # so much of the background's variance is surely not due to the added light


def _limit_from_light(survey: Survey, sigma: float) -> float | None:
    """Large photons would make the bright parts noisier than they are. None if no part is bright."""
    light = survey.levels.astype(np.float64) - survey.background
    lit = (light > LIT_SIGMAS * sigma) & (survey.sigmas > 0)
    if lit.sum() < FEWEST_LIT:
        return None
    brightest = lit & (light >= np.median(light[lit]))
    rise = float(np.median(light[brightest]))
    variance = float(np.median(survey.sigmas[brightest])) ** 2
    dark_variance = min(survey.background_sigma**2, variance)
    if variance < NOISIER * dark_variance and rise < DRIFT_SIGMAS * sigma:
        return None
    return (variance - DARK_NOISE_SHARE * dark_variance) / rise


MOST_SAMPLES = 300  # enough for a share and a median
PULSE_SIGMAS = 5.1  # a pulse stands so far out of the noise,
PULSE_SPILL = 0.2  # and along one axis, its neighbours have less than this share of its height
FAINT_SIGMAS = 25.1  # many photons are fainter than this, and few hot pixels
HIGHEST_SIGMAS = 150.1  # no detector that has read noise lifts its usual photon further above it
# Pulses are photons if they fill more of the plane than a camera's defects do.
COMMON_IF_FAINT = 5e-4
COMMON = 3e-3
FEWEST_PULSES = 6  # fewer may be all the hot pixels of a small plane
SIZE_IN_MEDIANS = 3  # derived: for exponential heights, variance over mean is 2.9 times the median


def _size_of_pulses(plane: np.ndarray, survey: Survey) -> float | None:
    """The size of the lone bright pixels, if they can be photons."""
    bright = survey.suspects[survey.contrasts > 0]
    spikes = measure_spikes(plane, thinned(bright, MOST_SAMPLES))
    sigmas = np.maximum(roughness(plane, spikes.places), survey.step)
    lone = np.fmin.reduce(spikes.sides.mean(axis=2), axis=1) < PULSE_SPILL * spikes.heights
    pulses = lone & (spikes.signs > 0) & (spikes.heights > PULSE_SIGMAS * sigmas)
    if not pulses.any():
        return None
    in_sigmas = spikes.heights[pulses] / sigmas[pulses]
    share_of_each = len(bright) / len(pulses) / (len(survey.levels) * BLOCK**2)
    common = share_of_each * len(in_sigmas) > COMMON and np.median(in_sigmas) < HIGHEST_SIGMAS
    common_if_faint = share_of_each * (in_sigmas < FAINT_SIGMAS).sum() > COMMON_IF_FAINT
    size = SIZE_IN_MEDIANS * float(np.median(spikes.heights[pulses]))
    if len(in_sigmas) >= FEWEST_PULSES and (common or common_if_faint):
        return size
    if survey.background_sigma > 0:
        return None
    # With no read noise, even a few pulses are photons, unless most of the light comes in single counts.
    light = plane[plane > survey.background] - survey.background
    single_counts = np.count_nonzero(light < 1.5 * survey.step)
    return SIZE_IN_MEDIANS * survey.step if 2 * single_counts > len(light) else size
