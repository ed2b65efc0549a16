"""One region of one movie, which gives each of its frames with its time context."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from n2v.imaging.movies.context import BLOCK, EXACT_BANDS, FARTHEST, NEAR_BANDS, ROUNDED_BANDS, TimeContext
from n2v.imaging.movies.spool import Spool
from n2v.imaging.movies.sums import Offset, Region, Sum, added, at_own_level, fitted_course, holds, widened, within
from n2v.imaging.movies.track import FARTHEST_SHIFT, Track

ALIGNING_MARGIN = 3 * FARTHEST_SHIFT + 1  # a frame moves into its block, that into a run, and that into a band

# What going through a movie from its start must keep, so that no frame is read more than twice.
KEPT_FRAMES = 2 * (EXACT_BANDS[-1] + BLOCK) + 2 * BLOCK  # those of the near bands, and two blocks of the farthest
KEPT_BLOCKS = 2 * (FARTHEST // BLOCK + 1)
KEPT_RUNS = 4 * len(ROUNDED_BANDS)


def kept_planes(context: TimeContext, frames: int) -> int:
    """How many planes of its region a window holds at most, while it goes through a movie of so many frames."""
    if not context.means:
        return 2 * context.frames if context else 0
    return min(KEPT_FRAMES, frames) + min(KEPT_BLOCKS + KEPT_RUNS, 2 * frames)


def margins(context: TimeContext, rank: int) -> tuple[int, ...]:
    """How far along each axis a window must reach beyond what is read from it."""
    return (0, ALIGNING_MARGIN, ALIGNING_MARGIN)[-rank:] if context.means else (0,) * rank


class Window:
    """``read`` gives a region of a frame, with channels last and NaN for what was not measured."""

    def __init__(
        self,
        read: Callable[[int, Region], np.ndarray],
        box: Region,
        frames: range,
        context: TimeContext,
        track: Track,
        *,
        keeps_all: bool = False,
        spool: Spool | None = None,
    ) -> None:
        self.box = box
        self.frames = frames
        self.context = context
        self.track = track
        self._read = read
        self._spool = spool
        kept_frames = KEPT_FRAMES if context.means else 2 * context.frames
        self._frame = functools.lru_cache(None if keeps_all else kept_frames)(self._load)
        self._block = functools.lru_cache(None if keeps_all else KEPT_BLOCKS)(self._sum_frames)
        self._run = functools.lru_cache(None if keeps_all else KEPT_RUNS)(self._sum_blocks)

    def close(self) -> None:
        """Let go of the planes now. The caches and the window refer to each other, so Python would do it late."""
        for cache in (self._frame, self._block, self._run):
            cache.cache_clear()

    def frame(self, frame: int, box: Region) -> np.ndarray:
        """A region of one frame alone."""
        if not holds(self.box, box):
            return self._read(frame, box)
        return np.moveaxis(self._frame(frame).mean(box), 0, -1)

    def with_context(self, frame: int, box: Region) -> np.ndarray:
        """A region of a frame and of the planes of its context. NaN marks where no frame has measured anything."""
        own = self._frame(frame).mean(box)
        if self.context.means:
            others = self._means(frame, box, channels=len(own))
        else:
            neighbours = self.context.neighbours(frame, self.frames)
            others = [
                np.full_like(own, np.nan) if other is None else self._frame(other).mean(box) for other in neighbours
            ]
        return np.moveaxis(np.concatenate([own, *others]), 0, -1)

    def _load(self, frame: int) -> Sum:
        return Sum.of(self._read(frame, self.box), self.box).kept_in(self._spool)

    def _means(self, frame: int, box: Region, channels: int) -> list[np.ndarray]:
        bands = self.context.bands(frame)
        reached = range(min(band.start for band in bands), max(frame + 1, *(band.stop for band in bands)))
        scene = self._scene(frame, _common(reached, self.frames))
        if len(scene) - 1 < self.context.fewest_frames:
            nothing = np.full((channels, *(part.stop - part.start for part in box)), np.nan, np.float32)
            return [nothing] * (self.context.frames - 1)
        bands = [_common(band, scene) for band in bands]
        positions = self.track.positions(scene)
        positions -= positions[frame - scene.start]
        wider = widened(box, (0, 1, 1)[-len(box) :], self.box) if positions.any() else box
        sides = len(self.context.sides)

        def band_sum(band: range) -> Sum:
            parts = self._parts(band, scene)
            return added([(part, _offset(positions[first - scene.start])) for first, part in parts], wider, channels)

        def together(parts: Sequence[Sum]) -> Sum:
            return added([(part, (0, 0)) for part in parts], wider, channels)

        sums = list(map(band_sum, bands))
        long = together(sums[:-sides])
        longest = together([long, *sums[-sides:]]).in_place()
        # The longest mean keeps its brightness. It shows the shapes, and the others say how bright those are now.
        if (course := fitted_course(*self.track.brightness(scene))).trust.any():
            in_scene = [range(band.start - scene.start, band.stop - scene.start) for band in bands]
            sums = at_own_level(sums, in_scene, course, frame - scene.start)
            long = together(sums[:-sides])
        planes = _without_gaps(sums[: NEAR_BANDS * sides], long.in_place(longest), sides)
        return [plane[:, *within(box, wider)] for plane in (*planes, longest)]

    def _scene(self, frame: int, reached: range) -> range:
        self.track.follow(reached, lambda other: self.frame(other, self.track.view))
        return self.track.scene(frame, reached)

    def _parts(self, band: range, scene: range) -> list[tuple[int, Sum]]:
        """Single frames, and the whole blocks as one run. Each comes with the frame that it is aligned to."""
        singles = band[: -band.start % BLOCK] if band.start > scene.start else range(0)
        run = band[len(singles) :]
        loose = run[max(0, len(run) - run.stop % BLOCK) :] if run.stop < scene.stop else range(0)
        run = run[: len(run) - len(loose)]
        parts = [(other, self._frame(other)) for other in (*singles, *loose)]
        return [*parts, (run.start, self._run(run))] if run else parts

    def _sum_blocks(self, run: range) -> Sum:
        starts = range(run.start - run.start % BLOCK, run.stop, BLOCK)
        blocks = [_common(range(start, start + BLOCK), run) for start in starts]
        if len(blocks) == 1:
            return self._block(run)
        return self._aligned(run, [(block.start, self._block(block)) for block in blocks])

    def _sum_frames(self, block: range) -> Sum:
        return self._aligned(block, [(frame, self._frame(frame)) for frame in block])

    def _aligned(self, frames: range, parts: list[tuple[int, Sum]]) -> Sum:
        """The sum of parts of these frames, aligned to the first."""
        positions = self.track.positions(frames)
        placed = [(part, _offset(positions[first - frames.start] - positions[0])) for first, part in parts]
        return added(placed, self.box, channels=parts[0][1].total.shape[0]).kept_in(self._spool)


def _without_gaps(near: Sequence[Sum], long: np.ndarray, sides: int) -> list[np.ndarray]:
    """The near means and the long one. Where a band has nothing, that on the other side stands in, or the long mean."""
    opposite = [part for first in range(0, len(near), sides) for part in reversed(near[first : first + sides])]
    pairs = zip(near, opposite, strict=True)
    return [*(own.in_place(other.in_place(long) if own.has_gaps else None) for own, other in pairs), long]


def _common(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def _offset(position: np.ndarray) -> Offset:
    y, x = position.tolist()
    return y, x
