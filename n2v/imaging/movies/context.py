"""Which other frames of a movie a network sees, and how they lie along the channel axis."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

T = TypeVar("T")

# Saved models rely on these numbers. A band is a run of frames on one side; each is about as long as all nearer ones.
EXACT_BANDS = (1, 2, 5, 12)  # the distance at which each ends
ROUNDED_BANDS = (24, 88, 296)  # these go on to the end of a block, so that a long movie needs few sums
BLOCK = 16  # frames
NEAR_BANDS = 5  # on each side are seen one by one
LONG_MEANS = 2  # take in both sides, up to the end of each of the other bands
FARTHEST = ROUNDED_BANDS[-1] + BLOCK


@dataclass(frozen=True)
class TimeContext:
    """A network's input holds the channels of the frame itself, then those of each plane of its context.

    The planes are frames -1, +1, -2, +2 and so on; or the means of the near bands in that order, and the long means.
    """

    reach: int = 0
    """How many single frames on each side."""
    means: bool = False
    """Whether it has means of bands instead, which are aligned to the frame."""
    causal: bool = False
    """Whether the later side is left out."""
    fewest_frames: int = 1
    """With fewer other frames in its scene, a frame gets no means: the network would trust them too much."""

    def __bool__(self) -> bool:
        return self.means or self.reach > 0

    @property
    def sides(self) -> tuple[int, ...]:
        """The directions in time."""
        return (-1,) if self.causal else (-1, 1)

    @property
    def frames(self) -> int:
        """How many planes an input holds, the frame itself included."""
        if self.means:
            return 1 + NEAR_BANDS * len(self.sides) + LONG_MEANS
        return 1 + self.reach * len(self.sides)

    @property
    def offsets(self) -> list[int]:
        """For each single frame of the input, its distance from the frame that is denoised."""
        return [0, *(side * distance for distance in range(1, self.reach + 1) for side in self.sides)]

    @property
    def lengths(self) -> list[int]:
        """For each plane of the input, about how many frames it is the mean of."""
        if not self.means:
            return [1] * self.frames
        bands = [len(band) for band in self.bands(BLOCK // 2)]
        return [1, *bands[: NEAR_BANDS * len(self.sides)], sum(bands[: -len(self.sides)]), sum(bands)]

    @property
    def is_reversible(self) -> bool:
        """Whether training may play the movie backwards. Means would lose that events rise fast and fall slowly."""
        return not (self.means or self.causal)

    def neighbours(self, frame: int, movie: range) -> list[int | None]:
        """The other single frames of the input for ``frame``.

        Past an end of the movie, the nearest unused frames stand in. ``frame`` itself never does: the network would
        see the pixels that it is to predict. None is for a frame that has no other.
        """
        wanted = [frame + offset for offset in self.offsets[1:]]
        nearby = range(frame - 2 * self.reach, frame if self.causal else frame + 2 * self.reach + 1)
        others = [other for other in nearby if other != frame and other in movie]
        others.sort(key=lambda other: (other in wanted, abs(other - frame)))
        spare = itertools.cycle(others)
        return [other if other in movie else next(spare, None) for other in wanted]

    def bands(self, frame: int) -> list[range]:
        """From near to far, with the sides in turn. They may reach beyond the movie."""
        starts = [frame - distance for distance in (0, *EXACT_BANDS)]
        starts += [(frame - distance) // BLOCK * BLOCK for distance in ROUNDED_BANDS]
        earlier = [range(start, stop) for stop, start in itertools.pairwise(starts)]
        if self.causal:
            return earlier
        stops = [frame + 1 + distance for distance in (0, *EXACT_BANDS)]
        stops += [(frame + distance) // BLOCK * BLOCK + BLOCK for distance in ROUNDED_BANDS]
        later = itertools.starmap(range, itertools.pairwise(stops))
        return [band for pair in zip(earlier, later, strict=True) for band in pair]

    def in_words(self) -> str:
        """The other planes of an input, in their order."""
        if not self.means:
            return "the frames at " + ", ".join(f"{offset:+}" for offset in self.offsets[1:])
        ends = [*EXACT_BANDS, *(distance + BLOCK // 2 for distance in ROUNDED_BANDS)]
        near = [
            f"{side * last:+}" if before + 1 == last else f"{side * (before + 1):+} to {side * last:+}"
            for before, last in itertools.pairwise([0, *ends[:NEAR_BANDS]])
            for side in self.sides
        ]
        others = "earlier" if self.causal else "other"
        return (
            f"the means of the frames at {', '.join(near)}, "
            f"and then of all {others} frames up to {ends[-2]} and up to {ends[-1]} away"
        )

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
