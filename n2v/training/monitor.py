"""Watching a run: validation, progress events, previews and TensorBoard."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from n2v.blindspot.batches import Batch
from n2v.errors import warn
from n2v.images.image import Image
from n2v.model.model import Model
from n2v.network.device import Device
from n2v.network.runtime import tf
from n2v.network.selftest import DEVICE_FAULT, describe, fall_back
from n2v.prediction.streaming import Predictor, predict_array
from n2v.prediction.suitability import fitting_stack
from n2v.progress import Listener, Progress

REPORT_SECONDS, PREVIEW_SECONDS = 0.1, 3.0


class Monitor:
    def __init__(
        self,
        device: Device,
        listener: Listener,
        *,
        preview: Callable[[], Image | None] | None = None,
        send_previews: bool = False,
        tensorboard: str | None = None,
    ) -> None:
        self.device, self.listener, self.preview, self.send_previews = device, listener, preview, send_previews
        self.tensorboard = tensorboard
        self.writer: Any = None
        self.predictor: Predictor | None = None
        self.reported, self.next_preview, self.preview_seconds = 0.0, 1.0, 0.0
        self.loss: float | None = None

    def _predictor(self, model: Model) -> Predictor:
        if self.predictor is None or self.predictor.device.gpu > self.device.gpu:
            self.predictor = Predictor(model, self.device)
        else:
            self.predictor.load(model)
        return self.predictor

    def validate(self, model: Model, batches: Sequence[Batch]) -> dict[str, np.ndarray]:
        """The squared and the absolute error of each validation patch, scaled so that their means are the losses."""
        if not batches:
            return {}
        try:
            network = self._predictor(model).network
            errors = [np.abs(network(batch.inputs) - batch.target) for batch in batches]
        except DEVICE_FAULT as error:
            if not self.device.gpu:
                raise
            self.device = fall_back(self.device, describe(error))
            return self.validate(model, batches)
        return {
            kind: np.concatenate(
                [
                    (e**power * b.weights).reshape(len(e), -1).sum(axis=1) * len(e)
                    for e, b in zip(errors, batches, strict=True)
                ]
            )
            for kind, power in (("mse", 2), ("mae", 1))
        }

    def centred(self, model: Model, batches: Sequence[Batch]) -> Model:
        """The model, with the offset that makes its output's mean that of the unmasked ``batches``."""
        architecture, network = model.architecture, self._predictor(model).network
        counts = np.concatenate([batch.weights.reshape(len(batch.weights), -1).sum(axis=1) for batch in batches])
        missing = np.concatenate([(batch.target - network(batch.inputs)) * batch.weights for batch in batches])
        missing, counts = missing.reshape(len(missing), -1, architecture.channels)[counts > 0], counts[counts > 0]
        # Patches with a hot pixel do not count: removing one must not lift all the other pixels.
        usual = np.abs(missing).max(axis=1) <= 30 * np.quantile(np.abs(missing), 0.99, axis=(0, 1))
        usual |= usual.mean(axis=0) < 0.5  # outliers in so many patches are single photons
        shifts = (missing.sum(axis=1, dtype=np.float64) * usual).sum(axis=0) / (counts @ usual)
        shifts *= architecture.gains or 1
        weights = dict(model.weights)
        for net, shift in enumerate(shifts.reshape(1 if architecture.joint else architecture.channels, -1)):
            weights[f"net{net}_out.bias"] = bias = weights[f"net{net}_out.bias"].copy()
            bias[: len(shift)] += np.nan_to_num(shift)
        return replace(model, weights=weights)

    def _denoised_preview(self, model: Model) -> tuple[Image, np.ndarray] | None:
        if self.preview is None or (image := self.preview()) is None:
            return None
        return (image, predict_array(self._predictor(model), fitting_stack(model, image)))

    def report(
        self,
        step: int,
        elapsed: float,
        fraction: float,
        errors: dict[str, float] | None,
        history: Sequence[dict[str, float]],
        model: Callable[[], Model],
    ) -> None:
        if errors is not None:
            weight = max(0.02, 1 / step)
            self.loss = errors["mse"] if self.loss is None else self.loss + weight * (errors["mse"] - self.loss)
        now, preview = time.monotonic(), None
        if self.send_previews and (elapsed >= self.next_preview or fraction >= 1):
            preview = self._denoised_preview(model())
            self.preview_seconds = time.monotonic() - now
            self.next_preview = elapsed + max(PREVIEW_SECONDS, 10 * min(self.preview_seconds, 1))
        if preview or step <= 10 or step % 10 == 0 or fraction >= 1 or now - self.reported > REPORT_SECONDS:
            self.reported = now
            self.listener(
                Progress(
                    stage="train",
                    fraction=fraction,
                    device=self.device.label,
                    step=step,
                    elapsed=elapsed,
                    remaining=elapsed * (1 - fraction) / fraction if step > 1 and fraction else None,
                    loss=self.loss,
                    validation_loss=history[-1].get("validation_mse") if history else None,
                    preview=preview[1] if preview else None,
                )
            )

    def spent(self) -> float:
        """Seconds that previews took since the last call, which count against the budget."""
        seconds, self.preview_seconds = self.preview_seconds, 0.0
        return seconds

    def log(self, model: Model, record: dict[str, float]) -> None:
        if self.tensorboard is None:
            return
        try:
            self._write(model, record)
        except Exception as error:  # a log is never worth the training
            warn(f"TensorBoard logging to {self.tensorboard} failed, and is off ({str(error)[:200]})")
            self.tensorboard = None

    def _write(self, model: Model, record: dict[str, float]) -> None:
        # The raw operations, because tf.summary.scalar and .image need the tensorboard package.
        self.writer = self.writer or tf.summary.create_file_writer(self.tensorboard)
        step = int(record["step"])
        with tf.device("/CPU:0"), self.writer.as_default():
            for name in ("loss", "validation_loss", "rate"):
                if name in record:
                    summary = tf.raw_ops.ScalarSummary(tags=name, values=float(record[name]))
                    tf.summary.experimental.write_raw_pb(summary, step)
            if preview := self._denoised_preview(model):
                noisy, denoised = (
                    fitting_stack(model, Image(data, preview[0].axes)) for data in (preview[0].data, preview[1])
                )
                middle = (*(slice(n // 2, n // 2 + 1) for n in noisy.shape[:-2]), *noisy.whole[-2:])
                pair = np.concatenate(
                    [stack.stored(noisy.samples // 2, middle) for stack in (noisy, denoised)], axis=-2
                )
                for c in range(min(noisy.channels, 8)):
                    picture = pair[..., c].reshape(*pair.shape[-3:-1], 1).astype(np.float32)
                    _write_picture(f"noisy and denoised/channel {c}", picture, step)
        self.writer.flush()


def _write_picture(tag: str, picture: np.ndarray, step: int) -> None:
    png = tf.io.encode_png((255 * (picture - picture.min()) / (np.ptp(picture) or 1)).astype(np.uint8)).numpy()
    image = {"height": picture.shape[0], "width": picture.shape[1], "colorspace": 1, "encoded_image_string": png}
    summary = tf.compat.v1.Summary(value=[{"tag": tag, "image": image}])
    tf.summary.experimental.write_raw_pb(summary.SerializeToString(), step)
