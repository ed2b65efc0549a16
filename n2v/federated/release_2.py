"""A study that release 2 began goes on with that release's network, which is told no noise."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from n2v.footprint import is_planar, is_wide
from n2v.model.file.migrations import OldNetwork
from n2v.model.model import SIMULATED_NOISE, Model
from n2v.privacy.mechanism import as_weights


def model_of_release_2(today: Model, weights: np.ndarray, *, is_measured: bool) -> Model | None:
    """The model that release 2 had in place of ``today``, if these are its weights. Only their number tells."""
    channels, rank = today.graph.channels, today.graph.rank
    footprint = today.footprints[0]
    has_simulated = is_measured and is_planar(footprint)
    box = max(3, min(footprint.shape[-2:]) - 2) if is_wide(footprint) and not has_simulated else 0
    graph = OldNetwork(
        channels=channels,
        joint=channels == 1,
        kernel=(3,) * rank,
        pools=((1, 2, 2)[-rank:],) * 2,
        down=((16, 16), (32, 32)),
        middle=(64,),
        up=((16, 16), (32, 32)) if rank == 2 else ((16,), (32,)),
        pooling="average",
        merge="add",
        separable=rank == 3,
        sensitivity=True,
        local_units=True,
        restoration_boxes=(box,) * channels,
    ).graph()
    if len(weights) != sum(math.prod(parameter.shape) for parameter in graph.parameters.values()):
        return None
    return replace(
        today,
        graph=graph,
        weights=as_weights(weights, graph),
        steering=None,
        used=replace(today.used, depth=graph.depth),
        recipe=(*today.recipe, SIMULATED_NOISE) if has_simulated else today.recipe,
    )
