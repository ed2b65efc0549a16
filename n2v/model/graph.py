"""A network as plain data: the one list of steps that every runtime builds from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

Weights = dict[str, np.ndarray]

INPUT = "input"
"""The name under which steps refer to the network's input."""

# Saved models rely on these numbers.
NORM_EPSILON = 1e-3  # Keras' default, which the models of 0.3.x were trained with
SHARE_EPSILON = 1e-12  # keeps 0 / 0 out of flat areas
ROOT_EPSILON = 1e-30  # keeps a root above zero, and below anything that float32 can square
CLIP_LIMIT = 40.0  # in units of the local noise. Frames that differ by more have nothing to tell about each other


class Op(Enum):
    """What a step computes."""

    TAKE = auto()
    """Pick channels."""
    CONCAT = auto()
    CONV = auto()
    """A convolution that keeps the size, with zeros beyond the edges."""
    NORM = auto()
    RELU = auto()
    MAX = auto()
    AVERAGE = auto()
    PAD = auto()
    """Add zeros at the end of each axis."""
    UP = auto()
    """Repeat each pixel."""
    SCALE = auto()
    ADD = auto()
    MULTIPLY = auto()
    SHARE = auto()
    """a / (a + b + SHARE_EPSILON)."""
    DIVIDE = auto()
    ROOT = auto()
    """The square root of |a| + ROOT_EPSILON. A pool's rounding may leave a mean of squares just below zero."""
    CLIP = auto()
    """Limit to between -CLIP_LIMIT and CLIP_LIMIT."""


class Role(Enum):
    """What a step is for. The role, and never the name, decides its initialisation, optimizer and precision."""

    ARITHMETIC = auto()
    """Fixed arithmetic on intensities, before or after the U-Net."""
    FIRST = auto()
    """The layer that reads intensities."""
    HIDDEN = auto()
    PROJECTION = auto()
    """A hidden convolution with no ReLU after it."""
    BLUR = auto()
    """The blur of N2V2's pooling, which 0.3.x stores as if it had weights."""
    OUTPUT = auto()
    """The layer that gives intensities."""

    @property
    def holds_intensities(self) -> bool:
        """Whether the step needs all of float32's digits."""
        return self in (Role.ARITHMETIC, Role.FIRST, Role.OUTPUT)


PARTS = {Op.CONV: ("kernel", "bias"), Op.NORM: ("gamma", "beta", "mean", "variance")}
"""The weights of each kind of step, in Keras' order."""

_INITIAL_GAIN = {
    Role.FIRST: math.sqrt(2),  # makes up for the ReLU that follows (He et al. 2015)
    Role.HIDDEN: math.sqrt(2),
    Role.PROJECTION: 1.0,
    Role.OUTPUT: 0.1,  # an untrained network is quiet, so that its first steps are not spent on undoing it
}


@dataclass(frozen=True)
class Step:
    """One layer."""

    op: Op
    name: str
    inputs: tuple[str, ...]
    channels: int
    role: Role = Role.ARITHMETIC
    size: tuple[int, ...] = ()
    """Per axis: the kernel, the pool, the zeros to add, or the factor to grow by."""
    stride: tuple[int, ...] = ()
    same: bool = False
    """Whether a pool keeps the size. What lies beyond the edges does not count."""
    picks: range = range(0)
    """For TAKE: the channels."""
    factors: tuple[float, ...] = ()
    """For SCALE: one per channel."""

    @property
    def weight_names(self) -> dict[str, str]:
        """For each of its ``PARTS``, the name in a model's weights."""
        return {part: f"{self.name}.{part}" for part in PARTS.get(self.op, ())}


class Parameter(NamedTuple):
    """One array of a network's weights."""

    step: Step
    part: str
    shape: tuple[int, ...]

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        """Its value in an untrained network."""
        if self.part == "kernel":
            fan_in = math.prod(self.shape[:-1])
            return rng.standard_normal(self.shape, np.float32) * (_INITIAL_GAIN[self.step.role] / math.sqrt(fan_in))
        if self.part in ("gamma", "variance"):
            return np.ones(self.shape, np.float32)
        return np.zeros(self.shape, np.float32)


class Graph:
    """Steps in the order of computing. A tensor goes by the name of the step that makes it."""

    def __init__(self, rank: int, inputs: int) -> None:
        self.rank = rank
        self.steps: list[Step] = []
        self.channels = {INPUT: inputs}
        self.output = ""
        self.trained = ""
        """The output as the loss sees it: before any detail or light is put back."""
        self.sensitivity = ""
        """A second output, which only training uses. Empty if there is none."""

    # Building. Each method returns the name of its result.

    def append(self, step: Step) -> str:
        """Add any step."""
        self.steps.append(step)
        self.channels[step.name] = step.channels
        return step.name

    def apply(self, op: Op, name: str, *inputs: str, role: Role = Role.ARITHMETIC, size: Sequence[int] = ()) -> str:
        """Add a step that keeps the number of channels."""
        return self.append(Step(op, name, inputs, self.channels[inputs[0]], role, tuple(size)))

    def conv(self, name: str, x: str, filters: int, kernel: Sequence[int], role: Role) -> str:
        """Add a convolution."""
        return self.append(Step(Op.CONV, name, (x,), filters, role, tuple(kernel)))

    def pool(self, op: Op, name: str, x: str, size: Sequence[int], stride: Sequence[int], role: Role) -> str:
        """Add a pool whose windows lie wholly inside the tensor."""
        return self.append(Step(op, name, (x,), self.channels[x], role, tuple(size), tuple(stride)))

    def slide(self, op: Op, name: str, x: str, size: Sequence[int], role: Role = Role.ARITHMETIC) -> str:
        """Add a sliding maximum or average. A ``size`` for Y and X alone leaves the slices of a volume apart."""
        size = (1, *size)[-self.rank :]
        return self.append(Step(op, name, (x,), self.channels[x], role, size, stride=(1,) * self.rank, same=True))

    def scale(self, name: str, x: str, factors: float | Sequence[float]) -> str:
        """Multiply by one factor, or by one for each channel."""
        per_channel = np.broadcast_to(factors, self.channels[x]).astype(float).tolist()
        return self.append(Step(Op.SCALE, name, (x,), self.channels[x], factors=tuple(per_channel)))

    def subtract(self, name: str, a: str, b: str) -> str:
        """Take ``b`` from ``a``."""
        return self.apply(Op.ADD, name, a, self.scale(f"{name}_negated", b, -1.0))

    def take(self, name: str, x: str, picks: range) -> str:
        """Pick channels."""
        if len(picks) == self.channels[x]:
            return x
        return self.append(Step(Op.TAKE, name, (x,), len(picks), picks=picks))

    def concat(self, name: str, *inputs: str, role: Role = Role.ARITHMETIC) -> str:
        """Join tensors along their channels."""
        if len(inputs) == 1:
            return inputs[0]
        return self.append(Step(Op.CONCAT, name, inputs, sum(self.channels[x] for x in inputs), role))

    # Reading

    def needed_for(self, *results: str) -> list[Step]:
        """The steps that these tensors depend on."""
        needed = set(results)
        for step in reversed(self.steps):
            if step.name in needed:
                needed.update(step.inputs)
        return [step for step in self.steps if step.name in needed]

    def parameters(self) -> dict[str, Parameter]:
        """All weights, by name."""
        found = {}
        for step in self.steps:
            for part, name in step.weight_names.items():
                shape: tuple[int, ...] = (step.channels,)
                if part == "kernel":
                    shape = (*step.size, self.channels[step.inputs[0]], step.channels)
                found[name] = Parameter(step, part, shape)
        return found

    def multiplications(self) -> float:
        """How many the convolutions make for each pixel of the input."""
        pixels = {INPUT: 1.0}
        for step in self.steps:
            growth = math.prod(step.size) if step.op is Op.UP else 1 / math.prod(step.stride)
            pixels[step.name] = pixels[step.inputs[0]] * growth
        kernels = [parameter for parameter in self.parameters().values() if parameter.part == "kernel"]
        return sum(pixels[kernel.step.name] * math.prod(kernel.shape) for kernel in kernels)

    def halo(self) -> tuple[int, ...]:
        """How far along each axis an input pixel can affect the output."""
        return tuple(self._halo_along(axis) for axis in range(self.rank))

    def _halo_along(self, axis: int) -> int:
        views = {INPUT: _View(pixel=1, before=0, after=0)}
        for step in self.steps:
            widest = _View(*map(max, zip(*(views[name] for name in step.inputs), strict=True)))
            views[step.name] = widest.through(step, axis)
        return max(views[self.output].before, views[self.output].after)


class _View(NamedTuple):
    """What a pixel of a tensor sees along one axis, in pixels of the input."""

    pixel: int
    """Its own extent."""
    before: int
    after: int
    """How far it looks beyond that."""

    def through(self, step: Step, axis: int) -> _View:
        if step.op is Op.CONV or step.same:
            size = step.size[axis]
            return _View(self.pixel, self.before + (size - 1) // 2 * self.pixel, self.after + size // 2 * self.pixel)
        if step.op in (Op.MAX, Op.AVERAGE):
            overhang = step.size[axis] - step.stride[axis]
            return _View(self.pixel * step.stride[axis], self.before, self.after + overhang * self.pixel)
        if step.op is Op.UP:
            pixel = self.pixel // step.size[axis]
            siblings = self.pixel - pixel
            return _View(pixel, self.before + siblings, self.after + siblings)
        return self
