"""The U-Net as plain data: its sizes, and the one list of steps that every runtime builds it from."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

Weights = dict[str, np.ndarray]
NORM_PARTS = ("gamma", "beta", "mean", "variance")
NORM_EPSILON = 1e-3
COARSE_THRESHOLD, FINE_THRESHOLD = 0.035, 0.25
NOISE_WINDOW = 25
TINY = 1e-12  # saved models rely on all of these numbers


@dataclass(frozen=True)
class Step:
    """One layer. ``op`` is take, conv, norm, relu, max, average, pad, up, scale, add, multiply, share or concat.

    ``share`` is a / (a + b + TINY).
    """

    op: str
    name: str
    inputs: tuple[str, ...]
    channels: int
    size: tuple[int, ...] = ()
    """Per axis: the kernel, the pool, the zeros added at the end, or the factor. For take: start, stop, step."""
    stride: tuple[int, ...] = ()
    same: bool = False
    """Whether a pool keeps the size. What lies beyond the edges does not count."""
    factors: tuple[float, ...] = ()
    """For scale: one per channel."""


@dataclass(frozen=True, kw_only=True)
class Architecture:
    channels: int
    pools: tuple[tuple[int, ...], ...]
    """For each level, 1 or 2 per spatial axis."""
    down: tuple[tuple[int, ...], ...]
    middle: tuple[int, ...]
    up: tuple[tuple[int, ...], ...]
    """The filters of each convolution. ``down`` and ``up`` list the levels from full resolution downwards."""
    kernel: tuple[int, ...]
    joint: bool = True
    time_context: int = 0
    pooling: str = "max"
    merge: str = "concat"
    top_skip: bool = True
    batch_norm: bool = False
    residual: bool = False
    separable: bool = False
    """In 3D: each convolution but the first is one in the plane, then one along Z."""
    sensitivity: bool = False
    """Whether there is a second output per channel, which only training uses."""
    gains: tuple[float, ...] = ()
    """Per channel, 1 / noise level. With these the network sees amplified detail, and corrects a local mean."""
    restore: tuple[int, ...] = ()
    """Per network, the side of the box that smooths what it removed, a share of which is put back. 0 for none."""
    last_relu: bool = False
    reads_last_channel: bool = False
    """The wiring fault of n2v 0.3.x, which its per-channel weights were trained with."""

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Architecture:
        def frozen(value: Any) -> Any:
            return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value

        found = cls(**{name: frozen(value) for name, value in values.items()})
        blocks = (*found.down, found.middle, *found.up)
        counts = [found.channels, *found.kernel, *(width for block in blocks for width in block)]
        if not (
            found.rank in (2, 3)
            and len(found.pools) == len(found.down) == len(found.up) <= 10
            and all(len(pool) == found.rank and set(pool) <= {1, 2} for pool in found.pools)
            and all(type(n) is int and n > 0 for n in counts)
            and all(k % 2 and k < 32 for k in found.kernel)
            and all(0 < len(block) <= 8 for block in blocks)
            and found.channels <= 4096
            and len(found.gains) in (0, found.channels)
            and all(0 < gain < math.inf for gain in found.gains)
            and len(found.restore) in (0, 1 if found.joint else found.channels)
            and all(type(n) is int and n in (0, *range(3, 64, 2)) for n in found.restore)
            and found.time_context in range(9)
            and found.pooling in ("max", "average", "blur")
            and found.merge in ("concat", "add")
        ):
            raise ValueError("the network's sizes are out of range")
        return found

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def inputs(self) -> int:
        return self.channels * (1 + 2 * self.time_context)

    @property
    def multiple(self) -> tuple[int, ...]:
        """What each side of an input must be divisible by."""
        return tuple(math.prod(pool[axis] for pool in self.pools) for axis in range(self.rank))

    @cached_property
    def plan(self) -> Plan:
        return _wire(self)

    @cached_property
    def halo(self) -> tuple[int, ...]:
        """How far along each axis an input pixel can affect the output."""
        # For each tensor: its pixel size, and how far before and after a pixel's own extent it looks.
        seen = {"input": np.array([[1], [0], [0]]).repeat(self.rank, axis=1)}
        for step in self.plan.steps:
            scale, before, after = np.max([seen[name] for name in step.inputs], axis=0)
            size = np.array(step.size)
            if step.op == "conv" or step.same:
                before, after = before + (size - 1) // 2 * scale, after + size // 2 * scale
            elif step.op in ("max", "average"):
                after, scale = after + (size - step.stride) * scale, scale * step.stride
            elif step.op == "up":
                grown = scale - scale // size
                before, after, scale = before + grown, after + grown, scale // size
            seen[step.name] = np.array([scale, before, after])
        return tuple(seen[self.plan.output][1:].max(axis=0).tolist())

    @cached_property
    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {}
        for step in self.plan.steps:
            if step.op == "conv":
                shapes[f"{step.name}.kernel"] = (*step.size, self.plan.channels[step.inputs[0]], step.channels)
                shapes[f"{step.name}.bias"] = (step.channels,)
            elif step.op == "norm":
                shapes |= {f"{step.name}.{part}": (step.channels,) for part in NORM_PARTS}
        return shapes

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        """He initialisation, with a quiet output layer."""
        weights = {}
        for name, shape in self.weight_shapes.items():
            if name.endswith("kernel"):
                gain = 0.1 if "_out." in name else 1.0 if "_narrow" in name else math.sqrt(2)
                weights[name] = rng.standard_normal(shape, np.float32) * (gain / math.sqrt(math.prod(shape[:-1])))
            else:
                weights[name] = np.full(shape, name.endswith(("gamma", "variance")), np.float32)
        return weights


@dataclass
class Plan:
    channels: dict[str, int]
    steps: list[Step] = field(default_factory=list)
    output: str = ""
    trained: str = ""
    """The output as the loss sees it: before anything is restored."""
    sensitivity: str = ""

    def add(self, op: str, name: str, *inputs: str, channels: int | None = None, **options: Any) -> str:
        if op == "concat" and len(inputs) == 1:
            return inputs[0]
        self.channels[name] = channels or sum(self.channels[x] for x in inputs[: None if op == "concat" else 1])
        self.steps.append(Step(op, name, inputs, self.channels[name], **options))
        return name

    def take(self, name: str, x: str, picks: range) -> str:
        if len(picks) == self.channels[x]:
            return x
        return self.add("take", name, x, channels=len(picks), size=(picks.start, picks.stop, picks.step))

    @property
    def inference(self) -> list[Step]:
        return self.needed_for(self.output)

    def needed_for(self, *results: str) -> list[Step]:
        needed = set(results)
        for step in reversed(self.steps):
            if step.name in needed:
                needed.update(step.inputs)
        return [step for step in self.steps if step.name in needed]


def _wire(a: Architecture) -> Plan:
    plan = Plan({"input": a.inputs})
    count = a.channels if a.joint else 1
    trained, outputs, sensitivities = [], [], []
    for c in range(a.channels // count):
        net = f"net{c}"
        first = a.channels - 1 if a.reads_last_channel and not a.joint else c
        source = plan.take(f"{net}_input", "input", range(first, a.inputs, a.channels // count))
        seen, gains = source, a.gains[c : c + count]
        if gains:  # in a clean image the noise is a thousandth of the range, too fine for a network to resolve
            everywhere = gains * (1 + 2 * a.time_context)
            local = plan.add(
                "average", f"{net}_local", source, size=(1, 3, 3)[-a.rank :], stride=(1,) * a.rank, same=True
            )
            minus = plan.add("scale", f"{net}_minus", local, factors=(-1.0,) * len(everywhere))
            detail = plan.add(
                "scale", f"{net}_gain", plan.add("add", f"{net}_detail", source, minus), factors=everywhere
            )
            seen = plan.add("concat", f"{net}_seen", source, detail)
        features = _unet(plan, a, net, seen)
        both = plan.add("conv", f"{net}_out", features, channels=count * (1 + a.sensitivity), size=(1,) * a.rank)
        x = plan.take(f"{net}_value", both, range(count))
        if gains:
            x = plan.add("scale", f"{net}_correction", x, factors=tuple(1 / gain for gain in gains))
            if not a.residual:
                x = plan.add("add", f"{net}_corrected", x, plan.take(f"{net}_base", local, range(count)))
        if a.residual:
            x = plan.add("add", f"{net}_residual", x, plan.take(f"{net}_own", source, range(count)))
        trained.append(x := plan.add("relu", f"{net}_positive", x) if a.last_relu else x)
        if a.restore and a.restore[c]:
            x = _restore(plan, net, plan.take(f"{net}_seen_own", source, range(count)), x, a.restore[c], a.rank)
        outputs.append(x)
        if a.sensitivity:
            sensitivities.append(plan.take(f"{net}_sensitivity", both, range(count, 2 * count)))
    plan.output = plan.add("concat", "output", *outputs)
    plan.trained = plan.add("concat", "trained", *trained) if any(a.restore) else plan.output
    plan.sensitivity = plan.add("concat", "sensitivity", *sensitivities) if a.sensitivity else ""
    return plan


def _restore(plan: Plan, net: str, noisy: str, x: str, side: int, rank: int) -> str:
    """Mend the two faults of a network that was trained under a wide footprint. docs/method.md has the reasons.

    Its finest detail is a grid of noise, and is smoothed away. What lay under the footprint is then put back from the
    image, coarse before fine: much where the result has detail of that size, and nothing where it is smooth.
    """

    def add(op: str, *inputs: str, **options: Any) -> str:
        return plan.add(op, f"{net}_restore{len(plan.steps)}", *inputs, **options)

    def times(y: str, factor: float) -> str:
        return add("scale", y, factors=(factor,) * plan.channels[y])

    def box(y: str, *sides: tuple[int, int]) -> str:
        for size in sides:
            y = add("average", y, size=(1, *size)[-rank:], stride=(1,) * rank, same=True)
        return y

    def smooth(y: str, n: int) -> str:
        return box(y, (n, n), (n, n))

    def minus(a: str, b: str) -> str:
        return add("add", a, times(b, -1.0))

    def energy(y: str, n: int, window: int) -> str:
        detail = minus(y, smooth(y, n))
        return box(add("multiply", detail, detail), (window, 1), (1, window))

    def put_back(y: str, removed: str, n: int, threshold: float) -> str:
        share = add("share", energy(y, n, 2 * n - 1), times(noise, threshold))
        return add("add", y, add("multiply", removed, share))

    noise = energy(noisy, 3, NOISE_WINDOW)  # over so wide a window that a spot is not taken for its own noise
    x = smooth(x, 3)
    x = put_back(x, smooth(minus(noisy, x), side), side, COARSE_THRESHOLD)
    return put_back(x, minus(noisy, x), 3, FINE_THRESHOLD)


def _unet(plan: Plan, a: Architecture, net: str, source: str) -> str:
    ones = (1,) * a.rank

    def block(x: str, name: str, widths: tuple[int, ...]) -> str:
        for i, width in enumerate(widths):
            split = a.separable and x != source
            kernels = {"": (1, *a.kernel[1:]), "z": (a.kernel[0], 1, 1)} if split else {"": a.kernel}
            for part, kernel in kernels.items():
                x = layer = plan.add("conv", f"{net}_{name}_{i}{part}", x, channels=width, size=kernel)
                if a.batch_norm:
                    x = plan.add("norm", f"{layer}_norm", x)
                x = plan.add("relu", f"{layer}_relu", x)
        return x

    x, skips = source, []
    for level, pool in enumerate(a.pools):
        skips.append(x := block(x, f"down{level}", a.down[level]))
        name = f"{net}_pool{level}"
        if a.pooling == "blur":  # a sliding maximum, then a 1-2-1 blur, which is two averages of two
            x = plan.add("max", f"{name}_max", x, size=pool, stride=ones, same=True)
            x = plan.add("pad", f"{name}_pad", x, size=tuple(n - 1 for n in pool))
            x = plan.add("average", f"{name}_blur", x, size=pool, stride=ones)
        x = plan.add("max" if a.pooling == "max" else "average", name, x, size=pool, stride=pool)
    x = block(x, "middle", a.middle)
    for level in reversed(range(len(a.pools))):
        if a.merge == "add":
            x = plan.add("conv", f"{net}_narrow{level}", x, channels=plan.channels[skips[level]], size=ones)
        x = plan.add("up", f"{net}_grow{level}", x, size=a.pools[level])
        if level > 0 or a.top_skip:
            x = plan.add(a.merge, f"{net}_skip{level}", x, skips[level])
        x = block(x, f"up{level}", a.up[level])
    return x
