"""The sizes and options of a U-Net, from which its graph follows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from n2v.config import Pooling
from n2v.model.graph import Graph, Parameter, Weights
from n2v.model.unet import wire
from n2v.movies.context import SINGLE_FRAME, TimeContext


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """Everything about a network but its weights."""

    channels: int
    kernel: tuple[int, ...]
    pools: tuple[tuple[int, ...], ...]
    """For each level, 1 or 2 per spatial axis."""
    down: tuple[tuple[int, ...], ...]
    middle: tuple[int, ...]
    up: tuple[tuple[int, ...], ...]
    """The filters of each convolution. ``down`` and ``up`` list the levels from full resolution downwards."""
    joint: bool = True
    """Whether one network sees all channels. Otherwise each has its own."""
    towers: int = 1
    """How many U-Nets stand side by side within a network. All see its whole input, and one layer reads them all."""
    time_context: int = 0
    time_means: bool = False
    causal: bool = False
    fewest_frames: int = 1
    """These four are the fields of the ``TimeContext`` that the network was built for."""
    stands_alone: bool = False
    """Whether the input is a single frame all the same, which stands in for its own context. It is never saved."""
    pooling: Pooling = "max"
    merge: Literal["concat", "add"] = "concat"
    """How a skip connection joins the way up."""
    top_skip: bool = True
    batch_norm: bool = False
    residual: bool = False
    separable: bool = False
    """In 3D: each convolution but the first is one in the plane, then one along Z."""
    sensitivity: bool = False
    """Whether there is a second output per channel, which only training uses."""
    local_units: bool = False
    """Whether the network works in units of the local noise, which makes it indifferent to gain and offset."""
    detail_gains: tuple[float, ...] = ()
    """Per channel, 1 / noise level. With these the network sees amplified detail, and corrects a local mean."""
    restoration_boxes: tuple[int, ...] = ()
    """Per network, the size of the detail that is put back from the image, or 0 for none."""
    last_relu: bool = False
    reads_last_channel: bool = False
    """The wiring fault of n2v 0.3.x, which its per-channel weights were trained with."""

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.kernel)

    @property
    def context(self) -> TimeContext:
        """The frames that the input holds."""
        return SINGLE_FRAME if self.stands_alone else self.wired_context

    @property
    def wired_context(self) -> TimeContext:
        """The frames that the network reads."""
        return TimeContext(self.time_context, self.time_means, self.causal, self.fewest_frames)

    @property
    def inputs(self) -> int:
        """The input's channels, over all its frames."""
        return self.channels * self.context.frames

    @property
    def networks(self) -> int:
        """How many networks there are, which share nothing."""
        return 1 if self.joint else self.channels

    @property
    def width(self) -> int:
        """The filters of the first convolution."""
        return (*self.down, self.middle)[0][0]

    @property
    def multiple(self) -> tuple[int, ...]:
        """What each side of an input must be divisible by."""
        return tuple(math.prod(pool[axis] for pool in self.pools) for axis in range(self.rank))

    @cached_property
    def graph(self) -> Graph:
        """The steps."""
        return wire(self)

    @cached_property
    def halo(self) -> tuple[int, ...]:
        """How far along each axis an input pixel can affect the output."""
        return self.graph.halo()

    @cached_property
    def multiplications(self) -> float:
        """How many the convolutions make for each pixel of an image."""
        return self.graph.multiplications()

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The weights that the network needs, by name."""
        return self.graph.parameters()

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        """The weights of an untrained network."""
        return {name: parameter.initial(rng) for name, parameter in self.parameters.items()}
