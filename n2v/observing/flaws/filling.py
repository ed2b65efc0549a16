"""Values for the pixels that are NaN, made from measured ones alone, so that a network meets no edge there."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

# Saved models rely on these numbers.
HOLE_SIGMA = 1  # a hole gets the mean that a blind spot gets in training
HOLE_RADIUS = 2
SURROUNDED = 0.5  # of that mean's weight. A straight edge gives 0.3, and a missing row or slice 0.6
MIRROR_REACH = 8  # pixels; what lies further out hardly affects the measured ones

STAND_IN_REACH = 2  # so near that the specimen is much the same, and 24 places share the correlation that is added
STAND_IN_TRIES = 8  # at least half of the places are measured, so that 1 hole in 256 stays


def margins(reach: Sequence[int]) -> list[int]:
    """How far along each axis a value of ``filled`` depends on other pixels."""
    return [max(distance, 2 * MIRROR_REACH) for distance in reach]


def filled(pixels: np.ndarray, reach: Sequence[int], fallbacks: Sequence[float]) -> np.ndarray:
    """A channels-last block without NaN. There is a fallback for each channel of the frame itself.

    A pixel that has no measured one within ``reach`` gets the fallback. Time context takes the frame's own values.
    """
    missing = np.isnan(pixels)
    if not missing.any():
        return pixels
    own = np.stack([_filled(pixels[..., channel], reach, value) for channel, value in enumerate(fallbacks)], axis=-1)
    return np.where(missing, np.tile(own, pixels.shape[-1] // len(fallbacks)), pixels)


def _filled(pixels: np.ndarray, reach: Sequence[int], fallback: float) -> np.ndarray:
    """Holes get their neighbours' mean. An area mirrors the image at its edge, and further out has a wide mean."""
    measured = ~np.isnan(pixels)
    if measured.all():
        return pixels
    if not measured.any():
        return np.full_like(pixels, fallback)
    result = pixels.copy()
    _fill_holes(result, measured)
    if np.isnan(result).any():
        _mirror(result, pixels)
    if (missing := np.isnan(result)).any():
        result[missing] = _wide_mean(pixels, measured, reach, fallback)[missing]
    return result


def _fill_holes(result: np.ndarray, measured: np.ndarray) -> None:
    def blurred(x: np.ndarray) -> np.ndarray:
        return ndimage.gaussian_filter(x, HOLE_SIGMA, mode="reflect", radius=HOLE_RADIUS)

    weight = blurred(measured.astype(np.float32))
    holes = ~measured & (weight > SURROUNDED)
    if holes.any():
        result[holes] = blurred(np.where(measured, result, np.float32(0)))[holes] / weight[holes]


def _mirror(result: np.ndarray, pixels: np.ndarray) -> None:
    """Reflect at the nearest measured pixel, as is done at the edge of an image."""
    nearest = ndimage.distance_transform_edt(np.isnan(pixels), return_distances=False, return_indices=True)
    places = np.array(np.nonzero(np.isnan(result)))
    steps = nearest[:, *places] - places
    is_near = np.square(steps).sum(axis=0) <= MIRROR_REACH**2
    places = places[:, is_near]
    edge = places + steps[:, is_near]
    opposite = np.clip(2 * edge - places, 0, np.array(pixels.shape)[:, None] - 1)
    result[*places] = np.where(np.isnan(pixels[*opposite]), pixels[*edge], pixels[*opposite])


def _wide_mean(pixels: np.ndarray, measured: np.ndarray, reach: Sequence[int], fallback: float) -> np.ndarray:
    sides = [2 * distance + 1 for distance in reach]
    share = ndimage.uniform_filter(measured.astype(np.float64), sides, mode="constant")
    total = ndimage.uniform_filter(np.where(measured, pixels, np.float64(0)), sides, mode="constant")
    has_any = share * np.prod(sides) > 0.5  # a count, but for rounding
    return np.divide(total, share, out=np.full_like(total, fallback), where=has_any)


def with_stand_ins(excerpts: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Matching (Z, Y, X, C) excerpts, with a random pixel from nearby in each small hole of the first.

    That keeps the noise, which a mean would not. Scattered holes would otherwise leave no whole block to measure.
    """
    missing = np.isnan(excerpts[0])
    if not missing.any():
        return list(excerpts)
    share_missing = ndimage.uniform_filter(missing.astype(np.float32), 2 * STAND_IN_REACH + 1, axes=(1, 2))
    holes = np.array(np.nonzero(missing & (share_missing < 1 - SURROUNDED)))
    sources = holes.copy()
    rng = np.random.default_rng(0)
    last = np.array(missing.shape)[1:3, None] - 1
    for _ in range(STAND_IN_TRIES):
        steps = rng.integers(-STAND_IN_REACH, STAND_IN_REACH + 1, holes[1:3].shape)
        sources[1:3] = np.where(missing[*sources], np.clip(holes[1:3] + steps, 0, last), sources[1:3])
    mended = [excerpt.copy() for excerpt in excerpts]
    for excerpt in mended:
        excerpt[*holes] = excerpt[*sources]
    return mended
