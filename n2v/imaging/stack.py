"""An image seen as the network sees it: samples of 2D or 3D pixels, channels last."""

from __future__ import annotations

import copy
import itertools
import math
import mmap
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from n2v.cores import NUMPY_THREADS, Threads, allowed_cores
from n2v.errors import InputError, Notice
from n2v.imaging.image import Image, channel_count
from n2v.imaging.movies.context import SINGLE_FRAME, TimeContext
from n2v.imaging.movies.spool import Spool
from n2v.imaging.movies.sums import Region as Region
from n2v.imaging.movies.sums import holds, widened
from n2v.imaging.movies.track import ChannelTrack, Track
from n2v.imaging.movies.window import Window, margins
from n2v.imaging.pieces import PieceReader
from n2v.imaging.precision import Detail, Level, level_of, put_back, taken_off

T = TypeVar("T")

SCAN_LIMIT = 2**28  # values that a scan reads at most, so that its time stays bounded on huge data
_SCAN_SIDE = 1024  # a scan's blocks take a few megabytes: this side in the plane,
_SCAN_PIXELS = 2**19  # and as many small slices as make up this count
_LEVEL_PART = (1, 64, 64)  # an image's levels are taken from parts of this size:
_LEVEL_PARTS = 8  # from so many that hold detail,
_LEVEL_TRIES = 256  # out of this many at most
_NOT_ONE_OFFSET = (
    "That is not one offset that can be taken off here, and float32, which n2v computes in, would round the detail "
    "away. Subtract the offset first"
)


def spatial_rank(image: Image) -> int:
    """3 for an image with several slices that are planes, else 2."""
    return 3 if all(image.sizes.get(axis, 1) > 1 for axis in "ZYX") else 2


def plane_axes(image: Image) -> str:
    """The axes that a network sees as rows and columns.

    Where a plane is a single line, depth or time takes the place of its rows: a line scan is seen as a kymograph.
    With neither, it is a signal along one axis, and has one row.
    """
    long = "".join(axis for axis in "TZYX" if image.sizes.get(axis, 1) > 1)
    if len(long) > 1:
        return long[-2:]
    return "XY" if long == "Y" else f"Y{long or 'X'}"


def is_line(shape: Sequence[int]) -> bool:
    """Whether samples of this spatial size are signals along one axis."""
    return len(shape) == 2 and shape[0] == 1


def release_pages(data: object) -> None:
    """Let go of a memmap's pages, which would otherwise count as memory in use. Nothing is lost."""
    if isinstance(data, np.memmap) and data.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
        mapping = getattr(data, "_mmap", None)
        if mapping is not None:
            mapping.madvise(mmap.MADV_DONTNEED)


def part_counts(shape: Sequence[int], block: Sequence[int]) -> list[int]:
    """Into how many near-equal parts each axis is cut, so that a part is at least ``block`` long where it can be.

    The parts of a line hold as many pixels as those of a plane.
    """
    if is_line(shape):
        block = (1, math.prod(block))
    return [max(1, length // least) for length, least in zip(shape, block, strict=True)]


def grid(shape: Sequence[int], block: Sequence[int]) -> Iterator[Region]:
    """Cut ``shape`` into near-equal regions of about the size ``block``."""
    parts = []
    for length, count in zip(shape, part_counts(shape, block), strict=True):
        edges = np.linspace(0, length, count + 1).astype(int).tolist()
        parts.append([slice(start, stop) for start, stop in itertools.pairwise(edges)])
    return itertools.product(*parts)


def numbered_region(index: int, samples: int, shape: Sequence[int], counts: Sequence[int]) -> tuple[int, Region]:
    """Sample and region number ``index``, when each axis is cut into ``counts`` parts."""
    sample, *parts = map(int, np.unravel_index(index, (samples, *counts)))
    region = tuple(
        slice(part * length // count, (part + 1) * length // count)
        for part, length, count in zip(parts, shape, counts, strict=True)
    )
    return sample, region


class Stack:
    """Every axis that is neither spatial nor C is looped over, as one running sample index.

    Reading takes the ``offsets`` off the picked channels, and a result gets them back. None finds the image's own.
    """

    def __init__(
        self,
        image: Image,
        rank: int | None = None,
        context: TimeContext = SINGLE_FRAME,
        *,
        picked: Sequence[int] | None = None,
        offsets: ArrayLike | None = 0,
    ) -> None:
        self.image = image
        self.rank = rank or spatial_rank(image)
        self.spatial = "ZYX" if self.rank == 3 else plane_axes(image)
        self.sizes = image.sizes
        self.looped = {axis: length for axis, length in self.sizes.items() if axis not in self.spatial + "C"}
        self.samples = math.prod(self.looped.values())
        self.shape = tuple(self.sizes.get(axis, 1) for axis in self.spatial)
        self.picked = list(picked or range(channel_count(image)))
        """The image's channels that are read."""
        self.changed = list(self.picked)
        """Those among them that a result changes. All others pass through."""
        self.channels = len(self.picked)
        self.span = range(self.sizes.get("C", 1))
        """The image's channels that ``stored`` gives and that a result has."""
        self.whole: Region = tuple(slice(0, length) for length in self.shape)
        self._order = [axis for axis in (*self.looped, *self.spatial, "C") if axis in self.sizes]
        # Views share these three.
        self._reader = PieceReader(image.data)
        self._found_levels: list[Level] = []
        self._tracks: dict[tuple[object, ...], Track] = {}
        self._live: tuple[Window, int] | None = None
        self._part_of: Stack | None = None
        self._given_offsets = offsets
        self.use_context(context)

    def use_context(self, context: TimeContext) -> None:
        """Read with this context from now on. Only means can do without other frames."""
        if context.reach or context.causal:
            self.check_has_frames()
        if context.reach and self.sizes.get("T", 1) < 2:
            facts = (
                f"{self.image.name}: time context needs a T axis of at least two frames, but the axes are "
                f"{self.image.axes} {self.image.shape}"
            )
            raise InputError(Notice("no_time_axis", facts, "Name the time axis with {}", "axes"))
        self.context = context
        self._kept_frames: list[tuple[range, Window]] = []

    @property
    def is_line(self) -> bool:
        """Whether its samples are signals along one axis."""
        return is_line(self.shape)

    @property
    def holds_lines(self) -> bool:
        """Whether it is made of lines that were each recorded by themselves, and so need not be alike."""
        return self.is_line or "T" in self.spatial or bool(self.image.metadata.get("spectra"))

    def check_has_frames(self) -> None:
        """Raise if its time is one of the axes along which a network looks both ways."""
        if "T" in self.spatial:
            facts = (
                f"{self.image.name}: a line scan is denoised as one picture, in which later lines affect earlier "
                "ones. So it has no causal result, and takes no time context"
            )
            advice = "" if "S" in self.sizes else "To denoise each line by itself, pass {}"
            raise InputError(Notice("line_scan", facts, advice, "axes", self.image.axes.replace("T", "S")))

    @property
    def _levels(self) -> list[Level]:
        """For each of the image's channels."""
        if not self._found_levels:
            self._found_levels[:] = self._find_levels()
        return self._found_levels

    def _find_levels(self) -> list[Level]:
        channels = range(self.sizes.get("C", 1))
        if self.image.dtype.itemsize < np.dtype(np.float32).itemsize:
            return [Level() for _ in channels]
        places = Stack.spread(self, _LEVEL_PART[-self.rank :], _LEVEL_TRIES)
        found: list[list[Detail]] = [[] for _ in channels]
        for index in np.random.default_rng(0).permutation(len(places)):
            stored, is_measured = self.stored(*places[index]), self._in_masks(*places[index])
            for channel in channels:
                if len((detail := Detail.of(stored[..., channel], is_measured[..., channel])).values):
                    found[channel].append(detail)
            if max(len(found[channel]) for channel in self.picked) == _LEVEL_PARTS:
                break
        return [level_of(parts, self.image.dtype) for parts in found]

    @cached_property
    def offsets(self) -> np.ndarray:
        """For each picked channel, what reading takes off. Raises if what is left is too much for float32."""
        offsets = np.zeros(self.channels)
        given = self._given_offsets
        offsets[:] = [self._levels[channel].offset for channel in self.picked] if given is None else given
        if offsets.any() or not np.can_cast(self.image.dtype, np.float32):
            for channel, offset in zip(self.picked, offsets, strict=True):
                if not self._levels[channel].fits(np.dtype(np.float32), less=offset):
                    raise InputError(f"{self._level_in_words(channel)}. {_NOT_ONE_OFFSET}")
        return offsets

    def use_offsets(self, offsets: ArrayLike | None) -> None:
        """Take these off from now on."""
        self._given_offsets = offsets
        vars(self).pop("offsets", None)

    def check_result_type(self, dtype: np.dtype) -> None:
        """Raise if a result of this type would lose its detail under the image's offset."""
        if dtype.name == self.image.dtype.name:
            return
        for channel, level in enumerate(self._levels):
            if not level.fits(dtype):
                wider = "float64" if level.fits(np.dtype(np.float64)) else "same"
                facts = f"{self._level_in_words(channel)}. Under that offset, a result in {dtype} would lose the detail"
                raise InputError(Notice("offset", facts, "Ask for {}, or subtract the offset first", "dtype", wider))

    def flattened(
        self, sample: int, region: Region, stored: np.ndarray, dtype: np.dtype, offsets: Mapping[int, float]
    ) -> str | None:
        """In words, the level at which a float type would lose a block's detail, with these channels' offsets off.

        The image's levels come from a few parts, and any other may lie elsewhere.
        """
        for channel, offset in offsets.items():
            level, pixels = self._levels[channel], stored[..., self.span.index(channel)]
            if level.covers(pixels, dtype, offset):
                continue
            is_measured = self._in_masks(sample, region)[..., self.span.index(channel)]
            for part in grid(pixels.shape, _LEVEL_PART[-self.rank :]):
                if level.covers(pixels[part], dtype, offset):
                    continue
                own = level_of([Detail.of(pixels[part], is_measured[part])], self.image.dtype)
                if level.ends:  # a smooth part needs no finer steps than the image does
                    own = own._replace(coarsest_step=max(own.coarsest_step, level.coarsest_step))
                if (own.offset or offset) and not own.fits(dtype, less=offset):
                    return self._level_in_words(channel, *own.ends)
        return None

    def _level_in_words(self, channel: int, *others: float) -> str:
        ends = sorted([*self._levels[channel].ends, *others])
        words = dict.fromkeys(f"{end:.4g}" for end in (ends[0], ends[-1]))
        return f"{self.title(channel)}: its values lie around {' and '.join(words)}"

    def _less_offsets(self, sample: int, region: Region, stored: np.ndarray) -> np.ndarray:
        """The picked channels of what ``stored`` gave, as a new float32 array. Raises if that loses their detail."""
        if self.offsets.any() or not np.can_cast(self.image.dtype, np.float32):
            offsets = dict(zip(self.picked, self.offsets.tolist(), strict=True))
            if level := self.flattened(sample, region, stored, np.dtype(np.float32), offsets):
                raise InputError(f"{level}. {_NOT_ONE_OFFSET}")
        is_every_channel = self.picked == list(self.span)  # which is many times as fast to copy
        return taken_off(stored.copy() if is_every_channel else stored.take(self._in_span, axis=-1), self.offsets)

    @property
    def _in_span(self) -> list[int]:
        """Where the picked channels lie in what ``stored`` gives."""
        return [self.span.index(channel) for channel in self.picked]

    def _in_masks(self, sample: int, region: Region) -> np.ndarray:
        """For each pixel of ``stored``, whether no mask hides it."""
        return np.ones((*(part.stop - part.start for part in region), len(self.span)), bool)

    def view(
        self, context: TimeContext, *, changed: Sequence[int] | None = None, offsets: ArrayLike | None = None
    ) -> Self:
        """The same pixels for another use. What one of the two stacks has decoded or found, the other need not."""
        view = copy.copy(self)
        view.use_context(context)
        view.use_offsets(offsets)
        view.changed = list(changed or self.picked)
        return view

    def of_channel(self, index: int) -> Self:
        """A view of one picked channel. Its span takes in those that pass through, so that all views tile the image."""
        channel = self.picked[index]
        edges = [0, *sorted(self.picked)[1:], self.span.stop]
        view = self.view(self.context, offsets=self.offsets[index])
        view._found_levels = self._levels
        view.span = next(span for span in map(range, edges, edges[1:]) if channel in span)
        view.picked, view.channels, view._part_of = [channel], 1, self
        view.changed = [own for own in self.changed if own == channel]
        return view

    def as_frame_of(self, window: Window, frame: int) -> Self:
        """A view of this single frame, whose time context comes from a movie that is still being acquired."""
        view = copy.copy(self)
        view._live = (window, frame)
        return view

    def without_context(self) -> Self:
        """The same frames, each by itself."""
        return self.view(SINGLE_FRAME, changed=self.changed, offsets=self.offsets)

    @property
    def pixels(self) -> int:
        """How many pixels each channel has."""
        return self.samples * math.prod(self.shape)

    def title(self, channel: int) -> str:
        """What messages call one of the image's channels."""
        return f"{self.image.name}, channel {channel}" if channel_count(self.image) > 1 else self.image.name

    def place(self, sample: int) -> dict[str, int]:
        """A sample's index along each axis that is looped over."""
        indices = np.unravel_index(sample, tuple(self.looped.values())) if self.looped else ()
        return dict(zip(self.looped, map(int, indices), strict=True))

    def sample_at(self, place: Mapping[str, int]) -> int:
        """The sample with these indices. One that is not named is 0."""
        indices = [place.get(axis, 0) for axis in self.looped]
        return int(np.ravel_multi_index(indices, tuple(self.looped.values()))) if indices else 0

    def samples_along(self, axis: str, sample: int) -> range:
        """All samples that differ from this one only in their place along an axis, which need not exist."""
        if axis not in self.looped:
            return range(sample, sample + 1)
        stride = math.prod(list(self.looped.values())[list(self.looped).index(axis) + 1 :])
        first = sample - self.place(sample)[axis] * stride
        return range(first, first + self.looped[axis] * stride, stride)

    @property
    def movies(self) -> list[range]:
        """The samples of each. A still image is a movie of one frame."""
        return list(dict.fromkeys(self.samples_along("T", sample) for sample in range(self.samples)))

    def key(self, sample: int, region: Region) -> Region:
        """Where a region of a sample lies in the image. All slices, so no axis is dropped."""
        parts = {axis: slice(index, index + 1) for axis, index in self.place(sample).items()}
        parts.update(zip(self.spatial, region, strict=True), C=slice(self.span.start, self.span.stop))
        return tuple(parts[axis] for axis in self.sizes)

    def stored(self, sample: int, region: Region) -> np.ndarray:
        """A region with all its channels, alpha too, in the image's own type."""
        block = self._reader[self.key(sample, region)]
        if isinstance(self.image.data, np.memmap):
            block = block.copy()
            release_pages(self.image.data)
        return self.channels_last(block, region)

    def read(self, sample: int, region: Region) -> np.ndarray:
        """A region as float32, with its time context."""
        if self._live:
            return self._live[0].with_context(self._live[1], region)
        if not self.context:
            return self._frame(sample, region)
        movie = self.samples_along("T", sample)
        box = widened(region, margins(self.context, self.rank), self.whole)
        kept = [window for own, window in self._kept_frames if own == movie and holds(window.box, box)]
        return (kept or self.keep_frames(movie, [region]))[0].with_context(movie.index(sample), region)

    def read_alone(self, sample: int, region: Region) -> np.ndarray:
        """The same without its time context."""
        return self._live[0].frame(self._live[1], region) if self._live else self._frame(sample, region)

    def keep_frames(self, movie: range, regions: Sequence[Region], *, on_disk: bool = False) -> list[Window]:
        """Keep what these regions of a movie take to read, until another is read."""
        self.release_frames()
        spool = Spool() if on_disk else None
        boxes = [widened(region, margins(self.context, self.rank), self.whole) for region in regions]
        windows = [self.window(movie, box, range(len(movie)), spool=spool) for box in boxes]
        self._kept_frames = [(movie, window) for window in windows]
        return windows

    def release_frames(self) -> None:
        """Free the frames that were kept."""
        for _, window in self._kept_frames:
            window.close()
        self._kept_frames = []

    def window(
        self, movie: range, box: Region, frames: range, *, keeps_all: bool = False, spool: Spool | None = None
    ) -> Window:
        """A window onto some frames of a movie."""

        def read(frame: int, region: Region) -> np.ndarray:
            return self._frame(movie[frame], region)

        return Window(read, box, frames, self.context, self._track(movie), keeps_all=keeps_all, spool=spool)

    def _track(self, movie: range) -> Track:
        if whole := self._part_of:
            track = whole._track(movie)
            channel = whole.picked.index(self.picked[0])
            return ChannelTrack(track, channel, lambda frame: whole._frame(movie[frame], track.view))
        name = (movie, *self.offsets)
        if name not in self._tracks:
            self._tracks[name] = Track(len(movie), self.shape, self.channels)
        return self._tracks[name]

    def _frame(self, sample: int, region: Region) -> np.ndarray:
        """Every pixel counts as measured here, as the 0.3.x API has it. ``CorrectedStack`` knows better."""
        block = self._less_offsets(sample, region, self.stored(sample, region))
        if self.image.dtype.kind == "f" and not np.isfinite(block).all():
            raise InputError(
                f"{self.image.name}: the image holds NaN or infinite pixels. Replace them, or crop them off"
            )
        return block

    def unmeasured(self, sample: int, region: Region) -> np.ndarray:
        """A flag for each pixel that comes back as it was."""
        return np.zeros((*(part.stop - part.start for part in region), self.channels), bool)

    def is_empty(self, sample: int, region: Region) -> bool:
        """Whether nothing in a region was measured."""
        return False

    def result(self, sample: int, region: Region, estimate: np.ndarray) -> np.ndarray:
        """All channels of a region: the estimate for what was read, and the stored pixels for all that it must keep."""
        estimate = put_back(estimate, self.offsets, self.image.dtype)
        is_kept = self.unmeasured(sample, region)
        if len(self.changed) == len(self.span) and not is_kept.any():
            return estimate
        is_kept |= ~np.isin(self.picked, self.changed)
        block = self.stored(sample, region).astype(np.result_type(estimate.dtype, self.image.dtype))
        block[..., self._in_span] = np.where(is_kept, block[..., self._in_span], estimate)
        return block

    def channels_last(self, block: np.ndarray, region: Region) -> np.ndarray:
        """Arrange what lies at ``key`` in the image as the spatial axes and the channels."""
        block = block.transpose([self.image.axes.index(axis) for axis in self._order])
        return block.reshape((*(part.stop - part.start for part in region), -1))

    def in_image_order(self, block: np.ndarray) -> np.ndarray:
        """Arrange a channels-last block as the image's axes are, to be assigned at ``key``."""
        lengths = dict(zip(self.spatial + "C", block.shape, strict=True))
        block = block.reshape([lengths.get(axis, 1) for axis in self._order])
        return block.transpose([self._order.index(axis) for axis in self.image.axes])

    def spread(self, block: Sequence[int], limit: int) -> list[tuple[int, Region]]:
        """Up to ``limit`` regions of about the size ``block``, always the same, from all over the image."""
        counts = part_counts(self.shape, block)
        total = self.samples * math.prod(counts)
        if total <= limit:
            return [self.region(index, counts) for index in range(total)]
        picks = np.random.default_rng(0).choice(total, limit, replace=False)
        return [self.region(index, counts) for index in sorted(picks.tolist())]

    def region(self, index: int, counts: Sequence[int]) -> tuple[int, Region]:
        """Sample and region number ``index``, when each axis is cut into ``counts`` parts."""
        return numbered_region(index, self.samples, self.shape, counts)


def scan(stacks: Sequence[Stack], summarise: Callable[[np.ndarray], T]) -> Iterator[T]:
    """A summary of each block of pixels, without time context; of huge data, of blocks from all over."""
    share = min(1, SCAN_LIMIT / sum(stack.pixels * stack.channels for stack in stacks))

    def places() -> Iterator[tuple[Stack, int, Region]]:
        for stack in stacks:
            frames = stack.without_context()
            slices = max(1, _SCAN_PIXELS // math.prod(stack.shape[-2:]))
            block = (slices, _SCAN_SIDE, _SCAN_SIDE)[-stack.rank :]
            regions = stack.samples * math.prod(part_counts(stack.shape, block))
            yield from ((frames, *place) for place in frames.spread(block, math.ceil(regions * share)))

    with Threads(min(allowed_cores(), NUMPY_THREADS)) as threads:
        yield from threads.each(lambda place: summarise(place[0].read(*place[1:])), places())


def check_pixels(stacks: Sequence[Stack]) -> None:
    """Read the images now, so that damage is found before any long work."""
    for _ in scan(stacks, len):
        pass
