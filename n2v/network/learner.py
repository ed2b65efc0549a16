"""One training step, on one device or several, and the terms of its loss. docs/method.md has the reasons."""

from __future__ import annotations

import math

import numpy as np

from n2v.config import Loss
from n2v.model.graph import Graph, Op, Role, Weights
from n2v.model.objective import Batch, Errors, Objective, Twins
from n2v.network import builder
from n2v.network.backend import Tensor, Variable, tf
from n2v.network.device import Device
from n2v.network.optimizers import Adam, KerasOptimizer, Muon, Optimizer

_TINY = 1e-30

# Twin masks. All chosen by trial on the quality benchmark.
OWN_GAIN = 2.0  # a pixel's own weight is g*q / (1 + g*q), where q is its sensitivity and g this, over the span
CALIBRATION_WEIGHT = 0.3  # of learning the sensitivity, beside learning to denoise
INITIAL_LOG_SENSITIVITY = -2.0  # what an untrained network reports: a pixel is worth about a seventh of its estimate
MAX_LOG_SENSITIVITY = 3.0  # above it the exponential goes on as a line, so that its gradient cannot explode


class Learner:
    """A network with its optimizer, on a device. With ``last_layers``, only so many of its convolutions learn."""

    def __init__(
        self, graph: Graph, weights: Weights, device: Device, objective: Objective, last_layers: int | None = None
    ) -> None:
        self.graph = graph
        self.device = device
        self.objective = objective
        self.last_layers = last_layers
        style = builder.Style(
            device.profile,
            mixed_precision=objective.mixed_precision and device.mixes_precision,
            synchronized=device.strategy is not None,
            norm_momentum=objective.norm_momentum,
        )
        with device.scope():
            self.model = builder.build_for_training(graph, style)
            builder.set_weights(self.model, graph, weights)
            variables = builder.variables(self.model, graph)
            frozen = _frozen(graph, last_layers)
            self.trainable = {
                name: variable.value
                for name, variable in variables.items()
                if variable.trainable and name not in frozen
            }
            # A forward pass moves batch norm's statistics, so a skipped step needs a copy to go back to.
            self._statistics = [
                (variable.value, tf.Variable(weights[name]))
                for name, variable in variables.items()
                if not variable.trainable
            ]
            self.optimizer = self._new_optimizer(variables)
        self.gradients = tf.function(self._gradients, jit_compile=device.xla, autograph=False)
        self.update = tf.function(self._update, jit_compile=device.xla, autograph=False)

    def _new_optimizer(self, keras_variables: dict[str, Variable]) -> Optimizer:
        objective = self.objective
        if objective.keras_optimizer is not None:
            return KerasOptimizer({name: keras_variables[name] for name in self.trainable}, objective.keras_optimizer)
        if objective.optimizer == "adam":
            return Adam(self.trainable, objective.beta2)
        hidden = [
            name
            for name, parameter in self.graph.parameters.items()
            if parameter.part == "kernel" and parameter.step.role is not Role.OUTPUT and name in self.trainable
        ]
        return Muon(self.trainable, hidden, objective.weight_decay, objective.beta2, anchored=objective.anchored)

    def step(self, batch: Batch, rate: float) -> Errors | None:
        """Learn from one batch, and return its errors. None if the gradient was not finite, and nothing changed."""
        with tf.device(self.device.names[0]):
            try:
                summary, gradient = self.gradients(*batch.arrays)
                mse, mae, squared_norm = summary.numpy().tolist()
                if math.isfinite(mse + squared_norm):  # checked here because Apple GPUs have no IsFinite
                    shortening = min(1.0, self.objective.max_norm / (squared_norm**0.5 + _TINY))
                    self.update(gradient, np.array([rate, shortening], np.float32))
                    return Errors(mse, mae)
            except tf.errors.OpError:
                self._rewind_statistics()
                raise
        self._rewind_statistics()
        return None

    def _gradients(self, *batch: Tensor) -> tuple[Tensor, Tensor]:
        """The two errors and the gradient's squared norm as one vector, and the gradient as another."""
        mse, mae, *gradients = self._on_all_devices(batch) if self.device.strategy else self._on_one_device(*batch)
        packed = self.optimizer.pack(dict(zip(self.trainable, gradients, strict=True)))
        squared_norm = tf.reduce_sum(tf.square(packed))
        return tf.concat([tf.reshape(value, [1]) for value in (mse, mae, squared_norm)], 0), packed

    def _on_all_devices(self, batch: tuple[Tensor, ...]) -> list[Tensor]:
        strategy = self.device.strategy
        shares = [tf.split(array, len(self.device.names)) for array in batch]
        distributed = strategy.experimental_distribute_values_from_function(
            lambda replica: tuple(share[replica.replica_id_in_sync_group] for share in shares)
        )
        return [strategy.reduce("SUM", part, axis=None) for part in strategy.run(self._on_one_device, distributed)]

    def _on_one_device(self, inputs: Tensor, target: Tensor, weights: Tensor, trust: Tensor = 1.0) -> list[Tensor]:
        """The squared and the absolute error, then the gradient of each variable."""
        objective = self.objective
        emphasised = weights * trust * np.array(objective.emphasis, np.float32)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(list(self.trainable.values()))
            prediction, *sensitivity = tf.nest.flatten(self.model(inputs, training=True))
            losses = blind_spot_loss(prediction, target, emphasised, objective.loss)
            if objective.twins:
                losses += twin_loss(prediction, sensitivity[0], target, emphasised, objective.twins)
            total = tf.reduce_sum(losses)
        mse = tf.reduce_sum(blind_spot_loss(prediction, target, weights, "mse"))
        mae = tf.reduce_sum(blind_spot_loss(prediction, target, weights, "mae"))
        return [mse, mae, *tape.gradient(total, list(self.trainable.values()))]

    def _update(self, gradient: Tensor, rate_and_shortening: Tensor) -> None:
        self.optimizer.apply(gradient * rate_and_shortening[1], rate_and_shortening[0])
        for live, copy in self._statistics:
            copy.assign(live)

    def _rewind_statistics(self) -> None:
        for live, copy in self._statistics:
            live.assign(copy.numpy())

    def weights(self) -> Weights:
        """A copy of the weights as they are now."""
        return builder.get_weights(self.model, self.graph)

    def optimizer_state(self) -> Weights:
        """A copy of the optimizer's state."""
        return {name: np.array(variable.numpy()) for name, variable in self.optimizer.state.items()}

    def load(self, weights: Weights, optimizer_state: Weights) -> None:
        """Go on from where another learner was."""
        builder.set_weights(self.model, self.graph, weights)
        for live, copy in self._statistics:
            copy.assign(live.numpy())
        for name, variable in self.optimizer.state.items():
            variable.assign(optimizer_state[name])


def _frozen(graph: Graph, last_layers: int | None) -> set[str]:
    """The weights of the convolutions that come before the last ones of their network."""
    frozen: set[str] = set()
    for estimate in graph.estimates:
        layers = [step for step in graph.needed_for(estimate.name) if step.op is Op.CONV]
        for step in layers[:-last_layers] if last_layers else ():
            frozen.update(step.weight_names.values())
    return frozen


def blind_spot_loss(prediction: Tensor, target: Tensor, weights: Tensor, kind: Loss = "mse") -> Tensor:
    """The weighted error of each example. ``weights`` is zero except at the blind spots."""
    error = _flat(prediction) - _flat(target)
    penalty = tf.square(error) if kind == "mse" else tf.abs(error)
    return tf.reduce_sum(_flat(weights) * penalty, axis=[1, 2])


def twin_loss(prediction: Tensor, sensitivity: Tensor, target: Tensor, weights: Tensor, twins: Twins) -> Tensor:
    """Teach the network what to output at the pixels it can see, which is all of them in prediction.

    Examples come in pairs: one patch under two masks. Where a pixel is hidden in both, the two answers differ
    by how much the estimate leans on single pixels, and the network learns to report that sensitivity. Where it is
    hidden in one, the other is taught that blind estimate, moved towards the pixel's value by as much as one more
    pixel is worth.
    """
    fraction = np.array(twins.fractions, np.float32)
    weights = _flat(weights * np.array(twins.channels, np.float32))
    prediction = _flat(prediction)
    log_sensitivity = _flat(sensitivity + INITIAL_LOG_SENSITIVITY)
    blind = tf.stop_gradient(prediction)
    hidden = tf.sign(weights)
    residual = _flat(target) - blind

    # Poisson regression: the minimum is where the sensitivity is E[disagreement] / E[residual^2].
    chance = 2 * fraction**2 * (1 - fraction)  # that a pixel is hidden in the twin too, and a neighbour in just one
    disagreement = _of_twin(hidden) * tf.square(blind - _of_twin(blind)) / chance
    bounded = tf.minimum(log_sensitivity, MAX_LOG_SENSITIVITY)
    expected = tf.square(residual) * tf.exp(bounded) * (1 + log_sensitivity - bounded)
    calibration = expected - disagreement * bounded

    own_weight = tf.sigmoid(tf.stop_gradient(log_sensitivity) + np.log(OWN_GAIN / np.array(twins.spans, np.float32)))
    seen_estimate = blind + own_weight * residual
    hidden_only_in_twin = _of_twin(weights) * (1 - hidden)
    lesson = hidden_only_in_twin * tf.square(prediction - _of_twin(seen_estimate)) / (1 - fraction)
    return tf.reduce_sum(CALIBRATION_WEIGHT * weights * calibration + lesson, axis=[1, 2])


def _flat(x: Tensor) -> Tensor:
    """As (examples, pixels, channels), a rank that every device has kernels for."""
    return tf.reshape(x, [x.shape[0], -1, x.shape[-1]])


def _of_twin(x: Tensor) -> Tensor:
    """Swap the examples of each pair."""
    first, second = tf.split(tf.reshape(x, [x.shape[0] // 2, -1]), 2, axis=1)
    return tf.reshape(tf.concat([second, first], 1), x.shape)
