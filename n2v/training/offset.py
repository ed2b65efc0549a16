"""Correcting the output's offset, so that a result has the mean of its input."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from n2v.model.graph import Role
from n2v.model.model import Model
from n2v.model.objective import Batch
from n2v.prediction.predictor import Predictor

# Patches with a hot pixel do not count: removing one must not lift all the other pixels.
USUAL_QUANTILE = 0.99  # of what the network removes
OUTLIER_FACTOR = 30  # times that: far beyond the tail of any noise
MIN_USUAL_SHARE = 0.5  # outliers in more patches than this are single photons, which do count


def with_mean_kept(model: Model, batches: list[Batch], predictor_of: Callable[[Model], Predictor]) -> Model:
    """Add to the output layers' biases what the results on these unmasked batches lack."""
    if model.graph.context.means:  # its last steps keep the mean, and so would undo any bias
        return model
    lacking = _mean_removed(predictor_of(model), batches)
    # The output layers have units of their own, so what a bias of 1 adds is measured.
    raised = _with_biases_raised(model, np.ones_like(lacking))
    added = lacking - _mean_removed(predictor_of(raised), batches)
    return _with_biases_raised(model, np.divide(lacking, added, out=np.zeros_like(added), where=added > 0))


def _with_biases_raised(model: Model, shifts: np.ndarray) -> Model:
    outputs = model.graph.convolutions(Role.OUTPUT)
    weights = dict(model.weights)
    for step, shift in zip(outputs, np.split(shifts, len(outputs)), strict=True):
        name = step.weight_names["bias"]
        weights[name] = weights[name].copy()
        weights[name][: len(shift)] += np.nan_to_num(shift)
    return replace(model, weights=weights)


def _mean_removed(predictor: Predictor, batches: list[Batch]) -> np.ndarray:
    """For each channel, the mean of input minus output."""
    counts = np.concatenate([batch.weights.reshape(len(batch.weights), -1).sum(axis=1) for batch in batches])
    removed = np.concatenate([(batch.target - predictor.network(batch.inputs)) * batch.weights for batch in batches])
    removed = removed.reshape(len(removed), -1, removed.shape[-1])[counts > 0]  # patches, pixels, channels
    counts = counts[counts > 0]

    sizes = np.abs(removed)
    is_usual = sizes.max(axis=1) <= OUTLIER_FACTOR * np.quantile(sizes, USUAL_QUANTILE, axis=(0, 1))
    is_usual |= is_usual.mean(axis=0) < MIN_USUAL_SHARE
    totals = (removed.sum(axis=1, dtype=np.float64) * is_usual).sum(axis=0)
    return totals / (counts @ is_usual)
