"""What objects and events have lost, in one aperture.

What was taken away should be noise, which adds up to nothing over the objects that the result shows. The objects are
picked in the result and never in the noisy image: there the luckiest noise would be picked, and the truth would seem
to have lost light.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from n2v.observing.noise.record import Noise
from n2v.trust.apertures import Aperture, Sums, against_background, expected_spread, measure, with_neighbours
from n2v.trust.pair import Where

Locate = Callable[[np.ndarray], Where]
"""Gives the place in the image of a pixel of the arrays."""

# Events that are lost all the time pass for noise in wide and slow apertures. In this one they hardly show, and noise
# that neighbours share shows nearly in full.
QUICK_SPOTS = Aperture("changes", "box", frames=1, width=6)
MORE_SPREAD = 1.25

ASSUMED_OBJECTS = 4  # with the scatter of pure noise, which steady that of a few real ones
STANDS_OUT = 4  # standard errors. Anything fainter cannot be measured object by object
BRIGHT = 8  # standard errors. Such objects are averaged apart, or they would hide what faint ones lose
GROUPS_PER_OCTAVE = 2  # of height in the result
OVER_CHANCE = 5  # a group has so many times as many objects as noise gives peaks of its height
ERASED = 4.5  # standard errors, which noise passes in one place of 300,000
DAMAGED = 5.5  # and in one of 50 million
LEAST_HEIGHT = 0.25  # standard errors, in the result. What has less left can only count as erased


class Objects(NamedTuple):
    """Sums over some objects. Each object is measured in its own standard errors, with the sign that makes it rise."""

    number: float = 0
    raw: float = 0
    removed: float = 0
    squares: float = 0
    """Of what was removed."""
    most: float = 0
    """The most that any one has lost or gained,"""
    at: Where | None = None
    """and its place."""

    def plus(self, other: Objects) -> Objects:
        """Those of both."""
        worse = max(self, other, key=lambda own: own.most)
        return Objects._make([*np.add(self[:4], other[:4]).tolist(), worse.most, worse.at])

    @property
    def share_lost(self) -> float:
        """Of their light. It is negative for a gain."""
        return self.removed / self.raw

    @property
    def significance(self) -> float:
        """Of that, in standard errors. These come from the objects' own scatter, so they hold for any noise."""
        scatter = self.squares - self.removed**2 / self.number
        variance = (scatter + ASSUMED_OBJECTS) / (self.number - 1 + ASSUMED_OBJECTS)
        return float(abs(self.removed) / np.sqrt(variance * self.number))


class Reading(NamedTuple):
    """What one aperture shows in one channel of a chunk."""

    aperture: Aperture
    objects: dict[bool, Objects]
    """By whether they are bright."""
    erased: Objects
    """Those that stand out in what was removed, and have lost over half of their light."""
    erased_by_chance: float
    damage: float
    """The largest mean of what was removed, beyond chance, in standard deviations of a pixel's noise."""
    damage_at: Where


def read(
    before: np.ndarray, after: np.ndarray, locate: Locate, noise: Noise, least_sigma: float, blended_in: float
) -> Iterator[Reading]:
    """Every aperture, in (T, Z, Y, X) arrays with NaN in the same places. Weaker noise counts as ``least_sigma``.

    The share of the noise that is ``blended_in`` with the result is missing from what was removed. Unless it is
    counted, its peaks pass for objects that have lost light.
    """
    most_spread = np.inf
    for sums in measure(before, after, noise, least_sigma):
        if not (scores := _Scores.of(sums)):
            continue
        if sums.aperture == QUICK_SPOTS:
            most_spread = MORE_SPREAD * scores.spread
        spread = min(scores.spread, most_spread) if sums.aperture.frames else scores.spread
        if sums.aperture.shape in ("row", "column"):  # lost lines lie so close that they would pass for noise too
            spread = 1
        least_spread = expected_spread(noise, sums.aperture.width)
        spread = max(spread, least_spread) / (1 - blended_in)
        place = partial(_place, sums, locate)
        shown = scores.peaks(scores.height / spread, LEAST_HEIGHT, spread)
        spread_of_removed = max(scores.spread, least_spread)
        gone = scores.peaks(scores.removed / spread_of_removed, ERASED, spread_of_removed)
        is_erased = (_as_if_normal(gone.removed, gone.photon) > ERASED) & (gone.removed > abs(gone.height))
        if sums.aperture.kind == "detail" and max(noise.footprint) > 1:
            is_erased[:] = False  # a detector's strong pulses are as wide as this
        damage, damage_at = _damage(sums, scores.is_usable)
        tries = int(scores.is_usable.sum())
        yield Reading(
            aperture=sums.aperture,
            objects={is_bright: scores.fitted(own).summed(place) for is_bright, own in _standing_out(shown, tries)},
            erased=gone.among(is_erased).summed(place),
            erased_by_chance=tries * float(special.ndtr(-ERASED)),
            damage=damage,
            damage_at=place(damage_at),
        )


def _place(sums: Sums, locate: Locate, index: int) -> Where:
    return locate(sums.pixel([int(at) for at in np.unravel_index(index, sums.inner.shape[1:])]))


class _Peaks(NamedTuple):
    """Some of an aperture's values, in standard errors, with their flat indices."""

    indices: np.ndarray
    height: np.ndarray
    removed: np.ndarray
    photon: np.ndarray

    def among(self, is_taken: np.ndarray) -> _Peaks:
        return _Peaks._make(own[is_taken] for own in self)

    def summed(self, place: Callable[[int], Where]) -> Objects:
        indices, height, removed, _ = self
        if not indices.size:
            return Objects()
        worst = np.abs(removed).argmax()
        sums = (height + removed).sum(), removed.sum(), removed @ removed
        return Objects(len(indices), *sums, abs(removed[worst]), place(indices[worst]))


class _Scores(NamedTuple):
    """An aperture's values against their background, in errors of independent noise. Most objects are positive."""

    height: np.ndarray
    """In the result."""
    removed: np.ndarray
    photon: np.ndarray
    """What one photon adds."""
    is_usable: np.ndarray
    spread: float
    overlap: Sequence[int]

    @classmethod
    def of(cls, sums: Sums) -> _Scores | None:
        height, removed, error = against_background(sums.inner, sums.around)
        if not (is_usable := np.isfinite(error)).any():
            return None
        raw = (height + removed) / error
        photon = sums.photon / np.maximum(sums.inner[0], 1) / error
        if np.sum(raw * raw * raw, dtype=float) < 0:  # as in a bright field, or for a dye that dims with activity
            error, photon = -error, 0 * photon
        removed /= error
        return cls(height / error, removed, photon, is_usable, _spread(sample(removed, is_usable)), sums.overlap)

    def peaks(self, values: np.ndarray, least: float, spread: float) -> _Peaks:
        """Where ``values`` are above ``least``, and above all that overlap them. Errors grow by ``spread``."""
        highest = values
        for axis, reach in enumerate(self.overlap):
            highest = with_neighbours(np.maximum, highest, axis, reach)
        indices = np.flatnonzero((values > least) & (values == highest))
        height, removed, photon = (own.flat[indices].astype(float) for own in self[:3])
        return _Peaks(indices, height / spread, removed / spread, photon * spread)

    def fitted(self, peaks: _Peaks) -> _Peaks:
        """What was removed, as a multiple of the result's shape, fitted over the places that overlap each peak.

        A result keeps some noise. So along a ridge or an edge it peaks where the noise does, and there alone it seems
        to have lost light.
        """
        shape = self.height.shape
        reach = np.minimum([0, *self.overlap[1:]], np.subtract(shape, 1))  # the next frame is no part of a brief event
        steps = np.indices(2 * reach + 1).reshape(len(shape), 1, -1) - reach[:, None, None]
        middles = np.array(np.unravel_index(peaks.indices, shape))[..., None]
        near = np.ravel_multi_index(middles + steps, shape, mode="clip")
        weights = np.maximum(self.height.flat[near], 0)
        multiple = (weights * self.removed.flat[near]).sum(axis=1) / (weights**2).sum(axis=1)
        return peaks._replace(removed=multiple * peaks.height)


def _standing_out(peaks: _Peaks, tries: int) -> Iterator[tuple[bool, _Peaks]]:
    """The faint objects, and the bright ones.

    Objects of like height in the result are taken or left together, so that none is picked for its own noise.
    """
    steps = np.floor(GROUPS_PER_OCTAVE * np.log2(peaks.height))
    _, group, number = np.unique(steps, return_inverse=True, return_counts=True)
    level, photon = (np.bincount(group, own) / number for own in (peaks.height + peaks.removed, peaks.photon))
    is_real = number > OVER_CHANCE * tries * special.ndtr(-_as_if_normal(level, photon))
    for is_bright in (False, True):
        is_taken = is_real & (level >= STANDS_OUT) & ((level >= BRIGHT) == is_bright)
        yield is_bright, peaks.among(is_taken[group])


def _damage(sums: Sums, is_usable: np.ndarray) -> tuple[float, int]:
    """The worst, and its flat index. No background is taken off, so that an offset over a wide area shows too."""
    pixels, _, removed, variance = sums.inner
    error = np.sqrt(np.where(is_usable, variance, 1))
    scores = removed / error
    usual = sample(scores, is_usable)
    spread = _spread(usual)
    scores -= quantile(usual, 0.5)
    sizes = np.abs(scores) * is_usable
    at = np.flatnonzero(sizes >= min(DAMAGED * spread, sizes.max()))
    excess = np.abs(_as_if_normal(scores.flat[at] / spread, sums.photon * spread / error.flat[at])) - DAMAGED
    damage = excess * spread / np.sqrt(np.maximum(pixels.flat[at], 1))
    return float(damage.max()), int(at[damage.argmax()])


def _as_if_normal(score: np.ndarray, photon: np.ndarray) -> np.ndarray:
    """The normal score that is as rare. A few photons too many are no rare event, by Bernstein's inequality."""
    return np.asarray(score / np.sqrt(1 + photon * np.maximum(score, 0) / 3))


SPREAD_OF_QUARTILES = 1.349  # of a normal distribution
SAMPLED = 2**14  # values that give quartiles to a per cent


def sample(values: np.ndarray, is_usable: np.ndarray) -> np.ndarray:
    """Enough of the usable ones for their quartiles, in order. Sorting is quicker than ``np.percentile``."""
    usable = values.ravel() if is_usable.all() else values[is_usable]
    return np.sort(usable[:: usable.size // SAMPLED | 1])


def quantile(ordered: np.ndarray, share: float) -> float:
    """Of a ``sample``."""
    place = share * (len(ordered) - 1)
    low, high = ordered[[math.floor(place), math.ceil(place)]]
    return float(low + (high - low) * (place % 1))


def standard_deviation(ordered: np.ndarray) -> float:
    """Of a ``sample``, by its quartiles."""
    return (quantile(ordered, 0.75) - quantile(ordered, 0.25)) / SPREAD_OF_QUARTILES


def _spread(ordered: np.ndarray) -> float:
    """How much more they scatter than independent noise does. Noise that pixels share averages out more slowly."""
    return max(1, standard_deviation(ordered))
