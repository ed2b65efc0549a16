"""Adam and Muon, in operations that every device has, with state that a checkpoint can hold.

Small operations cost more than their arithmetic. So an optimizer takes the gradients of all its variables as one
vector, which ``pack`` makes.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from n2v.network.backend import Tensor, Variable, tf

BETA1 = 0.9  # Adam's usual momentum, and its complement as it is written in the paper (Kingma and Ba 2015)
ONE_MINUS_BETA1 = 0.1
ADAM_EPSILON = 1e-8
MUON_MOMENTUM = 0.9
MUON_RATE = 10 / 3  # Muon's step, as a multiple of Adam's; by trial
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # the quintic of Jordan et al. 2024
NEWTON_SCHULZ_STEPS = 4  # one fewer than theirs: the singular values need only come near 1
_TINY = 1e-30


class Optimizer(Protocol):
    """What a learner needs of an optimizer."""

    state: dict[str, Variable]

    def pack(self, gradients: Mapping[str, Tensor]) -> Tensor:
        """The gradients of its variables, as one vector."""

    def apply(self, gradient: Tensor, rate: Tensor) -> None:
        """Take one step along a packed gradient."""


def _size(variable: Variable) -> int:
    return math.prod(variable.shape)


def _zeros(shape: Sequence[int]) -> Variable:
    return tf.Variable(tf.zeros(shape), trainable=False)


def _assigned(variable: Variable, value: Tensor) -> Tensor:
    variable.assign(value)
    return value


class Adam:
    """Adam, with its moments as single vectors."""

    def __init__(self, variables: Mapping[str, Variable], beta2: float) -> None:
        self.variables = variables
        self.beta2 = beta2
        self.sizes = [_size(variable) for variable in variables.values()]
        self.size = sum(self.sizes)
        self.state = {"first": _zeros([self.size]), "second": _zeros([self.size]), "count": _zeros([])}

    def pack(self, gradients: Mapping[str, Tensor]) -> Tensor:
        """The gradients of its variables, as one vector."""
        return tf.concat([tf.reshape(gradients[name], [-1]) for name in self.variables], 0)

    def apply(self, gradient: Tensor, rate: Tensor) -> None:
        """Take one step along a packed gradient."""
        state = self.state
        count = _assigned(state["count"], state["count"] + 1)
        first = _assigned(state["first"], BETA1 * state["first"] + ONE_MINUS_BETA1 * gradient)
        second = _assigned(state["second"], self.beta2 * state["second"] + (1 - self.beta2) * tf.square(gradient))
        spread = tf.sqrt(second / (1 - self.beta2**count))
        steps = first * (rate / (1 - BETA1**count)) / (spread + ADAM_EPSILON)
        for variable, step in zip(self.variables.values(), tf.split(steps, self.sizes), strict=True):
            variable.assign_sub(tf.reshape(step, variable.shape))


class _KernelGroup:
    """Kernels with equally many filters, as one batch of matrices.

    The smaller ones are padded with rows of zeros, which orthogonalising leaves as they are.
    """

    def __init__(self, kernels: Mapping[str, Variable], filters: int) -> None:
        self.kernels = kernels
        self.slot = max(map(_size, kernels.values()))
        self.size = len(kernels) * self.slot
        self.shape = (len(kernels), self.slot // filters, filters)
        self.momentum = _zeros(self.shape)
        self.anchor: Variable = None
        """The kernels that these decay towards, if not zeros."""

    def anchor_here(self) -> None:
        self.anchor = tf.Variable(tf.reshape(tf.concat(self.parts(self.kernels), 0), self.shape), trainable=False)

    def parts(self, gradients: Mapping[str, Tensor]) -> list[Tensor]:
        parts = []
        for name, kernel in self.kernels.items():
            parts.append(tf.reshape(gradients[name], [-1]))
            if padding := self.slot - _size(kernel):
                parts.append(tf.zeros(padding))
        return parts

    def apply(self, gradient: Tensor, rate: Tensor, kept: Tensor) -> None:
        gradient = tf.reshape(gradient, self.shape)
        momentum = _assigned(self.momentum, MUON_MOMENTUM * self.momentum + gradient)
        steps = rate * _orthogonalised(gradient + MUON_MOMENTUM * momentum)
        if self.anchor is not None:
            steps -= (1 - kept) * self.anchor
        lengths = []
        for kernel in self.kernels.values():
            lengths += [_size(kernel), self.slot - _size(kernel)]
        without_padding = tf.split(tf.reshape(steps, [-1]), lengths)[::2]
        for kernel, step in zip(self.kernels.values(), without_padding, strict=True):
            kernel.assign(kernel * kept - tf.reshape(step, kernel.shape))


def _orthogonalised(x: Tensor) -> Tensor:
    """Push the singular values of a batch of matrices towards one, by Newton-Schulz iteration."""
    linear, cubic, quintic = NEWTON_SCHULZ
    x = x * tf.math.rsqrt(tf.reduce_sum(tf.square(x), axis=[1, 2], keepdims=True) + _TINY)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = tf.matmul(x, x, transpose_a=True)
        x = linear * x + tf.matmul(x, quintic * tf.matmul(gram, gram) + cubic * gram)
    return x


class Muon:
    """Orthogonalised steps and weight decay for the kernels in ``hidden``, and Adam for the other variables.

    Keras' own Muon leaves convolution kernels to Adam.
    """

    def __init__(
        self,
        variables: Mapping[str, Variable],
        hidden: Sequence[str],
        weight_decay: float,
        beta2: float,
        *,
        anchored: bool = False,
    ) -> None:
        self.weight_decay = weight_decay
        self.adam = Adam({name: variable for name, variable in variables.items() if name not in hidden}, beta2)
        by_filters: dict[int, dict[str, Variable]] = {}
        for name in hidden:
            by_filters.setdefault(variables[name].shape[-1], {})[name] = variables[name]
        self.groups = [_KernelGroup(kernels, filters) for filters, kernels in by_filters.items()]
        self.state = self.adam.state | {f"momentum{index}": group.momentum for index, group in enumerate(self.groups)}
        for index, group in enumerate(self.groups if anchored else ()):
            group.anchor_here()
            self.state[f"anchor{index}"] = group.anchor

    def pack(self, gradients: Mapping[str, Tensor]) -> Tensor:
        """The gradients of its variables, as one vector."""
        kernels = [part for group in self.groups for part in group.parts(gradients)]
        return tf.concat([self.adam.pack(gradients), *kernels], 0)

    def apply(self, gradient: Tensor, rate: Tensor) -> None:
        """Take one step along a packed gradient."""
        for_adam, *for_groups = tf.split(gradient, [self.adam.size, *(group.size for group in self.groups)])
        self.adam.apply(for_adam, rate)
        rate = rate * MUON_RATE
        kept = 1 - rate * self.weight_decay
        for group, part in zip(self.groups, for_groups, strict=True):
            group.apply(part, rate, kept)


class KerasOptimizer:
    """A fresh copy of the caller's own Keras optimizer, which the 0.3.x API accepts."""

    def __init__(self, variables: Mapping[str, Variable], optimizer: Any) -> None:
        self.variables = variables
        self.optimizer = type(optimizer).from_config(optimizer.get_config())
        self.has_own_schedule = not isinstance(optimizer.get_config()["learning_rate"], float)
        self.optimizer.build(list(variables.values()))
        self.state: dict[str, Variable] = {}

    def pack(self, gradients: Mapping[str, Tensor]) -> Tensor:
        """The gradients of its variables, as one vector."""
        return tf.concat([tf.reshape(gradients[name], [-1]) for name in self.variables], 0)

    def apply(self, gradient: Tensor, rate: Tensor) -> None:
        """Take one step along a packed gradient."""
        if not self.has_own_schedule:
            self.optimizer.learning_rate.assign(rate)
        variables = list(self.variables.values())
        parts = tf.split(gradient, [_size(variable) for variable in variables])
        shaped = [tf.reshape(part, variable.shape) for part, variable in zip(parts, variables, strict=True)]
        self.optimizer.apply(shaped, variables)
