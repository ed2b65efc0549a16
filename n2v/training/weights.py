"""The callbacks that decide which weights a run ends with."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from n2v.errors import TrainingError
from n2v.model.graph import Weights
from n2v.model.model import KEPT_SHARE, Choice, Model
from n2v.model.objective import Batch
from n2v.model.waves import is_trained_amiss
from n2v.observing.noise.blocks import TINY
from n2v.prediction.risk import Baseline, Change, Network
from n2v.recipe.situation import in_words
from n2v.training.blindspot.patches import Stream
from n2v.training.loop import Callback, Checked, PatchErrors, Training, is_surely_worse
from n2v.training.plan import with_mean_kept


class _Candidate(NamedTuple):
    weights: Weights
    errors: np.ndarray
    """Of each validation patch."""


class BestWeights(Callback):
    """Keeps the weights with the lowest validation loss."""

    def __init__(self) -> None:
        self.best: _Candidate | None = None

    @contextmanager
    def around_run(self, training: Training) -> Iterator[None]:
        """Further training must beat what it started from."""
        if training.history and training.position.step == 0:
            model = training.model
            self._consider(training, model, training.validate(model))
        yield

    def after_check(self, training: Training, checked: Checked) -> None:
        """Keep these weights if they are the best so far."""
        self._consider(training, checked.model, checked.errors)

    def _consider(self, training: Training, model: Model, errors: PatchErrors | None) -> None:
        if errors is None:
            return
        losses = errors.of(training.plan.objective.loss)
        if self.best is None or losses.mean() < self.best.errors.mean():
            self.best = _Candidate(model.weights, losses)

    def after_run(self, training: Training, model: Model) -> Model:
        """The last weights, unless the best ones validate better by more than chance."""
        errors = training.validate(model)
        if self.best is None or errors is None:
            return model
        losses = errors.of(training.plan.objective.loss)
        if len(losses) != len(self.best.errors):  # resumed on hardware that has other patches
            return model
        return replace(model, weights=self.best.weights) if is_surely_worse(losses, self.best.errors) else model

    def after_failure(self, training: Training, model: Model, error: TrainingError) -> Model:
        """The best weights, if there was a check."""
        return replace(model, weights=self.best.weights) if self.best else model

    def arrays(self) -> dict[str, Weights]:
        """The best weights and their errors."""
        if self.best is None:
            return {}
        return {"best": self.best.weights, "best_errors": {"validation": self.best.errors}}

    def resume(self, training: Training, arrays: Mapping[str, Weights]) -> None:
        """Take them back."""
        if "best" in arrays:
            self.best = _Candidate(arrays["best"], arrays["best_errors"]["validation"])


# The estimate of the error trusts the noise's power, which in a band of frequencies is typically 1 dB off.
VARIANCE_ERROR = 0.25
# Under independent noise, the best share mostly lies between 0.1 and 0.8. A third takes most of the gain that the best
# would give, and costs little where there is none. Under other noise no gain is expected.
USUAL_SHARE = 1 / 3
SPREAD_OF_SHARES = 0.2
LEAST_SHARE = 0.05  # less changes nothing that can be measured


class _AgainstPartner:
    """A ``Baseline`` that needs no model of the noise: no network gains on a partner by letting noise through."""

    def __init__(self, network: Network, batch: Batch) -> None:
        self._batch = batch
        self._result = network(batch.inputs)

    def compared_with(self, network: Network) -> Change:
        """What this other network changes."""
        difference = network(self._batch.inputs) - self._result
        nothing = np.zeros_like(difference)
        return Change(difference**2, difference * (self._batch.target - self._result), nothing, nothing)


class HelpfulShare(Callback):
    """Keeps as much of a run's change as lowers the error on held-out pixels, network by network. It may be none.

    Training also learns from chance, from the holes of its masks, and to copy noise that neighbours share.
    """

    def __init__(self, start: Weights) -> None:
        self.start = start

    def after_run(self, training: Training, model: Model) -> Model:
        """Weights between the first and the last."""
        graph = model.graph
        scale = model.normalisation
        noises = [
            noise.shifted(-mean).in_units_of(std or 1)
            for noise, mean, std in zip(model.noise, scale.means, scale.stds, strict=True)
        ]
        rng = np.random.default_rng([model.seed or 0, Stream.PROBES])
        batches = training.plan.held_out
        first = training.predictor(replace(model, weights=self.start)).network
        baselines = [
            _AgainstPartner(first, batch)
            if model.partners
            else Baseline(first, batch.inputs, noises, rng).with_noise_as_removed()
            for batch in batches
        ]

        # Results follow the weights nearly along a line, so a second look at the share that was found settles it.
        shares = np.ones(graph.networks) * bool(batches)
        shares[is_trained_amiss(model)] = 0
        usual = _usual_shares(model)
        for _ in range(2 * bool(batches)):
            network = training.predictor(self._between(model, shares)).network
            changes = [baseline.compared_with(network) for baseline in baselines]
            best, error = shares * _best_shares(changes, batches, training.plan.objective.emphasis, graph.networks)
            trust = SPREAD_OF_SHARES**2 / (SPREAD_OF_SHARES**2 + error**2)
            shares = np.nan_to_num(np.minimum(best, usual + trust * (best - usual))).clip(0, shares)
        shares[shares < LEAST_SHARE] = 0
        kept = Choice(
            KEPT_SHARE, in_words(tuple(shares.round(2).tolist())), "that lowers the error on held-out pixels most"
        )
        others = (choice for choice in model.recipe if choice.name != KEPT_SHARE)
        return replace(self._between(model, shares), recipe=(*others, kept))

    def _between(self, model: Model, shares: np.ndarray) -> Model:
        weights = dict(self.start)
        for estimate, share in zip(model.graph.estimates, shares.tolist(), strict=True):
            for step in model.graph.needed_for(estimate.name) if share else ():
                for name in step.weight_names.values():
                    weights[name] = self.start[name] + share * (model.weights[name] - self.start[name])
        return replace(model, weights=weights)

    def after_failure(self, training: Training, model: Model, error: TrainingError) -> Model:
        """The start, which is known to be sound."""
        return replace(model, weights=self.start)

    def arrays(self) -> dict[str, Weights]:
        """The weights that the run began with."""
        return {"start": self.start}

    def resume(self, training: Training, arrays: Mapping[str, Weights]) -> None:
        """Take them back. Earlier releases did not always keep them, and the run then goes on from its last model."""
        self.start = arrays.get("start", self.start)


def _usual_shares(model: Model) -> np.ndarray:
    """For each network, the most to keep where the estimate is unsure."""
    flags = [bool(model.partners) or own.colour.is_independent for own in model.noise]
    return np.asarray(USUAL_SHARE * np.reshape(flags, (model.graph.networks, -1)).all(axis=1))


def _best_shares(
    changes: Sequence[Change], batches: Sequence[Batch], emphasis: Sequence[float], networks: int
) -> np.ndarray:
    """As two rows: where the parabola of each network's error is lowest, and the standard error of that."""
    sums = []
    for change, batch in zip(changes, batches, strict=True):
        terms = np.where(batch.weights, [change.size, change.fit, change.leak], 0) * np.array(emphasis)
        by_patch = terms.reshape(3, len(batch.weights), -1, terms.shape[-1]).sum(axis=2)
        sums.append(by_patch.reshape(3, len(batch.weights), networks, -1).sum(axis=3))
    size, fit, leak = np.concatenate(sums, axis=1)
    total = size.sum(axis=0) + TINY
    best = (fit - leak).sum(axis=0) / total
    by_chance = np.linalg.norm(fit - leak - best * size, axis=0)
    return np.array([best, np.hypot(by_chance, VARIANCE_ERROR * leak.sum(axis=0)) / total])


class MeanCorrection(Callback):
    """Removes the small offset that short training leaves, which would bias every measurement."""

    def after_run(self, training: Training, model: Model) -> Model:
        """The model with the mean of its input."""
        if training.position.step == 0:
            return model
        return with_mean_kept(model, training.plan.batches.unmasked(training.position.step), training.predictor)
