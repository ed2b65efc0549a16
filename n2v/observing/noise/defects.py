"""Defects break Noise2Void's assumptions, and cannot be corrected. Each has a test, below the numbers that it uses."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import fft, ndimage

from n2v.errors import Notice
from n2v.observing.noise.blocks import SIDE, TINY, cut_blocks, evenly_spaced
from n2v.observing.noise.record import Noise

SAMPLED_PLANES = 12  # for the slower tests
CLEAN_SHARE = 0.004  # noise below this share of the image's range is negligible: about one grey level of 256


SMALL = Notice("small", "the image is too small, or too plain, for its noise to be measured")
JPEG = Notice(
    "jpeg", "the image was JPEG-compressed, which turns noise into blocky structure that stays. Use the original data"
)
UPSAMPLED = Notice(
    "upsampled", "the image looks upsampled or resampled, which smears its noise. Denoise the original pixels"
)
CLEAN = Notice(
    "clean", "the image is already nearly free of noise. Denoising can gain little, and may soften fine detail"
)
AMBIGUOUS_GRAIN = Notice(
    "ambiguous_grain",
    "its fine grain may be the specimen's, or noise that neighbouring pixels share. It is kept as detail",
    "If it is also there where the field is empty, hide it with {}",
    "footprint",
    "5x5",
)


REPEATING = "repeating_noise"


def repeating(share: float) -> Notice:
    """Noise that frames share."""
    return Notice(
        REPEATING,
        f"{share:.0%} of the noise repeats from frame to frame, as a camera's fixed pattern or a running average does",
    )


def defects(volumes: Sequence[np.ndarray], noise: Noise, jpeg: bool = False) -> Iterator[Notice]:
    """Each defect in (Z, Y, X) excerpts of one channel. ``jpeg`` says that the file is known to be a JPEG."""
    if noise.std == 0:
        return
    planes = [plane for volume in volumes for plane in volume if min(plane.shape) >= SIDE and _varies(plane)]
    if not (planes or noise.sigma):  # a line has no such planes
        yield SMALL
        return
    whole = [plane for plane in planes if not np.isnan(plane).any()]
    sampled = [whole[index].astype(np.float64) for index in evenly_spaced(len(whole), SAMPLED_PLANES)] if whole else []
    smeared_both_ways = min(noise.footprint[-2:]) > 1

    yield from _clipping(cut_blocks(volumes))
    if jpeg or (sampled and _has_jpeg_grid(sampled)):
        yield JPEG
    elif sampled and smeared_both_ways and _is_upsampled(sampled):
        yield UPSAMPLED
    if noise.repeated:
        yield repeating(noise.repeated)
    if noise.ambiguous:
        yield AMBIGUOUS_GRAIN
    if noise.sigma < CLEAN_SHARE * (noise.high - noise.low):
        yield CLEAN


def _varies(plane: np.ndarray) -> bool:
    return bool(np.fmin.reduce(plane, axis=None) < np.fmax.reduce(plane, axis=None))


FEWEST_VALUES = 12  # an image with fewer distinct values has no histogram to judge
CLIPPED_DARK_SHARE = 0.02  # of the pixels, which must sit at the lowest value
CLIPPED_BRIGHT_SHARE = 0.002  # the same for the highest value
PILE_FACTOR = 4  # a pile is this many times as high as the next two bins,
PILE_PIXELS = 8  # and holds more pixels than this
GOES_ON_SHARE = 0.2  # the histogram goes on if the four bins after those keep this share of the pile's neighbour


def _clipping(blocks: np.ndarray) -> Iterator[Notice]:
    varying = blocks[np.ptp(blocks, axis=(1, 2)) > 0]
    values, counts = np.unique(varying, return_counts=True)
    if len(values) < FEWEST_VALUES:
        return
    ends = [(values[0], counts, CLIPPED_DARK_SHARE), (values[-1], counts[::-1], CLIPPED_BRIGHT_SHARE)]
    for value, counts_inward, least_share in ends:
        share = counts_inward[0] / counts.sum()
        if share > least_share and _starts_with_pile(counts_inward):
            yield Notice(
                "clipping",
                f"{share:.1%} of the pixels are clipped at {value:g}. Clipped noise does not average to zero, "
                "so intensities near that value stay biased",
            )


def _starts_with_pile(counts: np.ndarray) -> bool:
    """Whether the first bin towers over a histogram that goes on. Sparse photon counts die out, so they are no pile."""
    towers = counts[0] > max(PILE_FACTOR * counts[1:3].mean(), PILE_PIXELS)
    goes_on = counts[3:7].mean() > GOES_ON_SHARE * counts[1]
    return bool(towers and goes_on)


JPEG_TILE = 8  # pixels, by the JPEG standard
JPEG_PLANE_STRIDE = 3  # this test is the slowest, so it takes only every third plane,
JPEG_TILES = 12  # and at most this many tiles along each axis
ROUNDS_TO_ZERO = 0.5  # derived: a cosine coefficient below this rounds to zero
OFF_GRID_SHIFTS = (2, 3, 4)  # diagonal steps from the best offset, which are well off the grid
JPEG_CHANCE_IN_ONE_TILE = 0.3  # how far the share of zeros may differ by chance
JPEG_EXCESS = 0.02  # the share of zeros that the grid must add beyond chance


def _has_jpeg_grid(planes: Sequence[np.ndarray]) -> bool:
    """JPEG rounds many cosine coefficients to zero, which shows at just one of the 64 offsets of its grid."""
    excesses = [_excess_of_zeros(plane) for plane in planes[::JPEG_PLANE_STRIDE]]
    return bool(np.median(excesses) > JPEG_EXCESS)


def _excess_of_zeros(plane: np.ndarray) -> float:
    """By how much the share of zero coefficients at the best offset exceeds that elsewhere, beyond chance."""
    largest_offset = JPEG_TILE - 1
    down, across = (min((length - largest_offset) // JPEG_TILE, JPEG_TILES) for length in plane.shape)
    zeros = np.empty((JPEG_TILE, JPEG_TILE))
    fewest = down * across
    for y, x in np.ndindex(zeros.shape):
        window = plane[y : y + JPEG_TILE * down, x : x + JPEG_TILE * across]
        tiles = window.reshape(down, JPEG_TILE, across, JPEG_TILE).swapaxes(1, 2)
        tiles = tiles[np.ptp(tiles, axis=(2, 3)) > 0]  # a tile without a photon is all zeros, on any grid
        if not len(tiles):
            return 0.0
        fewest = min(fewest, len(tiles))
        zeros[y, x] = np.mean(np.abs(fft.dctn(tiles, axes=(1, 2), norm="ortho")) < ROUNDS_TO_ZERO)
    y, x = divmod(int(zeros.argmax()), JPEG_TILE)
    off_grid = max(zeros[(y + shift) % JPEG_TILE, (x + shift) % JPEG_TILE] for shift in OFF_GRID_SHIFTS)
    chance = JPEG_CHANCE_IN_ONE_TILE / np.sqrt(fewest)
    return float(zeros.max() - off_grid - chance)


PERIODIC_PLANE_SHARE = 0.4  # of the planes, which must be periodic in both directions
LONGEST_PERIOD = 12  # pixels; slower changes of roughness are the specimen's
SPECTRUM_PADDING = 4  # so that a period which falls between two frequencies still gives a full peak
LEAST_RIPPLE = 0.03  # the height that a peak must have, relative to the mean roughness,
PEAK_FACTOR = 5  # and relative to the spectrum's median


def _is_upsampled(planes: Sequence[np.ndarray]) -> bool:
    """Interpolation makes the roughness of an image periodic, in both directions."""
    periodic = [_is_periodic_along_x(plane) and _is_periodic_along_x(plane.T) for plane in planes]
    return periodic.count(True) / len(planes) >= PERIODIC_PLANE_SHARE


def _is_periodic_along_x(plane: np.ndarray) -> bool:
    for order in (1, 2):  # repeated pixels show in the first difference, and interpolated ones in the second
        roughness = np.abs(np.diff(plane, order, axis=1)).mean(axis=0)
        ripple = roughness / (ndimage.uniform_filter1d(roughness, LONGEST_PERIOD) + TINY) - 1
        padded_length = SPECTRUM_PADDING * len(ripple)
        spectrum = np.abs(np.fft.rfft(ripple, padded_length)) / len(ripple)
        spectrum = spectrum[padded_length // LONGEST_PERIOD :]
        if spectrum.max() > max(LEAST_RIPPLE, PEAK_FACTOR * np.median(spectrum)):
            return True
    return False
