"""One training step, on one device or several."""

from __future__ import annotations

import math

import numpy as np

from n2v.model.graph import Graph, Role, Weights
from n2v.network import builder
from n2v.network.backend import Tensor, Variable, tf
from n2v.network.device import Device
from n2v.network.loss import blind_spot_loss, twin_loss
from n2v.network.objective import Errors, Objective
from n2v.network.optimizers import Adam, KerasOptimizer, Muon, Optimizer
from n2v.training.blindspot.masking import Batch

_TINY = 1e-30


class Learner:
    """A network with its optimizer, on a device."""

    def __init__(self, graph: Graph, weights: Weights, device: Device, objective: Objective) -> None:
        self.graph = graph
        self.device = device
        self.objective = objective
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
            self.trainable = {name: variable.value for name, variable in variables.items() if variable.trainable}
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
            if parameter.part == "kernel" and parameter.step.role is not Role.OUTPUT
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
        with tf.GradientTape() as tape:
            prediction, *sensitivity = tf.nest.flatten(self.model(inputs, training=True))
            losses = blind_spot_loss(prediction, target, emphasised, objective.loss)
            if objective.twins:
                losses += twin_loss(prediction, sensitivity[0], target, emphasised, objective.twins)
            if objective.log_floor:
                losses = tf.math.log(losses + objective.log_floor)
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
