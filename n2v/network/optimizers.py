"""Adam and Muon, in operations that every device has, with state that a checkpoint can hold."""

from __future__ import annotations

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


class Optimizer:
    """Adam; with ``muon``, the hidden layers' kernels take orthogonalised steps and decay instead.

    Small operations cost more than their arithmetic, so Adam's variables share one vector of state,
    and kernels of one shape are handled as a batch.
    """

    def __init__(self, variables: dict[str, Any], *, muon: bool, decay: float = 0.0, beta2: float = 0.99) -> None:
        self.variables, self.decay, self.beta2 = variables, decay, beta2
        self.adam: list[str] = []
        self.groups: dict[tuple[int, int], list[str]] = {}
        for name, variable in variables.items():
            if muon and name.endswith("kernel") and "_out." not in name:
                columns = variable.shape[-1]
                self.groups.setdefault((variable.shape.num_elements() // columns, columns), []).append(name)
            else:
                self.adam.append(name)
        self.sizes = [variables[name].shape.num_elements() for name in self.adam]
        shapes: dict[str, Any] = {"first": [sum(self.sizes)], "second": [sum(self.sizes)], "count": []}
        shapes |= {f"momentum{i}": [len(names), *shape] for i, (shape, names) in enumerate(self.groups.items())}
        self.state = {name: tf.Variable(tf.zeros(shape), trainable=False) for name, shape in shapes.items()}

    def apply(self, gradients: dict[str, Tensor], rate: Tensor, scale: Tensor) -> None:
        """Take one step along ``gradients`` times ``scale``."""

        def update(name: str, value: Tensor) -> Tensor:
            self.state[name].assign(value)
            return value

        count = update("count", self.state["count"] + 1)
        flat = scale * tf.concat([tf.reshape(gradients[name], [-1]) for name in self.adam], 0)
        first = update("first", 0.9 * self.state["first"] + 0.1 * flat)
        second = update("second", self.beta2 * self.state["second"] + (1 - self.beta2) * tf.square(flat))
        steps = first * (rate / (1 - 0.9**count)) / (tf.sqrt(second / (1 - self.beta2**count)) + 1e-8)
        for name, step in zip(self.adam, tf.split(steps, self.sizes), strict=True):
            self.variables[name].assign_sub(tf.reshape(step, self.variables[name].shape))
        rate = rate * MUON_RATE
        for i, (shape, names) in enumerate(self.groups.items()):
            batch = scale * tf.concat([tf.reshape(gradients[name], [1, *shape]) for name in names], 0)
            momentum = update(f"momentum{i}", 0.9 * self.state[f"momentum{i}"] + batch)
            steps = rate * _orthogonalise(batch + 0.9 * momentum)
            for name, step in zip(names, tf.split(steps, len(names)), strict=True):
                variable = self.variables[name]
                variable.assign(variable * (1 - rate * self.decay) - tf.reshape(step, variable.shape))


class KerasOptimizer:
    """The caller's own Keras optimizer, which the 0.3.x API accepts."""

    def __init__(self, variables: list[Any], optimizer: Any) -> None:
        self.variables, self.optimizer = variables, type(optimizer).from_config(optimizer.get_config())
        self.scheduled = not isinstance(optimizer.get_config()["learning_rate"], float)
        self.optimizer.build(variables)
        self.state: dict[str, Any] = {}

    def apply(self, gradients: dict[str, Tensor], rate: Tensor, scale: Tensor) -> None:
        if not self.scheduled:
            self.optimizer.learning_rate.assign(rate)
        self.optimizer.apply([scale * gradient for gradient in gradients.values()], self.variables)
