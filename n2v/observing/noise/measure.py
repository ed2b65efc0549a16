"""The one measurement of a channel's noise. Its correlation and its footprint follow from its colour."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from n2v.observing.noise.blocks import cut_blocks, holds_noise
from n2v.observing.noise.estimator import MOST_WINDOWS, PLANES, SIDE, Estimate, estimate, windows
from n2v.observing.noise.footprints import footprint_of
from n2v.observing.noise.level import noise_level, noise_share, over_finest
from n2v.observing.noise.lines import has_lasting_lines, measure_lines, without_streaks
from n2v.observing.noise.record import MAP_REACH, Noise
from n2v.observing.noise.repeats import RUN_FRAMES, repeated_share
from n2v.observing.noise.spectrum import WHITE, Colour, Wave, plain
from n2v.observing.noise.waves import waves_in

RANGE_PERCENTILES = (0.1, 99.9)  # a convention for an image's range, which leaves out stray pixels
PERCENTILE_PIXELS = 2**18  # about 260 of this many lie beyond each percentile
DECIMALS = 3  # of what is stored, which is only good to about 0.01
LAGS = 8  # of the correlation along Y and X

GUESS = 0.7  # the bands' expected error at which the starting weights were told the greatest doubt
MOST_TEXTURE = 6  # that they have seen
TWICE = np.log(2)
OPEN_ODDS = np.log(1 / 2)  # on generated scenes, that names three in four missed colours, and 7% of white noises


def measure(
    volumes: Sequence[np.ndarray],
    rank: int,
    pairs: Sequence[np.ndarray] = (),
    runs: Sequence[np.ndarray] = (),
    holds_lines: bool = False,
) -> Noise:
    """Describe the noise in (Z, Y, X) excerpts of one channel, for a network with ``rank`` spatial axes.

    ``pairs`` are (2, Y, X) regions of planes that follow each other, and ``runs`` longer ones of a movie.
    ``holds_lines`` is for a line scan.
    """
    noise = without_noise(volumes, rank)
    if rank == 2 and all(volume.shape[1] == 1 for volume in volumes):
        return measure_lines(volumes, noise)
    blocks = _blocks(volumes)
    if not len(blocks):
        return noise
    has_slices = bool(_that_differ([volume for volume in volumes if len(volume) >= PLANES["slices"]]))
    frames = [] if has_slices else _that_differ(pairs)
    found = estimate(volumes, "slices") if has_slices else estimate(frames, "frames")
    found = found or estimate([own if len(own) > 1 and _that_differ([own]) else own[:1] for own in volumes], "none")
    colour = _colour(found, has_slices, runs) if found else WHITE
    if holds_lines:  # what beats or travels evenly looks like a detector's ripple
        colour = replace(colour, waves=(*colour.waves, *colour.ripples), ripples=())
    if not colour.is_white and (holds_lines or has_lasting_lines(volumes)):
        colour = without_streaks(colour)
    level = over_finest(blocks, colour) * noise_share(frames, colour)
    if found and found.log_level < np.log(level) - TWICE:  # most of what that has measured is the specimen's
        level = float(np.exp(found.log_level))
    ambiguous = bool(found and found.margin <= 0 and found.is_fine_grain and found.coloured > OPEN_ODDS)
    return _with_level(replace(with_colour(noise, colour), ambiguous=ambiguous, over_finest=level), blocks)


def with_colour(noise: Noise, colour: Colour) -> Noise:
    """The record with this colour, and with all that follows from it."""
    correlation = colour.correlation(LAGS)
    along_axes = {"Z": np.array(colour.along_z), "Y": correlation[LAGS + 1 :, LAGS], "X": correlation[LAGS, LAGS + 1 :]}
    along_axes = {axis: along_axes[axis] for axis in "ZYX"[-len(noise.footprint) :]}
    sizes, is_cross = footprint_of(along_axes)
    near = slice(LAGS - MAP_REACH, LAGS + MAP_REACH + 1)
    return replace(
        noise,
        colour=colour,
        footprint=sizes,
        cross=is_cross,
        correlation={axis: (values.round(DECIMALS) + 0.0).tolist() for axis, values in along_axes.items()},
        correlation_map=(correlation[near, near].round(DECIMALS) + 0.0).tolist(),
        textured=bool(colour.texture > TWICE),
        smooth=bool(np.log(colour.variance) > TWICE),
        repeated=colour.carried,
    )


def waves_beyond(volumes: Sequence[np.ndarray], samples: Sequence[np.ndarray]) -> tuple[Wave, ...]:
    """The waves in excerpts that are not in these samples of their noise."""
    found, of_noise = (waves_in(windows(own, "none", MOST_WINDOWS)).waves for own in (volumes, samples))
    return tuple(wave for wave in found if not any(math.dist(np.abs(wave), np.abs(own)) < 1 / SIDE for own in of_noise))


def _that_differ(regions: Sequence[np.ndarray]) -> list[np.ndarray]:
    """A copy of a plane tells nothing about its noise."""
    return [own for own in regions if not np.array_equal(own[0], own[1], equal_nan=True)]


def _colour(found: Estimate, has_slices: bool, runs: Sequence[np.ndarray]) -> Colour:
    def stored(values: np.ndarray) -> list[float]:
        return list(np.round(np.asarray(values, float), DECIMALS).tolist())

    carried = repeated_share(runs)
    fixed = min(repeated_share(runs, lag=RUN_FRAMES // 2), carried) if carried else 0.0
    first, second = stored(found.along_z.clip(-1, 1) * has_slices)
    texture, doubt = stored(np.array([found.texture.clip(0, MOST_TEXTURE), min(np.exp(found.log_error) / GUESS, 1)]))
    bands = tuple(stored(found.bands)) if found.margin > 0 else WHITE.bands
    colour = Colour(bands=bands, along_z=(first, second), carried=carried, fixed=fixed, texture=texture, doubt=doubt)
    return plain(replace(colour, waves=found.waves.waves, ripples=found.waves.ripples))


def at_level_of(volumes: Sequence[np.ndarray], noise: Noise) -> Noise:
    """Noise of the same kind, as strong as it is in these excerpts, which hold some."""
    pixels = without_noise(volumes, rank=2)
    return _with_level(
        replace(noise, mean=pixels.mean, std=pixels.std, low=pixels.low, high=pixels.high), _blocks(volumes)
    )


def _blocks(volumes: Sequence[np.ndarray]) -> np.ndarray:
    blocks = cut_blocks(volumes)
    return np.asarray(blocks[holds_noise(blocks)])


def _with_level(noise: Noise, blocks: np.ndarray) -> Noise:
    intensities, variances = noise_level(blocks, noise.colour, noise.over_finest)
    sigma = float(np.sqrt(variances.mean()))
    return replace(noise, sigma=sigma, intensities=intensities.tolist(), sigmas=np.sqrt(variances).tolist())


def without_noise(volumes: Sequence[np.ndarray], rank: int) -> Noise:
    """The statistics of the measured pixels themselves."""
    pixels = np.concatenate([volume.ravel() for volume in volumes])
    pixels = pixels[~np.isnan(pixels)]
    if len(pixels) == 0:
        return Noise(mean=0.0, std=0.0, low=0.0, high=0.0, footprint=[1] * rank)
    stride = len(pixels) // PERCENTILE_PIXELS
    if stride % 2 == 0:
        stride += 1  # an even stride would meet the same columns in every row
    low, high = np.percentile(pixels[::stride], RANGE_PERCENTILES).tolist()
    return Noise(
        mean=float(pixels.mean(dtype=np.float64)),
        std=float(pixels.std(dtype=np.float64)),
        low=low,
        high=high,
        footprint=[1] * rank,
    )
