"""The noise of signals along one axis, which have no blocks to measure it in, and that of line scans.

A signal's variance is fitted as a line in the intensity, as that of photons and a readout is. A single spectrum shows
no more than that.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import fft, special

from n2v.observing.noise.blocks import TINY
from n2v.observing.noise.footprints import footprint_of
from n2v.observing.noise.record import MAP_REACH, Noise
from n2v.observing.noise.spectrum import BANDS, FINE_GRID, KNOTS, WHITE, Colour, finest_power, plain, shares

LAGS = 8  # of the correlation
DECIMALS = 3

ORDER = 6  # of the difference that leaves the noise: it keeps a hundredth of a peak whose sigma is one sample
DETAIL = (
    (-1) ** np.arange(ORDER + 1) * special.comb(ORDER, np.arange(ORDER + 1)) / special.comb(2 * ORDER, ORDER) ** 0.5
)
STRETCH = 16  # samples, whose detail gives one variance
FEWEST_STRETCHES = 3
MOST_EXCESS = 4  # over the expected variance. Noise passes that in one stretch of hundreds, and a sharp edge does
LEAST_VARIANCE = 0.05  # of the usual one, so that no stretch gets all the weight
ROUNDS = 6
STANDARD_ERRORS = 3


def measure_lines(volumes: Sequence[np.ndarray], pixels: Noise) -> Noise:
    """The noise in (1, 1, X) excerpts of one channel. ``pixels`` has the statistics of their values."""
    lines = [volume.ravel().astype(np.float64) for volume in volumes]
    colour = _colour(_cut(lines, WINDOW))
    correlation = colour.correlation(LAGS)[LAGS]
    along_x = correlation[LAGS + 1 :]
    in_map = np.pad(correlation[None, LAGS - MAP_REACH : LAGS + MAP_REACH + 1], [(MAP_REACH, MAP_REACH), (0, 0)])
    noise = replace(
        pixels,
        colour=colour,
        footprint=footprint_of({"Y": np.zeros(LAGS), "X": along_x})[0],
        correlation={"X": (along_x.round(DECIMALS) + 0.0).tolist()},
        correlation_map=(in_map.round(DECIMALS) + 0.0).tolist(),
        over_finest=float(1 / (np.correlate(DETAIL, DETAIL, "full") @ correlation[LAGS - ORDER : LAGS + ORDER + 1])),
    )
    noise = at_level_of_lines(lines, noise)
    return noise if noise.sigma else pixels


def at_level_of_lines(lines: Sequence[np.ndarray], noise: Noise) -> Noise:
    """Noise of the same kind, as strong as it is in these signals. As it is, if they show too little of it."""
    long = [line for line in lines if len(line) > ORDER]
    powers = np.mean(_cut([np.convolve(line, DETAIL, "valid") for line in long], STRETCH) ** 2, axis=1)
    means = _cut([np.convolve(line, DETAIL**2, "valid") for line in long], STRETCH).mean(axis=1)
    has_noise = powers > (np.finfo(np.float32).eps * means) ** 2
    if has_noise.sum() < FEWEST_STRETCHES:
        return noise
    # Counts have no noise where there are none, but any other constant stretch is padding or saturation.
    counts = has_noise | (means == means.min())
    means, powers = means[counts], powers[counts] * noise.over_finest
    variances = _fitted(means, powers)
    ends = [means.argmin(), means.argmax()]
    sigma = float(np.sqrt(variances.mean()))
    return replace(noise, sigma=sigma, intensities=means[ends].tolist(), sigmas=np.sqrt(variances[ends]).tolist())


def _cut(lines: Sequence[np.ndarray], length: int) -> np.ndarray:
    """The stretches of this length that were measured in whole."""
    parts = [line[: len(line) // length * length].reshape(-1, length) for line in lines]
    stretches = np.concatenate([np.empty((0, length)), *parts])
    return np.asarray(stretches[~np.isnan(stretches).any(axis=1)])


def _fitted(means: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """The variance in each stretch: a line that rises with the intensity if that is beyond chance, and else level."""
    usual = np.median(powers[powers > 0])
    expected = np.full_like(powers, usual)
    is_calm = np.ones(len(powers), bool)
    for _ in range(ROUNDS):
        weights = is_calm / expected**2  # the error of a variance is in proportion to it
        offsets = means - np.average(means, weights=weights)
        # Sharp edges count for no more than the largest chance, which lets a line rise towards bright, noisy peaks.
        bounded = np.minimum(powers, MOST_EXCESS * expected)
        level = np.average(bounded, weights=weights)
        spread = weights @ offsets**2 + TINY
        slope = weights @ (offsets * bounded) / spread
        scatter = weights @ (bounded - level - slope * offsets) ** 2 / is_calm.sum()
        slope *= slope > STANDARD_ERRORS * np.sqrt(scatter / spread)
        expected = np.maximum(level + slope * offsets, LEAST_VARIANCE * usual)
        is_calm = powers < MOST_EXCESS**2 * expected
    return expected


WINDOW = 32  # samples, which resolve the bands
FEWEST_WINDOWS = 8
MOST_PEAKED = 8  # a window's largest squared bend over their mean. Noise gives about 5, and a lone sharp peak 16
LEAST_EVEN = 0.6  # of the windows. Where more are peaked, the fine detail is the signal's
LEAST_RISE = 0.3  # of the power's logarithm, from the top band to the middle one. A correlation of 0.15 gives that
MIDDLE = KNOTS.index(1 / 4)


def _colour(windows: np.ndarray) -> Colour:
    """White, unless the fine detail is alike everywhere and falls off towards the top, as smeared noise does.

    Below the middle band, the signal has too much power for the noise to show. There the spectrum levels off.
    """
    bends = np.diff(windows, 2) ** 2
    varies = bends.any(axis=1)
    is_even = varies & (bends.max(axis=1, initial=0) < MOST_PEAKED * bends.mean(axis=1))
    if is_even.sum() < max(FEWEST_WINDOWS, LEAST_EVEN * varies.sum()):
        return WHITE
    # Differences, so that a steep background does not leak into the bands.
    steps = np.diff(windows[is_even], append=windows[is_even, -1:])
    taper = np.sin(np.pi * np.arange(1, WINDOW + 1) / WINDOW) ** 2
    frequencies = fft.rfftfreq(WINDOW)[1:]
    power = np.abs(fft.rfft(steps * taper)[:, 1:] / np.sin(np.pi * frequencies)) ** 2
    in_bands = shares(frequencies)[MIDDLE:]
    bands = power @ (in_bands / in_bands.sum(axis=1, keepdims=True)).T
    bands /= bands.mean(axis=1, keepdims=True)  # so that bright and noisy places count like the others
    middle, upper, top = np.log(bands.mean(axis=0) + TINY)
    error = np.std(bands[:, 0] - bands[:, -1]) / np.sqrt(len(bands))
    if middle - top < LEAST_RISE or np.mean(bands[:, 0] - bands[:, -1]) < (STANDARD_ERRORS + 1) * error:
        return WHITE
    lowest = middle + max(middle - upper, 0)
    heights = np.array([*[lowest] * MIDDLE, middle, upper, top]) - (upper + top) / 2
    return Colour(bands=tuple(np.tile(heights.round(DECIMALS), len(KNOTS)).tolist()))


STEADY = KNOTS.index(1 / 16)  # below this band, a smear's spectrum rises by no more than it does in the octave above

LEAST_STREAK = np.log(2)  # in a band. The estimate of a smear's flat top errs by up to half of that

NEAR, FAR = 4, 64  # pixels along a line: beyond a detector's smear, and beyond the windows in which noise is measured
LEAST_LASTING = 0.03  # a correlation of signs. Chance gives a plane of 128 x 128 pixels a third of it


def has_lasting_lines(volumes: Sequence[np.ndarray]) -> bool:
    """Whether thin rows or columns go on unchanged, as in a kymograph that was saved as a picture.

    Those are the specimen's, or stripes that were not clear enough to remove. Streaks of noise fade along their length.
    """

    def last(across: int, along: int) -> bool:
        relief = np.nan_to_num(np.sign(np.diff(planes, 2, axis=across))).swapaxes(along, 0)
        near, far = (np.mean(relief[lag:] * relief[:-lag]) for lag in (NEAR, min(FAR, len(relief) // 2)))
        return bool(far > max(near / 2, LEAST_LASTING))

    planes = max(volumes, key=np.size)
    return min(planes.shape[1:]) > FAR // 2 and (last(1, 2) or last(2, 1))


def without_streaks(colour: Colour) -> Colour:
    """For a line scan, in which a flash of the whole line and a resting particle look like a camera's streaks."""
    bands = np.reshape(colour.bands, BANDS).copy()
    for view in (bands, bands.T):
        view[:STEADY] = np.minimum(view[:STEADY], view[STEADY] + np.maximum(view[STEADY] - view[STEADY + 1], 0))
    if np.allclose(bands.ravel(), colour.bands, atol=LEAST_STREAK):
        return colour
    # The bands are relative to the noise's finest detail, of which the streaks were a part.
    cut = replace(colour, bands=tuple(bands.ravel()))
    bands -= np.log(cut.variance * finest_power(cut.spectrum(FINE_GRID), FINE_GRID))
    return plain(replace(colour, bands=tuple(bands.round(DECIMALS).ravel().tolist())))
