"""A test input for an export, and the comparison with our own prediction."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from n2v.errors import ModelError
from n2v.model.model import Model
from n2v.prediction.predictor import Predictor
from n2v.prediction.tiles import padding

# The example is like a usual noisy image: blobs of a few pixels, and noise, with a spread of about 1 together.
BLOB_SIGMA = 3
SIGNAL = 0.9
NOISE = 0.4

TOLERANCE = 1e-4  # of the result's range: runtimes sum in different orders
FLOAT32_TOLERANCE = 1e-6  # of its largest value: a few units in the last place, which matters under a large offset


def example(model: Model, shape: Sequence[int]) -> np.ndarray:
    """A batch of one generated image with the model's intensities. No training data goes into an export."""
    rng = np.random.default_rng(0)
    size = (1, *shape, model.graph.inputs)
    blobs = ndimage.gaussian_filter(rng.standard_normal(size), BLOB_SIGMA, axes=range(1, 1 + len(shape)))
    pixels = SIGNAL * blobs / blobs.std() + NOISE * rng.standard_normal(size)
    normalisation = model.normalisation
    stds = model.graph.context.for_every_frame(normalisation.stds)
    means = model.graph.context.for_every_frame(normalisation.means)
    return np.asarray(pixels * stds + means, np.float32)


def predicted(model: Model, batch: np.ndarray) -> np.ndarray:
    """What n2v makes of a batch of any size, on the CPU."""
    sides = batch.shape[1:-1]
    pads = list(map(padding, sides, model.graph.multiple))
    result = Predictor.on("cpu", model)(np.pad(batch, [(0, 0), *pads, (0, 0)], mode="reflect"))
    inside = (slice(before, before + side) for (before, _), side in zip(pads, sides, strict=True))
    return result[:, *inside]


def compare(what: str, found: np.ndarray, expected: np.ndarray) -> None:
    """Raise a ``ModelError`` unless the two agree."""
    allowed = TOLERANCE * np.ptp(expected) + FLOAT32_TOLERANCE * np.abs(expected).max()
    if found.shape != expected.shape or not np.abs(found - expected).max() <= allowed:
        raise ModelError(f"the {what} does not predict what n2v does, so nothing was written. Please report this")
