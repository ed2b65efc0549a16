"""Masked batches in the layout of n2v 0.3.x."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from n2v.errors import InputError
from n2v.legacy.masking import Manipulator, legacy_masking, masked_batch
from n2v.network.backend import keras
from n2v.utils.n2v_utils import DEFAULT_RADIUS, pm_uniform_withCP

PyDataset: Any = keras.utils.PyDataset


class N2V_DataWrapper(PyDataset):
    """An epoch of ``length`` batches of random crops of ``X``, for a script that calls Keras' ``fit`` itself.

    A batch is the input, and a target with twice the channels: the blind spots' values, then their mask. ``Y`` is not
    used. `N2VConfig` explains the percentage, the shape, the manipulator and the mask.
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
        """Shuffle the order in which the patches are used. Keras calls this after each epoch."""
        self.perm = np.random.permutation(len(self.X))

    def batch(self, i: int) -> np.ndarray:
        """Which patches of ``X`` batch ``i`` is cropped from. When they are used up, their order repeats."""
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
