"""One training step, on one device or several."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from n2v.model.architecture import Architecture, Weights
from n2v.network import unet
from n2v.network.device import Device
from n2v.network.loss import blind_spot_loss, reliability, twin_loss
from n2v.network.optimizers import KerasOptimizer, Optimizer
from n2v.network.runtime import tf

Tensor = Any


@dataclass(frozen=True, kw_only=True)
class Objective:
    loss: str = "mse"
    emphasis: tuple[float, ...] = (1.0,)
    """The weight of each channel."""
    levels: tuple[float, ...] = ()
    """Each channel's noise. With these, pixels in noisier places count less."""
    twins: tuple[float, ...] = ()
    """Per channel, the share of blind spots if it learns from twin examples, else 0."""
    spans: tuple[int, ...] = (1,)
    """Per channel, how many pixels a footprint hides."""
    optimizer: Any = "adam"
    """``adam``, ``muon``, or a Keras optimizer."""
    decay: float = 0.0
    beta2: float = 0.99
    clip: float = 1.0
    norm_momentum: float = 0.9
    mixed: bool = False


class Learner:
    def __init__(self, architecture: Architecture, weights: Weights, device: Device, objective: Objective) -> None:
        self.architecture, self.device, self.objective = architecture, device, objective
        with device.scope():
            self.model = unet.build(
                architecture,
                device.profile,
                training=True,
                mixed=objective.mixed and device.profile == "cuda",
                synchronized=device.strategy is not None,
                momentum=objective.norm_momentum,
            )
            unet.set_weights(self.model, architecture, weights)
            found = unet.variables(self.model, architecture)
            self.trainable = {name: v.value for name, v in found.items() if v.trainable}
            # A forward pass moves batch norm's statistics, so a skipped step needs a copy to go back to.
            self.statistics = [(v.value, tf.Variable(weights[name])) for name, v in found.items() if not v.trainable]
            self.optimizer: Optimizer | KerasOptimizer
            if isinstance(objective.optimizer, str):
                muon = objective.optimizer == "muon"
                self.optimizer = Optimizer(self.trainable, muon=muon, decay=objective.decay, beta2=objective.beta2)
            else:
                self.optimizer = KerasOptimizer([found[name] for name in self.trainable], objective.optimizer)
        xla = device.profile == "cuda" and device.gpu and device.strategy is None
        self.gradients = tf.function(self._gradients, jit_compile=xla, autograph=False)
        self.update = tf.function(self._update, jit_compile=xla, autograph=False)

    def _replica(self, inputs: Tensor, target: Tensor, weights: Tensor, trust: Tensor = 1.0) -> list[Tensor]:
        objective = self.objective
        emphasised = weights * trust * np.array(objective.emphasis, "f4")
        with tf.GradientTape() as tape:
            prediction, *sensitivity = tf.nest.flatten(self.model(inputs, training=True))
            total = blind_spot_loss(prediction, target, emphasised, objective.loss)
            if any(objective.twins):
                paired = np.greater(objective.twins, 0)
                fraction = np.array([f or 0.5 for f in objective.twins], "f4")
                spans, counted = np.array(objective.spans, "f4"), emphasised * paired.astype("f4")
                total += twin_loss(prediction, sensitivity[0], target, counted, fraction, spans)
            total = tf.reduce_sum(total)
        errors = [tf.reduce_sum(blind_spot_loss(prediction, target, weights, kind)) for kind in ("mse", "mae")]
        return [*errors, *tape.gradient(total, list(self.trainable.values()))]

    def _gradients(self, *batch: Tensor) -> tuple[Tensor, Tensor]:
        """The squared and absolute errors and the gradient's squared norm, and the gradient as one vector."""
        if strategy := self.device.strategy:
            shares = [tf.split(part, len(self.device.names)) for part in batch]
            mine = strategy.experimental_distribute_values_from_function(
                lambda context: tuple(share[context.replica_id_in_sync_group] for share in shares)
            )
            results = [strategy.reduce("SUM", part, axis=None) for part in strategy.run(self._replica, mine)]
        else:
            results = self._replica(*batch)
        mse, mae, *gradients = results
        packed = self.optimizer.pack(dict(zip(self.trainable, gradients, strict=True)))
        norm = tf.reduce_sum(tf.square(packed))
        return tf.concat([tf.reshape(value, [1]) for value in (mse, mae, norm)], 0), packed

    def _update(self, gradient: Tensor, factors: Tensor) -> None:
        self.optimizer.apply(gradient * factors[1], factors[0])
        for live, copy in self.statistics:
            copy.assign(live)

    def step(self, batch: tuple[np.ndarray, ...], rate: float) -> dict[str, float] | None:
        """Learn from one batch, and return its errors. None if the gradient was not finite, and nothing changed."""
        if self.objective.levels:
            batch = (*batch, reliability(batch[0], self.objective.levels))
        with tf.device(self.device.names[0]):
            try:
                summary, gradients = self.gradients(*batch)
                mse, mae, norm = summary.numpy().tolist()  # checked here because Apple GPUs have no IsFinite
                if math.isfinite(mse + norm):
                    scale = min(1.0, self.objective.clip / (norm**0.5 + 1e-30))
                    self.update(gradients, np.array([rate, scale], "f4"))
                    return {"mse": mse, "mae": mae}
            except tf.errors.OpError:
                self._rewind()
                raise
        self._rewind()
        return None

    def _rewind(self) -> None:
        for live, copy in self.statistics:
            live.assign(copy.numpy())

    def weights(self) -> Weights:
        return unet.get_weights(self.model, self.architecture)

    def optimizer_state(self) -> Weights:
        return {name: np.array(variable.numpy()) for name, variable in self.optimizer.state.items()}

    def restore_optimizer(self, state: Weights) -> None:
        for name, variable in self.optimizer.state.items():
            variable.assign(state[name])
