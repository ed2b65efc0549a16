"""The noise of one channel: its level, its correlation, and the footprint that follows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from n2v.footprint import CROSS
from n2v.noise import blocks as b

LAGS = 8
MAP_REACH = 5


@dataclass(frozen=True, kw_only=True)
class Noise:
    """Plain numbers, in the image's units. Saved with a model."""

    mean: float
    std: float
    low: float
    high: float
    """``low`` and ``high`` are the 0.1 and 99.9 percentiles."""
    footprint: list[int]
    cross: bool = False
    """Whether the footprint is 3 x 3 without its corners."""
    sigma: float = 0.0
    """The typical standard deviation of the noise; 0 if it cannot be measured."""
    intensities: list[float] = field(default_factory=list)
    sigmas: list[float] = field(default_factory=list)
    """The noise's standard deviation at each of ``intensities``."""
    correlation: dict[str, list[float]] = field(default_factory=dict)
    """Per axis, at 1, 2, 3... pixels."""
    correlation_map: list[list[float]] = field(default_factory=list, repr=False)
    textured: bool = False
    """Whether the finest detail is mostly the specimen's and not noise."""


def covering(noises: Sequence[Noise]) -> np.ndarray:
    """The footprint that hides what any of these channels calls for."""
    sizes = tuple(np.max([noise.footprint for noise in noises], axis=0))
    crossed = [noise.cross for noise in noises if min(noise.footprint[-2:]) > 1]
    return np.array(CROSS, bool).reshape(sizes) if _is_3x3(sizes) and all(crossed) else np.ones(sizes, bool)


def _is_3x3(sizes: Sequence[int]) -> bool:
    return list(sizes) in ([3, 3], [1, 3, 3])


def measure(volumes: Sequence[np.ndarray], rank: int) -> Noise:
    """Describe the noise in (Z, Y, X) excerpts of one channel."""
    pixels = np.concatenate([volume.ravel() for volume in volumes])
    low, high = np.percentile(pixels[:: len(pixels) // 2**18 | 1], [0.1, 99.9]).tolist()
    mean, std = float(pixels.mean(dtype=np.float64)), float(pixels.std(dtype=np.float64))
    blocks = b.planar(volumes)
    blocks = blocks[b.average(b.finest(blocks) ** 2) > 0]  # padding and saturation hold no noise
    if len(blocks) == 0:
        return Noise(mean=mean, std=std, low=low, high=high, footprint=[1] * rank)
    flat = b.detrend(blocks[b.flattest(blocks)])
    # Optics blur the specimen in every direction, so what survives a sharp high-pass across an axis is noise.
    # Its correlation along the axis is untouched by that filter. This keeps fine texture out of the estimate.
    correlation = {"Y": b.along(np.diff(flat, 2, axis=2), 1, LAGS), "X": b.along(np.diff(flat, 2, axis=1), 2, LAGS)}
    shared = np.minimum(correlation["Y"], correlation["X"])
    # Correlation in both directions is the specimen's if it is patchy, or reaches further than any detector's.
    uneven = _unevenness(blocks, np.diff(b.detrend(blocks), axis=2))
    textured = bool(shared[0] > 0.18 and (uneven > 0.5 or shared[3] > 0.3))
    footprint = [1, 1] if textured else _plane_footprint(correlation["Y"], correlation["X"], len(flat), 0.18)
    if min(footprint) == 1 and not textured:
        if mixed := _under_white_noise(blocks, flat):
            correlation, footprint = mixed, [2 * _reach(mixed[axis], 0.1) + 3 for axis in "YX"]
        elif uneven < 0.25 and shared[1] < 0.05:  # so even and so short that a fainter one is not the specimen's
            footprint = _plane_footprint(correlation["Y"], correlation["X"], len(flat), 0.1)
    if rank == 3:
        correlation = {"Z": _along_z(volumes), **correlation}
        fixed_pattern = correlation["Z"][2] > 0.7 * correlation["Z"][0]
        reach = 0 if textured or fixed_pattern else _reach(correlation["Z"][:2], 0.2 + 0.3 / np.sqrt(len(flat)))
        footprint = [2 * reach + 1, *footprint]
    # A high-pass removes the specimen and keeps the noise's variance, but only along an uncorrelated axis.
    detail = b.detrend(blocks)
    for axis in (-2, -1):
        if footprint[axis] == 1:
            detail = np.diff(detail, 2, axis=axis) / np.sqrt(6)
    variances = b.average(detail**2)
    groups = b.intensity_groups(blocks)
    calm = [group[np.argsort(b.coarse_energy(blocks[group]))[: max(len(group) // 3, 4)]] for group in groups]
    sigmas = [float(np.sqrt(np.median(variances[group]))) for group in calm]
    return Noise(
        mean=mean,
        std=std,
        low=low,
        high=high,
        footprint=footprint,
        cross=bool(_is_3x3(footprint) and abs(correlation["Y"][0] * correlation["X"][0]) < 0.08),
        sigma=float(np.sqrt(np.mean(np.square(sigmas)))),
        intensities=[float(blocks[group].mean()) for group in calm],
        sigmas=sigmas,
        correlation={axis: values.round(3).tolist() for axis, values in correlation.items()},
        correlation_map=_map(flat).round(3).tolist(),
        textured=textured,
    )


def _unevenness(blocks: np.ndarray, detail: np.ndarray) -> float:
    """How much the strength of ``detail`` varies between blocks of equal brightness. Noise is even; texture is not."""
    energy = np.log(b.average(detail**2) + 1e-30)
    spreads = [np.median(np.abs(energy[g] - np.median(energy[g]))) for g in b.intensity_groups(blocks)]
    return float(1.48 * np.median(spreads))


def _under_white_noise(blocks: np.ndarray, flat: np.ndarray) -> dict[str, np.ndarray] | None:
    """The plain correlation, if it is that of smooth noise beneath white noise, which is all that a high-pass leaves.

    Such noise is in every block, the emptiest too, as strongly as in any other, and it does not reach far.
    """
    correlation = {"Y": b.along(flat, 1, LAGS), "X": b.along(flat, 2, LAGS)}
    if len(blocks) < 60 or any(c[0] < 0.22 or c[3] > 0.02 for c in correlation.values()):
        return None
    halved = blocks.reshape(-1, b.SIDE // 2, 2, b.SIDE // 2, 2).mean(axis=(2, 4))
    middle = np.diff(np.diff(halved, axis=1), axis=2)
    low, high = np.quantile(b.average(middle**2) / b.average(b.finest(blocks) ** 2), [0.1, 0.9])
    return correlation if low > 1.4 and high < 3.2 * low and _unevenness(blocks, middle) < 0.37 else None


def _reach(correlation: np.ndarray, first: float) -> int:
    """How many pixels to hide on each side: all of those that are correlated."""
    limits = [first, *[max(first, 0.1)] * (len(correlation) - 1)]
    return next(
        (i for i, (c, limit) in enumerate(zip(correlation, limits, strict=True)) if abs(c) < limit), len(limits)
    )


def _plane_footprint(y: np.ndarray, x: np.ndarray, count: int, least: float) -> list[int]:
    """A correlation that both axes share counts as the noise's from ``least`` on."""
    # What is still there at the longest lags is banding, which no footprint can cover.
    y, x = (c[:-2] - np.clip(c[-2:].mean(), 0, None) * (c[-2:].mean() > 0.5 * c[1]) for c in (y, x))
    chance = 0.3 / np.sqrt(count)
    weaker = min(abs(y[0]), abs(x[0]))
    if weaker > least + chance:
        # A ring of pixels gives away more than a pair does, so here even a faint tail is worth one more.
        reaches = [_reach(c, 0.1) for c in (y, x)]
        tail = np.mean([abs(c[min(n, len(c) - 1)]) for c, n in zip((y, x), reaches, strict=True)])
        return [2 * (n + int(weaker > 0.35 and tail > 0.035 and n < 4)) + 1 for n in reaches]
    # A correlation that both axes share may be the specimen's. What one axis has in excess is the scanner's.
    floor = 0.085 + chance + weaker
    return [2 * _reach(c, 0.085) + 1 if abs(c[0]) > floor else 1 for c in (y, x)]


def _along_z(volumes: Sequence[np.ndarray]) -> np.ndarray:
    depth = min(len(volume) for volume in volumes)
    columns = np.concatenate([b.cut(volume[:depth]) for volume in volumes])
    fine = b.finest(columns)
    energy = b.average(fine**2)
    noisy = energy.min(axis=1) > 0
    if not noisy.any():
        return np.zeros(4)
    structure = (b.coarse_energy(columns[noisy]) / energy[noisy]).mean(axis=1)
    return b.along(fine[noisy][np.argsort(structure)[: max(len(structure) // 4, 8)]], 1, 4)


def _map(flat: np.ndarray) -> np.ndarray:
    """The plain autocorrelation in Y and X, for display."""
    flat = flat[:512] / np.sqrt(b.average(flat[:512] ** 2) + 1e-30)[:, None, None]
    size = (2 * b.SIDE, 2 * b.SIDE)
    sums = np.fft.irfft2((np.abs(np.fft.rfft2(flat, size)) ** 2).mean(axis=0))
    lags = np.arange(-MAP_REACH, MAP_REACH + 1)
    overlap = b.SIDE - np.abs(lags)
    return np.asarray(sums[np.ix_(lags, lags)] / np.outer(overlap, overlap))


def mismatch(trained: Noise, found: Noise) -> str | None:
    """Why an image is too unlike the training data, if it is."""
    span = trained.high - trained.low
    if trained.std == 0:
        return None
    if (
        not trained.low - 0.1 * span < found.mean < trained.high + 0.1 * span
        or found.high > trained.high + 2 * span
        or found.high - found.low < span / 6
    ):
        return (
            f"its intensities ({found.low:.5g} to {found.high:.5g}, mean {found.mean:.5g}) are far from the "
            f"training data's ({trained.low:.5g} to {trained.high:.5g}, mean {trained.mean:.5g})"
        )
    if trained.sigma and found.sigma:
        expected = np.interp(found.intensities, trained.intensities, trained.sigmas)
        ratio = float(np.median(np.divide(found.sigmas, expected)))
        if not 1 / 1.8 < ratio < 1.8:
            return f"its noise (sigma {found.sigma:.3g}) is far from the training data's ({found.sigma / ratio:.3g})"
    for axis, values in found.correlation.items():
        before = trained.correlation.get(axis, values)[0]
        if values[0] - before > 0.25 and not found.textured:
            return (
                f"its noise is more correlated along {axis} ({values[0]:.2f}) than the training data's ({before:.2f})"
            )
    return None
