"""The faults that a result is searched for, with their limits and their words, and those that blocks can show.

benchmarks/verdicts.py checks the limits, on other scenes and seeds than they were set on.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from n2v.observing.noise.blocks import (
    FREQUENCIES,
    SIDE,
    TINY,
    block_means,
    centred,
    coarse_energy,
    cosines,
    cut_blocks,
    detrend,
    energy,
    finest,
    flattest,
    holds_noise,
    intensity_groups,
    lowest,
)
from n2v.observing.noise.measure import at_level_of
from n2v.observing.noise.record import Noise
from n2v.observing.noise.texture import BLOCK_AXES, along


@dataclass(frozen=True)
class Evidence:
    """The same blocks of a noisy image and of its result. All of them hold noise."""

    noisy: np.ndarray
    result: np.ndarray
    noise: Noise
    """That of the noisy image, with its footprint in the plane."""

    @cached_property
    def residual(self) -> np.ndarray:
        """What was removed."""
        return np.asarray(self.noisy - self.result)

    @cached_property
    def flat(self) -> np.ndarray:
        """Indices of the blocks that hold little but noise."""
        return flattest(self.noisy)

    @cached_property
    def removed_share(self) -> float:
        """The share of the noise's variance that is in the residual."""
        removed = energy(detrend(self.residual[self.flat]))
        present = np.minimum(energy(detrend(self.noisy[self.flat])), self.variances[self.flat])
        return float(np.median(removed / present))

    @cached_property
    def variances(self) -> np.ndarray:
        """The noise's in each block, by its intensity."""
        return np.square(np.interp(block_means(self.noisy), self.noise.intensities, self.noise.sigmas))

    @property
    def is_white(self) -> bool:
        """Whether neighbours share none of their noise."""
        return max(self.noise.footprint) == 1 and not self.noise.ambiguous

    @cached_property
    def noisy_spectra(self) -> np.ndarray:
        """The blocks' cosine coefficients."""
        return cosines(self.noisy)

    @cached_property
    def residual_spectra(self) -> np.ndarray:
        """The same for what was removed."""
        return cosines(self.residual)

    @cached_property
    def noise_colour(self) -> np.ndarray:
        """The noise's power in each cosine coefficient, for a variance of 1."""
        along_y, along_x = (
            _colour(self.noise.correlation[axis], size) for axis, size in zip("YX", self.noise.footprint, strict=True)
        )
        return np.outer(along_y, along_x)


def _colour(correlation: Sequence[float], footprint: int) -> np.ndarray:
    """Along one axis. Beyond the footprint, or the first neighbour, the correlations are mostly chance."""
    reach = max(1, footprint // 2)
    by_lag = np.pad([1, *correlation[:reach]], (0, SIDE))
    covariance = by_lag[np.abs(np.subtract.outer(range(SIDE), range(SIDE)))]
    return np.asarray(np.maximum(np.diag(cosines(covariance)), 0))


def gather(
    before: Sequence[np.ndarray], after: Sequence[np.ndarray], noise: Noise, *, own_level: bool
) -> Evidence | None:
    """The evidence in matching (Z, Y, X) excerpts of one channel, unless there is no noise to judge by.

    One image of a plate has its ``own_level`` of the plate's noise, as exposures may differ.
    """
    noisy = cut_blocks(before)
    usable = holds_noise(noisy)
    if not (noise.sigma and usable.any()):
        return None
    noise = replace(noise, footprint=noise.footprint[-2:])
    if own_level:
        noise = at_level_of(before, noise)
    return Evidence(noisy=noisy[usable], result=cut_blocks(after)[usable], noise=noise)


STANDARD_ERRORS = 3  # a convention: a mean within this many of zero may be chance


@dataclass(frozen=True, kw_only=True)
class Measure:
    """One fault: how it is measured, how much of it is too much, and the words for it."""

    name: str
    """Its key in ``Check.measures``."""
    compute: Callable[[Evidence], float | None] | None = None
    """Gives a number that grows with the fault, or None if it cannot be told. Without it, blocks do not show it."""
    doubtful_above: float
    bad_above: float
    reason: str
    """A format string, which is given the number."""
    advice: str
    """What to try, in words that suit the command and napari alike."""


ABOVE_ANY_SPECIMEN = 0.5  # cycles per pixel
CROSS_SIDE = 3


def noise_left(evidence: Evidence) -> float:
    """The share of the noise's amplitude that remains: the residual is weak, or the result is still rough."""
    not_removed = 1 - np.sqrt(evidence.removed_share)
    if min(evidence.noise.footprint) > CROSS_SIDE:  # such noise is no rougher than a fine specimen
        return float(np.clip(not_removed, 0, 1))
    return float(np.clip(max(not_removed, np.sqrt(_roughness_kept(evidence))), 0, 1))


def _roughness_kept(evidence: Evidence) -> float:
    """White noise is measured where a fine specimen has no detail. Correlated noise has died out there."""
    flat = evidence.flat
    weights = FREQUENCIES > ABOVE_ANY_SPECIMEN if evidence.is_white else evidence.noise_colour * FREQUENCIES**2
    noisy = evidence.noisy_spectra[flat]
    result = noisy - evidence.residual_spectra[flat]
    kept, present = (np.sum(weights * part**2, axis=(1, 2)) for part in (result, noisy))
    return float(np.median(kept / (present + TINY)))


NOISE_LEFT = Measure(
    name="noise_left",
    compute=noise_left,
    doubtful_above=0.5,
    bad_above=0.8,
    reason="too little noise was removed: about {:.0%} of it is still there",
    advice="train for longer, or with a larger footprint",
)


EMPTY_RESIDUAL = 0.01  # a residual with no more than this share of the noise's variance has nothing to show
BUSY_SHARE = 1 / 8  # of the blocks: those with the most structure
FEWEST_BUSY_BLOCKS = 8
DETRENDING_LOSS = 0.02  # a generous allowance for what the removal of a plane takes from a block's correlation
CHANCE_IN_ONE_BLOCK = 0.2  # a correlation that may be chance: about three times the standard error, 1 / 16


def structure(evidence: Evidence) -> float | None:
    """How much more neighbours agree in the residual than in the noise, where there is most structure to lose."""
    if evidence.removed_share <= EMPTY_RESIDUAL:
        return None
    busyness = coarse_energy(evidence.noisy) / energy(finest(evidence.noisy))
    busy = lowest(-busyness, BUSY_SHARE, FEWEST_BUSY_BLOCKS)
    residual = centred(evidence.residual)[busy]
    excesses = [
        along(residual, axis, lags=1)[0] - _noise_correlation(evidence, name) for name, axis in BLOCK_AXES.items()
    ]
    chance = CHANCE_IN_ONE_BLOCK / np.sqrt(len(busy))
    return float(np.mean(excesses) - chance)


def _noise_correlation(evidence: Evidence, axis: str) -> float:
    """The noise's own correlation between neighbours. One estimate runs low, and the other includes fine texture."""
    flat = detrend(evidence.noisy[evidence.flat])
    low = evidence.noise.correlation[axis][0]
    high = along(flat, BLOCK_AXES[axis], lags=1)[0] + DETRENDING_LOSS
    is_correlated = evidence.noise.footprint["YX".index(axis)] > 1
    return float(max(low, high) if is_correlated else (low + high) / 2)


STRUCTURE = Measure(
    name="structure",
    compute=structure,
    doubtful_above=0.08,
    bad_above=0.2,
    reason="structure was removed along with the noise (it shows in the residual): the result is blurred",
    advice="train for longer, or with a smaller footprint",
)


INTENSITY_RANGES = 6  # at most; a bias in one could cancel that in another
HARMLESS_BIAS = 0.005  # as a share of the intensity above the background


def bias(evidence: Evidence) -> float:
    """The largest mean residual in any range of intensities, in standard deviations of the noise."""
    noise = evidence.noise
    worst = 0.0
    for group in intensity_groups((evidence.noisy + evidence.result) / 2, INTENSITY_RANGES):
        intensity = evidence.noisy[group].mean()
        offsets = block_means(evidence.residual[group])
        chance = STANDARD_ERRORS * offsets.std() / np.sqrt(len(group))
        harmless = HARMLESS_BIAS * (intensity - noise.low)
        sigma = max(float(np.interp(intensity, noise.intensities, noise.sigmas)), noise.sigma)
        worst = max(worst, (abs(offsets.mean()) - chance - harmless) / sigma)
    return float(worst)


BIAS = Measure(
    name="bias",
    compute=bias,
    doubtful_above=0.2,
    bad_above=0.5,
    reason="intensities are biased, by {:.2g} times the noise's standard deviation",
    advice="train for longer, on this very image",
)


PEAK_QUANTILES = (0.99, 0.999)  # the brightest 1% and 0.1% of the result's pixels
FEWEST_PEAK_PIXELS = 30  # a convention for a mean that can be trusted
MOST_KEPT = 0.5  # of the noise. A result with more is doubted for that
LOWEST_PEAK = 1.5  # standard deviations of the noise. What a sound result keeps of the noise alone reaches that high
FOLLOWED_NOISE = 0.5  # standard deviations of the residual, by which a sound result may lie below the image there


def peaks(evidence: Evidence) -> float:
    """The change in the brightest pixels, as a share of their height.

    Small bright structures vanish in the mean of a block, and they are what people measure.
    """
    kept = float(np.clip(1 - np.sqrt(evidence.removed_share), 0, MOST_KEPT))
    result = evidence.result - kept / (1 - kept) * evidence.residual  # or the noise that it kept would pick the pixels
    background = np.median(result)
    worst = 0.0
    for threshold in np.quantile(result, PEAK_QUANTILES):
        brightest = result >= threshold
        removed = evidence.residual[brightest]
        height = result[brightest].mean() - background
        if len(removed) < FEWEST_PEAK_PIXELS or height <= max(removed.std(), LOWEST_PEAK * evidence.noise.sigma):
            continue
        gained = -removed.mean()
        # A result follows the noise a little, so where it is brightest the noise tends to be positive.
        lost = removed.mean() - FOLLOWED_NOISE * removed.std()
        chance = STANDARD_ERRORS * removed.std() / np.sqrt(len(removed))
        worst = max(worst, (max(gained, lost) - chance) / height)
    return float(worst)


PEAKS = Measure(
    name="peaks",
    compute=peaks,
    doubtful_above=0.1,
    bad_above=0.25,
    reason="the intensity of the brightest structures changed, by {:.0%} or more",
    advice="use a smaller footprint, or measure them in the raw data",
)


NYQUIST = SIDE // 2  # the index of the frequency that alternates every pixel
ALTERNATING = ((NYQUIST, NYQUIST), (0, NYQUIST), (NYQUIST, 0))  # a checkerboard, and stripes in each direction
PATTERN_FACTOR = 3  # a pattern has more than this many times the power of the frequencies next to it
POWER_CHANCE_IN_ONE_BLOCK = 2  # how far a relative power may be off by chance


def checkerboard(evidence: Evidence) -> float:
    """The power of the patterns that alternate every pixel, relative to the noisy image's at the same frequency."""
    power = _power_spectrum(evidence.result)
    noisy_power = _power_spectrum(evidence.noisy)
    excesses = []
    for y, x in ALTERNATING:
        nearby = max(power[y - 1, x - 1], power[y + 1, x + 1])
        if not (y and x):  # a straight edge has power all along its axis
            nearby = max(nearby, power[max(y - 1, 0), max(x - 1, 0)])
        excesses.append((power[y, x] - PATTERN_FACTOR * nearby) / (noisy_power[y, x] + TINY))
    chance = POWER_CHANCE_IN_ONE_BLOCK / np.sqrt(len(evidence.noisy))
    return float(max(0, max(excesses) - chance))


def _power_spectrum(blocks: np.ndarray) -> np.ndarray:
    power = np.abs(np.fft.fft2(detrend(blocks))) ** 2
    return np.asarray(power.mean(axis=0))


CHECKERBOARD = Measure(
    name="checkerboard",
    compute=checkerboard,
    doubtful_above=0.3,
    bad_above=2.0,
    reason="the result has a checkerboard or stripe pattern that is one pixel wide",
    advice="use the method auto or n2v2",
)


DETAIL_BANDS = ((0.05, 0.11), (0.11, 0.2), (0.2, 0.32))  # cycles per pixel
DOUBT_IF_CORRELATED = 1.6  # the spectrum of correlated noise is known less well, so more of it is assumed


def contrast(evidence: Evidence) -> float | None:
    """The largest share of the specimen's detail of one size that is lost: all over, or where there is most of it."""
    seen, removed = evidence.noisy_spectra, evidence.residual_spectra
    colour = evidence.noise_colour
    if evidence.is_white:  # each block's own level, since a bright spot has far more noise than its block's mean tells
        is_high = DETAIL_BANDS[-1][1] < FREQUENCIES
        levels = np.mean(seen[:, is_high] * removed[:, is_high], axis=1).clip(0) / colour[is_high].mean()
    else:
        levels = DOUBT_IF_CORRELATED * evidence.variances
    losses = []
    for low, high in DETAIL_BANDS:
        band = (low <= FREQUENCIES) & (high > FREQUENCIES)
        noise = levels[:, None] * colour[band]
        others = (FREQUENCIES > 0) & (DETAIL_BANDS[-1][1] > FREQUENCIES) & ~band
        busy = lowest(-np.mean(seen[:, others] ** 2, axis=1) / (levels + TINY), BUSY_SHARE, FEWEST_BUSY_BLOCKS)
        for blocks in (slice(None), busy):
            losses += share_lost(seen[blocks][:, band], removed[blocks][:, band], noise[blocks])
    return max(0.0, *losses) if losses else None


CONTRAST = Measure(
    name="contrast",
    compute=contrast,
    doubtful_above=0.15,
    bad_above=0.4,
    reason="fine detail has lost {:.0%} or more of its contrast: the result is blurred",
    advice="train for longer, or with a smaller footprint",
)
DAMAGE = Measure(
    name="damage",
    doubtful_above=0.4,
    bad_above=2,
    reason="there is local damage, where the result is off by {:.2g} times the noise's standard deviation or more",
    advice="look at the raw data there, and mask any flaw that the corrections have missed",
)
LEFT_RAW = Measure(
    name="left_raw",
    doubtful_above=0.03,
    bad_above=0.2,
    reason="in a part of the image, {:.0%} of the pixels were not denoised at all",
    advice="look for tiles, slices or frames that are unchanged, and denoise it again",
)
LOST_SPOTS = Measure(
    name="lost_spots",
    doubtful_above=6,
    bad_above=40,
    reason="small spots that stand out in the raw data have lost much of their intensity",
    advice="train for longer or with a smaller footprint, and measure dim spots in the raw data",
)
TIME = Measure(
    name="time",
    doubtful_above=0.25,
    bad_above=0.5,
    reason="events were smeared over time, moved or lost: quick changes lack {:.0%} or more of their size",
    advice="name the time axis as such and train for longer, or set the time context to 0",
)

MEASURES = (NOISE_LEFT, LEFT_RAW, STRUCTURE, CONTRAST, BIAS, PEAKS, LOST_SPOTS, DAMAGE, TIME, CHECKERBOARD)
"""In the order in which their reasons are given."""


# Fitted together on the verdict's benchmark.
LEAST_SIGNAL = 0.3  # of the noise's power. No denoiser keeps what is fainter
NOISE_DOUBT = 0.02  # the share by which the noise's power may be off


def share_lost(seen: np.ndarray, removed: np.ndarray, noise: np.ndarray) -> list[float]:
    """Of the specimen's power in some coefficients, the share that was removed for sure. Empty if it has too little.

    Each row is a place, and ``noise`` has the noise's power there. The residual shares all the noise with the noisy
    image, and what it shares beyond that is the specimen's.
    """
    noise = np.broadcast_to(noise, seen.shape)
    signal = np.mean(seen**2 - noise)
    if signal <= LEAST_SIGNAL * noise.mean():
        return []
    excess = np.mean(seen * removed - noise)
    chance = STANDARD_ERRORS * np.sqrt(np.mean(noise * (seen**2 + 2 * noise)) / seen.size)
    return [float((excess - chance - NOISE_DOUBT * noise.mean()) / signal)]
