"""Windows and random positions around a pixel. They draw from ``np.random``'s global state, as in n2v 0.3.x."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np


def get_subpatch(
    patch: np.ndarray, coord: Sequence[int], local_sub_patch_radius: int, crop_patch: bool = True
) -> tuple[np.ndarray, Any, Any]:
    """Cut out the window around a pixel.

    Parameters
    ----------
    patch : numpy.ndarray
        One channel of an image, YX or ZYX.
    coord : sequence of int
        The window's centre, with one index per axis.
    local_sub_patch_radius : int
        How many pixels the window reaches to each side.
    crop_patch : bool, optional
        What happens at the patch's edges. If true the window is cut off there, and if false it is moved inwards.

    Returns
    -------
    window : numpy.ndarray
        A view of `patch`.
    cut_before : numpy.ndarray or int
        Per axis, how many pixels were cut from the window's start, as a negative number. It is 0 without `crop_patch`.
    cut_after : numpy.ndarray or int
        Per axis, how many pixels were cut from the window's end. It is 0 without `crop_patch`.

    Examples
    --------
    >>> import numpy as np
    >>> from n2v.utils.n2v_utils import get_subpatch
    >>> patch = np.arange(16).reshape(4, 4)
    >>> window, cut_before, cut_after = get_subpatch(patch, (0, 1), 1)
    >>> window
    array([[0, 1, 2],
           [4, 5, 6]])
    >>> cut_before
    array([-1,  0])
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
    """Make a mask that selects all of a window but its centre.

    Parameters
    ----------
    local_sub_patch_radius : int
        How many pixels the window reaches to each side.
    ndims : int, optional
        The number of axes.

    Returns
    -------
    numpy.ndarray of bool
        True everywhere but at the centre.

    Examples
    --------
    >>> from n2v.utils.n2v_utils import mask_center
    >>> mask_center(1)
    array([[ True,  True,  True],
           [ True, False,  True],
           [ True,  True,  True]])
    """
    side = 2 * local_sub_patch_radius + 1
    centre = (local_sub_patch_radius,) * ndims
    mask = np.ones((side,) * ndims, bool)
    mask[centre] = False
    return mask


def normal_int(mean: float, sigma: float, w: int) -> int:
    """Draw an index from a normal distribution.

    Parameters
    ----------
    mean : float
        The distribution's centre.
    sigma : float
        Its standard deviation.
    w : int
        The length of the axis that the index is for.

    Returns
    -------
    int
        The draw, rounded, and clipped to lie from 0 to ``w - 1``.

    Examples
    --------
    >>> from n2v.utils.n2v_utils import normal_int
    >>> normal_int(mean=1000, sigma=1, w=10)
    9
    """
    drawn = round(np.random.normal(mean, sigma))
    return min(max(drawn, 0), w - 1)


def sample_coords(shape: Sequence[int], coord: Sequence[int], sigma: float = 4) -> list[int]:
    """Draw a position near a pixel, which may be the pixel itself.

    Parameters
    ----------
    shape : sequence of int
        The shape of the image, which the position stays inside.
    coord : sequence of int
        The pixel, with one index per axis.
    sigma : float, optional
        The standard deviation of the offset along each axis, in pixels.

    Returns
    -------
    list of int
        One index per axis.

    Examples
    --------
    >>> import numpy as np
    >>> from n2v.utils.n2v_utils import sample_coords
    >>> np.random.seed(0)
    >>> sample_coords((64, 64), (10, 20))
    [17, 22]
    """
    return [normal_int(centre, sigma, size) for centre, size in zip(coord, shape, strict=False)]


def random_neighbor(shape: Sequence[int], coord: Sequence[int]) -> list[int]:
    """Draw a position near a pixel, which differs from it along every axis.

    The offset along each axis is normally distributed, with a standard deviation of 4 pixels.

    Parameters
    ----------
    shape : sequence of int
        The shape of the image, which the position stays inside.
    coord : sequence of int
        The pixel, with one index per axis.

    Returns
    -------
    list of int
        One index per axis. It equals that of `coord` only along an axis of length one.

    Examples
    --------
    >>> from n2v.utils.n2v_utils import random_neighbor
    >>> random_neighbor((1, 2), (0, 0))
    [0, 1]
    """
    return [other_position([size], [centre])[0] for centre, size in zip(coord, shape, strict=False)]


def other_position(shape: Sequence[int], coord: Sequence[int]) -> list[int]:
    """A position near a pixel that differs from it along at least one axis, unless there is only one pixel."""
    has_neighbours = max(shape) > 1
    position = sample_coords(shape, coord)
    while has_neighbours and position == list(coord):
        position = sample_coords(shape, coord)
    return position
