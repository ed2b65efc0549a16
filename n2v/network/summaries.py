"""Writing logs for TensorBoard."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from n2v.network.backend import tf


class Summaries:
    """One run's event file."""

    def __init__(self, folder: str) -> None:
        self.writer = tf.summary.create_file_writer(folder)

    def write(self, step: int, numbers: Mapping[str, float], pictures: Mapping[str, np.ndarray]) -> None:
        """Log numbers, and planes whose values run from 0 to 1."""
        with tf.device("/CPU:0"), self.writer.as_default(step):
            for name, number in numbers.items():
                tf.summary.scalar(name, number)
            for name, picture in pictures.items():
                tf.summary.image(name, picture[None, ..., None])
        self.writer.flush()
