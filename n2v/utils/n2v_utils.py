"""The helpers of n2v 0.3.x: windows, pixel manipulators, autocorrelation and test-time augmentation.

Each ``pm_NAME(radius)`` makes a ``manipulator(patch, coords, dims, structN2Vmask=None)``, which gives a new value for
each blind spot. ``patch`` is one channel with ``dims`` axes, and ``coords`` has one sequence of indices per axis.
Random choices come from ``np.random``'s global state, so that ``np.random.seed`` makes a script repeatable.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from n2v.legacy.masking import Manipulator, legacy_masking, masked_batch

_Point = tuple[int, ...]

DEFAULT_RADIUS = 5  # of the window, as in 0.3.x
QUARTER_TURNS = 4  # in a full turn


def get_subpatch(
    patch: np.ndarray, coord: Sequence[int], local_sub_patch_radius: int, crop_patch: bool = True
) -> tuple[np.ndarray, Any, Any]:
    """The window around a pixel, and per axis how much was cut from its start (as a negative number) and its end.

    Without ``crop_patch``, a window at an edge is moved inwards, and both cuts are 0.
    """
    side = 2 * local_sub_patch_radius + 1
    corner = np.subtract(coord, local_sub_patch_radius)
    if not crop_patch:
        last_corner = np.subtract(patch.shape, side)
        corner = np.maximum(np.minimum(corner, last_corner), 0)
    window = patch[tuple(slice(max(start, 0), start + side) for start in corner)]
    if not crop_patch:
        return window, 0, 0
    cut_before = np.minimum(corner, 0)
    cut_after = np.maximum(corner + side - patch.shape, 0)
    return window, cut_before, cut_after


def mask_center(local_sub_patch_radius: int, ndims: int = 2) -> np.ndarray:
    """A mask of a window that is true everywhere but at its centre."""
    side = 2 * local_sub_patch_radius + 1
    centre = (local_sub_patch_radius,) * ndims
    mask = np.ones((side,) * ndims, bool)
    mask[centre] = False
    return mask


def normal_int(mean: float, sigma: float, w: int) -> int:
    """A draw from a normal distribution, rounded, and clipped to lie from 0 to ``w - 1``."""
    drawn = round(np.random.normal(mean, sigma))
    return min(max(drawn, 0), w - 1)


def sample_coords(shape: Sequence[int], coord: Sequence[int], sigma: float = 4) -> list[int]:
    """A position inside ``shape`` at a normally distributed offset from ``coord``, which may be zero."""
    return [normal_int(centre, sigma, size) for centre, size in zip(coord, shape, strict=False)]


def random_neighbor(shape: Sequence[int], coord: Sequence[int]) -> list[int]:
    """As `sample_coords`, but it differs from ``coord`` along every axis that is longer than one."""
    return [_other_position([size], [centre])[0] for centre, size in zip(coord, shape, strict=False)]


def _other_position(shape: Sequence[int], coord: Sequence[int]) -> list[int]:
    """A position near a pixel that differs from it along at least one axis, unless there is only one pixel."""
    has_neighbours = max(shape) > 1
    position = sample_coords(shape, coord)
    while has_neighbours and position == list(coord):
        position = sample_coords(shape, coord)
    return position


def pm_normal_withoutCP(local_sub_patch_radius: int) -> Manipulator:
    """Replace a blind spot by another pixel, at a normally distributed offset of 4 pixels. The radius is not used."""

    def value_at(patch: np.ndarray, point: _Point) -> Any:
        return patch[tuple(_other_position(patch.shape, point))]

    return _pointwise(value_at)


def pm_uniform_withCP(local_sub_patch_radius: int) -> Manipulator:
    """Replace a blind spot by a random pixel of the window around it, which may be the pixel itself."""

    def value_at(patch: np.ndarray, point: _Point) -> Any:
        window, _, _ = get_subpatch(patch, point, local_sub_patch_radius)
        return window[tuple(np.random.randint(size) for size in window.shape)]

    return _pointwise(value_at)


def pm_uniform_withoutCP(local_sub_patch_radius: int) -> Manipulator:
    """Replace a blind spot by a random other pixel of its window, outside the structN2V mask."""

    def any_of(pixels: np.ndarray) -> Any:
        return pixels[np.random.randint(len(pixels))]

    return _from_surroundings(local_sub_patch_radius, any_of)


def pm_mean(local_sub_patch_radius: int) -> Manipulator:
    """Replace a blind spot by the mean of the other pixels of its window, outside the structN2V mask."""
    return _from_surroundings(local_sub_patch_radius, np.mean)


def pm_median(local_sub_patch_radius: int) -> Manipulator:
    """Replace a blind spot by the median of the other pixels of its window, outside the structN2V mask."""
    return _from_surroundings(local_sub_patch_radius, np.median)


def pm_normal_additive(pixel_gauss_sigma: float) -> Manipulator:
    """Add Gaussian noise to a blind spot, with this standard deviation in the patch's units."""

    def value_at(patch: np.ndarray, point: _Point) -> Any:
        return np.random.normal(patch[point], pixel_gauss_sigma)

    return _pointwise(value_at)


def pm_normal_fitted(local_sub_patch_radius: int) -> Manipulator:
    """Replace a blind spot by a draw from a Gaussian with the mean and spread of its window, itself included."""

    def value_at(patch: np.ndarray, point: _Point) -> Any:
        window, _, _ = get_subpatch(patch, point, local_sub_patch_radius)
        return np.random.normal(window.mean(), window.std())

    return _pointwise(value_at)


def pm_identity(local_sub_patch_radius: int) -> Manipulator:
    """Leave a blind spot as it is, so that a network learns to copy its input. The radius is not used."""

    def value_at(patch: np.ndarray, point: _Point) -> Any:
        return patch[point]

    return _pointwise(value_at)


_BY_NAME: dict[str, Callable[[int], Manipulator]] = {
    "normal_withoutCP": pm_normal_withoutCP,
    "uniform_withCP": pm_uniform_withCP,
    "uniform_withoutCP": pm_uniform_withoutCP,
    "normal_additive": pm_normal_additive,
    "normal_fitted": pm_normal_fitted,
    "identity": pm_identity,
    "mean": pm_mean,
    "median": pm_median,
}

MANIPULATORS = tuple(_BY_NAME)
"""The values that ``N2VConfig.n2v_manipulator`` takes. Each names a function ``pm_NAME``."""


def manipulator_named(name: str, radius: int) -> Manipulator:
    """The manipulator that a configuration names. ``normal_additive`` takes ``radius`` as its sigma, as in 0.3.x."""
    return _BY_NAME[name](radius)


def _pointwise(value_at: Callable[[np.ndarray, _Point], Any]) -> Manipulator:
    """A manipulator that calls ``value_at(patch, point)`` for each blind spot."""

    def manipulator(patch: np.ndarray, coords: Any, dims: int, structN2Vmask: ArrayLike | None = None) -> list[Any]:
        return [value_at(patch, point) for point in zip(*coords, strict=True)]

    return manipulator


def _from_surroundings(radius: int, reduce: Callable[[np.ndarray], Any]) -> Manipulator:
    """A manipulator that calls ``reduce`` with the visible pixels of each blind spot's window. With none it gives 0."""

    def manipulator(patch: np.ndarray, coords: Any, dims: int, structN2Vmask: ArrayLike | None = None) -> list[Any]:
        visible = _visible_in_window(radius, dims, structN2Vmask)
        values = []
        for point in zip(*coords, strict=True):
            window, cut_before, _ = get_subpatch(patch, point, radius)
            starts = -cut_before
            inside_patch = tuple(map(slice, starts, starts + window.shape))
            pixels = window[visible[inside_patch]]
            values.append(reduce(pixels) if len(pixels) else 0.0)
        return values

    return manipulator


def _visible_in_window(radius: int, rank: int, struct_mask: ArrayLike | None) -> np.ndarray:
    """True for the pixels of a window that are neither its centre nor under the structN2V mask."""
    visible = mask_center(radius, rank)
    if struct_mask is not None:
        mask_centre = np.array(np.shape(struct_mask)) // 2
        offsets = np.argwhere(struct_mask) - mask_centre
        in_window = np.abs(offsets).max(axis=1) <= radius
        positions = offsets[in_window] + radius
        visible[tuple(positions.T)] = False
    return visible


_DEFAULT_MANIPULATOR = pm_uniform_withCP(DEFAULT_RADIUS)


def manipulate_val_data(
    X_val: np.ndarray,
    Y_val: np.ndarray,
    perc_pix: float = 0.198,
    shape: Sequence[int] = (64, 64),
    value_manipulation: Manipulator = _DEFAULT_MANIPULATOR,
) -> None:
    """Put blind spots into the patches ``X_val``, in place, at ``perc_pix`` percent of their pixels.

    ``Y_val`` has twice the channels, and gets the blind spots' original values, then their mask.
    """
    channels = X_val.shape[-1]
    masking = legacy_masking(value_manipulation, perc_pix, len(shape), channels)
    for patch, target in zip(X_val, Y_val, strict=True):
        inputs, targets = masked_batch(masking, [patch])
        # The batch is float32. Only its blind spots are taken, so that all other values keep their precision.
        spots = targets[0, ..., channels:] > 0
        target[...] = np.concatenate([patch * spots, spots], axis=-1)
        patch[spots] = inputs[0][spots]


def autocorrelation(x: np.ndarray) -> np.ndarray:
    """How alike an image's pixels are at each offset, with the offset zero at the centre and the edges wrapped.

    On a patch of background, this shows which structN2V mask the noise needs.
    """
    power = np.abs(np.fft.fftn(x - np.mean(x))) ** 2
    covariance = np.fft.ifftn(power).real
    at_offset_zero = covariance.flat[0]
    return np.fft.fftshift(covariance / at_offset_zero)


def tta_forward(x: np.ndarray) -> list[np.ndarray]:
    """The eight views of an image: the four rotations of its first two axes, then the mirror image of each."""
    turned = [np.rot90(x, turns) for turns in range(QUARTER_TURNS)]
    mirrored = [np.fliplr(view) for view in turned]
    return turned + mirrored


def tta_backward(x_aug: Sequence[np.ndarray]) -> np.ndarray:
    """The mean of the results for the views of `tta_forward`, each turned back."""
    restored = []
    for index, view in enumerate(x_aug):
        is_mirrored = index >= QUARTER_TURNS
        turned = np.fliplr(view) if is_mirrored else view
        restored.append(np.rot90(turned, -(index % QUARTER_TURNS)))
    return np.asarray(np.mean(restored, axis=0))
