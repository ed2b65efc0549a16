"""n2v 0.3.3, as in its example notebooks but with batches that suit a CPU."""

from __future__ import annotations

import os
from typing import Any

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"

import numpy as np
import tensorflow as tf
from protocol import Trial

from n2v.internals.N2V_DataGenerator import N2V_DataGenerator
from n2v.models import N2V, N2VConfig

trial = Trial()
tf.keras.utils.set_random_seed(trial.seed)
volume = "Z" in trial.axes
patch = (16, 32, 32) if volume else (64, 64)
images = trial.noisy.reshape(-1, *trial.noisy.shape[-len(patch) :], 1)
patches = N2V_DataGenerator().generate_patches_from_list([images], shape=(20, 40, 40) if volume else (96, 96))
held = len(patches) // 16
config = N2VConfig(
    patches[held:], unet_kern_size=3, train_loss="mse", batch_norm=True, n2v_perc_pix=1.5, n2v_patch_shape=patch,
    train_batch_size=4 if volume else 16, train_steps_per_epoch=100, train_epochs=10**4, train_tensorboard=False,
    structN2Vmask=np.ones(trial.footprint, int).tolist() if max(trial.footprint) > 1 else None,
)  # fmt: skip
model: Any = N2V(config, "model", basedir=str(trial.folder))


def predict() -> np.ndarray:
    return np.stack([model.predict(image[..., 0], axes="ZYX"[-len(patch) :]) for image in images])


class Clock(tf.keras.callbacks.Callback):
    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if trial.after_step(predict):
            raise KeyboardInterrupt


model.prepare_for_training()
model.callbacks.append(Clock())
try:
    model.train(patches[held:], patches[:held])
except KeyboardInterrupt:
    trial.finish(predict)
