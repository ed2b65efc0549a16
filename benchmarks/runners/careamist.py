"""CAREamics with its default N2V or N2V2 configuration, and batches that suit a CPU."""

from __future__ import annotations

import sys
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import torch
from lightning.pytorch import Callback, seed_everything
from protocol import Trial

# CAREamics imports torchvision, which its Noise2Void does not use and which CPU builds of PyTorch cannot load.
for name in ("", ".transforms", ".transforms.functional", ".utils", ".models"):
    sys.modules.setdefault(f"torchvision{name}", MagicMock(__version__="0.0.0"))

from careamics import CAREamist  # noqa: E402
from careamics.config import create_n2v_config, create_structn2v_config  # noqa: E402

trial = Trial()
seed_everything(trial.seed)
volume = "Z" in trial.axes
settings: dict[str, Any] = {"experiment_name": "trial", "data_type": "array", "axes": trial.axes, "num_epochs": 10**4}
settings |= {"patch_size": (16, 32, 32) if volume else (64, 64), "batch_size": 4 if volume else 16}
settings["use_n2v2"] = trial.variant == "n2v2"
if max(trial.footprint) > 1:
    shape = "horizontal" if trial.footprint[-2] == 1 else "square"
    config = create_structn2v_config(**settings, struct_n2v_axes=shape, struct_n2v_span=trial.footprint[-1])
else:
    config = create_n2v_config(**settings)


def forward(module: Any) -> np.ndarray:
    """The network on whole images. CAREamics' own prediction cannot be called while it trains."""
    x, (mean, std) = trial.noisy, (trial.noisy.mean(), trial.noisy.std())
    batch = torch.from_numpy((x - mean) / std).reshape(-1, 1, *x.shape[-2 - volume :])
    module.eval()
    with torch.no_grad():
        result = torch.cat([module(image[None]) for image in batch]).numpy()
    module.train()
    return result * std + mean


class Clock(Callback):
    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        trainer.should_stop = trial.after_step(lambda: forward(module))


careamist = CAREamist(config, work_dir=trial.folder, callbacks=[Clock()], enable_progress_bar=False)
careamist.train(train_data=trial.noisy)
trial.finish(lambda: careamist.predict(trial.noisy))
