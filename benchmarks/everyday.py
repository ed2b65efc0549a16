"""Everyday data with a known truth: plates, other offsets, padding, a camera's flaws and crowded spots.

`situations.py everyday` runs them. Each gives ratios of RMS errors, with the most that they may be.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from common import best_blur, rmse
from scipy import ndimage
from specimens import SPECIMENS, camera

import n2v

Train = Callable[..., n2v.Denoiser]
BLUR = 1.3  # pixels, of optics that are sampled as is usual
BORDER = 4  # pixels from the padding


class Ratio(NamedTuple):
    situation: str
    against: str
    value: float
    limit: float


def denoised(train: Train, noisy: np.ndarray, **options: object) -> np.ndarray:
    return np.asarray(train(noisy, **options).predict(noisy, smooth=True, progress=False, **options))


def plate(rng: np.random.Generator, train: Train) -> Iterator[Ratio]:
    peaks = (5, 20, 100, 500)
    noisy, truth = camera(rng, np.stack([peak * SPECIMENS["cells"](rng, (192, 192), BLUR) + 0.5 for peak in peaks]))
    with warnings.catch_warnings(action="error", category=n2v.N2VWarning):
        model = train(noisy, axes="SYX")
        results = np.stack([model.predict(well, smooth=True, progress=False) for well in noisy])
        shifted = {
            shift: model.predict(noisy + shift, axes="SYX", smooth=True, progress=False) - shift for shift in (20, -100)
        }
    for peak, well, result, true in zip(peaks, noisy, results, truth, strict=True):
        ratio = rmse(result, true) / rmse(best_blur(well, true), true)
        yield Ratio(f"plate, well of {peak} photons", "a tuned blur", ratio, 0.85)
    for shift, result in shifted.items():
        yield Ratio(
            f"plate, offset {shift:+}", "the offset in training", rmse(result, truth) / rmse(results, truth), 1.001
        )


def padded(rng: np.random.Generator, train: Train) -> Iterator[Ratio]:
    whole, truth = camera(rng, 8 * SPECIMENS["cells"](rng, (256, 256), BLUR) + 1, offset=500)
    y, x = np.indices(whole.shape)
    measured = (y > 15 + 0.2 * x) & ((x < 210) | (y > 150))
    border = measured & ndimage.binary_dilation(~measured, iterations=BORDER)
    reference = denoised(train, whole)
    for fill in (0.0, np.nan):
        noisy = np.where(measured, whole, np.float32(fill))
        result = denoised(train, noisy)
        np.testing.assert_array_equal(result[~measured], noisy[~measured])
        # Half of the border's neighbours are missing, which no method can make up for.
        for name, place, limit in (("all", measured, 1.1), (f"{BORDER} pixels at the border", border, 2**0.5)):
            ratio = rmse(result[place], truth[place]) / rmse(reference[place], truth[place])
            yield Ratio(f"padded with {fill:.0f}, {name}", "no padding", ratio, limit)


def scmos(rng: np.random.Generator, train: Train) -> Iterator[Ratio]:
    side = 320
    flawless, truth = camera(rng, 20 * SPECIMENS["cells"](rng, (side, side), BLUR) + 2)
    noisy = np.rint(flawless + rng.normal(0, 2, side) + rng.normal(0, 1.5, (side, 1))).astype(np.float32)
    noisy.flat[rng.choice(noisy.size, 60, replace=False)] += np.geomspace(80, 5000, 60)
    with warnings.catch_warnings(action="ignore", category=n2v.N2VWarning):
        ratio = rmse(denoised(train, noisy), truth) / rmse(denoised(train, flawless), truth)
    yield Ratio("hot pixels and stripes", "no flaws", ratio, 1.1)


def crowded(rng: np.random.Generator, train: Train) -> Iterator[Ratio]:
    points = rng.poisson(2500 / 256**2, (256, 256)).astype(float)
    photons = 8 * 2 * np.pi * BLUR**2 * ndimage.gaussian_filter(points, BLUR) + 2
    noisy, truth = camera(rng, photons, gain=1, offset=0, read_noise=0)
    ratio = rmse(denoised(train, noisy), truth) / rmse(best_blur(noisy, truth), truth)
    yield Ratio("2,500 crowded spots", "a tuned blur", ratio, 1.0)


EVERYDAY = {situation.__name__: situation for situation in (plate, padded, scmos, crowded)}
