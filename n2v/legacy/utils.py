"""The autocorrelation and the test-time augmentation that n2v 0.3.x offers to scripts."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

QUARTER_TURNS = 4  # in a full turn


def autocorrelation(x: np.ndarray) -> np.ndarray:
    """Measure how alike an image's pixels are at each offset.

    On a patch of background, this shows which structN2V mask the noise needs. The image is taken to wrap around.

    Parameters
    ----------
    x : numpy.ndarray
        An image with any number of axes.

    Returns
    -------
    numpy.ndarray
        The correlation, in the shape of `x`. The offset zero is at index ``size // 2`` of each axis, and has value 1.

    Examples
    --------
    >>> import numpy as np
    >>> from n2v.utils.n2v_utils import autocorrelation
    >>> autocorrelation(np.array([0, 1, 0, 1]))
    array([ 1., -1.,  1., -1.])
    """
    power = np.abs(np.fft.fftn(x - np.mean(x))) ** 2
    covariance = np.fft.ifftn(power).real
    at_offset_zero = covariance.flat[0]
    return np.fft.fftshift(covariance / at_offset_zero)


def tta_forward(x: np.ndarray) -> list[np.ndarray]:
    """Make the eight views of an image for test-time augmentation.

    Parameters
    ----------
    x : numpy.ndarray
        An image whose first two axes are to be turned, such as YX or YXC.

    Returns
    -------
    list of numpy.ndarray
        The four rotations, then the mirror image of each.

    Examples
    --------
    >>> import numpy as np
    >>> from n2v.utils.n2v_utils import tta_forward
    >>> views = tta_forward(np.zeros((2, 3)))
    >>> len(views), views[1].shape
    (8, (3, 2))
    """
    turned = [np.rot90(x, turns) for turns in range(QUARTER_TURNS)]
    mirrored = [np.fliplr(view) for view in turned]
    return turned + mirrored


def tta_backward(x_aug: Sequence[np.ndarray]) -> np.ndarray:
    """Turn the eight views of test-time augmentation back, and average them.

    Parameters
    ----------
    x_aug : sequence of numpy.ndarray
        A result for each view of `tta_forward`, in its order.

    Returns
    -------
    numpy.ndarray
        Their mean, in the original orientation.

    Examples
    --------
    >>> import numpy as np
    >>> from n2v.utils.n2v_utils import tta_backward, tta_forward
    >>> tta_backward(tta_forward(np.array([[1, 2, 3], [4, 5, 6]])))
    array([[1., 2., 3.],
           [4., 5., 6.]])
    """
    restored = []
    for index, view in enumerate(x_aug):
        is_mirrored = index >= QUARTER_TURNS
        turned = np.fliplr(view) if is_mirrored else view
        restored.append(np.rot90(turned, -(index % QUARTER_TURNS)))
    return np.asarray(np.mean(restored, axis=0))
