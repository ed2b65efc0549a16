"""How much neighbouring pixels agree, and whether that is correlated noise or a finely textured specimen.

Both make neighbours agree along Y and along X, which is called grain here. Each test is one piece of evidence.
The limits were set on seeds 0 to 5 of benchmarks/footprints.py.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from n2v.observing.noise.blocks import (
    CORNER,
    GRAIN,
    SIDE,
    TINY,
    TOP,
    UPPER,
    band,
    binned,
    block_columns,
    block_means,
    coarse_energy,
    cosines,
    detrend,
    energy,
    final_slope,
    finest,
    holds_noise,
    intensity_groups,
    lowest,
    mean_power,
    top_rows,
)

Correlation = dict[str, np.ndarray]
"""For each axis, by its letter, the correlation at 1, 2, 3... pixels."""

BLOCK_AXES = {"Y": 1, "X": 2}
"""Where the plane's axes lie in an array of blocks."""

PLANE_LAGS = SIDE // 2  # the longest distance at which half of a block's pixels still have a partner
Z_LAGS = 4  # the same for the depth of an excerpt

FLAT_COLUMN_SHARE = 1 / 4  # of the columns of blocks, on which the correlation along Z is measured
FEWEST_FLAT_COLUMNS = 8

MAP_REACH = 5  # pixels from the map's centre to its edge
MAP_BLOCKS = 512  # enough for a picture


def along(blocks: np.ndarray, axis: int, lags: int) -> np.ndarray:
    """The correlation at 1 to ``lags`` pixels along an axis of blocks with no mean. Every block counts equally."""
    blocks = np.moveaxis(blocks, axis, -1)
    within_block = tuple(range(1, blocks.ndim))
    blocks = blocks / np.sqrt((blocks**2).mean(axis=within_block, keepdims=True) + TINY)
    correlation = np.zeros(lags)
    longest = min(lags, blocks.shape[-1] - 1)
    for lag in range(1, longest + 1):
        correlation[lag - 1] = (blocks[..., lag:] * blocks[..., :-lag]).mean()
    return correlation


def plain_correlation(flat: np.ndarray) -> Correlation:
    """The correlation in the plane of all that detrended blocks hold, the specimen's fine texture included."""
    return {name: along(flat, axis, PLANE_LAGS) for name, axis in BLOCK_AXES.items()}


def high_passed_correlation(flat: np.ndarray) -> Correlation:
    """The correlation in the plane of detrended blocks, with most of the specimen's fine texture kept out.

    Optics blur the specimen in every direction, so what survives a high-pass across an axis is mostly noise.
    Its correlation along the axis is untouched by that filter.
    """
    y = BLOCK_AXES["Y"]
    x = BLOCK_AXES["X"]
    return {
        "Y": along(np.diff(flat, 2, axis=x), y, PLANE_LAGS),
        "X": along(np.diff(flat, 2, axis=y), x, PLANE_LAGS),
    }


def top_correlation(flat: np.ndarray) -> Correlation:
    """The same with a far sharper high-pass, which keeps out even a crowded specimen, and smooth noise with it."""
    return {
        "Y": along(top_rows(flat.transpose(0, 2, 1)), -1, PLANE_LAGS),
        "X": along(top_rows(flat), -1, PLANE_LAGS),
    }


def shared(correlation: Correlation) -> np.ndarray:
    """The part of the correlation that Y and X have in common."""
    return np.minimum(correlation["Y"], correlation["X"])


def z_correlation(volumes: Sequence[np.ndarray]) -> np.ndarray:
    """The correlation between slices of their finest detail, where there is least structure."""
    depth = min(len(volume) for volume in volumes)
    columns = np.concatenate([block_columns(volume[:depth]) for volume in volumes])
    fine = cosines(columns)[..., TOP, TOP]
    fine_energy = energy(fine)
    noisy_throughout = holds_noise(columns).all(axis=1)
    if not noisy_throughout.any():
        return np.zeros(Z_LAGS)
    structure = (coarse_energy(columns[noisy_throughout]) / (fine_energy[noisy_throughout] + TINY)).mean(axis=1)
    flat = lowest(structure, FLAT_COLUMN_SHARE, FEWEST_FLAT_COLUMNS)
    return along(fine[noisy_throughout][flat], axis=1, lags=Z_LAGS)


def correlation_map(flat: np.ndarray) -> np.ndarray:
    """The plain correlation of detrended blocks at each offset in Y and X, for display."""
    flat = flat[:MAP_BLOCKS]
    flat = flat / np.sqrt(energy(flat) + TINY)[:, None, None]
    padded = (2 * SIDE, 2 * SIDE)  # so that no offset wraps around
    power = np.abs(np.fft.rfft2(flat, padded)) ** 2
    sums = np.fft.irfft2(power.mean(axis=0))
    lags = np.arange(-MAP_REACH, MAP_REACH + 1)
    overlap = SIDE - np.abs(lags)
    return np.asarray(sums[np.ix_(lags, lags)] / np.outer(overlap, overlap))


MAD_TO_SIGMA = 1.48  # derived: a normal distribution's standard deviation over its median absolute deviation

# Indices into a correlation, which starts at a distance of one pixel.
AT_1_PIXEL = 0
AT_2_PIXELS = 1
AT_4_PIXELS = 3

LEVEL_SLOPE = 0.08  # a floor's final slope is below this,
SLOPE_CHANCE_IN_ONE_BLOCK = 1.0  # beyond chance: twice the standard error
SMEARED_SLOPE = 0.8  # that of smeared noise is more than this many times its correlation. Derived: 1.1 or more
ROUNDING_VARIANCE = 0.13  # rounding to whole numbers leaves 1 / 12, and a detector adds more than the rest of this


def has_floor(blocks: np.ndarray) -> bool:
    """Whether the spectrum ends level, as it does if white noise lies on any specimen."""
    return bool(final_slope(mean_power(blocks)) < LEVEL_SLOPE + SLOPE_CHANCE_IN_ONE_BLOCK / np.sqrt(len(blocks)))


def nears_floor(blocks: np.ndarray, top: Correlation) -> bool:
    """Whether the spectrum ends more level than that of smeared noise with this correlation does."""
    return bool(final_slope(mean_power(blocks)) < SMEARED_SLOPE * shared(top)[AT_1_PIXEL])


def floor_is_rounding(blocks: np.ndarray, flat: np.ndarray) -> bool:
    """Whether the top of the spectrum holds no more than rounding leaves, so that the detector's noise is not there."""
    floor = np.median(energy(cosines(flat)[:, TOP, TOP]))
    return bool(floor < ROUNDING_VARIANCE and np.array_equal(blocks, blocks.round()))


PHOTON_GROWTH = 0.01  # the least that counts, beyond chance
GROWTH_CHANCE_IN_ONE_BLOCK = 0.25  # two and a half times the standard error


def floor_grows_with_grain(blocks: np.ndarray) -> bool:
    """Whether the white noise is stronger where the grain is brighter. Then it is the photon noise of that grain."""
    growth = np.mean(band(detrend(blocks), GRAIN) * band(blocks, CORNER) ** 2)
    return bool(growth > PHOTON_GROWTH + GROWTH_CHANCE_IN_ONE_BLOCK / np.sqrt(len(blocks)))


SKEWED = 0.27  # noise stays below this from about ten photons on


def is_skewed(flat: np.ndarray) -> bool:
    """Whether the grain has more peaks than pits, as spots and lines do, or the other way round. In most blocks."""
    return bool(abs(np.median(block_means(band(flat, GRAIN) ** 3))) > SKEWED)


PEAKED = 4  # a kurtosis, well above the 3 of Gaussian noise


def is_peaked(changes: np.ndarray) -> bool:
    """Whether the grain of differences between planes lies in few places, as that of moving spots and lines does."""
    return bool(np.mean(band(changes, GRAIN) ** 4) > PEAKED)


REPEATED = 0.2  # by how much more the grain is correlated between planes than the finest detail is


def repeats(pairs: np.ndarray) -> bool:
    """Whether the grain recurs in the next plane. Noise that planes share recurs at all frequencies alike."""
    if len(pairs) == 0:
        return False
    grain, corner = (band(detrend(pairs), frequencies).prod(axis=1).mean() for frequencies in (GRAIN, CORNER))
    return bool(grain - corner > REPEATED)


PATCHY = 0.5  # an unevenness above this is a specimen's
FAR_REACHING = 0.3  # so is a correlation above this at four pixels, which is further than a detector's reaches


def is_patchy(blocks: np.ndarray) -> bool:
    """Whether the steps between neighbours are much larger in some blocks than in others of the same brightness."""
    return _unevenness(blocks, np.diff(detrend(blocks), axis=2)) > PATCHY


def is_specimen_throughout(blocks: np.ndarray, high_passed: Correlation) -> bool:
    """Whether even the finest detail is patchy or reaches far, so that no noise shows at all."""
    return bool(shared(high_passed)[AT_4_PIXELS] > FAR_REACHING or _unevenness(blocks, finest(blocks)) > PATCHY)


ENDED = 0.02  # the plain correlation of smooth noise is below this at four pixels,
DEEPEST_DIP = -0.25  # and never below this, as that of a periodic specimen is
WIDEST_GRAIN = 0.6  # at two pixels it is less than this share of that at one. A blur of 1.8 pixels gives that


def is_short(plain: Correlation, chance: float) -> bool:
    """Whether the correlation ends within four pixels."""
    return all(
        values[AT_2_PIXELS] < WIDEST_GRAIN * values[AT_1_PIXEL]
        and values[AT_4_PIXELS] < ENDED + chance
        and values.min() > DEEPEST_DIP
        for values in plain.values()
    )


FEWEST_BLOCKS = 60  # to see how evenly the grain is spread
STRENGTH_QUANTILES = (0.1, 0.9)  # the blocks that count as having least and most of it
LEAST_STRENGTH = 1.4  # middle over finest detail in the former. Derived for white noise alone: 1
STRENGTH_RANGE = 3.2  # the latter have less than this many times as much
EVEN = 0.37  # its unevenness is below this


def is_everywhere(blocks: np.ndarray) -> bool:
    """Whether the grain is in every block, the emptiest too, and about as strong in all."""
    if len(blocks) < FEWEST_BLOCKS:
        return False
    middle = np.diff(np.diff(binned(blocks, 2), axis=1), axis=2)  # detail that is about two pixels wide
    least, most = np.quantile(energy(middle) / energy(finest(blocks)), STRENGTH_QUANTILES)
    return bool(least > LEAST_STRENGTH and most < STRENGTH_RANGE * least and _unevenness(blocks, middle) < EVEN)


BRIGHTNESS_QUANTILES = (0.02, 0.98)  # the blocks that count as darkest and brightest
WIDE_RANGE = 3  # in standard deviations of the grain. A field of nothing but grain spans about 1


def has_dark_and_bright(blocks: np.ndarray, flat: np.ndarray) -> bool:
    """Whether the brightness varies so much that a specimen's grain would not be equally strong everywhere."""
    darkest, brightest = np.quantile(block_means(blocks), BRIGHTNESS_QUANTILES)
    return bool(brightest - darkest > WIDE_RANGE * np.sqrt(np.median(energy(flat))))


SLOW_DECAY = 0.05  # by how much the correlation at two pixels exceeds the square of that at one
LONG_LINE = 0.15  # or else the correlation at four pixels
LENGTHWISE = slice(0, 3)  # the frequencies along a fibre
FADING = 1.4  # their power falls by this factor at the highest frequencies across it. Derived for a scanner's noise: 1


def is_fibres(flat: np.ndarray, top: Correlation, axis: str) -> bool:
    """Whether a correlation along one axis is that of fibres: it lasts, and optics have blurred it across the axis."""
    values = top[axis]
    decays_slowly = values[AT_2_PIXELS] > values[AT_1_PIXEL] ** 2 + SLOW_DECAY
    if not decays_slowly and values[AT_4_PIXELS] < LONG_LINE:
        return False
    power = mean_power(flat) if axis == "X" else mean_power(flat).T
    return bool(power[UPPER, LENGTHWISE].mean() > FADING * power[TOP, LENGTHWISE].mean())


def _unevenness(blocks: np.ndarray, detail: np.ndarray) -> float:
    """How much the strength of detail varies between blocks of equal brightness: the spread of its log energy."""
    strength = np.log(energy(detail) + TINY)
    deviations = [np.abs(strength[group] - np.median(strength[group])) for group in intensity_groups(blocks)]
    spreads = [np.median(deviation) for deviation in deviations]
    return float(MAD_TO_SIGMA * np.median(spreads))
