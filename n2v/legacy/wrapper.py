"""Masked batches in the layout of n2v 0.3.x."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from n2v.errors import InputError
from n2v.legacy.utils import Manipulator, _masked, _masking, pm_uniform_withCP
from n2v.network.runtime import keras

PyDataset: Any = keras.utils.PyDataset


class N2V_DataWrapper(PyDataset):
    """``length`` batches of random crops of ``X``. Each is the masked input, and the targets followed by their mask."""

    def __init__(
        self,
        X: np.ndarray,
        Y: np.ndarray,
        batch_size: int,
        length: int,
        perc_pix: float = 0.198,
        shape: Sequence[int] = (64, 64),
        value_manipulation: Manipulator | None = None,
        structN2Vmask: Any = None,
    ) -> None:
        super().__init__()
        if len(shape) != X.ndim - 2 or np.greater(shape, X.shape[1:-1]).any():
            raise InputError(f"patches of shape {tuple(shape)} do not fit into data of shape {X.shape}")
        self.X, self.Y, self.batch_size, self.length, self.shape = X, Y, batch_size, length, shape
        self.dims, self.n_chan, self.range = len(shape), X.shape[-1], np.subtract(X.shape[1:-1], shape)
        self.value_manipulation, self.structN2Vmask = value_manipulation or pm_uniform_withCP(5), structN2Vmask
        self._masking = _masking(self.value_manipulation, perc_pix, self.dims, self.n_chan, structN2Vmask)
        self.on_epoch_end()

    def on_epoch_end(self) -> None:
        self.perm = np.random.permutation(len(self.X))

    def batch(self, i: int) -> np.ndarray:
        """The samples of batch ``i``."""
        return self.perm.take(np.arange(self.batch_size) + i * self.batch_size, mode="wrap")

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, i: int) -> tuple[np.ndarray, np.ndarray]:
        crops = []
        for sample in self.batch(i):
            corner = np.random.randint(self.range + 1)
            crops.append(self.X[(sample, *map(slice, corner, corner + self.shape))])
        return _masked(self._masking, crops)
