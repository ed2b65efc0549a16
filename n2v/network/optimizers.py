"""Adam and Muon, in operations that every device has, with state that a checkpoint can hold."""

from __future__ import annotations

import math
from typing import Any

from n2v.network.runtime import tf

Tensor = Any
MUON_RATE = 10 / 3  # Muon's step, as a multiple of Adam's


def _orthogonalise(x: Tensor) -> Tensor:
    """Push the singular values of a batch of matrices towards one, by Newton-Schulz iteration (Jordan et al. 2024)."""
    x = x * tf.math.rsqrt(tf.reduce_sum(tf.square(x), axis=[1, 2], keepdims=True) + 1e-30)
    for _ in range(4):
        gram = tf.matmul(x, x, transpose_a=True)
        x = 3.4445 * x + tf.matmul(x, 2.0315 * tf.matmul(gram, gram) - 4.775 * gram)
    return x


def _size(variable: Any) -> int:
    return math.prod(variable.shape)


class Optimizer:
    """Adam; with ``muon``, the hidden layers' kernels take orthogonalised steps and decay instead.

    Small operations cost more than their arithmetic. So the gradients come as one vector, and kernels with equally
    many filters are one batch of matrices, padded with zeros, which orthogonalising leaves as they are.
    """

    def __init__(self, variables: dict[str, Any], *, muon: bool, decay: float = 0.0, beta2: float = 0.99) -> None:
        self.variables, self.decay, self.beta2 = variables, decay, beta2
        self.adam: list[str] = []
        groups: dict[int, list[str]] = {}
        for name, variable in variables.items():
            hidden = muon and name.endswith("kernel") and "_out." not in name
            (groups.setdefault(variable.shape[-1], []) if hidden else self.adam).append(name)
        self.sizes = [_size(variables[name]) for name in self.adam]
        self.groups = [
            (names, (len(names), max(_size(variables[name]) for name in names) // filters, filters))
            for filters, names in groups.items()
        ]
        shapes: dict[str, Any] = {"first": [sum(self.sizes)], "second": [sum(self.sizes)], "count": []}
        shapes |= {f"momentum{i}": shape for i, (_, shape) in enumerate(self.groups)}
        self.state = {name: tf.Variable(tf.zeros(shape), trainable=False) for name, shape in shapes.items()}

    def pack(self, gradients: dict[str, Tensor]) -> Tensor:
        parts = [tf.reshape(gradients[name], [-1]) for name in self.adam]
        for names, (_, rows, filters) in self.groups:
            for name in names:
                parts += [tf.reshape(gradients[name], [-1]), tf.zeros(rows * filters - _size(self.variables[name]))]
        return tf.concat([part for part in parts if part.shape[0]], 0)

    def apply(self, gradient: Tensor, rate: Tensor) -> None:
        """Take one step along a packed gradient."""

        def update(name: str, value: Tensor) -> Tensor:
            self.state[name].assign(value)
            return value

        flat, *batches = tf.split(gradient, [sum(self.sizes), *(math.prod(shape) for _, shape in self.groups)])
        count = update("count", self.state["count"] + 1)
        first = update("first", 0.9 * self.state["first"] + 0.1 * flat)
        second = update("second", self.beta2 * self.state["second"] + (1 - self.beta2) * tf.square(flat))
        steps = first * (rate / (1 - 0.9**count)) / (tf.sqrt(second / (1 - self.beta2**count)) + 1e-8)
        for name, step in zip(self.adam, tf.split(steps, self.sizes), strict=True):
            self.variables[name].assign_sub(tf.reshape(step, self.variables[name].shape))
        rate = rate * MUON_RATE
        kept = 1 - rate * self.decay
        for i, ((names, shape), batch) in enumerate(zip(self.groups, batches, strict=True)):
            batch = tf.reshape(batch, shape)
            momentum = update(f"momentum{i}", 0.9 * self.state[f"momentum{i}"] + batch)
            steps = tf.reshape(rate * _orthogonalise(batch + 0.9 * momentum), [-1])
            sizes = (_size(self.variables[name]) for name in names)
            parts = tf.split(steps, [n for size in sizes for n in (size, shape[1] * shape[2] - size)])
            for name, step in zip(names, parts[::2], strict=True):
                variable = self.variables[name]
                variable.assign(variable * kept - tf.reshape(step, variable.shape))


class KerasOptimizer:
    """The caller's own Keras optimizer, which the 0.3.x API accepts."""

    def __init__(self, variables: list[Any], optimizer: Any) -> None:
        self.variables, self.optimizer = variables, type(optimizer).from_config(optimizer.get_config())
        self.scheduled = not isinstance(optimizer.get_config()["learning_rate"], float)
        self.optimizer.build(variables)
        self.state: dict[str, Any] = {}

    def pack(self, gradients: dict[str, Tensor]) -> Tensor:
        return tf.concat([tf.reshape(gradient, [-1]) for gradient in gradients.values()], 0)

    def apply(self, gradient: Tensor, rate: Tensor) -> None:
        if not self.scheduled:
            self.optimizer.learning_rate.assign(rate)
        parts = zip(tf.split(gradient, list(map(_size, self.variables))), self.variables, strict=True)
        self.optimizer.apply([tf.reshape(part, variable.shape) for part, variable in parts], self.variables)
