"""How long a run is by default, and how much a kind of hardware gets done."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from n2v.model.objective import Profile

# Fixed numbers and not measurements, so that a choice is repeatable. Those for GPUs are estimates.
PIXEL_RATE: dict[Profile, float] = {"cpu": 1e6, "metal": 4e6, "cuda": 2e7}  # a second, for the smallest network
BATCH_PIXELS: dict[Profile, int] = {"cpu": 2**14, "metal": 2**16, "cuda": 2**17}  # enough to keep the device busy


class Seconds(NamedTuple):
    """A default budget: that for a usual image, and its bounds for any data."""

    usual: float
    least: float
    most: float


FROM_RANDOM_WEIGHTS = Seconds(usual=60, least=20, most=150)  # as long as anybody likes to wait
FROM_STARTING_WEIGHTS = Seconds(usual=15, least=8, most=60)  # four times as long gains about a tenth of a decibel
USUAL_PIXELS = 512**2
GROWTH_WITH_PIXELS = 0.2  # exponents: 32 times the pixels, or 10 times the networks, get twice the time
GROWTH_WITH_NETWORKS = 0.3


def default_seconds(scale: Seconds, pixels: int, networks: int) -> float:
    """The budget of a run that was given none. It is the same on any device, so a faster one never learns less."""
    seconds = float(np.clip(scale.usual * (pixels / USUAL_PIXELS) ** GROWTH_WITH_PIXELS, scale.least, scale.most))
    return min(scale.most, round(seconds) * networks**GROWTH_WITH_NETWORKS)


def work(seconds: float | None, steps: int | None, networks: int, hardware: Profile) -> float:
    """About how many pixels each network is shown within a budget."""
    if steps:
        return steps * BATCH_PIXELS[hardware]
    return (seconds or 0) * PIXEL_RATE[hardware] / networks
