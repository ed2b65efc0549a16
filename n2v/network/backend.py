"""TensorFlow and Keras, imported the careful way. The rest of n2v takes them from here."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from n2v.network.environment import load

tf, keras = load()

# TensorFlow has no types, so these only say what is meant.
Tensor = Any
Variable = Any
KerasModel = Any


class Summaries:
    """One run's event file for TensorBoard."""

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
