"""How far a study has come. It is written after every round, so that a killed server can go on."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from n2v.federated.messages import WEIGHT_TYPE, Images, Terms, as_bytes
from n2v.federated.tickets import Record
from n2v.model.model import Model
from n2v.privacy.accounting import guarantee_of
from n2v.privacy.mechanism import Descent, as_vector, as_weights

STATE = "state.json"


class State(Record):
    """The server's own file. In a private study it follows from the noisy sums alone."""

    terms: Terms
    images: Images
    rounds_used: int
    """With those that were given up."""
    steps: int
    arrays: bytes
    """The weights and the optimizer's two."""
    is_delivered: bool = False
    """Whether the finished model was written."""

    @classmethod
    def first(cls, terms: Terms, images: Images) -> State:
        """With the starting weights."""
        model = images.recipe(terms).model
        empty = cls(terms=terms, images=images, rounds_used=0, steps=0, arrays=b"")
        return empty.with_descent(Descent.starting_at(as_vector(model.weights, model.graph)))

    @classmethod
    def saved_in(cls, folder: Path) -> State | None:
        """None before the first round."""
        path = folder / STATE
        return cls.read(path, "a study's state") if path.exists() else None

    @property
    def is_finished(self) -> bool:
        """Whether all rounds are used."""
        return self.rounds_used >= self.terms.rounds

    @property
    def descent(self) -> Descent:
        """The weights with their optimizer."""
        weights, momentum, energy = np.frombuffer(self.arrays, WEIGHT_TYPE).reshape(3, -1)
        return Descent(weights, momentum, energy, self.steps)

    def with_descent(self, descent: Descent) -> State:
        """After a step."""
        return self.model_copy(update={"arrays": as_bytes(np.stack(descent[:3])), "steps": descent.steps})

    def with_round_used(self) -> State:
        """Whatever comes of the round."""
        return self.model_copy(update={"rounds_used": self.rounds_used + 1})

    def model(self) -> Model:
        """The result so far."""
        model = self.images.recipe(self.terms, self.descent.weights).model
        model = replace(model, weights=as_weights(self.descent.weights, model.graph))
        if privacy := self.terms.privacy:
            run = replace(self.terms.spending(), steps=self.rounds_used)
            return replace(model, guarantee=guarantee_of([run], privacy.delta, privacy.unit))
        return model
