"""This package with its defaults. Its schedule depends on the budget, so each mark is a run of its own."""

from __future__ import annotations

import numpy as np
from protocol import Trial

import n2v

trial = Trial()


def watch(event: n2v.Progress) -> None:
    if event.step:
        trial.started()


def predict() -> np.ndarray:
    return np.asarray(model.predict(trial.noisy, axes=trial.axes, smooth=True, progress=False))


for seconds in trial.marks:
    model = n2v.train(trial.noisy, axes=trial.axes, time=seconds, seed=trial.seed, progress=watch, preview=lambda: None)
    trial.keep(seconds, predict())
trial.finish(predict)
