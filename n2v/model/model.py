"""A trained model as plain data."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from n2v.blindspot.patches import Normalisation
from n2v.config import Config
from n2v.model.architecture import Architecture, Weights
from n2v.noise.measure import Noise


@dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    architecture: Architecture
    weights: Weights = field(repr=False)
    normalisation: Normalisation
    footprints: tuple[np.ndarray, ...]
    method: str
    config: Config = field(default_factory=Config)
    """The settings that the user chose."""
    settings: dict[str, Any] = field(default_factory=dict)
    """All settings as they were used in the last run, with its seed."""
    noise: tuple[Noise, ...] = ()
    history: tuple[dict[str, float], ...] = ()

    @cached_property
    def fingerprint(self) -> str:
        """The same for two models that predict the same."""
        digest = hashlib.sha256(repr((self.architecture, self.normalisation)).encode())
        for name in self.architecture.weight_shapes:
            digest.update(np.ascontiguousarray(self.weights[name], "<f4").data)
        return digest.hexdigest()[:16]


@dataclass(frozen=True, kw_only=True, eq=False)
class Checkpoint:
    """What an unfinished run needs, beside its model, to go on exactly where it stopped."""

    state: dict[str, Any]
    arrays: dict[str, np.ndarray] = field(repr=False)
