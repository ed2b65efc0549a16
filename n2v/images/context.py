"""Which other frames of a movie a network sees, and how they lie along the channel axis."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

T = TypeVar("T")


@dataclass(frozen=True)
class TimeContext:
    """A network's input holds the channels of the frame itself, then those of frames -1, +1, -2, +2 and so on."""

    reach: int = 0
    """How many frames on each side."""

    def __bool__(self) -> bool:
        return self.reach > 0

    @property
    def offsets(self) -> list[int]:
        """For each frame of the input, its distance from the frame that is denoised."""
        return [0, *(side * distance for distance in range(1, self.reach + 1) for side in (-1, 1))]

    @property
    def frames(self) -> int:
        """How many frames an input holds."""
        return len(self.offsets)

    def neighbours(self, frame: int, length: int) -> list[int]:
        """The other frames of the input for ``frame``, in a movie of ``length``.

        Past an end of the movie, the nearest unused frames stand in. ``frame`` itself never does: the network would
        see the pixels that it is to predict.
        """
        wanted = [frame + offset for offset in self.offsets[1:]]
        nearby = range(max(0, frame - 2 * self.reach), min(length, frame + 2 * self.reach + 1))
        others = [other for other in nearby if other != frame]
        others.sort(key=lambda other: (other in wanted, abs(other - frame)))
        spare = itertools.cycle(others)
        return [other if 0 <= other < length else next(spare) for other in wanted]

    def for_every_frame(self, per_channel: Sequence[T]) -> tuple[T, ...]:
        """One value for each of the input's channels, from one for each of the image's."""
        return tuple(per_channel) * self.frames

    def unpack(self, pixels: np.ndarray) -> np.ndarray:
        """Split an input's last axis into (frames, channels)."""
        return pixels.reshape(*pixels.shape[:-1], self.frames, -1)

    def backwards(self, pixels: np.ndarray) -> np.ndarray:
        """The input as it would be if the movie ran the other way."""
        order = [self.offsets.index(-offset) for offset in self.offsets]
        return self.unpack(pixels)[..., order, :].reshape(pixels.shape)


SINGLE_FRAME = TimeContext(0)
