"""Measuring a model's response: choosing parts of an image, and sending test signals through with them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from n2v.errors import InputError
from n2v.imaging.stack import Region, Stack
from n2v.trust.photons import photon_gain
from n2v.trust.probes import Denoise, Probe, Shape
from n2v.trust.response import RELIABLE_SPOTS, RELIABLE_TRANSIENTS, Response, reliable_above

# In standard deviations of the noise. Other frames make fainter signals measurable.
HEIGHTS = 1.5 ** np.arange(-2, 9)
HEIGHTS_IN_A_MOVIE = 1.8 ** np.arange(-3, 6)
ENOUGH_SIGNALS = 100  # of each height, which give the share that is kept to 0.04
BRIGHT_PERCENTILE = 90  # so that there is room for enough signals
MUCH_NOISIER = 1.5
MOST_MULTIPLICATIONS = 2e10  # a second or two on a laptop
PART = {2: (192, 192), 3: (12, 96, 96)}  # by rank
PART_OF_A_MOVIE = {2: (96, 96), 3: (8, 48, 48)}
PARTS = 3
CLIP_FRAMES = 96  # most of what the longest means can give
MOST_CLIP_VALUES = 2**24  # that the contexts of all passes together are made from

TRANSIENT_SIGMA = 2.5  # pixels: a small cell
DECAY_FRAMES = 10  # it rises at once
FRAMES_BEFORE = 3  # its onset, that are looked at
EARLY_SHARE = 0.1
DECIMALS = 3

Curve = list[dict[str, float]]


class _Clip(NamedTuple):
    """A part of the image as (T, Z, Y, X, C), with the frames that are looked at and their results."""

    pixels: np.ndarray
    frames: range
    results: np.ndarray


def measure_response(stack: Stack, denoise: Denoise, multiplications: float, sigma: float) -> Response:
    """``multiplications`` are the network's, for one pixel."""
    clips = _clips(stack, denoise)
    is_movie = len(clips[0].pixels) > 1
    residual = np.concatenate([(clip.pixels[clip.frames] - clip.results).reshape(-1, stack.channels) for clip in clips])
    results = np.concatenate([clip.results.reshape(-1, stack.channels) for clip in clips])
    channels = [
        index
        for index, channel in enumerate(stack.picked)
        if channel in stack.changed and np.nan_to_num(residual[:, index]).any()
    ]

    def probes(width: float, frames: int) -> list[Probe]:
        shape = Shape.of(width, slices=clips[0].pixels.shape[1])
        heights = HEIGHTS_IN_A_MOVIE if is_movie else HEIGHTS
        return [
            Probe(shape, index, noise * heights, photon_gain(residual[:, index], results[:, index]), frames, between)
            for index in channels
            for between, noise in _backgrounds(residual[:, index], results[:, index])
        ]

    affordable = MOST_MULTIPLICATIONS / multiplications / (1 + is_movie)
    spots = probes(sigma, 1)
    _send(spots, clips, denoise, np.ones(len(clips[0].pixels)), affordable)
    if not spots or {probe.channel for probe in spots if probe.counts.any()} != set(channels):
        raise InputError(f"{stack.image.name}: it is too small, or has too little noise, for test signals")
    transients = probes(TRANSIENT_SIGMA, len(clips[0].frames))
    if is_movie:
        since = np.arange(len(clips[0].pixels)) - clips[0].frames[-1]
        _send(transients, clips, denoise, np.where(since < 0, 0, np.exp(-abs(since) / DECAY_FRAMES)), affordable)
    return Response(
        channels=[
            {
                "channel": stack.picked[index],
                "spots": _worst((_spot_curve(own) for own in spots if own.channel == index), RELIABLE_SPOTS),
                "transients": _worst(
                    (_transient_curve(own) for own in transients if own.channel == index), RELIABLE_TRANSIENTS
                ),
            }
            for index in channels
        ]
    )


def _backgrounds(noise: np.ndarray, result: np.ndarray) -> list[tuple[tuple[float, float], float]]:
    """Ranges of intensity, each with its noise. Bright areas are tested by themselves if they are much noisier."""
    middle = float(np.mean(np.nanpercentile(result, [100 - BRIGHT_PERCENTILE, BRIGHT_PERCENTILE])))
    in_dark, in_bright = (float(np.nanstd(noise[where])) for where in (result <= middle, result >= middle))
    if in_bright > MUCH_NOISIER * in_dark:
        return [((-np.inf, middle), in_dark or in_bright), ((middle, np.inf), in_bright)]
    return [((-np.inf, np.inf), float(np.nanstd(noise)))]


def _worst(curves: Iterable[Curve], share: float) -> Curve:
    """The one that keeps this share last. Empty if all are."""
    return max(filter(None, curves), key=lambda curve: reliable_above(curve, share) or np.inf, default=[])


def _clips(stack: Stack, denoise: Denoise) -> list[_Clip]:
    is_movie = bool(stack.context) and stack.sizes.get("T", 1) > 1
    frames = stack.without_context()
    size = np.minimum((PART_OF_A_MOVIE if is_movie else PART)[stack.rank], stack.shape).tolist()
    clips = []
    for sample, region in frames.spread(size, 1 if is_movie and stack.rank == 3 else PARTS):
        movie = stack.samples_along("T", sample) if is_movie else range(sample, sample + 1)
        first = max(0, (len(movie) - CLIP_FRAMES) // 2)  # the same frames for all, whose flaws are then found once
        pixels = np.stack([frames.read(other, _middle(region, size)) for other in movie[first : first + CLIP_FRAMES]])
        pixels = pixels.reshape(len(pixels), -1, *pixels.shape[-3:])
        onset = len(pixels) // 2
        looked_at = range(max(0, onset - FRAMES_BEFORE), onset + 1)
        clips.append(_Clip(pixels, looked_at, denoise(pixels, looked_at)))
    return clips


def _middle(region: Region, size: Sequence[int]) -> Region:
    """All parts have one size, for which a network is built once."""
    starts = [(part.start + part.stop - side) // 2 for part, side in zip(region, size, strict=True)]
    return tuple(slice(start, start + side) for start, side in zip(starts, size, strict=True))


def _send(probes: Sequence[Probe], clips: Sequence[_Clip], denoise: Denoise, course: np.ndarray, pixels: float) -> None:
    """Pass after pass, each time at other places, until there are enough signals or ``pixels`` are spent."""
    if not probes:
        return
    rng = np.random.default_rng(0)
    count = probes[0].frames
    passes = pixels / (count * math.prod(clips[0].pixels.shape[1:-1]))
    for turn in range(math.ceil(min(passes, MOST_CLIP_VALUES / clips[0].pixels.size))):
        if min(probe.counts.min() for probe in probes) >= ENOUGH_SIGNALS:
            break
        clip = clips[turn % len(clips)]
        frames = clip.frames[-count:]
        with_signals = clip.pixels.copy()
        placed = [probe.add_to(with_signals, course, rng) for probe in probes]
        found = denoise(with_signals, frames) - clip.results[-count:]
        for probe, own in zip(probes, placed, strict=True):
            probe.note(own, with_signals[frames] - clip.pixels[frames], found)


def _spot_curve(probe: Probe) -> list[dict[str, float]]:
    added, found = (probe.intensities(sums)[:, 0] for sums in (probe.added, probe.found))
    return [
        {
            "height": float(probe.heights[level]),
            "kept": round(float(found[level] / added[level]), DECIMALS),
            "widening": round(probe.shape.widening(probe.found[level, 0]), DECIMALS),
        }
        for level in np.flatnonzero(added)
    ]


def _transient_curve(probe: Probe) -> list[dict[str, float]]:
    added, found = probe.intensities(probe.added)[:, -1], probe.intensities(probe.found)
    curve = []
    for level in np.flatnonzero(added):
        *before, kept = (found[level] / added[level]).round(DECIMALS).tolist()
        frames_early = int(np.cumprod(np.greater(before[::-1], EARLY_SHARE)).sum())
        curve.append(
            {"height": float(probe.heights[level]), "kept": kept, "early": before[-1], "frames_early": frames_early}
        )
    return curve
