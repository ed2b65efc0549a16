"""A site's part of a round without privacy: some steps of ordinary training."""

from __future__ import annotations

import secrets
from dataclasses import replace

import numpy as np

from n2v.model.model import Model
from n2v.network.device import choose
from n2v.network.selftest import faster, verified
from n2v.privacy.blueprint import as_vector, as_weights
from n2v.recipe.request import Budget
from n2v.training.loop import Callback, Training
from n2v.training.plan import plan_run
from n2v.training.start import SEED_LIMIT
from n2v.training.study import Study
from n2v.training.weights import MeanCorrection, OwnResults

STEPS_IN_A_ROUND = 15  # few enough that the sites' weights stay close, and can be averaged


class _EndOfRound(Callback):
    def __init__(self) -> None:
        self.steps_left = 0

    def after_step(self, training: Training) -> None:
        self.steps_left -= 1

    def interrupts(self) -> bool:
        return self.steps_left <= 0


class LocalTraining:
    """One long run, which the rounds interrupt. Its optimizer keeps its state between them."""

    def __init__(self, study: Study, begins_as: Model, rounds: int, device: str | None) -> None:
        wanted = choose(device)
        budget = Budget(steps=rounds * STEPS_IN_A_ROUND)
        seed = secrets.randbelow(SEED_LIMIT)
        plan = plan_run(replace(study, resumed=begins_as), budget, seed, wanted.hardware, len(wanted.names))
        plan = replace(plan, validation=[], feeding_threads=0)
        self._end = _EndOfRound()
        callbacks = [self._end, OwnResults()] if plan.batches.simulated else [self._end]
        sound = verified(wanted, begins_as.graph, plan.objective)
        fastest = faster(sound, begins_as.graph, plan.objective, plan.batch_shape)
        self._training = Training(plan, fastest, callbacks)

    def change(self, weights: np.ndarray, round_number: int) -> np.ndarray:
        """How this round's steps move the weights."""
        training = self._training
        graph = training.plan.model.graph
        training.set_weights(as_weights(weights, graph))
        training.position.step = round_number * STEPS_IN_A_ROUND
        training.finished = False
        self._end.steps_left = STEPS_IN_A_ROUND
        model = training.run()
        if training.finished:
            model = MeanCorrection().after_run(training, model)
        return np.asarray(as_vector(model.weights, graph) - weights)
