"""The gradient of each unit by itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from n2v.imaging.symmetry import Symmetry, symmetries
from n2v.network.backend import tf
from n2v.network.device import choose
from n2v.network.learner import Learner
from n2v.network.selftest import faster, verified
from n2v.privacy import mechanism
from n2v.privacy.blueprint import Blueprint, as_weights
from n2v.privacy.mechanism import clipped_sum, grouped
from n2v.privacy.units import Samples, draw_patch
from n2v.recipe.auto import Auto
from n2v.training.blindspot.masking import Patch


class UnitGradients:
    """A unit goes through the network alone, so any number of them works, and none affects another."""

    def __init__(self, blueprint: Blueprint, units: Sequence[Samples], device: str | None) -> None:
        model = blueprint.model
        self.units = units
        self._patch = model.used.patch or ()
        self._masking = Auto().masking(blueprint.task)
        self._symmetries = [Symmetry()]
        if model.used.augment:
            self._symmetries = symmetries(model.footprints, transpose=self._patch[-1] == self._patch[-2])
        # Adam packs a gradient in the order of the weights. It takes no step here.
        objective = replace(Auto().objective(blueprint.task), optimizer="adam", mixed_precision=False)
        wanted = choose(device)
        sound = verified(replace(wanted, names=wanted.names[:1]), model.graph, objective)
        self.device = faster(sound, model.graph, objective, (2, *self._patch))  # a pair of twins at a time
        self._learner = Learner(model.graph, model.weights, self.device, objective)

    def of_unit(self, samples: Samples, rng: np.random.Generator) -> np.ndarray:
        """That of one patch, under its twin masks."""
        pixels, targets = draw_patch(samples, self._patch, rng)
        patch = Patch(self._symmetries[rng.integers(len(self._symmetries))].apply(pixels), targets)
        with np.errstate(all="ignore"), tf.device(self.device.names[0]):
            return np.asarray(self._learner.gradients(*self._masking([patch, patch], rng).arrays)[1])

    def clipped_sum(self, weights: np.ndarray, sampling_rate: float, microbatches: int | None = None) -> np.ndarray:
        """Each unit takes part by a toss of its own, so there may be none."""
        self._learner.load(as_weights(weights, self._learner.graph), self._learner.optimizer_state())
        rng = np.random.default_rng()
        sampled = np.flatnonzero(mechanism.uniform(len(self.units)) < sampling_rate)
        groups = grouped(sampled, mechanism.uniform(len(sampled)), microbatches)
        return clipped_sum(((self.of_unit(self.units[unit], rng) for unit in group) for group in groups), len(weights))
