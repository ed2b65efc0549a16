"""The pixel manipulators of n2v 0.3.x, which choose the values that replace blind spots.

They draw from ``np.random``'s global state, so that ``np.random.seed`` makes a script repeatable.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from n2v.legacy.neighbourhoods import get_subpatch, mask_center, other_position

Manipulator = Callable[..., list[Any]]
"""``(patch, coords, dims, structN2Vmask=None)`` gives one new value per coordinate."""

Point = tuple[int, ...]


def pm_normal_withoutCP(local_sub_patch_radius: int) -> Manipulator:
    """Replace a blind spot by a neighbour at a normally distributed offset.

    The offset has a standard deviation of 4 pixels along each axis, and is never zero.

    Parameters
    ----------
    local_sub_patch_radius : int
        Not used. It gives this function the signature of the other manipulators.

    Returns
    -------
    callable
        ``manipulator(patch, coords, dims, structN2Vmask=None)``, which gives a list with one new value per blind spot.
        ``patch`` is one channel with ``dims`` axes, and ``coords`` has one sequence of indices per axis.

    Examples
    --------
    >>> import numpy as np
    >>> from n2v.utils.n2v_utils import pm_normal_withoutCP
    >>> np.random.seed(0)
    >>> patch = np.array([[1, 2, 3], [4, 90, 6], [7, 8, 17]])
    >>> values = pm_normal_withoutCP(1)(patch, ([1], [1]), 2)
    >>> round(float(values[0]), 1)
    17.0
    """

    def value_at(patch: np.ndarray, point: Point) -> Any:
        return patch[tuple(other_position(patch.shape, point))]

    return _pointwise(value_at)


def pm_uniform_withCP(local_sub_patch_radius: int) -> Manipulator:
    """Replace a blind spot by a random pixel of the window around it, which may be the pixel itself.

    Parameters
    ----------
    local_sub_patch_radius : int
        How many pixels the window reaches to each side.

    Returns
    -------
    callable
        ``manipulator(patch, coords, dims, structN2Vmask=None)``, which gives a list with one new value per blind spot.
        ``patch`` is one channel with ``dims`` axes, and ``coords`` has one sequence of indices per axis.

    Examples
    --------
    >>> import numpy as np
    >>> from n2v.utils.n2v_utils import pm_uniform_withCP
    >>> np.random.seed(0)
    >>> patch = np.array([[1, 2, 3], [4, 90, 6], [7, 8, 17]])
    >>> values = pm_uniform_withCP(1)(patch, ([1], [1]), 2)
    >>> round(float(values[0]), 1)
    2.0
    """

    def value_at(patch: np.ndarray, point: Point) -> Any:
        window, _, _ = get_subpatch(patch, point, local_sub_patch_radius)
        return window[tuple(np.random.randint(size) for size in window.shape)]

    return _pointwise(value_at)


def pm_uniform_withoutCP(local_sub_patch_radius: int) -> Manipulator:
    """Replace a blind spot by a random other pixel of the window around it.

    Pixels under the structN2V mask are left out too. If no pixel is left, the value is 0.

    Parameters
    ----------
    local_sub_patch_radius : int
        How many pixels the window reaches to each side.

    Returns
    -------
    callable
        ``manipulator(patch, coords, dims, structN2Vmask=None)``, which gives a list with one new value per blind spot.
        ``patch`` is one channel with ``dims`` axes, and ``coords`` has one sequence of indices per axis.

    Examples
    --------
    >>> import numpy as np
    >>> from n2v.utils.n2v_utils import pm_uniform_withoutCP
    >>> np.random.seed(0)
    >>> patch = np.array([[1, 2, 3], [4, 90, 6], [7, 8, 17]])
    >>> values = pm_uniform_withoutCP(1)(patch, ([1], [1]), 2)
    >>> round(float(values[0]), 1)
    6.0
    """

    def any_of(pixels: np.ndarray) -> Any:
        return pixels[np.random.randint(len(pixels))]

    return _from_surroundings(local_sub_patch_radius, any_of)


def pm_mean(local_sub_patch_radius: int) -> Manipulator:
    """Replace a blind spot by the mean of the other pixels of the window around it.

    Pixels under the structN2V mask are left out too. If no pixel is left, the value is 0.

    Parameters
    ----------
    local_sub_patch_radius : int
        How many pixels the window reaches to each side.

    Returns
    -------
    callable
        ``manipulator(patch, coords, dims, structN2Vmask=None)``, which gives a list with one new value per blind spot.
        ``patch`` is one channel with ``dims`` axes, and ``coords`` has one sequence of indices per axis.

    Examples
    --------
    >>> import numpy as np
    >>> from n2v.utils.n2v_utils import pm_mean
    >>> patch = np.array([[1, 2, 3], [4, 90, 6], [7, 8, 17]])
    >>> values = pm_mean(1)(patch, ([1], [1]), 2)
    >>> round(float(values[0]), 1)
    6.0
    """
    return _from_surroundings(local_sub_patch_radius, np.mean)


def pm_median(local_sub_patch_radius: int) -> Manipulator:
    """Replace a blind spot by the median of the other pixels of the window around it.

    Pixels under the structN2V mask are left out too. If no pixel is left, the value is 0.

    Parameters
    ----------
    local_sub_patch_radius : int
        How many pixels the window reaches to each side.

    Returns
    -------
    callable
        ``manipulator(patch, coords, dims, structN2Vmask=None)``, which gives a list with one new value per blind spot.
        ``patch`` is one channel with ``dims`` axes, and ``coords`` has one sequence of indices per axis.

    Examples
    --------
    >>> import numpy as np
    >>> from n2v.utils.n2v_utils import pm_median
    >>> patch = np.array([[1, 2, 3], [4, 90, 6], [7, 8, 17]])
    >>> values = pm_median(1)(patch, ([1], [1]), 2)
    >>> round(float(values[0]), 1)
    5.0
    """
    return _from_surroundings(local_sub_patch_radius, np.median)


def pm_normal_additive(pixel_gauss_sigma: float) -> Manipulator:
    """Add Gaussian noise to a blind spot.

    Parameters
    ----------
    pixel_gauss_sigma : float
        The noise's standard deviation, in the patch's units.

    Returns
    -------
    callable
        ``manipulator(patch, coords, dims, structN2Vmask=None)``, which gives a list with one new value per blind spot.
        ``patch`` is one channel with ``dims`` axes, and ``coords`` has one sequence of indices per axis.

    Examples
    --------
    >>> import numpy as np
    >>> from n2v.utils.n2v_utils import pm_normal_additive
    >>> np.random.seed(0)
    >>> patch = np.array([[1, 2, 3], [4, 90, 6], [7, 8, 17]])
    >>> values = pm_normal_additive(2)(patch, ([1], [1]), 2)
    >>> round(float(values[0]), 1)
    93.5
    """

    def value_at(patch: np.ndarray, point: Point) -> Any:
        return np.random.normal(patch[point], pixel_gauss_sigma)

    return _pointwise(value_at)


def pm_normal_fitted(local_sub_patch_radius: int) -> Manipulator:
    """Replace a blind spot by a draw from a Gaussian with the mean and spread of the window around it.

    The window includes the pixel itself.

    Parameters
    ----------
    local_sub_patch_radius : int
        How many pixels the window reaches to each side.

    Returns
    -------
    callable
        ``manipulator(patch, coords, dims, structN2Vmask=None)``, which gives a list with one new value per blind spot.
        ``patch`` is one channel with ``dims`` axes, and ``coords`` has one sequence of indices per axis.

    Examples
    --------
    >>> import numpy as np
    >>> from n2v.utils.n2v_utils import pm_normal_fitted
    >>> np.random.seed(0)
    >>> patch = np.array([[1, 2, 3], [4, 90, 6], [7, 8, 17]])
    >>> values = pm_normal_fitted(1)(patch, ([1], [1]), 2)
    >>> round(float(values[0]), 1)
    62.6
    """

    def value_at(patch: np.ndarray, point: Point) -> Any:
        window, _, _ = get_subpatch(patch, point, local_sub_patch_radius)
        return np.random.normal(window.mean(), window.std())

    return _pointwise(value_at)


def pm_identity(local_sub_patch_radius: int) -> Manipulator:
    """Leave a blind spot as it is.

    A network that is trained so learns to copy its input, and does not denoise.

    Parameters
    ----------
    local_sub_patch_radius : int
        Not used. It gives this function the signature of the other manipulators.

    Returns
    -------
    callable
        ``manipulator(patch, coords, dims, structN2Vmask=None)``, which gives a list with one new value per blind spot.
        ``patch`` is one channel with ``dims`` axes, and ``coords`` has one sequence of indices per axis.

    Examples
    --------
    >>> import numpy as np
    >>> from n2v.utils.n2v_utils import pm_identity
    >>> patch = np.array([[1, 2, 3], [4, 90, 6], [7, 8, 17]])
    >>> values = pm_identity(1)(patch, ([1], [1]), 2)
    >>> round(float(values[0]), 1)
    90.0
    """

    def value_at(patch: np.ndarray, point: Point) -> Any:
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

DEFAULT_RADIUS = 5  # of the window, as in 0.3.x


def manipulator_named(name: str, radius: int) -> Manipulator:
    """The manipulator that a configuration names. ``normal_additive`` takes ``radius`` as its sigma, as in 0.3.x."""
    return _BY_NAME[name](radius)


def _pointwise(value_at: Callable[[np.ndarray, Point], Any]) -> Manipulator:
    """A manipulator that calls ``value_at(patch, point)`` for each blind spot."""

    def manipulator(patch: np.ndarray, coords: Any, dims: int, structN2Vmask: ArrayLike | None = None) -> list[Any]:
        return [value_at(patch, point) for point in zip(*coords, strict=True)]

    return manipulator


def _from_surroundings(radius: int, reduce: Callable[[np.ndarray], Any]) -> Manipulator:
    """A manipulator that calls ``reduce`` with the visible pixels of each blind spot's window."""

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
