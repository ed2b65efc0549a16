"""Masked batches in the layout of n2v 0.3.x."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from n2v.errors import InputError
from n2v.legacy.manipulators import DEFAULT_RADIUS, Manipulator, pm_uniform_withCP
from n2v.legacy.masking import legacy_masking, masked_batch
from n2v.network.backend import keras

PyDataset: Any = keras.utils.PyDataset


class N2V_DataWrapper(PyDataset):
    """Batches of random crops with blind spots, for a script that calls Keras' ``fit`` itself.

    Each batch is a pair of float32 arrays. The first is the network's input. The second has twice the channels: the
    blind spots' original values, then a mask that is 1 at the blind spots. `loss_mse` and `loss_mae` take that layout.

    Parameters
    ----------
    X : numpy.ndarray
        The normalised patches to crop from, SYXC or SZYXC.
    Y : numpy.ndarray
        Kept as an attribute, and otherwise not used: the targets come from `X`.
    batch_size : int
        The number of crops in a batch.
    length : int
        The number of batches in an epoch.
    perc_pix : float, optional
        The percentage of pixels that become blind spots. Each channel of each crop gets at least one.
    shape : sequence of int, optional
        The shape of a crop, YX or ZYX.
    value_manipulation : callable, optional
        The manipulator that gives the blind spots' new values. By default ``pm_uniform_withCP(5)``.
    structN2Vmask : array_like, optional
        For correlated noise: ones at the pixels around a blind spot that are hidden with it, such as ``[[1, 1, 1]]``.

    Raises
    ------
    InputError
        If a crop does not fit into the patches.

    Examples
    --------
    >>> import numpy as np
    >>> from n2v.internals.N2V_DataWrapper import N2V_DataWrapper
    >>> X = np.random.randn(10, 48, 48, 1)
    >>> batches = N2V_DataWrapper(X, X, batch_size=4, length=100, shape=(32, 32))
    >>> inputs, targets = batches[0]
    >>> inputs.shape, targets.shape
    ((4, 32, 32, 1), (4, 32, 32, 2))
    """

    def __init__(
        self,
        X: np.ndarray,
        Y: np.ndarray,
        batch_size: int,
        length: int,
        perc_pix: float = 0.198,
        shape: Sequence[int] = (64, 64),
        value_manipulation: Manipulator | None = None,
        structN2Vmask: ArrayLike | None = None,
    ) -> None:
        super().__init__()
        spatial_shape = X.shape[1:-1]
        if len(shape) != len(spatial_shape) or np.greater(shape, spatial_shape).any():
            raise InputError(f"patches of shape {tuple(shape)} do not fit into data of shape {X.shape}")
        # Scripts may read these attributes, so they have the names of 0.3.x.
        self.X = X
        self.Y = Y
        self.batch_size = batch_size
        self.length = length
        self.shape = shape
        self.dims = len(shape)
        self.n_chan = X.shape[-1]
        self.range = np.subtract(spatial_shape, shape)  # the last corner at which a crop fits
        self.value_manipulation = value_manipulation or pm_uniform_withCP(DEFAULT_RADIUS)
        self.structN2Vmask = structN2Vmask
        self._masking = legacy_masking(self.value_manipulation, perc_pix, self.dims, self.n_chan, structN2Vmask)
        self.on_epoch_end()

    def on_epoch_end(self) -> None:
        """Shuffle the order in which the patches are used. Keras calls this after each epoch.

        Examples
        --------
        >>> import numpy as np
        >>> from n2v.internals.N2V_DataWrapper import N2V_DataWrapper
        >>> X = np.random.randn(3, 64, 64, 1)
        >>> batches = N2V_DataWrapper(X, X, batch_size=3, length=1)
        >>> batches.on_epoch_end()
        >>> sorted(batches.batch(0).tolist())
        [0, 1, 2]
        """
        self.perm = np.random.permutation(len(self.X))

    def batch(self, i: int) -> np.ndarray:
        """Tell which patches a batch is cropped from.

        Parameters
        ----------
        i : int
            The batch's number. When the patches are used up, their order repeats.

        Returns
        -------
        numpy.ndarray
            ``batch_size`` indices into the first axis of ``X``.

        Examples
        --------
        >>> import numpy as np
        >>> from n2v.internals.N2V_DataWrapper import N2V_DataWrapper
        >>> X = np.random.randn(2, 64, 64, 1)
        >>> batches = N2V_DataWrapper(X, X, batch_size=4, length=1)
        >>> sorted(batches.batch(0).tolist())
        [0, 0, 1, 1]
        """
        first = i * self.batch_size
        return self.perm.take(first + np.arange(self.batch_size), mode="wrap")

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, i: int) -> tuple[np.ndarray, np.ndarray]:
        crops = []
        for sample in self.batch(i):
            corner = np.random.randint(self.range + 1)
            region = map(slice, corner, corner + self.shape)
            crops.append(self.X[(sample, *region)])
        return masked_batch(self._masking, crops)
