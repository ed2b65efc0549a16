"""Matching a partner to its image in place and brightness, or saying why that cannot be done.

Both are seen in a few boxes, as (boxes, Z, Y, X, C) arrays. benchmarks/pairs.py checks the limits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from n2v.observing.noise.blocks import SIDE, TINY, evenly_spaced
from n2v.observing.noise.record import Noise
from n2v.observing.noise.repeats import repeated_share
from n2v.observing.partners.filters import (
    ALIKE,
    BLOCK,
    LEAST_SHIFT,
    STANDARD_ERRORS,
    Search,
    Slopes,
    block_sums,
    correlation_of,
    detail,
    error_of,
    ratio_of,
    searched,
    shapes,
    share_terms,
    simplest,
)


class MismatchError(Exception):
    """Why two images are no partners."""


class BlankError(MismatchError):
    """The partner shows nothing at all, as a dropped frame or an empty field without noise does."""


@dataclass(frozen=True)
class Brightness:
    """Of one channel. The partner times ``gain``, plus ``offset``, is in the image's units."""

    gain: float = 1.0
    offset: float = 0.0
    share: float = 0.5
    """The image's share of the noise in their difference. It is 1 if the partner has none."""
    is_fitted: bool = False
    """Whether they show enough to tell the gain."""
    shared_noise: float = 0.0
    """The share of the noise that is the same in both."""


@dataclass(frozen=True, eq=False)
class Match:
    """How a partner lies over its image."""

    shift: np.ndarray
    """Along Z, Y and X: how much further on it has what the image shows."""
    channels: tuple[Brightness, ...]
    warp: float = 0.0
    """By how many pixels, at least, the shift differs between two halves of the field."""
    is_absent: bool = False
    """Whether this field's partner is left out, so that the image stands alone."""


def matched(
    first: np.ndarray,
    read: Callable[[np.ndarray], np.ndarray],
    expected: Match,
    noise: Callable[[], Sequence[Noise]],
    *,
    is_target: bool,
) -> Match:
    """What is ``expected``, but for what the boxes rule out. Raises a ``MismatchError``.

    ``read`` gives the partner's boxes at a shift. ``noise`` gives the image's as it shows it alone, which takes time.
    """
    second = read(expected.shift)
    varying = [at for at in range(first.shape[-1]) if _varies(first[..., at])]
    # A channel that is the same in both is a mask or a drawing, as long as another differs.
    differing = [at for at in varying if not np.array_equal(first[..., at], second[..., at], equal_nan=True)]
    if varying and not differing:
        raise MismatchError("they are the same image")
    if differing and not any(_varies(second[..., at]) for at in differing):
        raise BlankError("the second is blank")
    compared = [at for at in differing if _varies(second[..., at])]
    if not compared:
        return expected
    own = _boxes(first, compared)
    found = _placed(own, _boxes(second, compared), lambda shift: _boxes(read(shift), compared), expected.shift)
    if found.slopes:
        _check_stands_out_in_both(own, *found.shapes)
        if found.search.shift.any() and found.search.correlation < min(BEYOND_COINCIDENCE * found.search.chance, ALIKE):
            _check_most_agrees(own, found.shapes[0], found.search, [noise()[at] for at in compared])
    else:
        _check_shows_nothing(own, found.shapes[0], found.search, [noise()[at] for at in compared])
    if not np.array_equal(found.shift, expected.shift):
        second = read(found.shift)
    channels = list(expected.channels)
    for at in compared:
        channels[at] = _brightness(first[..., at], second[..., at], channels[at])
        if not is_target:  # a target may show what is lost in the image's noise
            _check_neither_is_dark(first, second, at, noise)
    return Match(found.shift, tuple(channels), found.slopes.warp() if found.slopes else 0.0)


def followed(first: np.ndarray, read: Callable[[np.ndarray], np.ndarray], expected: Match) -> Match:
    """The match of one frame, which may have another shift than its movie. Its brightness is not looked at."""
    channels = range(first.shape[-1])

    def second(shift: np.ndarray) -> np.ndarray:
        return _boxes(read(shift), channels)

    return replace(
        expected, shift=_placed(_boxes(first, channels), second(expected.shift), second, expected.shift).shift
    )


SMALL_BLOCK = (4, 8, 8)  # so that a small frame has enough. A false alarm costs only a closer look


def has_brightness(first: np.ndarray, second: np.ndarray, match: Match) -> bool:
    """Whether the match gives the partner the image's mean, as far as their noise can tell."""
    for at, channel in enumerate(match.channels):
        apart = first[..., at] - (channel.gain * second[..., at] + channel.offset)
        mean, error = ratio_of(block_sums(apart, SMALL_BLOCK), block_sums(np.isfinite(apart), SMALL_BLOCK))
        if abs(mean) > STANDARD_ERRORS * error:
            return False
    return True


def _boxes(pixels: np.ndarray, channels: Iterable[int]) -> np.ndarray:
    """These channels as further boxes, all at one contrast."""
    return np.concatenate([_standardised(pixels[..., at]) for at in channels])


def _varies(pixels: np.ndarray) -> bool:
    return bool(np.fmin.reduce(pixels, axis=None) < np.fmax.reduce(pixels, axis=None))


def _standardised(pixels: np.ndarray) -> np.ndarray:
    if not _varies(pixels):
        return pixels * 0
    mean, spread = np.nanmean(pixels, dtype=np.float64), np.nanstd(pixels, dtype=np.float64)
    return np.asarray((pixels - mean) / spread, np.float32)


# The place

MOST_STEPS = 6  # along the slope. Two are usual


class _Place(NamedTuple):
    shift: np.ndarray
    shapes: tuple[np.ndarray, np.ndarray]
    """Of the image, and of the partner at that shift."""
    search: Search
    slopes: Slopes | None = None
    """None if the two have nothing in common."""


def _placed(
    first: np.ndarray, second: np.ndarray, read: Callable[[np.ndarray], np.ndarray], expected: np.ndarray
) -> _Place:
    """The shift to a part of a pixel. ``second`` is what ``read`` gives at the expected one."""
    first, second = shapes(first), shapes(second)
    search = searched(first, second)
    if search.correlation <= min(STANDARD_ERRORS * search.chance, ALIKE):
        return _Place(expected, (first, second), search)
    shift = expected + search.shift
    for steps in range(MOST_STEPS):
        if steps or search.shift.any():
            second = shapes(read(shift))
        slopes = Slopes.of(first, second * np.sqrt(np.nansum(first**2) / (np.nansum(second**2) + TINY)))
        step, error = slopes.step()
        step = np.where(np.abs(step) > np.maximum(2 * error, LEAST_SHIFT / 3), step.clip(-1, 1), 0)
        shift = shift + step
        if not step.any():
            break
    return _Place(simplest(shift, error, expected + search.shift), (first, second), search, slopes)


# The field

OTHER_FIELDS = "they show different fields, or are shifted by more than a quarter of the field"
STANDS_OUT = 10  # times the power of the shapes in calm blocks, each against its own noise
CALM_QUANTILE = 0.25
FEWEST_BLOCKS = 3  # one or two may hold a cosmic ray
LEAST_CORRELATION = 0.5  # in what stands out. Partners have 0.9, and unrelated fields up to 0.4 at their best shift
LEAST_SPECIMEN = 0.22  # of the shapes' power. An error in the noise's spectrum can feign less
BEYOND_COINCIDENCE = 12  # standard errors. Unrelated fields of a few like objects reach 8 at their best shift
PLAIN_SPECIMEN = 0.6  # for a test of each channel and side, which must seldom fail by chance


def _check_stands_out_in_both(first: np.ndarray, own: np.ndarray, other: np.ndarray) -> None:
    """Different fields may agree in a few cells, in dust, or in a camera's pattern."""
    both = np.isfinite(own + other)
    noise = block_sums(np.where(both, detail(first), 0) ** 2)
    is_full = (block_sums(both) > block_sums(np.ones_like(own)) / 2) & (noise > 0)
    power, others, shared = (block_sums(x * both)[is_full] for x in (own**2, other**2, own * other))
    if not is_full.any():
        return
    contrast = power / noise[is_full]
    stands_out = contrast > STANDS_OUT * np.quantile(contrast, CALM_QUANTILE)
    if stands_out.sum() < FEWEST_BLOCKS:
        return
    if shared[stands_out].sum() < LEAST_CORRELATION * np.sqrt(power[stands_out].sum() * others[stands_out].sum()):
        raise MismatchError(f"{OTHER_FIELDS}: what stands out in one is not in the other")


def _check_most_agrees(first: np.ndarray, own: np.ndarray, search: Search, noises: Sequence[Noise]) -> None:
    """Among thousands of shifts, one may lay an object of one field on a like one of another."""
    if search.correlation < _specimen(first, own, noises) / 2:
        raise MismatchError(f"{OTHER_FIELDS}: at the best shift, less than half of what they show agrees")


def _check_shows_nothing(first: np.ndarray, own: np.ndarray, search: Search, noises: Sequence[Noise]) -> None:
    """Images that have nothing in common are partners only if the field is empty."""
    if _lacks(_specimen(first, own, noises), search, LEAST_SPECIMEN):
        raise MismatchError(f"{OTHER_FIELDS}: they have nothing in common")


def _check_neither_is_dark(
    first: np.ndarray, second: np.ndarray, channel: int, noise: Callable[[], Sequence[Noise]]
) -> None:
    """A mean with an exposure that has only noise in one channel would have half the specimen's light."""
    boxes = [_boxes(own, [channel]) for own in (first, second)]
    found = [shapes(own) for own in boxes]
    search = searched(*found)
    if search.correlation > min(STANDARD_ERRORS * search.chance, ALIKE):
        return
    for name, pixels, own in zip(("first", "second"), boxes, found, strict=True):
        if _lacks(_specimen(pixels, own, [noise()[channel]]), search, PLAIN_SPECIMEN):
            where = f" in channel {channel}" * (first.shape[-1] > 1)
            raise MismatchError(
                f"they show different fields, or one is dark: what the {name} shows{where} is not in the other"
            )


def _specimen(boxes: np.ndarray, own: np.ndarray, noises: Sequence[Noise]) -> float:
    """Its share of the shapes' power. Noise has no less there than white noise, though lone photons may seem to."""
    rng = np.random.default_rng(0)
    of_noise = 0.0
    for pixels, noise in zip(np.split(boxes, len(noises)), noises, strict=True):
        likes = noise.colour.drawn(rng, pixels.shape)[0], rng.standard_normal(pixels.shape)
        in_shapes = max(np.sum(shapes(like) ** 2) / np.sum(detail(like) ** 2) for like in likes)
        of_noise += in_shapes * np.nansum(detail(pixels) ** 2)
    return float(1 - of_noise / (np.nansum(own**2) + TINY))


def _lacks(specimen: float, search: Search, least: float) -> bool:
    """Whether two images have far less in common than such a specimen would give them."""
    by_chance = (STANDARD_ERRORS - 1) * search.chance
    is_lacking = specimen - search.correlation > max(specimen / 2, by_chance)
    return specimen > least and is_lacking and search.correlation < by_chance


# The brightness

CELL = (1, 4, 4)  # the gain is fitted to such means, in which a small difference in sharpness no longer counts
ROUNDS = 3  # of fitting the gain and the share of the noise in turn
LEAST_GAIN_CHANGE = 0.002
MOST_GAIN_ERROR = 0.1  # relative. With a larger standard error, the field is as good as empty
LEAST_SHARE_CHANGE = 0.03  # less changes the noise of the best mean by 0.02 dB
MOST_SHARED_NOISE = 0.25  # means that overlap by half have 0.5, and a camera's fixed pattern seldom 0.1
MOST_CORRELATION = 0.45  # of the finest detail. A mean of four frames has 0.5 with each of them
MOST_SHARE = 1.15  # above 1, the partner lacks detail that the two have in common
SHARED_PLANES = 8


def _brightness(first: np.ndarray, second: np.ndarray, expected: Brightness) -> Brightness:
    """Deming's regression, since noise in the partner would flatten an ordinary fit."""
    both = np.isfinite(first + second)
    if not both.any():
        return expected
    means = [float(own.mean(where=both, dtype=np.float64)) for own in (first, second)]
    unit = float(first.std(where=both, dtype=np.float64)) or 1
    first, second = (
        np.where(both, (own - mean) / unit, np.nan) for own, mean in zip((first, second), means, strict=True)
    )
    counts = block_sums(both, CELL)
    a, b = (block_sums(own, CELL) / np.sqrt(np.maximum(counts, 1)) for own in (first, second))
    cells = np.floor_divide(BLOCK, CELL).tolist()

    gain = float(np.sqrt(np.sum(a**2) / (np.sum(b**2) + TINY)))
    error = np.inf
    for _ in range(ROUNDS):
        share = np.clip(ratio_of(*share_terms(first, gain * second))[0], 0, 1)
        best = (1 - share) * a + share * gain * b
        if (shared := gain * np.sum(a * b)) <= 0:
            break
        error = error_of(block_sums((a - gain * b) * best, cells)) / float(shared)
        gain = float(np.sum(a * best) / np.sum(b * best))
    is_fitted = error < MOST_GAIN_ERROR
    if not is_fitted or abs(np.log(gain / expected.gain)) < max(STANDARD_ERRORS * error, LEAST_GAIN_CHANGE):
        gain = expected.gain

    offset = means[0] - gain * means[1]
    _, offset_error = ratio_of(block_sums(first - gain * second), block_sums(both))
    if gain == expected.gain and abs(offset - expected.offset) <= STANDARD_ERRORS * offset_error * unit:
        offset = expected.offset

    correlation, shared_noise = _shared_noise(first, gain * second)
    if shared_noise > MOST_SHARED_NOISE or correlation > MOST_CORRELATION:
        raise MismatchError(
            f"their noise has a correlation of {correlation:.2f}, so one was made from the other, or both from the "
            "same frames. Each needs noise of its own"
        )
    share, share_error = ratio_of(*share_terms(_smoothed(first), _smoothed(gain * second)))
    if share > MOST_SHARE + STANDARD_ERRORS * share_error:
        raise MismatchError("the second is a blurred or denoised copy of the first, or is out of focus")
    share, share_error = ratio_of(*share_terms(first, gain * second))
    if abs(share - expected.share) < max(STANDARD_ERRORS * share_error, LEAST_SHARE_CHANGE):
        share = expected.share
    return Brightness(gain, offset, float(np.clip(share, 0, 1)), is_fitted or expected.is_fitted, shared_noise)


def _smoothed(pixels: np.ndarray) -> np.ndarray:
    """Its detail is a few pixels wide, of which a blur leaves a part."""
    for _ in range(2):
        pixels = pixels - detail(pixels)
    return pixels


COPY = 0.999  # the correlation of fine detail above which no noise of their own is left


def _shared_noise(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """The correlation of their noise, and the share of the first's that is in the second.

    Noise that is shared is so at every size. A sharp specimen is in the finest detail only where it has edges.
    """
    first, second = (own.reshape(-1, *own.shape[-2:]) for own in (first, second))
    planes = evenly_spaced(len(first), SHARED_PLANES)
    first, second = first[planes], second[planes]
    details = detail(first), detail(second)
    in_detail = correlation_of(*details)
    if in_detail > COPY and _is_copy_where_calm(*details):
        return 1.0, 1.0
    if first.shape[-2] == 1:
        return _shared_along_lines(first, second)
    if min(first.shape[-2:]) < SIDE or in_detail <= 0:
        return 0.0, 0.0
    finest = [detail(detail(own)) for own in details]
    strengths = [float(np.sqrt(np.nansum(own**2))) + TINY for own in finest]
    runs = np.stack([first, second * (strengths[0] / strengths[1])], axis=1)
    correlation = max(min(repeated_share(list(runs)), in_detail, correlation_of(*finest)), 0)
    return correlation, correlation * min(strengths[1] / strengths[0], 1)


def _is_copy_where_calm(first: np.ndarray, second: np.ndarray) -> bool:
    """A few very bright and sharp things give true partners as high a correlation, but only where they are."""
    both = np.isfinite(first + second)
    own, other, shared = (block_sums((x * both)[:, None]) for x in (first**2, second**2, first * second))
    varies = own * other > 0
    return bool(np.quantile(shared[varies] / np.sqrt(own * other)[varies], CALM_QUANTILE) > COPY)


ORDERS = (2, 12)  # of the differences along a line. The higher leaves little of a peak that is a few samples wide
LEAST_FLATNESS = 0.75  # what is shared in the higher, over the lower. Noise has 1, and the sharpest peaks 0.5
STRETCH = (1, 1, 32)


def _shared_along_lines(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """The least that it can be, from the calmer half of the lines' stretches."""
    if first.shape[-1] < max(ORDERS) + STRETCH[-1]:
        return 0.0, 0.0
    both = np.where(np.isnan(first + second), np.nan, [first, second])

    def sums(order: int) -> np.ndarray:
        margin = (max(ORDERS) - order) // 2
        a, b = np.diff(both[..., margin : -margin or None], order) / math.sqrt(math.comb(2 * order, order))
        return block_sums(np.stack([a * a, b * b, a * b])[:, None], STRETCH).reshape(3, -1)

    coarse, fine = map(sums, ORDERS)
    power = (coarse + fine)[:2].sum(axis=0)
    is_calm = power <= np.median(power)
    own, other, shared = fine[:, is_calm]
    if shared.sum() <= LEAST_FLATNESS * coarse[2, is_calm].sum():
        return 0.0, 0.0
    strength = float(np.sqrt(other.sum() / (own.sum() + TINY))) + TINY
    correlation, error = ratio_of(shared, (own * strength + other / strength) / 2)
    correlation = max(correlation - STANDARD_ERRORS * error, 0.0)
    return correlation, correlation * min(strength, 1)
