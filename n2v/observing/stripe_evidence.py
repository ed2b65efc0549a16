"""Whether rows have offsets, and how large they are.

Offsets differ from one row to the next as nothing seen through optics does. They are the same in both halves of a row,
most rows have one, and their spectrum is level. Where one axis is time, a specimen can meet all of these conditions.
So offsets must also lack the signs of light.
The thresholds were chosen on the scenes of ``benchmarks/stripes.py``, with other seeds than its own.

Rows are cut into short segments. An array of their means has NaN where a segment is of no use.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

LENGTH = 16  # pixels in a segment: short enough to fit between cells, and long enough to make the rest cheap
LEAST_MEASURED = 12  # of these pixels; the mean of fewer stands for another place than the means above and below it
NEARBY_ROWS = 15  # over which noise and clipping are judged: about the size of a cell
MOST_CLIPPED = 0.1  # of the pixels nearby. Clipping hides this share of an offset
QUIET_QUANTILE = 0.3  # variances below this quantile are low by chance, and would get too much weight
MEDIAN_SQUARE = 0.455  # derived: of a normal distribution with a variance of 1


def segment_means(plane: np.ndarray, least_measured: int = LEAST_MEASURED) -> np.ndarray:
    """The mean of each segment's measured pixels."""
    pixels = _cut(plane)
    means = np.einsum("rsp->rs", pixels) / LENGTH  # several times as fast as mean()
    gappy = np.nonzero(~np.isfinite(means))
    measured = np.isfinite(pixels[gappy])
    counts = measured.sum(axis=1)
    sums = np.where(measured, pixels[gappy], 0).sum(axis=1, dtype=np.float64)
    means[gappy] = sums / np.where(counts >= least_measured, counts, np.nan)
    return np.asarray(means)


def clipped_segments(plane: np.ndarray) -> np.ndarray:
    """Which segments lie where pixels pile up at the plane's lowest or highest value."""
    extreme = (plane == np.fmin.reduce(plane, axis=None)) | (plane == np.fmax.reduce(plane, axis=None))
    counts = np.einsum("rsp->rs", _cut(extreme.view(np.uint8)))
    return nearby_mean(counts / LENGTH) > MOST_CLIPPED


def clipped_pixels(plane: np.ndarray) -> np.ndarray:
    """The same for each pixel. Those that fill no segment go by the last one."""
    segments = clipped_segments(plane)
    return np.asarray(segments.take(np.arange(plane.shape[1]) // LENGTH, axis=1, mode="clip"))


def _cut(plane: np.ndarray) -> np.ndarray:
    """A view as (row, segment, pixel), without the pixels that fill no segment."""
    return plane[:, : plane.shape[1] // LENGTH * LENGTH].reshape(len(plane), -1, LENGTH)


def nearby_mean(values: np.ndarray, rows: int = NEARBY_ROWS) -> np.ndarray:
    """The running mean over so many rows."""
    return np.asarray(ndimage.uniform_filter1d(values, rows, axis=0))


def precision(deviations: np.ndarray) -> np.ndarray:
    """One over the mean square nearby. It is 0 where a deviation is unknown, and in areas that hardly have any."""
    known = np.isfinite(deviations)
    squares = np.where(known, deviations, 0) ** 2
    variance = nearby_mean(squares) / np.maximum(nearby_mean(1.0 * known), 1 / NEARBY_ROWS)
    usable = known & (nearby_mean(1.0 * (squares > 0)) > 0.5) & (variance > 0)
    if not usable.any():
        return np.zeros_like(squares)
    return np.asarray(usable / np.maximum(variance, np.quantile(variance[usable], QUIET_QUANTILE)))


def row_means(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean of each row, or 0 where it has no weight."""
    totals = weights.sum(axis=1)
    sums = np.where(weights > 0, values * weights, 0).sum(axis=1)
    return np.asarray(sums / np.where(totals > 0, totals, 1))


def robust_variance(values: np.ndarray) -> float:
    """About zero, and unmoved by a minority of outliers."""
    return float(np.median(values**2)) / MEDIAN_SQUARE


FINE_POWER = 70  # derived: what a fourth difference multiplies the variance of white noise by
COARSE_POWER = 6  # derived: the same for a second difference


def _fine(segments: np.ndarray) -> np.ndarray:
    """What alternates from row to row. White noise keeps its variance."""
    return np.asarray(np.diff(segments, 4, axis=0) / FINE_POWER**0.5)


def _coarse(segments: np.ndarray) -> np.ndarray:
    """The same for what alternates every second row."""
    return np.asarray((segments[4:] - 2 * segments[2:-2] + segments[:-4]) / COARSE_POWER**0.5)


class Halves(NamedTuple):
    """The weighted mean of each half of each row. NaN where a row has too little to halve."""

    left: np.ndarray
    right: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray | None = None) -> Halves:
        """Cut each row where both halves have about the same weight."""
        weights = precision(values) if weights is None else weights
        running = np.cumsum(weights, axis=1)
        on_left = running - weights / 2 < running[:, -1:] / 2
        sides = (weights * on_left, weights * ~on_left)
        return cls(*(np.where(side.any(axis=1), row_means(values, side), np.nan) for side in sides))

    def only(self, rows: np.ndarray) -> Halves:
        """The halves of these rows."""
        return Halves(self.left[rows], self.right[rows])

    @property
    def mean(self) -> np.ndarray:
        """Each row's offset, with the error of its measurement."""
        return np.asarray((self.left + self.right) / 2)

    @property
    def error_variance(self) -> float:
        """The variance of that error."""
        return float(np.mean((self.left - self.right) ** 2) / 4)

    @property
    def shared_variance(self) -> float:
        """The variance of what both halves have in common."""
        return float(np.mean(self.left * self.right))

    def correlation_across(self, other: Halves) -> float:
        """That of each half with the other's opposite half."""
        pairs = np.array([np.r_[self.left, self.right], np.r_[other.right, other.left]])
        own, opposite = pairs[:, np.isfinite(pairs).all(axis=0)]
        spreads = own.std() * opposite.std()
        return float(np.mean((own - own.mean()) * opposite) / spreads) if spreads else 0.0


SUSPECT_VOTES = 1.25  # times the votes' variance by chance. The weakest offsets that are accepted give about 1.45


def may_have_offsets(segments: np.ndarray) -> bool:
    """A quick test that most clean planes fail: each segment votes on whether its row is too bright or too dark."""
    fine = _fine(segments)
    bright = np.count_nonzero(fine > 0, axis=1)
    dark = np.count_nonzero(fine < 0, axis=1)
    return bool(np.sum((bright - dark) ** 2) > SUSPECT_VOTES * np.sum(bright + dark))


FEWEST_ROWS = 40  # the spectrum of fewer is too uncertain to tell offsets from fibres
LEAST_SHARED = 0.7  # times the variance of the error; weaker offsets cannot be measured well enough to help
MOST_COARSE = 2.5  # times the fine variance. White offsets have 1, and the thinnest fibres about 5
LEAST_BROADBAND = 0.35  # the share of the variance that must be spread over all frequencies


def offset_variance(segments: np.ndarray, plane: np.ndarray) -> float:
    """The variance of the rows' offsets, or 0 unless they clearly have some."""
    fine_segments = _fine(segments)
    all_fine = Halves.of(fine_segments)
    all_coarse = Halves.of(_coarse(segments))
    ordinary = _ordinary_rows(all_fine.mean, all_coarse.mean)
    if ordinary.sum() < FEWEST_ROWS:
        return 0.0
    fine = all_fine.only(ordinary)
    variance = fine.shared_variance
    clear = (
        variance > LEAST_SHARED * fine.error_variance
        and all_coarse.only(ordinary).shared_variance < MOST_COARSE * variance
        and _halves_agree(fine)
        and _floor_of_spectrum(all_fine.mean, ordinary) > fine.error_variance + LEAST_BROADBAND * variance
        and _suits_the_noise(variance, fine_segments[ordinary])
        and not _may_be_light(segments, plane, ordinary)
    )
    return variance if clear else 0.0


TRIMMINGS = 3  # each lowers the variance, and so shows fainter fibres
OUTLIER_SIGMAS = 3.3  # offsets alone exceed this in one row of 1,000
OUTLIER_REACH = 2  # rows on each side, into which the filters spread an outlier


def _ordinary_rows(fine: np.ndarray, coarse: np.ndarray) -> np.ndarray:
    """The rows that are measured, and are not near a fibre or an edge."""
    ordinary = np.isfinite(fine) & np.isfinite(coarse)
    for means in (coarse, fine) * TRIMMINGS:
        if ordinary.any():
            outliers = means**2 > OUTLIER_SIGMAS**2 * robust_variance(means[ordinary])
            ordinary &= ~ndimage.maximum_filter1d(outliers, 2 * OUTLIER_REACH + 1)
    return np.asarray(ordinary)


LEAST_AGREEMENT = 6.5  # over the root of the number of rows: 4 standard errors, as filtered rows are correlated


def _halves_agree(halves: Halves) -> bool:
    """Whether their correlation by rank is beyond chance."""
    left, right = (half.argsort(kind="stable").argsort() for half in halves)
    return bool(np.corrcoef(left, right)[0, 1] > np.tanh(LEAST_AGREEMENT / np.sqrt(len(left))))


BAND_START = 0.25  # cycles per row; the fine filter passes little below this


def _floor_of_spectrum(fine: np.ndarray, ordinary: np.ndarray) -> float:
    """The variance that is spread over all frequencies. A periodic specimen's lies in a few."""
    window = np.hanning(len(fine)) * ordinary
    frequencies = fft.rfftfreq(len(fine))
    band = frequencies > BAND_START
    power = np.abs(fft.rfft(np.nan_to_num(fine) * window)[band]) ** 2 / np.sum(window**2)
    response = (2 * np.sin(np.pi * frequencies[band])) ** 8 / FINE_POWER
    return float(np.median(power / response) / np.log(2))  # an exponential distribution's median is ln 2 of its mean


WEAKEST = 0.05  # times a pixel's noise. Weaker offsets add about 1% to the error of a denoised image
STRONGEST = 20  # rows that are so much cleaner than their offsets come from a drawing, and not from a detector


def _suits_the_noise(variance: float, fine_segments: np.ndarray) -> bool:
    """Whether offsets of this variance matter, and can be a detector's."""
    weights = precision(fine_segments)
    if not weights.any():
        return False
    deviations = fine_segments - row_means(fine_segments, weights)[:, None]
    noise = LENGTH * robust_variance(deviations[weights > 0])
    return WEAKEST**2 * noise < variance < STRONGEST**2 * noise


BRIGHTNESS_ROWS = 61  # over which the specimen's brightness is averaged, so that the offsets hardly count
SIGNS_BY_CHANCE = np.array([0.9, 1.45, 0.9])  # what true offsets give each correlation, times the root of the rows
MOST_SIGNS = 3.2  # standard errors, for all three together. True offsets exceed this in one plane of 150


def _may_be_light(segments: np.ndarray, plane: np.ndarray, ordinary: np.ndarray) -> bool:
    """Whether the rows differ as light does, in a kymograph or a line scan, and as no offset does.

    Light brings noise, it comes in peaks above a floor, and it varies most where the row is brightest.
    Each sign is read in one half of a row and held against the other half's height, so that no pixel is in both.
    """
    relief = _relief(segments)
    weights = precision(relief)
    heights = Halves.of(relief, weights).only(ordinary)
    noise = _relief(segment_means(np.abs(np.diff(plane, append=plane[:, -1:]))))
    brightness = nearby_mean(np.nan_to_num(segments, nan=np.nanmean(segments)), BRIGHTNESS_ROWS)[2:-2]
    own_relief, own_brightness = (values - row_means(values, weights)[:, None] for values in (relief, brightness))
    signs = [
        Halves.of(np.nan_to_num(noise), weights).only(ordinary),
        Halves(heights.left**2, heights.right**2),
        Halves.of(own_relief * own_brightness, weights).only(ordinary),
    ]
    correlations = np.array([sign.correlation_across(heights) for sign in signs])
    errors = correlations * np.sqrt(ordinary.sum()) / SIGNS_BY_CHANCE
    return bool(np.linalg.norm(errors.clip(0)) > MOST_SIGNS)


def _relief(segments: np.ndarray) -> np.ndarray:
    """Each row less the mean of the five around it. The first two and the last two have none, as in ``_fine``."""
    return np.asarray(segments[2:-2] - sliding_window_view(segments, 5, axis=0).mean(axis=-1))
