"""The methods: each is an entry of one table, with its defaults and its U-Net."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from n2v.config import Config, Loss, Pooling, Replacement, nearest, stated
from n2v.errors import InputError
from n2v.imaging.stack import is_line
from n2v.model.graph import Graph
from n2v.model.unet import Architecture

MIN_POOLED_SIDE = 4  # a shorter axis is not pooled: less than two pixels would be left
MIN_POOLED_SLICES = 8  # a thinner stack keeps its slices, so that a 3-wide kernel still has something to see
MAX_WIDENING = 4  # of a deep level's filters over the first level's
FINE_LEVELS = 2
MIDDLE_CONVOLUTIONS = 3
LINE_POOL = 4  # a level of a line shrinks as much as one of a plane does, and so costs no more


@dataclass(frozen=True, kw_only=True)
class MethodSettings:
    """Those for which a method has a fixed default. ``Config`` says what they mean."""

    depth: int
    kernel: int
    batch_norm: bool
    pooling: Pooling
    top_skip: bool
    residual: bool
    learning_rate: float
    loss: Loss
    mask_fraction: float
    replacement: Replacement
    radius: int
    augment: bool

    def overridden_by(self, chosen: Config) -> MethodSettings:
        """The same with the user's choices in them."""
        own = {field.name for field in fields(self)}
        return replace(self, **{name: value for name, value in stated(chosen).items() if name in own})


@dataclass(frozen=True, kw_only=True)
class Method:
    """A way to train a denoiser."""

    name: str
    defaults: MethodSettings
    width: int
    """Filters at full resolution."""
    unet: Callable[[MethodSettings, int, Sequence[int]], Architecture]
    """Its U-Net for one channel, given the settings, the width, and the spatial size of what it will see."""
    is_published: bool = True
    """Whether it stays as in its paper, and so gets none of what ``auto`` adds."""


def _published_unet(settings: MethodSettings, width: int, shape: Sequence[int]) -> Architecture:
    """The filters double with each level. On the way up, a block ends with those of the level above."""
    widths = [width * 2**level for level in range(settings.depth + 1)]
    rising = [(filters, widths[max(0, level - 1)]) for level, filters in enumerate(widths)]
    return Architecture(
        channels=1,
        kernel=(1, settings.kernel) if is_line(shape) else (settings.kernel,) * len(shape),
        pools=_pools(shape, settings.depth, MIN_POOLED_SLICES),
        down=tuple((filters, filters) for filters in widths[:-1]),
        middle=rising[-1],
        up=tuple(rising[:-1]),
        pooling=settings.pooling,
        top_skip=settings.top_skip,
        batch_norm=settings.batch_norm,
        residual=settings.residual,
    )


def _light_unet(settings: MethodSettings, width: int, shape: Sequence[int]) -> Architecture:
    """It works in units of the local noise. In 3D, a convolution is a plane and a column, and Z is never pooled."""
    widths = [width * min(2**level, MAX_WIDENING) for level in range(settings.depth + 1)]
    is_separable = len(shape) == 3
    # Two fine levels have most of the convolutions. The coarse ones cost little, and see over 100 pixels wide.
    counts = [2 if level < FINE_LEVELS else 1 for level in range(settings.depth)]
    down = tuple((filters,) * count for filters, count in zip(widths, counts, strict=False))
    unet = replace(
        _published_unet(settings, width, shape),
        pools=_pools(shape, settings.depth, min_pooled_slices=math.inf),
        down=down,
        middle=(widths[-1],) * MIDDLE_CONVOLUTIONS,
        up=tuple(block[:1] for block in down) if is_separable else down,
        merge="add",
        separable=is_separable,
        flat_bottom=settings.depth > FINE_LEVELS,
        sensitivity=True,
        local_units=True,
    )
    if not is_line(shape):
        return unet
    # A line has few pixels nearby, so a wide peak needs a far longer sight than an object in a plane does.
    return replace(unet, kernel=(1, 2 * settings.kernel + 1), pools=((1, LINE_POOL),) * settings.depth)


def _pools(shape: Sequence[int], depth: int, min_pooled_slices: float) -> tuple[tuple[int, ...], ...]:
    """For each level, 2 along the axes that are still long enough to pool, else 1."""
    least = (min_pooled_slices, MIN_POOLED_SIDE, MIN_POOLED_SIDE)[-len(shape) :]
    return tuple(
        tuple(2 if side // 2**level >= shortest else 1 for side, shortest in zip(shape, least, strict=True))
        for level in range(depth)
    )


# Built to get the most out of a few seconds on a CPU. Its numbers were chosen by trial on the benchmarks.
AUTO = Method(
    name="auto",
    is_published=False,
    unet=_light_unet,
    width=16,
    defaults=MethodSettings(
        depth=3,
        kernel=3,
        batch_norm=False,
        pooling="average",
        top_skip=True,
        residual=False,
        learning_rate=6e-3,
        loss="mse",
        mask_fraction=0.2,
        replacement="gaussian",
        radius=2,
        augment=True,
    ),
)

# Krull, Buchholz and Jug 2019.
N2V = Method(
    name="n2v",
    unet=_published_unet,
    width=32,
    defaults=MethodSettings(
        depth=2,
        kernel=3,
        batch_norm=True,
        pooling="max",
        top_skip=True,
        residual=False,
        # Both are above the paper's, which trains for hours.
        learning_rate=2e-3,
        mask_fraction=0.03,
        loss="mse",
        replacement="neighbour",
        radius=5,
        augment=True,
    ),
)

# Höck, Buchholz, Brachmann, Jug and Freytag 2022: three changes against checkerboard patterns.
N2V2 = replace(
    N2V, name="n2v2", defaults=replace(N2V.defaults, pooling="blur", top_skip=False, replacement="median", radius=2)
)

METHODS = {method.name: method for method in (AUTO, N2V, N2V2)}


def method_named(name: object) -> Method:
    """The method that ``method=`` names."""
    if not isinstance(name, str) or name not in METHODS:
        raise InputError(
            f"method must be one of {', '.join(METHODS)}, got {name!r}; did you mean {nearest(name, METHODS)!r}?"
        )
    return METHODS[name]


def fitted_patch(wanted: Sequence[int], shape: Sequence[int], graph: Graph) -> tuple[int, ...]:
    """The largest patch up to ``wanted`` that images of ``shape`` hold, and that the network takes."""
    multiple = np.array(graph.multiple)
    multiples = np.maximum(np.minimum(wanted, shape) // multiple, 1)
    return tuple((multiples * multiple).tolist())
