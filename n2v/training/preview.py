"""A small image that is denoised now and then, to show how training goes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from n2v.imaging.image import Image
from n2v.observing.flaws.corrected_stack import CorrectedStack
from n2v.prediction.predictor import Predictor
from n2v.prediction.streaming import predict_array
from n2v.prediction.suitability import fitting_stack

CENTRE = {2: {"Y": 256, "X": 256}, 3: {"Z": 12, "Y": 128, "X": 128}}  # by rank: what takes a few steps' time
FRAMES_FOR_MEANS = 11  # those of the three nearest bands


class Previewed(NamedTuple):
    """The preview before and after."""

    noisy: Image
    denoised: np.ndarray


@dataclass(frozen=True)
class Preview:
    """``source`` is asked anew each time, so that a viewer can follow what is on screen."""

    source: Callable[[], Image | None]

    @classmethod
    def of_centre(cls, stack: CorrectedStack) -> Preview:
        """The preview of a small piece from the middle of an image."""
        wanted = {**CENTRE[stack.rank], "C": stack.sizes.get("C", 1), "T": 1 + 2 * stack.context.reach}
        if stack.context.means:
            wanted.update(Y=wanted["Y"] // 2, X=wanted["X"] // 2, T=FRAMES_FOR_MEANS)
        key = []
        for axis, size in stack.sizes.items():
            length = min(size, wanted.get(axis, 1))
            key.append(slice((size - length) // 2, (size + length) // 2))
        pixels = stack.image[tuple(key)]
        parts = dict(zip(stack.sizes, key, strict=True))
        for mask in stack.masks:
            pixels = np.ma.masked_where(np.broadcast_to(~mask.read(parts), pixels.shape), pixels)
        centre = replace(stack.image, data=pixels)
        return cls(lambda: centre)

    def denoised(self, predictor: Predictor) -> Previewed | None:
        """The preview with the predictor's weights, or None if there is nothing to show."""
        image = self.source()
        if image is None:
            return None
        return Previewed(image, predict_array(predictor, fitting_stack(predictor.model, image)))
