"""Logging each check for TensorBoard."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from n2v.errors import warn
from n2v.network.backend import Summaries
from n2v.observing.flaws.corrected_stack import CorrectedStack
from n2v.training.callbacks.callback import Callback, Checked
from n2v.training.preview import Preview, Previewed

if TYPE_CHECKING:
    from n2v.training.loop import Training

LOGGED = ("loss", "validation_loss", "rate")
MAX_CHANNELS = 8  # pictures at each check
_MESSAGE_LENGTH = 200


class TensorBoard(Callback):
    """Logs the losses, the rate, and the preview before and after."""

    def __init__(self, folder: str, preview: Preview) -> None:
        self.folder = folder
        self.preview = preview
        self.summaries: Summaries | None = None
        self.has_failed = False

    def after_check(self, training: Training, checked: Checked) -> None:
        """Write the check. A log is never worth the training, so any failure only turns it off."""
        if self.has_failed:
            return
        try:
            numbers = {name: value for name, value in checked.entry.to_dict().items() if name in LOGGED}
            shown = self.preview.denoised(training.predictor(checked.model))
            self.summaries = self.summaries or Summaries(self.folder)
            self.summaries.write(checked.entry.step, numbers, _pictures(shown) if shown else {})
        except Exception as error:
            warn(f"TensorBoard logging to {self.folder} failed, and is off ({str(error)[:_MESSAGE_LENGTH]})")
            self.has_failed = True


def _pictures(shown: Previewed) -> dict[str, np.ndarray]:
    """For each channel, the middle plane before and after, side by side at one contrast."""
    planes = [CorrectedStack(replace(shown.noisy, data=data), rank=2) for data in (shown.noisy.data, shown.denoised)]
    pair = np.concatenate([stack.read(stack.samples // 2, stack.whole) for stack in planes], axis=1)
    pictures = {}
    for channel in range(min(pair.shape[-1], MAX_CHANNELS)):
        picture = pair[..., channel]
        picture = np.nan_to_num(picture - np.fmin.reduce(picture, axis=None))
        pictures[f"noisy and denoised/channel {channel}"] = picture / (picture.max() or 1)
    return pictures
