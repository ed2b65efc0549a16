"""An image as the network is to see it: free of flaws, and with NaN or a filling where nothing was measured."""

from __future__ import annotations

import copy
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Self

import numpy as np
from cachetools import LRUCache
from numpy.typing import ArrayLike
from scipy import ndimage

from n2v.errors import InputError
from n2v.imaging.image import Image
from n2v.imaging.mask import Mask, own_mask
from n2v.imaging.movies.context import SINGLE_FRAME, TimeContext
from n2v.imaging.movies.sums import widened, within
from n2v.imaging.stack import Region, Stack, grid, part_counts
from n2v.observing.flaws import NO_CORRECTIONS, Corrections, Flaws, Overlap, Tally, find_flaws, overlaps, panel_count
from n2v.observing.padding import is_blank, level_without_photons

KEPT_BYTES = 2**26  # of flaws, for all images together: those of several gigabytes of pixels
BYTES_OF_AN_ENTRY = 2**10  # what Python needs around the flaws of one channel of a panel
MOST_TRIES = 2**15  # regions that are looked at to find measured ones: a few seconds, for a share down to 1 in 10,000
MOST_BLANK_PANELS = 1024  # that are read to find one with a photon

_kept: LRUCache[tuple[object, ...], list[Flaws]] = LRUCache(
    KEPT_BYTES, lambda found: sum(BYTES_OF_AN_ENTRY + flaws.nbytes for flaws in found)
)
_lock = threading.Lock()


class CorrectedStack(Stack):
    """Flaws are found on the first read of each panel. Hot pixels read as NaN too."""

    def __init__(
        self,
        image: Image,
        rank: int | None = None,
        context: TimeContext = SINGLE_FRAME,
        *,
        corrections: Corrections = NO_CORRECTIONS,
        masks: Iterable[Mask | None] = (),
        picked: Sequence[int] | None = None,
        offsets: ArrayLike | None = None,
    ) -> None:
        super().__init__(image, rank, context, picked=picked, offsets=offsets)
        self.corrections = corrections.suited_to(self)
        self.masks = [mask for mask in (*masks, own_mask(image)) if mask is not None]
        self.tallies = [Tally() for _ in self.picked]
        """For each channel, the flaws of all that was read so far."""
        self.earlier: CorrectedStack | None = None
        """For a frame that stands alone: the first of its movie that showed anything."""
        self._removes_stripes = True
        self._token = object()  # names the flaws of this stack and of its views
        self._empty_levels: dict[tuple[float, ...], float] = {}
        self._is_counted = np.zeros((self.samples, *self.shape[:-2], *map(panel_count, self.shape[-2:])), bool)

    @property
    def tally(self) -> Tally:
        """The flaws so far in the channels that a result changes, unless they are constant throughout."""
        own = [tally for channel, tally in zip(self.picked, self.tallies, strict=True) if channel in self.changed]
        return Tally.total(tally for tally in own if tally.padding < tally.pixels)

    def of_channel(self, index: int) -> Self:
        """It searches for its flaws and counts them anew."""
        view = super().of_channel(index)
        view.tallies = [Tally()]
        view._token, view._empty_levels, view._is_counted = object(), {}, np.zeros_like(self._is_counted)
        return view

    def with_stripes(self) -> CorrectedStack:
        """The same pixels with their stripes. What one of the two stacks has found, the other need not."""
        striped = copy.copy(self)
        striped._removes_stripes = False
        return striped

    def _frame(self, sample: int, region: Region) -> np.ndarray:
        block = self.uncorrected(sample, region)
        for flaws, pixels, part in self._flaws_in(block, sample, region):
            flaws.correct(pixels, part, stripes=self._removes_stripes)
        return block

    def unmeasured(self, sample: int, region: Region, *, with_peaks: bool = True) -> np.ndarray:
        """A flag for each pixel that comes back as it was. Hot pixels are not among them."""
        block = self.uncorrected(sample, region)
        for flaws, pixels, part in self._flaws_in(block, sample, region):
            flaws.without_padding(pixels, part, nor_peaks=with_peaks)
        return np.isnan(block)

    def is_empty(self, sample: int, region: Region) -> bool:
        """Whether nothing in a region was measured. The masks are asked first, which costs less."""
        parts = self._parts(sample, region)
        return not all(mask.read(parts).any() for mask in self.masks) or bool(self.unmeasured(sample, region).all())

    def spread(self, block: Sequence[int], limit: int) -> list[tuple[int, Region]]:
        """Others take the place of the regions in which nothing was measured."""
        usual = super().spread(block, limit)
        counts = part_counts(self.shape, block)
        total = self.samples * math.prod(counts)
        if total <= limit:
            return usual
        found = [place for place in usual if not self.is_empty(*place)]
        if len(found) < limit:
            for index in np.random.default_rng(1).choice(total, min(total, MOST_TRIES), replace=False).tolist():
                place = self.region(index, counts)
                if not self.is_empty(*place) and place not in found:
                    found.append(place)
                if len(found) == limit:
                    break
        return found or usual

    def _parts(self, sample: int, region: Region) -> dict[str, slice]:
        return dict(zip(self.image.axes, self.key(sample, region), strict=True))

    def _in_masks(self, sample: int, region: Region) -> np.ndarray:
        flags = super()._in_masks(sample, region)
        parts = self._parts(sample, region)
        shape = [part.stop - part.start for part in parts.values()]
        for mask in self.masks:
            flags &= self.channels_last(np.broadcast_to(mask.read(parts), shape), region)
        return flags

    def uncorrected(self, sample: int, region: Region) -> np.ndarray:
        """A new float32 array, with NaN for what is masked or not finite."""
        stored = self.stored(sample, region)
        block = self._less_offsets(sample, region, stored)
        if self.masks:
            block[~self._in_masks(sample, region)[..., self._in_span]] = np.nan
        if stored.dtype.kind == "f" and (is_infinite := np.isinf(block)).any():
            if np.isfinite(stored[..., self._in_span][is_infinite]).any():
                raise InputError(f"{self.image.name}: some pixels are too large for float32, which n2v computes in")
            block[is_infinite] = np.nan
        return block

    def _flaws_in(self, block: np.ndarray, sample: int, region: Region) -> Iterator[tuple[Flaws, np.ndarray, Region]]:
        """For each plane, panel and channel of a block: its flaws, a view of its pixels, and where in it they lie."""
        if not self.corrections:
            return
        for offset in np.ndindex(block.shape[:-3]):
            depth = [part.start + step for part, step in zip(region, offset, strict=False)]
            for overlap in overlaps(region[-2:], self.shape[-2:]):
                at_hand = block[*offset, *overlap.in_region] if overlap.is_whole else None
                for channel, flaws in enumerate(self._flaws(sample, depth, overlap, at_hand)):
                    yield flaws, block[*offset, *overlap.in_region, channel], overlap.in_panel

    def _flaws(self, sample: int, depth: list[int], overlap: Overlap, block: np.ndarray | None) -> list[Flaws]:
        """Those of each channel of one panel. ``depth`` holds the slice, in a volume. Without a block it is read."""
        name = (sample, *depth, *overlap.place)
        key = (self._token, *self.offsets, *name)
        with _lock:
            if key in _kept:
                return _kept[key]
        if block is None:
            block = self._panel(sample, depth, overlap)
        planes = np.moveaxis(block.reshape(block.shape[-3:]), -1, 0).copy()
        found = [
            Flaws() if self._lacks_photons(plane, channel) else find_flaws(plane, self.corrections)
            for channel, plane in enumerate(planes)
        ]
        with _lock, suppress(ValueError):  # which the cache raises for more than it can hold
            _kept[key] = found
        with _lock:
            if not self._is_counted[name]:
                self._is_counted[name] = True
                for channel, flaws in enumerate(found):
                    self.tallies[channel] = Tally.total([self.tallies[channel], Tally.of(flaws, planes[0].size)])
        return found

    def _panel(self, sample: int, depth: Sequence[int], overlap: Overlap) -> np.ndarray:
        return self.uncorrected(sample, (*(slice(index, index + 1) for index in depth), *overlap.panel))

    def _lacks_photons(self, plane: np.ndarray, channel: int) -> bool:
        """Whether a panel is blank because no photon came. Any other blank panel is padding, or a dropped frame."""
        if not is_blank(plane):
            return False
        key = (channel, *self.offsets)
        if key not in self._empty_levels:
            self._empty_levels[key] = (self.earlier or self)._empty_level(channel)
        return bool(np.nanmax(plane) == self._empty_levels[key])

    def _empty_level(self, channel: int) -> float:
        """From the first panel that shows anything, so that no later frame has a part."""
        panels = list(overlaps(self.whole[-2:], self.shape[-2:]))
        planes = np.ndindex(self.samples, *self.shape[:-2])
        places = ((sample, depth, overlap) for sample, *depth in planes for overlap in panels)
        for place in itertools.islice(places, MOST_BLANK_PANELS):
            block = self._panel(*place)
            plane = block.reshape(block.shape[-3:])[..., channel]
            if np.isfinite(plane).any() and not is_blank(plane):
                return level_without_photons(plane)
        return np.nan


# Saved models rely on these numbers.
HOLE_SIGMA = 1  # a hole gets the mean that a blind spot gets in training
HOLE_RADIUS = 2
SURROUNDED = 0.5  # of that mean's weight. A straight edge gives 0.3, and a missing row or slice 0.6
MIRROR_REACH = 20  # pixels. Further out there is no noise, and the steps that keep the light must not look there

FILLED_AT_ONCE = {2: (1024, 1024), 3: (64, 256, 256)}  # with its margins, that takes a few hundred megabytes

STAND_IN_REACH = 2  # so near that the specimen is much the same, and 24 places share the correlation that is added
STAND_IN_TRIES = 8  # at least half of the places are measured, so that 1 hole in 256 stays


def filling_margins(reach: Sequence[int]) -> list[int]:
    """How far along each axis a value of ``filled`` depends on other pixels."""
    return [max(distance, 2 * MIRROR_REACH) for distance in reach]


def filled(pixels: np.ndarray, reach: Sequence[int], fallbacks: Sequence[float]) -> np.ndarray:
    """A channels-last block without NaN. There is a fallback for each channel of the frame itself.

    A pixel that has no measured one within ``reach`` gets the fallback. Time context takes the frame's own values.
    """
    whole = tuple(slice(0, side) for side in pixels.shape[:-1])
    return filled_region(pixels, whole, whole, pixels.__getitem__, reach, fallbacks)


def filled_region(
    pixels: np.ndarray,
    region: Region,
    whole: Region,
    read: Callable[[Region], np.ndarray],
    reach: Sequence[int],
    fallbacks: Sequence[float],
) -> np.ndarray:
    """The same for a region of an image, whose surroundings are read as far as they matter.

    Holes get their neighbours' mean. An area mirrors the image at its edge, and further out has a wide mean.
    """
    missing = np.isnan(pixels)
    if not missing.any():
        return pixels
    own = pixels[..., : len(fallbacks)].copy()
    ways: list[tuple[Callable[[np.ndarray, np.ndarray, Region], None], Sequence[int]]] = [
        (_fill_holes, [HOLE_RADIUS] * len(whole)),
        (_mirror, [2 * MIRROR_REACH] * len(whole)),
        (partial(_fill_with_wide_mean, reach=reach), reach),
    ]
    for key in grid(own.shape[:-1], FILLED_AT_ONCE[len(whole)]):
        part = tuple(slice(at.start + to.start, at.stop + to.start) for at, to in zip(key, region, strict=True))
        for fill, margins in ways:
            if not np.isnan(own[key]).any():
                break
            wider = widened(part, margins, whole)
            around = read(wider)
            for channel in range(len(fallbacks)):
                result = own[key][..., channel]
                if np.isnan(result).any() and not np.isnan(around[..., channel]).all():
                    fill(result, around[..., channel], within(part, wider))
    np.copyto(own, np.asarray(fallbacks, own.dtype), where=np.isnan(own))
    return np.where(missing, np.tile(own, pixels.shape[-1] // len(fallbacks)), pixels)


def _fill_holes(result: np.ndarray, pixels: np.ndarray, part: Region) -> None:
    """``result`` is that ``part`` of ``pixels``, as far as it has been filled."""

    def blurred(x: np.ndarray) -> np.ndarray:
        return np.asarray(ndimage.gaussian_filter(x, HOLE_SIGMA, mode="reflect", radius=HOLE_RADIUS)[part])

    measured = ~np.isnan(pixels)
    weight = blurred(measured.astype(np.float32))
    holes = np.isnan(result) & (weight > SURROUNDED)
    if holes.any():
        result[holes] = blurred(np.where(measured, pixels, np.float32(0)))[holes] / weight[holes]


def _mirror(result: np.ndarray, pixels: np.ndarray, part: Region) -> None:
    """Reflect at the nearest measured pixel, as is done at the edge of an image."""
    near = widened(part, [MIRROR_REACH] * len(part), tuple(slice(0, side) for side in pixels.shape))
    if (missing := np.isnan(pixels[near])).all():
        return
    nearest = ndimage.distance_transform_edt(missing, return_distances=False, return_indices=True)
    corner, near_corner = (np.array([[own.start] for own in box]) for box in (part, near))
    places = np.array(np.nonzero(np.isnan(result))) + corner
    edge = nearest[:, *(places - near_corner)] + near_corner
    is_near = np.square(edge - places).sum(axis=0) <= MIRROR_REACH**2
    places, edge = places[:, is_near], edge[:, is_near]
    opposite = np.clip(2 * edge - places, 0, np.array(pixels.shape)[:, None] - 1)
    result[*(places - corner)] = np.where(np.isnan(pixels[*opposite]), pixels[*edge], pixels[*opposite])


def _fill_with_wide_mean(result: np.ndarray, pixels: np.ndarray, part: Region, reach: Sequence[int]) -> None:
    sides = [2 * distance + 1 for distance in reach]

    def mean(x: np.ndarray) -> np.ndarray:
        for axis, (side, own) in enumerate(zip(sides, part, strict=True)):
            x = ndimage.uniform_filter1d(x, side, axis, np.float64, "constant")[(slice(None),) * axis + (own,)]
        return x

    measured = ~np.isnan(pixels)
    share = mean(measured)
    is_filled = np.isnan(result) & (share * np.prod(sides) > 0.5)  # a count, but for rounding
    result[is_filled] = mean(np.where(measured, pixels, np.float32(0)))[is_filled] / share[is_filled]


def with_stand_ins(excerpts: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Matching (Z, Y, X, C) excerpts, with a random pixel from nearby in each small hole of the first.

    That keeps the noise, which a mean would not. Scattered holes would otherwise leave no whole block to measure.
    """
    missing = np.isnan(excerpts[0])
    if not missing.any():
        return list(excerpts)
    share_missing = ndimage.uniform_filter(missing.astype(np.float32), 2 * STAND_IN_REACH + 1, axes=(1, 2))
    holes = np.array(np.nonzero(missing & (share_missing < 1 - SURROUNDED)))
    sources = holes.copy()
    rng = np.random.default_rng(0)
    last = np.array(missing.shape)[1:3, None] - 1
    for _ in range(STAND_IN_TRIES):
        steps = rng.integers(-STAND_IN_REACH, STAND_IN_REACH + 1, holes[1:3].shape)
        sources[1:3] = np.where(missing[*sources], np.clip(holes[1:3] + steps, 0, last), sources[1:3])
    mended = [excerpt.copy() for excerpt in excerpts]
    for excerpt in mended:
        excerpt[*holes] = excerpt[*sources]
    return mended
