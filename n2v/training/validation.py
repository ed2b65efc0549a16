"""The errors of a model on pixels that it was never taught."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from n2v.config import Loss
from n2v.prediction.predictor import Predictor
from n2v.training.blindspot.masking import Batch

STANDARD_ERRORS = 3  # the validation loss is noisy, so only a sure difference counts


class PatchErrors(NamedTuple):
    """The squared and the absolute error of each validation patch, scaled so that their means are the losses."""

    mse: np.ndarray
    mae: np.ndarray

    def of(self, loss: Loss) -> np.ndarray:
        """Those that training minimises."""
        return self.mse if loss == "mse" else self.mae


def validate(predictor: Predictor, batches: Sequence[Batch]) -> PatchErrors:
    """Measure the errors at the blind spots."""
    squared = []
    absolute = []
    for batch in batches:
        error = np.abs(predictor.network(batch.inputs) - batch.target)
        squared.append(_per_patch(error**2 * batch.weights))
        absolute.append(_per_patch(error * batch.weights))
    return PatchErrors(np.concatenate(squared), np.concatenate(absolute))


def _per_patch(weighted: np.ndarray) -> np.ndarray:
    """The weights of a whole batch sum to one, so each patch's sum is multiplied by their number."""
    return weighted.reshape(len(weighted), -1).sum(axis=1) * len(weighted)


def is_surely_worse(losses: np.ndarray, others: np.ndarray) -> bool:
    """Whether one model's losses are above another's, on the same patches, by more than chance."""
    excess = losses - others
    return bool(excess.mean() > STANDARD_ERRORS * excess.std() / np.sqrt(len(excess)))
