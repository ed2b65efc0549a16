"""The pixel manipulators and helpers of n2v 0.3.x. They draw from ``np.random``'s global state, as they always did."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from n2v.blindspot.batches import Masking
from n2v.blindspot.masking import Replacer

Manipulator = Callable[..., list[Any]]
"""``(patch, coords, dims, structN2Vmask=None)`` gives one new value per coordinate."""
Point = tuple[int, ...]

MANIPULATORS = (
    "normal_withoutCP", "uniform_withCP", "uniform_withoutCP", "normal_additive", "normal_fitted", "identity", "mean",
    "median",
)  # fmt: skip


def get_subpatch(
    patch: np.ndarray, coord: Sequence[int], local_sub_patch_radius: int, crop_patch: bool = True
) -> tuple[np.ndarray, Any, Any]:
    """The window around ``coord``, and how much the edges cut from its start (negative) and its end.

    Without ``crop_patch`` the window is moved inwards instead.
    """
    side, first = 2 * local_sub_patch_radius + 1, np.subtract(coord, local_sub_patch_radius)
    if not crop_patch:
        first = np.maximum(np.minimum(first, np.subtract(patch.shape, side)), 0)
    window = patch[tuple(slice(max(start, 0), start + side) for start in first)]
    return (window, np.minimum(first, 0), np.maximum(first + side - patch.shape, 0)) if crop_patch else (window, 0, 0)


def normal_int(mean: float, sigma: float, w: int) -> int:
    """A normally distributed index below ``w``."""
    return min(max(round(np.random.normal(mean, sigma)), 0), w - 1)


def sample_coords(shape: Sequence[int], coord: Sequence[int], sigma: float = 4) -> list[int]:
    return [normal_int(centre, sigma, size) for centre, size in zip(coord, shape, strict=False)]


def random_neighbor(shape: Sequence[int], coord: Sequence[int]) -> list[int]:
    """A position near ``coord``, and never ``coord`` itself."""
    while (found := sample_coords(shape, coord)) == list(coord) and max(shape) > 1:
        pass
    return found


def mask_center(local_sub_patch_radius: int, ndims: int = 2) -> np.ndarray:
    """A window of True with False at its centre."""
    mask = np.ones((2 * local_sub_patch_radius + 1,) * ndims, bool)
    mask[(local_sub_patch_radius,) * ndims] = False
    return mask


def _pointwise(value: Callable[[np.ndarray, Point], Any]) -> Manipulator:
    def manipulator(patch: np.ndarray, coords: Any, dims: int, structN2Vmask: Any = None) -> list[Any]:
        return [value(patch, point) for point in zip(*coords, strict=True)]

    return manipulator


def _from_surroundings(radius: int, reduce: Callable[[np.ndarray], Any]) -> Manipulator:
    """``reduce`` gets the window's pixels without the centre, and without those under the structN2V mask."""

    def manipulator(patch: np.ndarray, coords: Any, dims: int, structN2Vmask: Any = None) -> list[Any]:
        usable = mask_center(radius, dims)
        if structN2Vmask is not None:
            offsets = np.argwhere(structN2Vmask) - np.array(np.shape(structN2Vmask)) // 2
            usable[tuple((offsets[np.abs(offsets).max(axis=1) <= radius] + radius).T)] = False
        values = []
        for point in zip(*coords, strict=True):
            window, cut, _ = get_subpatch(patch, point, radius)
            pixels = window[usable[tuple(slice(-c, n - c) for c, n in zip(cut, window.shape, strict=True))]]
            values.append(reduce(pixels) if len(pixels) else 0.0)
        return values

    return manipulator


def pm_normal_withoutCP(local_sub_patch_radius: int) -> Manipulator:
    """A neighbour at a normally distributed offset."""
    return _pointwise(lambda patch, point: patch[tuple(random_neighbor(patch.shape, point))])


def pm_uniform_withCP(local_sub_patch_radius: int) -> Manipulator:
    """Any pixel of the window, which may be the pixel itself."""

    def value(patch: np.ndarray, point: Point) -> Any:
        window = get_subpatch(patch, point, local_sub_patch_radius)[0]
        return window[tuple(map(np.random.randint, window.shape))]

    return _pointwise(value)


def pm_uniform_withoutCP(local_sub_patch_radius: int) -> Manipulator:
    """Any other pixel of the window."""
    return _from_surroundings(local_sub_patch_radius, lambda pixels: pixels[np.random.randint(len(pixels))])


def pm_mean(local_sub_patch_radius: int) -> Manipulator:
    return _from_surroundings(local_sub_patch_radius, np.mean)


def pm_median(local_sub_patch_radius: int) -> Manipulator:
    return _from_surroundings(local_sub_patch_radius, np.median)


def pm_normal_additive(pixel_gauss_sigma: float) -> Manipulator:
    """The pixel itself, plus Gaussian noise."""
    return _pointwise(lambda patch, point: np.random.normal(patch[point], pixel_gauss_sigma))


def pm_normal_fitted(local_sub_patch_radius: int) -> Manipulator:
    """A draw from a Gaussian with the window's mean and spread."""

    def value(patch: np.ndarray, point: Point) -> Any:
        window = get_subpatch(patch, point, local_sub_patch_radius)[0]
        return np.random.normal(window.mean(), window.std())

    return _pointwise(value)


def pm_identity(local_sub_patch_radius: int) -> Manipulator:
    """No change."""
    return _pointwise(lambda patch, point: patch[point])


def _generator() -> np.random.Generator:
    """A generator that follows ``np.random.seed``."""
    return np.random.default_rng(np.random.randint(2**31))


def _masking(manipulator: Manipulator, perc_pix: float, rank: int, channels: int, mask: Any = None) -> Masking:
    """The engine's masking: a manipulator for the blind spots and, as in 0.3.x, noise under the rest of the mask."""
    footprint = np.ones((1,) * rank, bool) if mask is None else np.array(mask, bool)
    footprint[tuple(n // 2 for n in footprint.shape)] = True

    def replace(patches: np.ndarray, spots: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        result, around = patches.copy(), hidden & ~spots
        result[around] = np.random.uniform(-2, 2, np.count_nonzero(around))
        extra = () if mask is None else (footprint,)
        for source, target, marks in zip(patches, result, spots, strict=True):
            target[marks] = manipulator(source, np.nonzero(marks), rank, *extra)
        return result

    replacer: Replacer = replace
    return Masking(
        footprints=[footprint] * channels, fractions=[perc_pix / 100] * channels, joint=False, replacement=replacer
    )


def _masked(masking: Masking, patches: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The input, and 0.3.x's target: the blind spots' values, then their mask, along the channel axis."""
    batch = masking([(np.asarray(p, np.float32), np.ones(p.shape[:-1], bool)) for p in patches], _generator())
    spots = batch.weights > 0
    return batch.inputs, np.concatenate([batch.target * spots, spots], axis=-1, dtype=np.float32)


def manipulate_val_data(
    X_val: np.ndarray,
    Y_val: np.ndarray,
    perc_pix: float = 0.198,
    shape: Sequence[int] = (64, 64),
    value_manipulation: Manipulator = pm_uniform_withCP(5),  # noqa: B008
) -> None:
    """Put blind spots into ``X_val``, and their values and mask into ``Y_val``. Both change in place."""
    masking = _masking(value_manipulation, perc_pix, len(shape), X_val.shape[-1])
    for x, y in zip(X_val, Y_val, strict=True):
        inputs, targets = _masked(masking, [x])
        spots = targets[0, ..., x.shape[-1] :] > 0
        y[...] = np.concatenate([x * spots, spots], axis=-1)
        x[spots] = inputs[0][spots]


def autocorrelation(x: np.ndarray) -> np.ndarray:
    """The circular autocorrelation: 1 at the centre."""
    found = np.fft.ifftn(np.abs(np.fft.fftn(x - np.mean(x))) ** 2).real
    return np.fft.fftshift(found / found.flat[0])


def tta_forward(x: np.ndarray) -> list[np.ndarray]:
    """The four rotations of the first two axes, then their mirror images."""
    turned = [np.rot90(x, turns) for turns in range(4)]
    return turned + [np.fliplr(view) for view in turned]


def tta_backward(x_aug: Sequence[np.ndarray]) -> np.ndarray:
    """Undo ``tta_forward``, and average."""
    return np.asarray(np.mean([np.rot90(np.fliplr(x) if i > 3 else x, -i) for i, x in enumerate(x_aug)], axis=0))
