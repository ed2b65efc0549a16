"""A test input for an export, and the comparison with our own prediction."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from n2v.errors import ModelError
from n2v.model.model import Model
from n2v.network.device import cpu
from n2v.prediction.streaming import Predictor


def example(model: Model, shape: Sequence[int]) -> np.ndarray:
    """A batch of one generated image with the model's intensities. No training data goes into an export."""
    rng, frames = np.random.default_rng(0), 1 + 2 * model.architecture.time_context
    size = (1, *shape, model.architecture.inputs)
    smooth = ndimage.gaussian_filter(rng.standard_normal(size), (0, *[3] * len(shape), 0))
    pixels = 0.9 * smooth / smooth.std() + 0.4 * rng.standard_normal(size)
    return np.asarray(pixels * (model.normalisation.stds * frames) + model.normalisation.means * frames, np.float32)


def predicted(model: Model, batch: np.ndarray) -> np.ndarray:
    from n2v.prediction.tiles import padding

    pads = [padding(n, m) for n, m in zip(batch.shape[1:-1], model.architecture.multiple, strict=True)]
    result = Predictor(model, cpu())(np.pad(batch, [(0, 0), *pads, (0, 0)], mode="reflect"))
    return result[(slice(None), *(slice(p, p + n) for (p, _), n in zip(pads, batch.shape[1:-1], strict=True)))]


def compare(what: str, found: np.ndarray, expected: np.ndarray) -> None:
    allowed = 1e-4 * np.ptp(expected) + 1e-6 * np.abs(expected).max()
    if found.shape != expected.shape or not np.abs(found - expected).max() <= allowed:
        raise ModelError(f"the {what} does not predict what n2v does, so nothing was written. Please report this")
