"""A partner as it lies over its image, and the stack that reads the two together. The image is never resampled."""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from n2v.errors import InputError, Notice
from n2v.imaging.image import Image
from n2v.imaging.mask import Mask
from n2v.imaging.stack import Region, Stack, part_counts
from n2v.observing.corrected_stack import MOST_TRIES, CorrectedStack, filled
from n2v.observing.flaws import ALL_CORRECTIONS, Corrections
from n2v.observing.noise.blocks import Place, channel_of, excerpts
from n2v.observing.noise.measure import measure
from n2v.observing.noise.record import Noise
from n2v.observing.partners.filters import REACH, moved
from n2v.observing.partners.matching import (
    BlankError,
    Brightness,
    Match,
    MismatchError,
    followed,
    has_brightness,
    matched,
)

BOX = {2: (384, 384), 3: (32, 96, 96)}  # by rank. A shift is found up to a quarter of its sides
MATCHED_VALUES = 2**19  # take about a second, and give a shift to a few hundredths of a pixel
MOST_BOXES = 32

# Pixels by which the shifts of a field's halves may differ. A mean would be blurred, where training only gains less.
MOST_WARP = 0.4
MOST_WARP_OF_TARGETS = 2.5

FEWEST_PIXELS_TO_REFUSE = 96**2  # of one field among many. One in fifty of the smaller ones fails by chance

LEAST_NAMED_GAIN = 0.01  # a smaller change is matched without a word
LEAST_NAMED_SHARED_NOISE = 0.05
FEWEST_SATURATED = 16  # pixels. So many do not have the very highest value by chance
NEAR_THE_TOP = (0.005, 0.05)  # of the range. Below a ceiling, values are about as dense in the first as in the second,
MOST_CROWDING = 0.3  # where a flat top that is the specimen's has more than this share of them in the first
NEAR_FRAMES = 8


class Partner:
    """A second image of the same shape. Making one reads no pixels.

    Each image of a plate has a match of its own. Each frame of a movie has its own shift, for all channels, and
    its own brightness if that surely differs. A frame that then does not match stands alone.
    """

    def __init__(self, first: Image, second: Image, mask: Mask | None, *, is_target: bool) -> None:
        self._is_target = is_target
        self.first = first
        self.image = replace(first, data=second.data, name=second.name, metadata=second.metadata)
        self.mask = mask
        self._stacks: dict[Corrections, CorrectedStack] = {}
        self._matches: dict[int, Match] = {}
        self._of_frames: dict[int, Match] = {}

    @cached_property
    def _own(self) -> CorrectedStack:
        return CorrectedStack(self.first, corrections=ALL_CORRECTIONS, masks=[self.mask])

    def _stack(self, corrections: Corrections) -> CorrectedStack:
        if corrections not in self._stacks:
            self._stacks[corrections] = CorrectedStack(self.image, corrections=corrections, masks=[self.mask])
        return self._stacks[corrections]

    # Reading

    def read(self, stack: CorrectedStack, sample: int, region: Region) -> np.ndarray:
        """What it has for a region of the image's ``stack``, in that stack's units. NaN where it has nothing."""
        own = self._own
        parts = dict(zip(self.first.axes, stack.key(sample, region), strict=True))
        sample = own.sample_at({axis: parts[axis].start for axis in own.looped})
        match = self._of_frame(sample)
        box = tuple(parts.get(axis, slice(0, 1)) for axis in own.spatial)
        block = self._shifted(sample, box, match.shift, stack.corrections)[..., stack.picked]
        gains, offsets = np.transpose([(match.channels[at].gain, match.channels[at].offset) for at in stack.picked])
        block = block * (np.nan if match.is_absent else gains) + (offsets + own.offsets[stack.picked] - stack.offsets)
        return np.asarray(block.reshape(*(part.stop - part.start for part in region), -1), np.float32)

    def shares(self, stack: Stack, sample: int) -> np.ndarray:
        """For each of a stack's channels, the image's share of the noise in the difference."""
        channels = self.match(stack.place(sample).get("S", 0)).channels
        return np.array([channels[at].share for at in stack.picked], np.float32)

    def _shifted(self, sample: int, region: Region, shift: np.ndarray, corrections: Corrections) -> np.ndarray:
        stack = self._stack(corrections)
        whole = shift[-stack.rank :].round().astype(int)
        fractions = shift[-stack.rank :] - whole
        starts = np.array([part.start for part in region]) + whole
        stops = np.array([part.stop for part in region]) + whole
        margins = REACH * (fractions != 0)
        first, last = (np.clip(end, 0, stack.shape) for end in (starts - margins, stops + margins))
        result = np.full((*(stops - starts), stack.channels), np.nan, np.float32)
        inside = np.clip(starts, 0, stack.shape), np.clip(stops, 0, stack.shape)
        if (inside[0] == inside[1]).any():
            return result
        block = stack.read(sample, tuple(map(slice, first.tolist(), last.tolist())))
        block = np.where(block >= self._ceilings, np.float32(np.nan), block)
        if fractions.any():
            missing = np.isnan(block)
            block = filled(block, [REACH] * stack.rank, [0.0] * stack.channels)
            for axis in np.flatnonzero(fractions):
                block = moved(block, fractions[axis], int(axis))
            block[missing] = np.nan
        result[*map(slice, *(end - starts for end in inside))] = block[*map(slice, *(end - first for end in inside))]
        return result

    @cached_property
    def _ceilings(self) -> np.ndarray:
        """For each channel, the value at which the partner is saturated and the image is not. Else infinity."""
        places = self._places(range(self._own.samples))
        own, others = (
            [_ceiling(pixels) for pixels in np.stack([stack.uncorrected(*place) for place in places]).T]
            for stack in (self._own, self._stack(ALL_CORRECTIONS))
        )
        return np.where(np.isfinite(own), np.inf, others)

    # Matching

    def match(self, field: int) -> Match:
        """That of the image with this index along S. Raises if the two are no partners."""
        own = self._own
        if own.looped.get("S", 1) == 1:
            return self._overall or self._as_it_is
        if field not in self._matches:
            samples = own.samples_along("T", own.sample_at({"S": field}))
            overall = self._overall
            try:
                self._matches[field] = self._matched(samples, overall or self._as_it_is)
            except MismatchError as error:
                is_small = len(samples) * math.prod(own.shape) < FEWEST_PIXELS_TO_REFUSE
                if not (overall and (is_small or isinstance(error, BlankError))):
                    raise self._refusal(f"in image {field}, {error}") from None
                self._matches[field] = replace(overall, is_absent=True)
        return self._matches[field]

    def _of_frame(self, sample: int) -> Match:
        match = self.match(self._own.place(sample).get("S", 0))
        if self._own.looped.get("T", 1) == 1:
            return match
        if sample not in self._of_frames:
            first, read = self._boxes(self._places([sample])[:1])
            match = followed(first, read, match)
            if not (match.is_absent or has_brightness(first, read(match.shift), match)):
                try:
                    match = self._matched([sample], match)
                except MismatchError:
                    match = replace(match, is_absent=True)
            self._of_frames[sample] = match
        return self._of_frames[sample]

    def match_all(self) -> None:
        """Raise now what reading would raise later."""
        for field in range(self._own.looped.get("S", 1)):
            self.match(field)

    @property
    def _as_it_is(self) -> Match:
        offsets = self._stack(ALL_CORRECTIONS).offsets - self._own.offsets
        return Match(np.zeros(3), tuple(Brightness(offset=offset) for offset in offsets.tolist()))

    @cached_property
    def _overall(self) -> Match | None:
        """That of all images of a plate, for those that show too little. They may have none in common."""
        self._check_has_other_frames()
        try:
            return self._matched(range(self._own.samples), self._as_it_is)
        except MismatchError as error:
            if self._own.looped.get("S", 1) > 1:
                return None
            raise self._refusal(str(error)) from None

    def _refusal(self, cause: str) -> InputError:
        return InputError(Notice("no_partners", f"{self.first.name} and {self.image.name} are no partners: {cause}"))

    def _places(self, samples: Sequence[int]) -> list[Place]:
        """Boxes of one size, from all over these samples. Always the same ones."""
        own = self._own
        cuts = part_counts(own.shape, BOX[own.rank])
        sides = np.floor_divide(own.shape, cuts).tolist()
        count = int(np.clip(MATCHED_VALUES // (math.prod(sides) * own.channels), 1, MOST_BOXES))

        def place(index: int) -> Place:
            parts = zip(own.region(index % math.prod(cuts), cuts)[1], sides, strict=True)
            return samples[index // math.prod(cuts)], tuple(slice(at.start, at.start + side) for at, side in parts)

        total = len(samples) * math.prod(cuts)
        tries = map(place, np.random.default_rng(0).choice(total, min(total, MOST_TRIES), replace=False).tolist())
        return list(itertools.islice((found for found in tries if not own.is_empty(*found)), count)) or [place(0)]

    def _boxes(self, places: Sequence[Place]) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
        """The image's, and a function that gives the partner's at a shift."""

        def stacked(blocks: Iterable[np.ndarray]) -> np.ndarray:
            return np.stack([block.reshape(-1, *block.shape[-3:]) for block in blocks])

        def read(shift: np.ndarray) -> np.ndarray:
            return stacked(self._shifted(*place, shift, ALL_CORRECTIONS) for place in places)

        return stacked(self._own.read(*place) for place in places), read

    def _matched(self, samples: Sequence[int], expected: Match) -> Match:
        match = matched(
            *self._boxes(self._places(samples)), expected, lambda: self._noise_alone, is_target=self._is_target
        )
        if match.warp > (MOST_WARP_OF_TARGETS if self._is_target else MOST_WARP):
            raise MismatchError("their shift differs across the field, so one is rotated, magnified or warped")
        return match

    @cached_property
    def _noise_alone(self) -> list[Noise]:
        parts = excerpts([self._own])
        return [measure(channel_of(parts, at), self._own.rank) for at in range(self._own.channels)]

    def _check_has_other_frames(self) -> None:
        """The movie itself from another frame on would show the network its target among the other frames."""
        own, other = self._own, self._stack(ALL_CORRECTIONS)
        movie = own.samples_along("T", 0)
        region = self._places(movie)[0][1]
        middle = len(movie) // 2
        frame = own.stored(movie[middle], region)
        for sample in movie[max(0, middle - NEAR_FRAMES) : middle + NEAR_FRAMES + 1] if frame.std() else ():
            if sample != movie[middle] and np.array_equal(frame, other.stored(sample, region)):
                raise self._refusal("the second has the same frames as the first, at other times")

    # What is known of it

    @cached_property
    def digest(self) -> str:
        """Of some of its pixels. By this a result's record tells whether the partner is in it."""
        stack = self._stack(ALL_CORRECTIONS)
        pixels = stack.stored(*stack.spread(BOX[stack.rank], 1)[0])
        return f"{zlib.crc32(np.ascontiguousarray(pixels, '<f4').data):08x}"

    @property
    def is_fitted(self) -> bool:
        """Whether the two show enough to tell the partner's gain."""
        return any(channel.is_fitted for match in self._known for channel in match.channels)

    @property
    def share(self) -> float:
        """The image's usual share of the noise in the difference."""
        return float(np.median([channel.share for match in self._known for channel in match.channels]))

    @property
    def _known(self) -> list[Match]:
        return list(self._matches.values()) or [self.match(0)]

    @property
    def notices(self) -> list[Notice]:
        """What was matched so far, and whether the two have some noise in common."""
        shift = max((match.shift for match in self._known), key=np.linalg.norm)
        channels = [channel for match in self._known for channel in match.channels]
        gain = max((channel.gain for channel in channels), key=lambda own: abs(np.log(own)))
        shared = float(np.median([channel.shared_noise for channel in channels]))
        steps = ", ".join(f"{axis} {step:+.2f}" for axis, step in zip("ZYX", shift, strict=True) if step)
        most = "up to " if len(self._known) > 1 else ""
        changes = []
        if steps:
            changes.append(f"is shifted by {most}{steps} pixels")
        if abs(gain - 1) > LEAST_NAMED_GAIN:
            changes.append(f"has {most}{1 / gain:.3g} times the contrast")
        found = []
        if changes:
            found.append(Notice("matched", f"its partner {' and '.join(changes)}, which is matched"))
        if (warp := max(match.warp for match in self._known)) > MOST_WARP:
            facts = f"the shift of its partner differs across the field, by {warp:.1f} pixels or more"
            found.append(Notice("warped", f"{facts}. A model may learn to blur"))
        if absent := [str(field) for field, match in sorted(self._matches.items()) if match.is_absent]:
            facts = f"{len(absent)} of its images, such as {', '.join(absent[:5])}, do not match their partners"
            found.append(Notice("unmatched", f"{facts}. They teach nothing, and are denoised alone"))
        if shared > LEAST_NAMED_SHARED_NOISE:
            facts = f"{shared:.0%} of its noise is also in its partner, as a camera's fixed pattern is"
            found.append(Notice("shared_noise", f"{facts}. That part is taken for the specimen"))
        return found


def _ceiling(pixels: np.ndarray) -> float:
    """The value at which a channel is saturated, or infinity."""
    pixels = pixels[~np.isnan(pixels)]
    if not pixels.size:
        return np.inf
    below = pixels.max() - pixels
    nearest, near = (int(np.sum((below > 0) & (below < share * below.max()))) for share in NEAR_THE_TOP)
    is_pile = np.count_nonzero(below == 0) > max(FEWEST_SATURATED, nearest)
    return float(pixels.max()) if is_pile and nearest < MOST_CROWDING * near else np.inf


class PartneredStack(CorrectedStack):
    """It reads as the image, or as the mean of the two. What a result leaves as it was is the image's."""

    def __init__(self, partner: Partner, *, is_averaged: bool, **view: Any) -> None:
        super().__init__(partner.first, **view)
        self.partner = partner
        self.is_averaged = is_averaged

    def both(self, sample: int, region: Region) -> tuple[np.ndarray, np.ndarray]:
        """A region of the image alone, and of its partner."""
        return super()._frame(sample, region), self.partner.read(self, sample, region)

    def _frame(self, sample: int, region: Region) -> np.ndarray:
        if not self.is_averaged:
            return super()._frame(sample, region)
        first, second = self.both(sample, region)
        return first + self._added(first, second, sample)

    def added(self, sample: int, region: Region) -> np.ndarray:
        """What the mean adds to the image."""
        return self._added(*self.both(sample, region), sample)

    def _added(self, first: np.ndarray, second: np.ndarray, sample: int) -> np.ndarray:
        """Each counts by the other's noise, which gives the mean that has the least."""
        return np.nan_to_num(second - first) * self.partner.shares(self, sample)

    def noise_sample(self, sample: int, region: Region) -> np.ndarray:
        """Pure noise, as strong and as correlated as that of what the stack reads."""
        first, second = self.both(sample, region)
        shares = self.partner.shares(self, sample)
        return (first - second) * np.sqrt(shares * (1 - shares) if self.is_averaged else shares)


class SideBySide(Stack):
    """For training: each frame has the image's channels, and after them the partner's."""

    def __init__(self, stack: PartneredStack) -> None:
        offsets = np.tile(stack.offsets, 2)
        super().__init__(stack.image, stack.rank, stack.context, picked=2 * stack.picked, offsets=offsets)
        self._stack = stack

    def _frame(self, sample: int, region: Region) -> np.ndarray:
        return np.concatenate(self._stack.both(sample, region), axis=-1)

    def is_empty(self, sample: int, region: Region) -> bool:
        """Whether nothing in a region of the image was measured."""
        return self._stack.is_empty(sample, region)
