"""An image seen as the network sees it: samples of 2D or 3D pixels, channels last."""

from __future__ import annotations

import itertools
import math
import mmap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from n2v.errors import InputError
from n2v.images.image import Image

Region = tuple[slice, ...]


def spatial_rank(image: Image) -> int:
    return 3 if image.sizes.get("Z", 1) > 1 else 2


def neighbour_frames(frame: int, frames: int, reach: int) -> list[int]:
    """``reach`` frames from each side, never ``frame`` itself: past an end, the nearest unused ones stand in."""
    wanted = [frame + side * step for step in range(1, reach + 1) for side in (-1, 1)]
    others = [t for t in range(max(0, frame - 2 * reach), min(frames, frame + 2 * reach + 1)) if t != frame]
    others.sort(key=lambda t: (t in wanted, abs(t - frame)))
    spare = itertools.cycle(others)
    return [t if 0 <= t < frames else next(spare) for t in wanted]


def release_pages(data: Any) -> None:
    """Let go of a memmap's pages, which would otherwise count as memory in use. Nothing is lost."""
    if isinstance(data, np.memmap) and data.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        mapping = getattr(data, "_mmap", None)
        if mapping is not None:
            mapping.madvise(mmap.MADV_DONTNEED)


def grid(shape: Sequence[int], block: Sequence[int]) -> Iterator[Region]:
    """Cut ``shape`` into near-equal regions, each at least ``block`` long where the shape allows."""
    edges = [np.linspace(0, n, max(1, n // b) + 1).astype(int).tolist() for n, b in zip(shape, block, strict=True)]
    return itertools.product(*([slice(a, b) for a, b in itertools.pairwise(e)] for e in edges))


class Stack:
    """Every axis that is neither spatial nor C is looped over, as one running sample index."""

    def __init__(self, image: Image, rank: int | None = None, context: int = 0) -> None:
        self.image, self.context = image, context
        self.spatial = "ZYX"[-(rank or spatial_rank(image)) :]
        self.sizes = sizes = image.sizes
        self.looped = {a: n for a, n in sizes.items() if a not in self.spatial + "C"}
        self.samples = math.prod(self.looped.values())
        self.shape = tuple(sizes.get(a, 1) for a in self.spatial)
        self.channels = sizes.get("C", 1) - image.alpha
        self.whole: Region = tuple(slice(0, n) for n in self.shape)
        self._order = "".join(self.looped) + self.spatial + "C"
        if context and sizes.get("T", 1) < 2:
            raise InputError(
                f"{image.name}: time context needs a T axis of at least two frames, but the axes are "
                f"{image.axes} {image.shape}. Name the time axis with --axes"
            )

    def key(self, sample: int, region: Region, frame: int | None = None) -> Region:
        """Where a region of a sample lies in the image. All slices, so no axis is dropped."""
        at = dict(zip(self.looped, map(int, np.unravel_index(sample, (*self.looped.values(), 1))), strict=False))
        if frame is not None:
            at["T"] = frame
        parts = {a: slice(i, i + 1) for a, i in at.items()} | dict(zip(self.spatial, region, strict=True))
        return tuple(parts.get(a, slice(0, n)) for a, n in self.sizes.items())

    def stored(self, sample: int, region: Region, frame: int | None = None) -> np.ndarray:
        """A region with all its channels, alpha too, in the image's own type."""
        block = self.image[self.key(sample, region, frame)]
        if isinstance(self.image.data, np.memmap):
            block = block.copy()
            release_pages(self.image.data)
        block = block.transpose([self.image.axes.index(a) for a in self._order if a in self.sizes])
        return block.reshape((*(s.stop - s.start for s in region), -1))

    def read(self, sample: int, region: Region) -> np.ndarray:
        """A region as float32: its own channels, then those of each neighbouring frame."""
        frames: list[int | None] = [None]
        if self.context:
            frame = self.key(sample, region)[self.image.axes.index("T")].start
            frames += neighbour_frames(frame, self.sizes["T"], self.context)
        with np.errstate(over="ignore", invalid="ignore"):
            parts = [self.stored(sample, region, frame)[..., : self.channels] for frame in frames]
            block = np.concatenate(parts, axis=-1, dtype=np.float32, casting="unsafe")
        if self.image.dtype.kind == "f" and not np.isfinite(block).all():
            raise InputError(
                f"{self.image.name}: the image holds NaN or infinite pixels. Replace them, or crop them off"
            )
        return block

    def in_image_order(self, block: np.ndarray) -> np.ndarray:
        """Arrange a channels-last block as the image's axes are, to be assigned at ``key``."""
        present = [a for a in self._order if a in self.sizes]
        lengths = dict(zip(self.spatial + "C", block.shape, strict=True))
        block = block.reshape([lengths.get(a, 1) for a in present])
        return block.transpose([present.index(a) for a in self.image.axes])

    def spread(self, block: Sequence[int], limit: int) -> list[tuple[int, Region]]:
        """Up to ``limit`` regions of about the size ``block``, always the same, from all over the image."""
        counts = [max(1, n // b) for n, b in zip(self.shape, block, strict=True)]
        total = self.samples * math.prod(counts)
        picks = range(total) if total <= limit else np.sort(np.random.default_rng(0).choice(total, limit, False))
        return [self.region(int(pick), counts) for pick in picks]

    def region(self, index: int, counts: Sequence[int]) -> tuple[int, Region]:
        """Sample and region number ``index``, when each axis is cut into ``counts`` parts."""
        sample, *at = map(int, np.unravel_index(index, (self.samples, *counts)))
        return sample, tuple(
            slice(i * n // c, (i + 1) * n // c) for i, n, c in zip(at, self.shape, counts, strict=True)
        )
