"""n2v's graph in PyTorch, where each example of a batch can be told its own noise. Channels come first."""

from __future__ import annotations

import math
import random
from functools import reduce

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from n2v.model.graph import CLIP_LIMIT, INPUT, ROOT_EPSILON, Graph, Op, Role, Step, Weights
from n2v.observing.noise.spectrum import TRAITS, WHITE

HIDDEN = 64  # numbers through which the colour is read,
CODE = 32  # and those into which it is turned
COARSE = 16  # pixels of the input in one of a level that is so small that a patch's edge is seen everywhere


def random_steering(graph: Graph, rng: np.random.Generator) -> Weights:
    """As ``n2v.model.steering`` reads it. It begins by scaling the unit with the noise, and by nothing else."""
    sides = {"reading.first": (len(WHITE.told()), HIDDEN), "reading.second": (HIDDEN, CODE)}
    steering = {name: rng.normal(0, shape[0] ** -0.5, shape) for name, shape in sides.items()}
    for step in graph.convolutions(*Role):
        changes = np.zeros((TRAITS + CODE, 2, step.channels))
        changes[0, 0] = -(step.role is Role.FIRST)
        changes[0, 0, 0] += step.role is Role.OUTPUT
        steering[f"{step.name}.steering"] = changes
    return steering


class Network(nn.Module):
    """``weights`` are those of the graph, and its steering."""

    def __init__(self, graph: Graph, weights: Weights) -> None:
        super().__init__()
        self.graph = graph
        self.steps = graph.needed_for(graph.trained)
        self.named = {name: nn.Parameter(torch.tensor(array, dtype=torch.float32)) for name, array in weights.items()}
        self.all = nn.ParameterList(self.named.values())

    def forward(self, noisy: Tensor, told: Tensor) -> Tensor:
        """The estimate of the first plane."""
        hidden = functional.silu(told @ self.named["reading.first"])
        code = torch.cat([told[:, :TRAITS], torch.tanh(hidden @ self.named["reading.second"])], 1)
        # Patches are narrower than the sight. With zeros beyond them always, an image's inside would be unknown.
        reflects = self.training and random.random() < 0.5
        tensors = {INPUT: noisy}
        for step in self.steps:
            inputs = [tensors[name] for name in step.inputs]
            if step.op is Op.CONV:
                tensors[step.name] = self._convolved(step, inputs[0], code, reflects)
            else:
                tensors[step.name] = _computed(step, *inputs)
        return tensors[self.graph.trained][:, 0]

    def _convolved(self, step: Step, x: Tensor, code: Tensor, reflects: bool) -> Tensor:
        kernel = self.named[f"{step.name}.kernel"].permute(-1, -2, *range(self.graph.rank))
        x = _convolution(x, kernel, reflects and self.graph.area(step) >= COARSE)
        changes = torch.tensordot(code, self.named[f"{step.name}.steering"], 1)
        log_gain, bias = changes[:, 0], changes[:, 1] + self.named[f"{step.name}.bias"]
        per_filter = (..., *[None] * self.graph.rank)
        return torch.addcmul(bias[per_filter], x, log_gain.exp()[per_filter])


def _convolution(x: Tensor, kernel: Tensor, reflects: bool) -> Tensor:
    """It keeps the size. In a volume, those in the plane or along Z run as 2D ones, which are faster."""
    sides = kernel.shape[2:]
    if len(sides) == 2:
        padding = [side // 2 for side in sides]
        if reflects and padding[0]:
            x, padding = functional.pad(x, padding * 2, mode="reflect"), [0, 0]
        return functional.conv2d(x.contiguous(memory_format=torch.channels_last), kernel, padding=padding)
    if sides[0] == 1:
        return _unsliced(_convolution(_sliced(x), kernel[:, :, 0], reflects), x)
    if sides[1] == 1:
        return _convolution(x.flatten(3), kernel[..., 0], reflects=False).unflatten(3, x.shape[3:])
    padded = functional.pad(x, [0, 0, 0, 0, 1, 1])
    neighbours = torch.cat([padded[:, :, :-2], x, padded[:, :, 2:]], 1)
    return _convolution(neighbours, kernel.movedim(2, 1).flatten(1, 2)[:, :, None], reflects)


def _computed(step: Step, x: Tensor, *others: Tensor) -> Tensor:
    match step.op:
        case Op.TAKE:
            return x[:, step.picks.start : step.picks.stop : step.picks.step]
        case Op.CONCAT:
            return torch.cat([x, *others], 1)
        case Op.RELU:
            return x.relu_()
        case Op.AVERAGE if step.same:
            return reduce(_slid, enumerate(step.size, 2), x)
        case Op.AVERAGE:
            return _unsliced(functional.avg_pool2d(_sliced(x), step.size[-2:]), x)
        case Op.UP:
            return _unsliced(functional.interpolate(_sliced(x), scale_factor=step.size[-2:]), x)
        case Op.SCALE:
            return x * x.new_tensor(step.factors).view(-1, *[1] * (x.ndim - 2))
        case Op.ADD:
            return x + others[0]
        case Op.MULTIPLY:
            return x * others[0]
        case Op.DIVIDE:
            return x / others[0]
        case Op.ROOT:
            return torch.sqrt(x.abs() + ROOT_EPSILON)
        case Op.CLIP:
            return x.clamp(-CLIP_LIMIT, CLIP_LIMIT)
    raise NotImplementedError(step.op)


def _slid(x: Tensor, window: tuple[int, int]) -> Tensor:
    """The sliding mean along one axis. What lies beyond the edges does not count."""
    axis, side = window
    if side == 1:
        return x
    places = torch.arange(x.shape[axis], device=x.device)
    within = ((places[:, None] - places).abs() <= side // 2).float()
    return (x.movedim(axis, -1) @ (within / within.sum(0))).movedim(-1, axis)


def _sliced(x: Tensor) -> Tensor:
    """A volume's slices as examples, for which pools are faster."""
    return x if x.ndim == 4 else x.movedim(2, 1).flatten(0, 1)


def _unsliced(x: Tensor, like: Tensor) -> Tensor:
    return x if like.ndim == 4 else x.unflatten(0, (len(like), -1)).movedim(1, 2)


def orthogonal(matrix: Tensor) -> Tensor:
    """Nearly the orthogonal matrix that is nearest to this one, by Muon's polynomial (Jordan and others, 2024)."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if is_tall else matrix
    x = x / (x.norm() + 1e-20)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.T if is_tall else x) * 0.2 * math.sqrt(max(matrix.shape))  # as large as Adam's steps usually are
